"""From the user's code, arguments and weights to a `Classifier` on a device."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..architectures.network import DESIGN_POINTS
from ..data.shapes import probe_clouds
from ..errors import InputError
from ..randomness import seeded
from ..user_code.construction import Construction
from ..user_code.redirection import Redirected, Redirection
from ..user_code.support import Support
from .checkpoints import load_checkpoint
from .classifier import Classifier
from .devices import best_device, move
from .interface import Model, logits_of
from .modes import frozen, switch_mode
from .probing import adapt, with_stand_in_features
from .weights import read_trained_on


@dataclass(frozen=True)
class Blueprint:
    """All that the user's model is made from.

    Args:
        reference: Its code.
        arguments: For its constructor, by dotted name.
        inherited: The names of those that came with the weights.
        weights: Its checkpoint.
        key: Which state dict of that to take.
    """

    reference: str
    arguments: Mapping[str, Any]
    inherited: frozenset[str]
    weights: Path | None
    key: str | None


def classifier_from_code(
    blueprint: Blueprint, interface: Mapping[str, Any], device: str
) -> Classifier:
    classifier = _built(blueprint, interface, device, seed=0)
    if blueprint.weights is not None:
        return classifier.changed(trained_on=read_trained_on(blueprint.weights))
    if not list(classifier.parameters()):
        return classifier
    # The code may load weights itself. If it does not, another seed builds another model.
    twin = _built(blueprint, {**interface, **dict(classifier.interface)}, device, seed=1)
    points = classifier.interface.points or interface.get("probe_points", DESIGN_POINTS)
    if torch.allclose(_sample_logits(classifier, points), _sample_logits(twin, points), atol=1e-4):
        return classifier
    return classifier.changed(
        doubts=("has random weights, since none were loaded: give --weights",)
    )


@torch.no_grad()
def _sample_logits(classifier: Classifier, points: int) -> Tensor:
    with frozen(classifier.model), seeded(0):
        clouds = probe_clouds(1, points).to(classifier.device)
        return logits_of(
            classifier.model,
            classifier.interface,
            with_stand_in_features(clouds, classifier.interface),
        )


def _built(
    blueprint: Blueprint, interface: Mapping[str, Any], device: str, seed: int
) -> Classifier:
    target = torch.device(best_device() if device == "auto" else device)
    support, redirection = Support(target), Redirection(target)
    construction = Construction(support, blueprint.inherited)
    with seeded(seed), redirection:
        model = construction.build(blueprint.reference, blueprint.arguments)
    notes = _load_weights(model, blueprint)

    classifier = None
    is_cpu_allowed = device == "auto" or target.type == "cpu"
    if is_cpu_allowed and not (support.expects_cuda or redirection.was_needed):
        # It may still need CUDA, in a library or in a file that it has not imported yet.
        with suppress(InputError):
            classifier = adapt(model, **interface)
    if classifier is None:
        classifier = adapt(_placed(model, target), **interface)

    call = getattr(classifier.model, "forward", classifier.model)
    if redirection.was_needed or (isinstance(call, Redirected) and call.was_needed):
        notes += (f"asks for CUDA in its code, and is given {target} instead",)
    if served := support.served:
        notes += (f"runs on pointprobe's own version of {', '.join(served)}",)
    notes += _unread_arguments(blueprint.reference, construction)
    return classifier.changed(notes=classifier.notes + notes, arguments=blueprint.arguments)


def _load_weights(model: Model, blueprint: Blueprint) -> tuple[str, ...]:
    if isinstance(model, nn.Module):
        switch_mode(model, training=False)
    if blueprint.weights is None:
        return ()
    if not isinstance(model, nn.Module):
        raise InputError(
            f"{blueprint.reference} gives no torch module to load {blueprint.weights} into"
        )
    return load_checkpoint(model, blueprint.weights, blueprint.key)


def _placed(model: Model, device: torch.device) -> Model:
    """On ``device``, with whatever it puts on CUDA following it, there and in any later move."""
    if not callable(model) or isinstance(model, Classifier | torch.jit.ScriptModule):
        return move(model, str(device))
    fixed = None if device.type == "cpu" else device
    if not isinstance(model, nn.Module):
        return Redirected(model, fixed)
    model = move(model, str(device))
    assert isinstance(model, nn.Module)
    # On the instance, so that its class, its state dict and its copies stay its own.
    if not isinstance(model.forward, Redirected):
        model.forward = Redirected(model.forward, None if list(model.parameters()) else fixed)
    return model


def _unread_arguments(reference: str, construction: Construction) -> tuple[str, ...]:
    """A field that the code names somewhere may be read later, as in training."""
    unread = construction.unread()
    for name in unread:
        if not construction.support.mentions(name.rpartition(".")[2]):
            raise InputError(f"{reference} never reads {name}")
    return (f"did not read {', '.join(unread)} when it was built and called",) if unread else ()
