"""Code that was written for CUDA runs on the chosen device, whichever that is."""

import copy
import runpy
from pathlib import Path

import pytest
import torch

import pointprobe as pp
from pointprobe.models.devices import best_device, move

POINTS = torch.tensor([[[1.0, 2, 4]]])
NET = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(2.0))
        {building}

    def forward(self, x):
        return self.scale * x[:, 0] + {term}
"""
ONES = [
    "torch.ones(3).cuda()",
    "torch.ones(3).cuda(1, non_blocking=True)",
    "torch.ones(3).to('cuda')",
    "torch.ones(3).to(torch.device('cuda:1'), torch.float32)",
    "torch.ones(3).to(device='cuda:0')",
    "torch.ones(3).to(0)",
    "torch.ones(3, device='cuda')",
    "torch.tensor([1, 1, 1], device=torch.cuda.current_device())",
    "torch.cuda.FloatTensor(3).fill_(1)",
    "torch.cuda.LongTensor([1, 1, 1])",
    "torch.ones(3).type(torch.cuda.LongTensor)",
    "torch.ones(3).type('torch.cuda.FloatTensor')",
    "torch.nn.Conv1d(1, 1, 1).cuda().to('cuda').bias.pow(0).detach()",
    "(torch.cuda.set_device(0), torch.cuda.synchronize(), torch.ones(3).cuda())[2]",
]


@pytest.fixture
def load(repository):
    def load(building="", term="0", **options):
        folder = repository({"net.py": NET.format(building=building, term=term)})
        return pp.load_model(f"{folder}/net.py:Net", **{"device": "cpu"} | options)

    return load


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with runpy.run_path(Path(__file__).parents[1] / "test_devices.py")["PretendGPU"]() as mode:
        yield mode


@pytest.mark.parametrize("ones", ONES)
@pytest.mark.parametrize("when", ["building", "calling"])
def test_cuda_means_the_cpu(ones, when, load):
    before = torch.Tensor.cuda, torch.cuda.FloatTensor, torch.cuda.set_device, torch.load
    model = load(f"self.ones = {ones}", "self.ones") if when == "building" else load(term=ones)
    assert model(POINTS).tolist() == model(POINTS).tolist() == [[3, 5, 9]]
    assert model.notes == ("asks for CUDA in its code, and is given cpu instead",)
    assert before == (torch.Tensor.cuda, torch.cuda.FloatTensor, torch.cuda.set_device, torch.load)
    assert not torch.overrides.has_torch_function([POINTS])


def test_a_copy_has_its_own_weights_under_the_same_keys(load):
    model = load(term=ONES[0])
    twin = copy.deepcopy(model)
    twin.model.load_state_dict({"scale": torch.tensor(3.0)})
    assert (model(POINTS).tolist(), twin(POINTS).tolist()) == ([[3, 5, 9]], [[4, 7, 13]])
    assert type(twin.model).__name__ == "Net"


def test_only_the_calls_that_need_it_are_redirected(load):
    is_watched = "torch.overrides.has_torch_function([x])"
    assert load(term=is_watched)(POINTS).tolist() == [[2, 4, 8]]
    model = load(term=f"({ONES[0]} * 10 if self.training or x.shape[1] == 2 else {is_watched})")
    assert [model(POINTS)[0, 0].item() for _ in range(2)] == [3, 2]
    assert [model(POINTS.expand(1, 2, 3))[0, 0].item() for _ in range(2)] == [12, 12]
    assert [model.train()(POINTS)[0, 0].item() for _ in range(2)] == [12, 12]


def test_cuda_in_a_late_import_and_in_a_backward_pass(repository):
    folder = repository(
        {
            "net.py": "def net(x):\n    from op import Twice\n    return Twice.apply(x[:, 0])",
            "op.py": """
                import torch
                class Twice(torch.autograd.Function):
                    @staticmethod
                    def forward(ctx, x):
                        return x * torch.cuda.FloatTensor([2])
                    @staticmethod
                    def backward(ctx, gradient):
                        return gradient * torch.cuda.FloatTensor([2])
                """,
        }
    )
    points = POINTS.clone().requires_grad_()
    pp.load_model(f"{folder}/net.py:net", device="cpu")(points).sum().backward()
    assert points.grad.tolist() == [[[2, 2, 2]]]


def test_code_that_loads_its_own_weights_onto_cuda(load, tmp_path):
    torch.save({"scale": torch.tensor(5.0)}, path := tmp_path / "w.pth")
    model = load(f"self.load_state_dict(torch.load({str(path)!r}, map_location='cuda'))")
    assert model(POINTS).tolist() == [[5, 10, 20]]


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_model_that_needs_a_gpu_never_runs_elsewhere(device, load, gpu, capsys):
    model = load(term="(print(x.device) or torch.ones(3).cuda(1))", device=device)
    assert model.device.type == "cuda"
    assert model(POINTS.to("cuda")).cpu().tolist() == [[3, 5, 9]]
    assert set(capsys.readouterr().out.split()) == {"cuda"}


def test_a_model_follows_the_choice_and_later_moves(load, gpu):
    assert load(device="auto").device.type == "cpu"
    assert load(term="1 / (not x.is_cpu)", device="auto").device.type == "cuda"
    assert pp.load_model("pointnet", device="cuda").fc3.weight.device.type == "cuda"
    model = load(term=ONES[0])
    assert model(POINTS).device.type == "cpu"
    assert move(model, "cuda")(POINTS.to("cuda")).cpu().tolist() == [[3, 5, 9]]


def test_a_function_takes_its_points_to_the_gpu(repository, gpu):
    folder = repository(
        {"f.py": "import torch\nB = torch.ones(3).cuda()\nf = lambda x: x[:, 0] + B"}
    )
    logits = pp.load_model(f"{folder}/f.py:f")(POINTS)
    assert (logits.device.type, logits.tolist()) == ("cpu", [[2, 3, 5]])


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU works")
def test_a_gpu_that_is_only_said_to_be_there_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert best_device() == "cpu"
    with pytest.raises(pp.InputError, match="cannot use the device 'cuda'"):
        pp.load_model("pointnet", device="cuda")


@pytest.mark.filterwarnings("ignore:.*meta parameter")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_an_exported_program_takes_its_graph_along(tmp_path):
    class Shifted(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.mean(1) + torch.ones(3, device=x.device))

    points = torch.rand(2, 8, 3)
    torch.export.save(torch.export.export(Shifted(3, 4), (points,)), tmp_path / "m.pt2")
    model = pp.load_model(tmp_path / "m.pt2")
    assert move(model, "meta")(points.to("meta")).device.type == "meta"
    assert model(points).device.type == "cpu"
