"""The one scorer: it classifies a source's clouds, their control and their shuffles."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import geometry
from ..architectures.capabilities import capabilities_of
from ..attacks import Attack
from ..attacks.core.criteria import criterion_for
from ..attacks.core.judge import PAIRED_DISTANCES, distances
from ..data import Dataset
from ..data.inheritance import with_points
from ..geometry import Clouds
from ..models.classes import Classes, matched_classes
from ..models.interface import first_parameter
from ..models.modes import frozen
from ..randomness import Draws, cloud_random, seeded
from .manifest import Evaluator, SetEntry
from .parts import Parts
from .rates import DISTANCES
from .sources import Made, Source

# One array a column, with one entry a cloud.
Columns = dict[str, Any]


class Measured(NamedTuple):
    """What a further column is made from."""

    entry: SetEntry
    points: Clouds
    clean: Clouds | None
    # For each cloud, whether its points correspond to the clean one's by index.
    is_paired: np.ndarray
    control: Clouds | None = None


Measure = Callable[[Measured], Any]

# These keep the draws of the control and of the shuffle apart from those of any attack.
_CONTROL, _SHUFFLE = 2**31, -(2**31)


class Scorer:
    """Verdicts are never stored: every one comes from the models as they are now."""

    def __init__(self, parts: Parts, measures: Mapping[str, Measure] | None = None) -> None:
        self.parts, self.measures = parts, measures or {}
        self._classes: dict[tuple[Any, ...], Classes] = {}
        # Budgets that never bind give the same cloud, and every set has the same clean ones.
        self._recent: dict[tuple[Any, ...], Tensor] = {}
        self._clean: dict[tuple[Any, ...], Tensor] = {}

    def renumbered(self, model: str, data: Dataset) -> Dataset:
        """``data`` with the model's classes. The first call checks that it knows the data's."""
        if (key := (model, data.class_names)) not in self._classes:
            self._classes[key] = matched_classes(
                model, self.parts.classifier(Evaluator(model)), data
            )
        return self._classes[key].renumbered(data)

    def logits(
        self, evaluator: Evaluator, data: Dataset, seed: int, *, is_clean: bool = False
    ) -> Tensor:
        """For the clouds of ``data``."""
        known = self._clean if is_clean else self._recent
        keys = [(evaluator, seed, _digest(data, row)) for row in range(len(data))]
        if new := [row for row, key in enumerate(keys) if key not in known]:
            unknown = data.select(new)
            found = self.parts.classifier(evaluator).verdict_logits(unknown.points, unknown, seed)
            known.update(zip([keys[row] for row in new], found, strict=True))
        return torch.stack([known[key] for key in keys])

    def rebuilt(self, autoencoder: Callable[..., Tensor], data: Dataset) -> Dataset:
        """``data`` after the auto-encoder, placed for each model as ``data`` itself is."""
        device = first_parameter(autoencoder).device
        with frozen(autoencoder), seeded(0), torch.no_grad():
            if capabilities_of(autoencoder).batch_invariant:
                points = geometry.map_sizes(autoencoder, data.points)
            else:
                points = [autoencoder(cloud[None].to(device))[0].cpu() for cloud in data.points]
        if data.clean is None:
            data = replace(data, clean=data.points, clean_features=data.features)
        return with_points(data, points, keeps_order=False)

    def forget(self) -> None:
        """All but the verdicts on clean clouds, so that memory does not grow with the run."""
        self._recent.clear()

    def score(self, source: Source, entry: SetEntry, made: Made) -> list[Columns]:
        """The rows of one set, for each of its evaluators."""
        data, baseline, count = source.made_set(made), source.baseline, len(source.data)
        positions = np.arange(source.first, source.first + count)
        shared: Columns = {name: np.full(count, np.nan) for name in [*DISTANCES, "steps"]}
        control, is_matched = None, np.zeros(count, bool)
        if baseline is not None and source.has_controls:
            method = source.method(self.parts)
            measured = distances(baseline, made.points, paired=(method or Attack).keeps_order)
            shared |= {name: values.numpy() for name, values in measured.items()}
            if method or not measured["l2"].isnan().any():
                control = self._controls(method or Attack(), source, entry, baseline, made.points)
                is_matched = _is_matched(baseline, control, measured)
        if made.steps is not None:
            shared["steps"] = made.steps.numpy()
        shared |= {
            "noise_matched": is_matched,
            "metres": source.data.metres.numpy(),
            "masked": np.zeros(count, bool) if made.masked is None else made.masked.numpy(),
            "cloud": positions if source.cloud_numbers is None else source.cloud_numbers,
        }
        found = Measured(entry, made.points, baseline, ~np.isnan(shared["l2"]), control)
        shared |= {name: np.asarray(measure(found)) for name, measure in self.measures.items()}
        versions = {
            "clean": None if baseline is None else source.as_set(baseline),
            "noise": None if control is None else source.as_set(control),
        }
        return [
            self._verdicts(entry, evaluator, data, versions, source.has_controls) | shared
            for evaluator in entry.evaluators
        ]

    def _controls(
        self, attack: Attack, source: Source, entry: SetEntry, clean: Clouds, points: Clouds
    ) -> list[Tensor]:
        """Each cloud's first draw that fools the victim, or else its last."""
        rows = list(range(len(clean)))
        randoms = [cloud_random(entry.seed, source.first + row, _CONTROL) for row in rows]
        controls = list(map(attack.control, clean, points, randoms))
        for _ in range(attack.control_draws - 1):
            tried = self.renumbered(entry.victim, source.as_set(controls).select(rows))
            assert tried.labels is not None
            # Like an attack, it does not see a random defence's draws for the verdict.
            logits = self.logits(entry.opponent, tried, entry.seed + 1)
            fools = criterion_for(tried.labels, tried.targets).is_met(logits).tolist()
            if not (rows := [row for row, fooled in zip(rows, fools, strict=True) if not fooled]):
                break
            for row in rows:
                controls[row] = attack.control(clean[row], points[row], randoms[row])
        return controls

    def _verdicts(
        self,
        entry: SetEntry,
        evaluator: Evaluator,
        data: Dataset,
        versions: Mapping[str, Dataset | None],
        shuffles: bool,
    ) -> Columns:
        own, count = self.renumbered(evaluator.model, data), len(data)
        assert own.labels is not None
        criterion = criterion_for(own.labels, own.targets)
        shuffled = rebuilt = None
        if shuffles and not self.parts.classifier(evaluator).capabilities.order_invariant:
            shuffled = _shuffled(data, entry.seed)
        if self.parts.autoencoder and evaluator == entry.opponent and not evaluator.is_defended:
            rebuilt = self.rebuilt(self.parts.autoencoder[1], data)
        attacked, clean, noise, after_shuffle, after_rebuilding = (
            None
            if clouds is None
            else self.logits(evaluator, clouds, entry.seed, is_clean=clouds is versions["clean"])
            for clouds in (data, versions["clean"], versions["noise"], shuffled, rebuilt)
        )

        def names(classes: Tensor | None) -> Any:
            known = np.array(own.class_names, object)
            return np.full(count, None) if classes is None else known[classes.numpy()]

        def predicted(logits: Tensor | None) -> Any:
            return names(None if logits is None else logits.argmax(dim=1))

        def is_right(logits: Tensor | None) -> Any:
            return (
                np.full(count, None)
                if logits is None
                else np.asarray(logits.argmax(1) == own.labels)
            )

        def succeeds(logits: Tensor | None) -> Any:
            return np.full(count, None) if logits is None else criterion.is_met(logits).numpy()

        return {
            "id": np.array(data.ids, object),
            "label": names(own.labels),
            "target": names(own.targets),
            "clean_prediction": predicted(clean),
            "prediction": predicted(attacked),
            "rebuilt_prediction": predicted(after_rebuilding),
            "clean_correct": is_right(clean),
            "correct": is_right(attacked),
            "success": succeeds(attacked),
            "shuffled_success": succeeds(after_shuffle),
            "noise_success": succeeds(noise),
            "noise_correct": is_right(noise),
        }


def _digest(data: Dataset, row: int) -> bytes:
    """Of all that a model can see of one cloud."""
    clean = data.points if data.clean is None else data.clean
    arrays = [
        x[row].numpy(force=True) for x in (data.points, clean, data.features) if x is not None
    ]
    if data.frame:
        arrays += [data.frame.centres[row], data.frame.scales[row]]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()


def _is_matched(clean: Clouds, control: Clouds, attacks: Mapping[str, Tensor]) -> np.ndarray:
    """Whether each control is within every budget that the attack's own cloud is."""
    limited = PAIRED_DISTANCES | {"changed_points": geometry.changed_points}

    def is_within(row: int) -> bool:
        before, after = clean[row][None], control[row][None]
        for name, distance in limited.items():
            if not (theirs := attacks[name][row]).isnan():
                is_comparable = name == "changed_points" or after.shape == before.shape
                if not (is_comparable and distance(after, before) <= 1.0001 * theirs + 1e-6):
                    return False
        return True

    return np.array([is_within(row) for row in range(len(clean))])


def _shuffled(data: Dataset, seed: int) -> Dataset:
    orders = [
        Draws.by_content(seed, cloud[None]).branch(_SHUFFLE).permutation(len(cloud))[0]
        for cloud in data.points
    ]

    def reordered(clouds: Clouds) -> list[Tensor]:
        return [cloud[order] for cloud, order in zip(clouds, orders, strict=True)]

    features = None if data.features is None else reordered(data.features)
    return replace(data, points=reordered(data.points), features=features)
