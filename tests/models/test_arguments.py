"""Constructors get namespaces, configuration files and other modules, and use all that is given."""

import copy
import json
import tomllib

import pytest
import torch
from safetensors.torch import save_file

import pointprobe as pp
from pointprobe.user_code import parse_arguments

POINTS = torch.tensor([[[1.0, 2, 4]]])
FILES = {
    "cfgs/a.yaml": "scale: 7\nmodel: {scale: 3, unused: 1, head: {shift: 10}}",
    "layers.py": """
        import torch
        class Scale(torch.nn.Module):
            def __init__(self, factor=2):
                super().__init__()
                self.factor = factor
            def forward(self, x):
                return self.factor * x
        def touch(path):
            open(path, "w").close()
        """,
    "net.py": """
        import torch, yaml
        from layers import Scale

        class Net(torch.nn.Module):
            def __init__(self, args):
                super().__init__()
                self.args, self.bias = args, torch.nn.Parameter(torch.zeros(()))
            def forward(self, x):
                shift = self.args.head.shift if "head" in self.args else 0
                shift += self.args.noise if self.training else 0
                return self.args.scale * x[:, 0] + shift + self.bias

        class Outer(torch.nn.Module):
            def __init__(self, features, activation=torch.nn.Identity, **options):
                super().__init__()
                assert type(features) is Scale
                self.features, self.activation = features, activation()
                self.bias = torch.nn.Parameter(torch.zeros(()))
                self.shift = float(options.get("shift", 0))
            def forward(self, x):
                return self.activation(self.features(x[:, 0]) + self.shift + self.bias)

        def spread(args):
            return Outer(Scale(**vars(args)))

        def opened(path):
            with open(path) as file:
                return Outer(Scale(yaml.safe_load(file)["scale"]))
        """,
}


@pytest.fixture
def load(repository):
    folder = repository(FILES)

    def load(name, arguments="", **options):
        given = parse_arguments(arguments.split()) if isinstance(arguments, str) else arguments
        return pp.load_model(f"{folder}/net.py:{name}", arguments=given, **options)

    return load


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("Net", "args.scale=2", [2, 4, 8]),
        ("Net", "args.scale=2 args.head.shift=1", [3, 5, 9]),
        ("Net", tomllib.loads("args.scale = 2\nargs.head = {shift = 1}"), [3, 5, 9]),
        ("Net", "args=cfgs/a.yaml", [7, 14, 28]),
        ("Net", "args=cfgs/a.yaml:model", [13, 16, 22]),
        ("Net", "args.head.shift=0 args=cfgs/a.yaml:model", [3, 6, 12]),
        ("spread", "args.factor=3", [3, 6, 12]),
        ("spread", "args={}", [2, 4, 8]),
        ("opened", "path=cfgs/a.yaml", [7, 14, 28]),
        ("Outer", "features=layers.py:Scale", [2, 4, 8]),
        ("Outer", "features=layers.py:Scale features.factor=5 shift=1", [6, 11, 21]),
        ("Outer", "features=layers.py:Scale shift=-5 activation=torch.nn:ReLU", [0, 0, 3]),
    ],
)
def test_each_form_reaches_the_model(name, arguments, expected, load):
    model = load(name, arguments)
    assert copy.deepcopy(model)(POINTS).tolist() == [expected]
    assert not model.notes
    assert load(name, json.loads(json.dumps(model.arguments)))(POINTS).tolist() == [expected]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Net", "", "needs args: give --arg args=VALUE"),
        ("Net", "args={}", "reads args.scale, which was not given"),
        ("Net", "arg.scale=1", "did you mean 'args'"),
        ("Net", "args.scale=1 args.sacle=2", "never reads args.sacle"),
        ("Net", "args=cfgs/a.yaml:model args.unused=2", "never reads args.unused"),
        ("Net", "args.scale=1 args.scale=2", "args.scale is given twice"),
        ("Net", "args=3 args.scale=2", "args is 3, so it has no field scale"),
        ("Net", "args=cfgs/a.yaml args.scale.k=2", "args.scale is 7, so it has no fields"),
        ("Net", "args=cfgs/b.yaml", "cfgs/b.yaml does not exist"),
        ("Net", "args=cfgs/a.yaml:modle", "did you mean 'model'"),
        ("Outer", "features=layers.py:Scale features.size=1", "unknown .* argument 'size'"),
        ("Outer", "features=layers.py:Scale factor=3", "accepts factor but makes no use of it"),
    ],
)
def test_no_argument_is_ignored(name, arguments, message, load):
    with pytest.raises(pp.InputError, match=message):
        load(name, arguments)


def test_a_field_for_training_is_only_noted(load):
    (note,) = load("Net", "args.scale=1 args.noise=1").notes
    assert note.startswith("did not read args.noise")


@pytest.fixture
def saved(tmp_path):
    def save(**parts):
        metadata = {key: json.dumps(value) for key, value in parts.items()}
        save_file({"bias": torch.tensor(1.0)}, tmp_path / "w.safetensors", metadata)
        return tmp_path / "w.safetensors"

    return save


def test_a_saved_file_brings_defaults(load, saved):
    arguments = {"features": "layers.py:Scale", "features.factor": 3, "shift": 1}
    interface = {"normalisation": "cube", "class_names": ["a", "b", "c"], "points": None}
    path = saved(arguments=arguments, interface=interface)
    model = load("Outer", weights=path)
    assert model(POINTS).tolist() == [[5, 8, 14]] and model.arguments == arguments
    assert (model.interface.normalisation, model.interface.class_names) == ("cube", tuple("abc"))
    model = load("Outer", "features.factor=1", weights=path, normalisation="sphere")
    assert model(POINTS).tolist() == [[3, 4, 6]] and model.interface.normalisation == "sphere"
    with pytest.raises(pp.InputError, match=r"cannot read .*up='w'"):
        load("Outer", weights=saved(interface={"up": "w"}))


@pytest.mark.parametrize("code", ["layers.py:touch", "os:mkdir", "layers.py:torch.nn.Linear"])
def test_a_saved_file_runs_no_code_of_its_own_choice(code, load, saved, tmp_path):
    path = saved(arguments={"features": code, "features.path": str(tmp_path / "made")})
    with pytest.raises(pp.InputError, match="the weights ask to run"):
        load("Outer", weights=path)
    assert not (tmp_path / "made").exists()
    assert load("Outer", "features=layers.py:Scale", weights=path)(POINTS).tolist() == [[3, 5, 9]]
