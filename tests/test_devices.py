"""No GPU is needed to find a tensor on the wrong device: a pretend one keeps CUDA's rules."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import pointprobe as pp
from pointprobe.attacks.engine.loop import Loop
from pointprobe.attacks.methods.turning import Turn
from pointprobe.attacks.registry import parse_attack
from pointprobe.attacks.smallest import FewestAdded, FewestDropped, SmallestMove
from pointprobe.training.recipes import RECIPES

CUDA = torch.device("cuda")


def is_far(tensor):
    return getattr(tensor.untyped_storage(), "is_far", False)


def marked(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().is_far = True
    return result


class PretendGPU(TorchFunctionMode):
    """Tensors stay on the CPU, with a mark on the storage of those that would not."""

    def __init__(self):
        super().__init__()
        self.far_products, self.lacks_float64 = 0, False

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = dict(keywords or {}), function.__name__
        tensors = [t for t in tree_leaves([arguments, keywords]) if isinstance(t, Tensor)]
        far = [is_far(tensor) for tensor in tensors]
        if name == "__get__":
            value = function(*arguments)
            answers = {"device": CUDA, "is_cpu": False, "is_mps": self.lacks_float64}
            return answers.get(function.__self__.__name__, marked(value)) if any(far) else value
        if name in ("to", "cpu"):
            return self.moved(name, *arguments, **keywords)
        if "device" in keywords and name != "_parse_to":
            is_wanted = str(keywords.pop("device")) == "cuda"
            result = function(*arguments, **keywords)
            return marked(result) if is_wanted else result
        if name in ("numpy", "__array__") and far[0]:
            assert keywords.get("force"), "NumPy cannot read the device's memory"
            return arguments[0].detach().clone().numpy()
        may_mix = name in ("__set__", "copy_", "_has_compatible_shallow_copy_type")
        if name == "__getitem__":
            may_mix = far[0]
        elif name == "__setitem__":
            may_mix = not any(isinstance(index, Tensor) for index in tree_leaves(arguments[1]))
            may_mix |= far[0] and (not isinstance(arguments[2], Tensor) or far[-1])
        near = [tensor for tensor in tensors if not is_far(tensor) and tensor.ndim]
        assert may_mix or not (any(far) and near), f"{name} got tensors on two devices"
        self.far_products += name == "linear" and any(far)
        result = function(*arguments, **keywords)
        return self.checked(marked(result)) if (far[0] if name == "copy_" else any(far)) else result

    def checked(self, result):
        is_wide = any(getattr(x, "dtype", None) == torch.float64 for x in tree_leaves(result))
        assert not (is_wide and self.lacks_float64), "the device has no float64"
        return result

    def moved(self, name, tensor, *places, **keywords):
        is_wanted, dtype = name == "to" and is_far(tensor), tensor.dtype
        for place in [*places, *keywords.values()]:
            if isinstance(place, Tensor):
                is_wanted, dtype = is_far(place), place.dtype
            elif isinstance(place, torch.dtype):
                dtype = place
            elif isinstance(place, str | torch.device):
                is_wanted = str(place) == "cuda"
        result = tensor.to(dtype, copy=is_wanted != is_far(tensor) or keywords.get("copy", False))
        return self.checked(marked(result)) if is_wanted else result


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    with PretendGPU() as mode:
        yield mode


def test_the_pretend_device_notices_a_mix(gpu):
    with pytest.raises(AssertionError, match="two devices"):
        torch.ones(2, device="cuda") + torch.ones(2)


@pytest.mark.parametrize(("gigabytes", "points"), [(8, 32768), (24, 32768), (85, 131072)])
def test_an_unknown_model_gets_larger_batches_on_a_large_card(gigabytes, points, monkeypatch):
    model, card = pp.adapt(lambda x: x.mean(dim=1)), SimpleNamespace(total_memory=gigabytes * 1e9)
    weight = SimpleNamespace(is_cuda=True, device=CUDA)
    monkeypatch.setattr("pointprobe.models.classifier.first_parameter", lambda _: weight)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert model.capabilities.gpu_points == points


def evaluate(model="pointnet", limit=2, **settings):
    data = pp.load_data("shapes", limit=limit, points=40)
    return pp.evaluate(model, data, check=False, **settings)


@pytest.fixture
def weights(name, learned):
    return learned(name)


@pytest.mark.parametrize("name", pp.attacks.ATTACKS)
def test_every_attack_runs_there_even_without_float64(name, weights, small, gpu):
    gpu.lacks_float64 = True  # As MPS does.
    kind = pp.attacks.ATTACKS[name]
    short = {
        "steps": 2,
        "rounds": 1,
        "samples": 1,
        "draws": 2,
        "candidates": 2,
        "points": 2,
        "queries": 2,
    }
    attack = kind(**{key: value for key, value in short.items() if key in kind.model_fields})
    attack = attack.changed(**weights)
    budgets = attack.budgets_among([pp.L2(1), pp.Linf(0.1), pp.Points(2)])
    model = copy.deepcopy(small).to("cuda")
    assert len(evaluate(model, attacks=[attack], budgets=budgets).summary) == len(budgets)
    assert gpu.far_products


def test_the_searches_of_an_audit_run_there(gpu):
    gpu.lacks_float64 = True
    attacks = [SmallestMove(steps=2), FewestAdded(steps=2), FewestDropped(groups=2), Turn(draws=4)]
    assert len(evaluate(attacks=attacks, budgets=[pp.L2(1), pp.Points(2)]).summary) == 4
    assert gpu.far_products


def test_every_defence_and_network_runs_there_by_default_beside_a_model_that_does_not(small, gpu):
    transfer = [
        "pointnet2-ssg",
        "dgcnn",
        lambda points: torch.ones(40) * points[..., 0].mean(1, True),
    ]
    settings = {"attacks": ["fgsm"], "defenses": list(pp.defenses.DEFENSES), "target": "random"}
    defended = evaluate(copy.deepcopy(small), limit=1, transfer=transfer[2:], **settings)
    assert len(defended.summary) == 2 + 3 * 6
    assert len(evaluate(transfer=transfer[:2], attacks=["noise"]).summary) == 3
    assert gpu.far_products


@pytest.mark.parametrize("name", sorted(RECIPES.keys() - {"advgcgan-paper", "pointnet2-msg"}))
def test_training_runs_there(name, gpu, tmp_path, brief_searches):
    data = pp.load_data("shapes", "train", 4, points=40, classes=["chair", "table"])
    data = replace(data, point_labels=data.points[..., 2] > 0)
    settings = {"victim": "pointnet"} if RECIPES[name].needs_victim else {}
    settings |= {"settings": {"warm_up": 0.5}} if name == "advgcgan-plus" else {}
    settings |= {"settings": {"passes": 1}} if name == "advgcgan" else {}
    settings |= {"adversarial": "online"} if name in ("pointnet", "pointnet2-seg") else {}
    epochs = 1 if "adversarial" in settings else 2
    pp.train(name, data, tmp_path / "a.safetensors", validation=data, epochs=epochs, **settings)
    assert gpu.far_products


def test_generation_runs_there(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr("pointprobe.training.adversarial_gan.EPOCH_STEPS", 1)
    data = pp.load_data("shapes", limit=2, points=40, classes=["chair"])
    settings = {"samples": 2, "settings": {"epochs": 1, "batch_size": 2}, "transfer": ["pointnet"]}
    assert len(pp.generate("pointnet", data, "chair", tmp_path, **settings).quality) == 3
    assert gpu.far_products


WAITS = {
    "item",
    "tolist",
    "numpy",
    "cpu",
    "nonzero",
    "unique",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
}


class Counting(TorchFunctionMode):
    """Counts the torch calls outside the model, and those that would wait for the device."""

    def __init__(self):
        super().__init__()
        self.calls, self.waits, self.is_on = 0, [], False

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if self.is_on:
            self.calls += 1
            tensors = [t for t in tree_leaves(arguments) if isinstance(t, Tensor)]
            is_masked = "etitem" in function.__name__ and any(
                t.dtype == torch.bool for t in tensors[1:]
            )
            is_upload = function.__name__ in ("tensor", "as_tensor", "new_tensor")
            if is_masked or is_upload or (function.__name__ in WAITS and is_far(tensors[0])):
                self.waits.append(function.__name__)
        return function(*arguments, **keywords or {})


def count_steps(attack, count, monkeypatch, defense=None):
    """The calls and the waits of each step, and the calls of the whole attack."""
    mode, steps, step = Counting(), [], Loop.step

    class Model(torch.nn.Linear):
        def forward(self, points):
            was_on, mode.is_on = mode.is_on, False
            logits = super().forward(points.amax(dim=1))
            mode.is_on = was_on
            return logits

    def counted(loop, searches):
        calls, waits = mode.calls, len(mode.waits)
        searches = step(loop, searches)
        steps.append((mode.calls - calls, mode.waits[waits:]))
        return searches

    monkeypatch.setattr(Loop, "step", counted)
    model = pp.adapt(Model(3, 4).to("cuda"), probe_points=32)
    model = model.behind(defense and pp.load_defense(defense))
    data, goal = pp.Dataset(torch.randn(count, 32, 3)), pp.attacks.Untargeted([0] * count)
    task = pp.attacks.Task.of(model.requires_grad_(False), data, goal, range(count), 0)
    with mode:
        mode.is_on = True
        attack.propose(task, pp.Linf(0.001))
    return steps, mode


def test_a_step_of_pgd_makes_few_calls_whatever_the_batch(gpu, monkeypatch):
    attack, original = pp.attacks.PGD(steps=40), Loop.step
    few, in_all = count_steps(attack, 2, monkeypatch)
    monkeypatch.setattr(Loop, "step", original)
    many, in_all_for_many = count_steps(attack, 32, monkeypatch)
    assert few == many and in_all.calls == in_all_for_many.calls
    assert len(few) == 40 and max(calls for calls, _ in few) <= 100
    assert len(in_all.waits) < 40


@pytest.mark.parametrize(
    ("text", "defense"),
    [
        (name, None)
        for name in [
            "3d-adv",
            "advpc-code",
            "advpc-plus",
            "apgd",
            "knn",
            "ss-attack",
            "ops,samples=2",
        ]
    ]
    + [("pgd", name) for name in ("srs", "sor+autoencoder", "pointcvar,copies=1")],
)
def test_no_step_waits_for_the_device_or_grows_with_the_batch(text, defense, gpu, monkeypatch):
    attack, original, found = parse_attack(f"{text},steps=2"), Loop.step, []
    for count in (2, 5):
        monkeypatch.setattr(Loop, "step", original)
        found.append(count_steps(attack, count, monkeypatch, defense)[0][1])
    assert found[0] == found[1] and found[0][1] == []


def test_finished_clouds_make_room_and_the_results_are_the_cpus(request):
    class Mean(torch.nn.Linear):
        capabilities = pp.Capabilities(batch_points=10**6)

        def forward(self, points):
            sizes.append(len(points) * points.requires_grad)
            return super().forward(points.mean(dim=1))

    sizes, model, points = [], Mean(3, 2), torch.randn(6, 8192, 3) / 10
    model.weight.data, model.bias.data = torch.eye(2, 3), torch.zeros(2)
    points[..., 0] += torch.tensor([0.5, 0.03, 0.03, 0.03, 0.2, 0.2])[:, None]
    attack = pp.attacks.Adv3D(rounds=1)
    expected = attack(model, points, [0] * 6, budget=pp.Linf(1))
    request.getfixturevalue("gpu")
    sizes.clear()
    found = attack(model.to("cuda"), points, [0] * 6, budget=pp.Linf(1))
    assert torch.equal(found.points, expected.points) and torch.equal(found.steps, expected.steps)
    # Four fit. Three end within the first eight steps, and the other two then join the slow one.
    assert [size for size in sizes if size][7:9] == [4, 3]
