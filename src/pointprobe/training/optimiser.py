"""Muon (Jordan et al. 2024) for the hidden weight matrices, and AdamW for everything else."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..geometry import Affine, dense

# The quintic that pushes every singular value towards 1 in five steps.
_QUINTIC = (3.4445, -4.7750, 2.0315)


def orthogonalised(matrix: Tensor) -> Tensor:
    """``matrix`` with its singular values brought to about 1."""
    if len(matrix) < matrix.shape[1]:
        return orthogonalised(matrix.T.contiguous()).T
    a, b, c = _QUINTIC
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        columns = x.T.contiguous()
        gram = dense(columns, Affine(columns))
        polynomial = b * gram + c * dense(gram, Affine(gram))
        polynomial.diagonal().add_(a)
        x = dense(x, Affine(polynomial))
    return x


class Muon(torch.optim.Optimizer):
    """Steps along the orthogonalised momentum, scaled to share AdamW's learning rate."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__([{"params": list(parameters)}], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group, weight in ((g, weight) for g in self.param_groups for weight in g["params"]):
            if weight.grad is None:
                continue
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 0.05)
            update = orthogonalised(weight.grad.lerp(momentum, 0.95).flatten(1))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.flatten(1).sub_(update, alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5)


def adam(
    *modules: nn.Module, share: float = 1.0, betas: tuple[float, float] = (0.0, 0.99)
) -> torch.optim.Optimizer:
    """Plain Adam at a ``share`` of the recipe's rate, by default without momentum, for a GAN."""
    weights = [w for module in modules for w in module.parameters() if w.requires_grad]
    return torch.optim.Adam([{"params": weights, "share": share}], betas=betas, fused=True)


def levelled(*modules: nn.Module, share: float = 1.0) -> torch.optim.Optimizer:
    """As ``adam``, at rates with which every weight changes the output about as fast.

    A wide layer goes slower. A stack of matrices, one for each node of a tree, goes faster.
    """
    by_speed: dict[float, list[Tensor]] = {}
    for weight in (w for module in modules for w in module.parameters() if w.requires_grad):
        speed = 64 / max(weight.shape[-1], 16) if weight.ndim > 1 else 1
        by_speed.setdefault(speed * (len(weight) if weight.ndim == 3 else 1), []).append(weight)
    groups = [{"params": own, "share": share * speed**0.5} for speed, own in by_speed.items()]
    return torch.optim.Adam(groups, betas=(0.0, 0.99), fused=True)


def _suits_muon(weight: Tensor) -> bool:
    """Layers that are cheap to orthogonalise, beside what it costs to run them."""
    short, long = sorted(weight.shape[:2])
    return short >= 32 and (short <= 512 if weight.ndim > 2 else short <= 256 and long <= 1024)


def optimisers(
    network: nn.Module, weight_decay: float, output_share: float | None
) -> list[torch.optim.Optimizer]:
    """With ``output_share``, Muon also takes the output layer, at that share of the rate."""
    vectors = [weight for weight in network.parameters() if weight.ndim == 1]
    *matrices, output = (weight for weight in network.parameters() if weight.ndim > 1)
    muon = Muon(filter(_suits_muon, matrices), weight_decay)
    others = [weight for weight in matrices if not _suits_muon(weight)]
    if output_share is None:
        others.append(output)
    else:
        muon.add_param_group({"params": [output], "share": output_share})
    groups = [
        {"params": others, "weight_decay": weight_decay},
        {"params": vectors, "weight_decay": 0},
    ]
    return [muon, torch.optim.AdamW(groups, fused=True)]
