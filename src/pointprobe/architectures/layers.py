"""Linear and batch-norm modules, as the single affine maps that `geometry` applies.

In training, the statistics of a shared layer come from an evenly spaced sample of its input rows.
Gradients flow through them as usual, and the layer itself still runs folded, on the kernels.
A layer with a hook is not folded: its modules are called as they would be anywhere else.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import geometry
from ..geometry import Affine

Linear = nn.Linear | nn.Conv1d | nn.Conv2d
Norm = nn.BatchNorm1d | nn.BatchNorm2d

SAMPLE_ROWS = 1024

_folded: WeakKeyDictionary[nn.Module, tuple[Any, Affine]] = WeakKeyDictionary()
# The modules whose weights are promised to stay as they are, with any fold made since.
_held: dict[nn.Module, dict[tuple[int, ...], Affine]] = {}


class Layer(NamedTuple):
    linear: Linear
    norm: Norm | None = None
    # The module that holds just those two, if there is one.
    block: nn.Sequential | None = None

    @classmethod
    def of(cls, modules: Any) -> "Layer":
        """From a linear module, or from one paired with its batch-norm."""
        if isinstance(modules, nn.Linear):
            return cls(modules)
        linear, norm = modules
        return cls(linear, norm, modules if isinstance(modules, nn.Sequential) else None)

    @property
    def is_hooked(self) -> bool:
        return any(has_hooks(module) for module in self if module is not None)

    def call(self, x: Tensor) -> Tensor:
        """On the last axis, through the modules themselves, so that their hooks fire."""
        if isinstance(self.linear, nn.Linear):
            return self._call(x.flatten(0, -2)).unflatten(0, x.shape[:-1])
        if isinstance(self.linear, nn.Conv2d) and x.ndim == 3:
            return self.call(x[:, :, None])[:, :, 0]
        return self._call(x.movedim(-1, 1)).movedim(1, -1)

    def _call(self, x: Tensor) -> Tensor:
        if self.block is not None:
            return self.block(x)
        return self.linear(x) if self.norm is None else self.norm(self.linear(x))

    @property
    def learns_statistics(self) -> bool:
        return self.norm is not None and self.norm.training


def has_hooks(module: nn.Module) -> bool:
    forward = module._forward_hooks or module._forward_pre_hooks
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)


def call_all(x: Tensor, layers: Sequence[Layer]) -> Tensor:
    """The plain path of a shared MLP: ReLUs between its layers, and none after the last."""
    for layer in layers[:-1]:
        x = layer.call(x).relu()
    return layers[-1].call(x)


def block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs))


def stack(*widths: int) -> nn.ModuleList:
    layers = [nn.Linear(*io) for io in pairwise(widths)]
    for layer in layers:  # Nothing normalises, so the start must keep the variance.
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.bias)
    return nn.ModuleList(layers)


def linear(x: Tensor, layer: Any, slope: float = 1.0) -> Tensor:
    """A linear module with no batch-norm, and an activation, on the last axis."""
    if has_hooks(layer):
        return geometry.activate(Layer(layer).call(x), slope)
    return geometry.dense(x, _fold_running(Layer(layer)), slope)


def mlp(x: Tensor, layers: nn.Module, slope: float = 0.0) -> Tensor:
    """A ``stack``, with activations between its layers and none after the last."""
    *hidden, last = layers.children()
    for layer in hidden:
        x = linear(x, layer, slope)
    return linear(x, last)


def sample_positions(count: int, like: Tensor) -> Tensor:
    """Up to ``SAMPLE_ROWS`` positions, spread evenly over ``range(count)``."""
    taken = min(count, SAMPLE_ROWS)
    return torch.arange(taken, device=like.device) * count // taken


def sample_rows(x: Tensor) -> Tensor:
    rows = x.flatten(0, -2)
    return rows.index_select(0, sample_positions(len(rows), x))


def fold(layers: Sequence[Layer], draw: Callable[[], Tensor]) -> list[Affine]:
    """One map for each layer of a ReLU network. In training, ``draw`` samples its input rows."""
    sample = draw() if any(layer.learns_statistics for layer in layers) else None
    maps: list[Affine] = []
    for layer in layers:
        if sample is not None and maps:
            sample = geometry.dense(sample, maps[-1], 0)
        if sample is not None and layer.learns_statistics:
            maps.append(_fold(layer, *_observe(layer, sample)))
        else:
            maps.append(_fold_running(layer))
    return maps


def dense(x: Tensor, layer: Layer, slope: float = 0.0) -> Tensor:
    """Linear, batch-norm and activation on the last axis."""
    linear, norm, _ = layer
    if layer.is_hooked:
        return geometry.activate(layer.call(x), slope)
    if not (linear.training or layer.learns_statistics):
        return geometry.dense(x, _fold_running(layer), slope)
    y = F.linear(x, linear.weight.flatten(1), linear.bias)
    return geometry.activate(y if norm is None else norm(y.flatten(0, -2)).view_as(y), slope)


def shared(x: Tensor, layer: Layer, slope: float = 0.0) -> Tensor:
    """As ``dense``, for a layer that every point shares: in training too it runs on the kernels."""
    linear, norm, _ = layer
    if layer.is_hooked:
        return geometry.activate(layer.call(x), slope)
    if not layer.learns_statistics:
        return geometry.dense(x, _fold_running(layer), slope)
    assert norm is not None
    y = geometry.dense(x, Affine(linear.weight.flatten(1), linear.bias))
    return geometry.activate(norm(y.flatten(0, -2)).view_as(y), slope)


def products(a: Tensor, b: Tensor, training: bool) -> Tensor:
    """``a @ b.mT``, cloud by cloud. Outside training, the kernels make it the same in any batch."""
    if training or not geometry.has_kernels(a):
        return a @ b.mT
    return torch.stack([geometry.dense(x, Affine(y)) for x, y in zip(a, b, strict=True)])


def pooled(x: Tensor, layers: Sequence[Layer]) -> Tensor:
    """A shared MLP and the maximum over points, with no activation after the last layer."""
    if any(layer.is_hooked for layer in layers):
        return call_all(x, layers).amax(dim=1)
    return geometry.pooled_mlp(x, fold(layers, lambda: sample_rows(x)))


def max_and_mean(x: Tensor, layer: Layer, slope: float) -> Tensor:
    """A shared layer and its activation, pooled over points both ways: [B, 2 out]."""
    if layer.is_hooked:
        features = geometry.activate(layer.call(x), slope)
        return torch.cat([features.amax(dim=1), features.mean(dim=1)], dim=1)
    return geometry.max_mean_pool(x, fold([layer], lambda: sample_rows(x))[0], slope)


def head(x: Tensor, layers: Sequence[Layer], dropout: float = 0.0, slope: float = 0.0) -> Tensor:
    """Dense layers, with activation and dropout after all but the last."""
    for layer in layers[:-1]:
        x = dense(x, layer, slope)
        if dropout and layer.linear.training:
            x = F.dropout(x, dropout)
    return dense(x, layers[-1], slope=1)


def edge_conv(x: Tensor, neighbours: Tensor, layer: Layer, slope: float) -> Tensor:
    """``geometry.edge_conv`` with a layer on ``[x_j - x_i, x_i]``."""
    if layer.is_hooked:
        return geometry.activate(layer.call(_edges(x, x, neighbours)), slope).amax(dim=2)
    (folded,) = fold([layer], lambda: _sample_edges(x, x, neighbours))
    return geometry.edge_conv(x, neighbours, folded, slope)


def edge_mlp(x: Tensor, centres: Tensor, neighbours: Tensor, layers: Sequence[Layer]) -> Tensor:
    """A shared MLP on ``[x_j - x_i, x_i]``, and the maximum over each centre's neighbours.

    ``centres`` [B, S] and ``neighbours`` [B, S, k] index ``x``. The last layer has no activation.
    """
    at_centres = geometry.gather(x, centres)
    if any(layer.is_hooked for layer in layers):
        groups = _edges(x, at_centres, neighbours).flatten(0, 1)
        return call_all(groups, layers).amax(dim=1).unflatten(0, centres.shape)
    first, *rest = fold(layers, lambda: _sample_edges(x, at_centres, neighbours))
    # The first layer is a sum of a term in `x_j` and one in `x_i`, so each is computed once.
    as_neighbour, as_centre = geometry.dense(x, first.edge_terms).chunk(2, dim=2)
    return geometry.grouped_mlp(
        as_neighbour, -geometry.gather(as_centre, centres), neighbours, rest
    )


def _edges(x: Tensor, centres: Tensor, neighbours: Tensor) -> Tensor:
    centres = centres[:, :, None].expand(*neighbours.shape, -1)
    return torch.cat([geometry.gather(x, neighbours) - centres, centres], dim=3)


def _sample_edges(x: Tensor, centres: Tensor, neighbours: Tensor) -> Tensor:
    count, size, k = neighbours.shape
    centre = sample_positions(count * size, x)
    rank = torch.arange(len(centre), device=x.device) % k
    other = neighbours.flatten(0, 1)[centre, rank] + centre // size * x.shape[1]
    others = x.flatten(0, 1).index_select(0, other)
    centres = centres.flatten(0, 1).index_select(0, centre)
    return torch.cat([others - centres, centres], dim=1)


def _observe(layer: Layer, sample: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of the linear layer's output, noted in the running statistics."""
    linear, norm, _ = layer
    assert norm and norm.momentum and norm.running_mean is not None and norm.running_var is not None
    weight, centre = linear.weight.flatten(1), sample.mean(dim=0)
    centred = sample - centre
    mean = F.linear(centre, weight, linear.bias)
    if len(weight) > 2 * weight.shape[1]:  # A widening layer is cheaper through the covariance.
        variance = (weight @ (centred.T @ centred) * weight).sum(dim=1).clamp(min=0) / len(sample)
    else:
        variance = geometry.dense(centred, Affine(weight)).square().mean(dim=0)
    with torch.no_grad():
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance, norm.momentum)
    return mean, variance


def _fold(layer: Layer, mean: Tensor | None, variance: Tensor | None) -> Affine:
    linear, norm, _ = layer
    weight = linear.weight.flatten(1)
    if norm is None or mean is None or variance is None:
        return Affine(weight, linear.bias)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    offset = -mean if linear.bias is None else linear.bias - mean
    return Affine(weight * scale[:, None], offset * scale + norm.bias)


@contextmanager
def folded_once(model: nn.Module) -> Iterator[None]:
    """While ``model`` is frozen, its weights are not searched for changes at every pass."""
    fresh = [module for module in model.modules() if module not in _held]
    _held.update({module: {} for module in fresh})
    try:
        yield
    finally:
        for module in fresh:
            _held.pop(module, None)


def _fold_running(layer: Layer) -> Affine:
    """Fold with the running statistics. Frozen layers are folded and packed only once."""
    linear, norm, _ = layer
    statistics = (None, None) if norm is None else (norm.running_mean, norm.running_var)
    scaling = () if norm is None else (norm.weight, norm.bias)
    tensors = [t for t in (linear.weight, linear.bias, *scaling, *statistics) if t is not None]
    trained = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    is_on_cpu = geometry.has_kernels(linear.weight)
    if trained or not (is_on_cpu or geometry.has_gpu_kernels(linear.weight)):
        return _fold(layer, *statistics)
    places, held = tuple(tensor.data_ptr() for tensor in tensors), _held.get(linear, {})
    if places in held:
        return held[places]
    # Contents, not version counters: those miss an edit made through `.data`. Reading them would
    # wait for a GPU, so there the fold is made again.
    stamp = (norm and norm.eps, geometry.checksums(tensors)) if is_on_cpu else None
    known = _folded.get(linear)
    if stamp is None or known is None or known[0] != stamp:
        with torch.inference_mode(False), torch.no_grad():
            fresh = _fold(layer, *statistics)
            known = _folded[linear] = stamp, Affine(fresh.weight.clone(), fresh.bias.clone())
    held[places] = known[1]
    return known[1]
