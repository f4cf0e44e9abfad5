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
from ..architectures.network import Network
from ..attacks import Attack
from ..attacks.core.controls import noise_among
from ..attacks.core.criteria import criterion_for
from ..attacks.core.judge import PAIRED_DISTANCES, distances
from ..attacks.core.point_criteria import criterion_of
from ..data import Dataset
from ..data.classes import positions_of
from ..data.inheritance import with_points
from ..errors import InputError
from ..geometry import Clouds
from ..models.classes import Classes, matched_classes
from ..models.interface import first_parameter
from ..models.modes import frozen
from ..randomness import Draws, cloud_random, seeded
from .manifest import Evaluator, SetEntry
from .parts import Parts
from .point_verdicts import PREDICTED, Predicted, point_columns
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


# A segmenter's logits are large, so about this many points have theirs in memory at once.
_POINTS_AT_ONCE = 2**15


class _Answer(NamedTuple):
    logits: Tensor  # [K]. For a segmenter, each class's mean probability over the points.
    classes: Tensor | None = None  # A segmenter's [N].


class Scorer:
    """Verdicts are never stored: every one comes from the models as they are now."""

    def __init__(self, parts: Parts, measures: Mapping[str, Measure] | None = None) -> None:
        self.parts, self.measures = parts, measures or {}
        self._classes: dict[tuple[Any, ...], Classes] = {}
        # Budgets that never bind give the same cloud, and every set has the same clean ones.
        self._recent: dict[tuple[Any, ...], _Answer] = {}
        self._clean: dict[tuple[Any, ...], _Answer] = {}

    def renumbered(self, model: str, data: Dataset) -> Dataset:
        """``data`` with the model's classes. The first call checks that it knows the data's."""
        if (key := (model, data.class_names, data.point_class_names)) not in self._classes:
            self._classes[key] = matched_classes(
                model, self.parts.classifier(Evaluator(model)), data
            )
        return self._classes[key].renumbered(data)

    def logits(
        self, evaluator: Evaluator, data: Dataset, seed: int, *, is_clean: bool = False
    ) -> Tensor:
        """[n, K] for the clouds of ``data``. Of a segmenter, only a summary of each."""
        return torch.stack([own.logits for own in self._answers(evaluator, data, seed, is_clean)])

    def predictions(
        self, evaluator: Evaluator, data: Dataset, seed: int, *, is_clean: bool = False
    ) -> list[Tensor]:
        """A segmenter's class for each point of each cloud."""
        answers = self._answers(evaluator, data, seed, is_clean)
        return [own.classes.long() for own in answers if own.classes is not None]

    def _answers(
        self, evaluator: Evaluator, data: Dataset, seed: int, is_clean: bool
    ) -> list[_Answer]:
        known, classifier = (
            self._clean if is_clean else self._recent,
            self.parts.classifier(evaluator),
        )
        keys = [
            (evaluator, seed, _digest(data, row, classifier.segments)) for row in range(len(data))
        ]
        new = [row for row, key in enumerate(keys) if key not in known]
        count = _POINTS_AT_ONCE // max(map(len, data.points)) if classifier.segments else len(new)
        for span in geometry.spans(len(new), count):
            unknown = data.select(new[span])
            found = classifier.verdict_logits(unknown.points, unknown, seed)
            for row, own in zip(new[span], found, strict=True):
                known[keys[row]] = (
                    _Answer(own.softmax(dim=1).mean(dim=0), own.argmax(dim=1).int())
                    if classifier.segments
                    else _Answer(own)
                )
        return [known[key] for key in keys]

    def rebuilt(self, autoencoder: Callable[..., Tensor], data: Dataset) -> Dataset:
        """``data`` after the auto-encoder, placed for each model as ``data`` itself is."""
        device = first_parameter(autoencoder).device
        with frozen(autoencoder), seeded(0), torch.no_grad():
            if capabilities_of(autoencoder).batch_invariant:
                points = geometry.map_sizes(autoencoder, data.points)
            elif isinstance(autoencoder, Network) and isinstance(data.points, Tensor):
                points = autoencoder(data.points.to(device)).cpu()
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
        if source.data.goal and (movable := criterion_of(source.data).movable) is not None:
            masks = (own[: len(cloud)] for own, cloud in zip(movable, clean, strict=True))
            return list(map(noise_among, clean, points, masks, randoms))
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
        shuffled = rebuilt = None
        if shuffles and not self.parts.classifier(evaluator).capabilities.order_invariant:
            shuffled = _shuffled(data, entry.seed)
        if self.parts.segments:
            others = {"noise_": versions["noise"], "shuffled_": shuffled}
            return self._point_verdicts(entry, evaluator, data, versions["clean"], others)
        own, count = self.renumbered(evaluator.model, data), len(data)
        criterion = criterion_of(own)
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

    def _point_verdicts(
        self,
        entry: SetEntry,
        evaluator: Evaluator,
        data: Dataset,
        clean: Dataset | None,
        others: Mapping[str, Dataset | None],
    ) -> Columns:
        versions = {"clean_": clean, "": data, **others}
        own: dict[str, Any] = {
            start: None if clouds is None else self.renumbered(evaluator.model, clouds)
            for start, clouds in versions.items()
        }

        def predict(start: str) -> list[Tensor]:
            return self.predictions(evaluator, own[start], entry.seed, is_clean=start == "clean_")

        columns = point_columns(own, predict)
        if taken := columns.keys() & self.measures.keys():
            raise InputError(f"there is already a column {min(taken)}; rename the measure")
        if entry.source == "attack" and evaluator == entry.opponent:
            places = np.array(
                positions_of(own[""].point_class_names, data.point_class_names), np.int32
            )
            pairs = zip(predict("clean_"), predict(""), strict=True)
            columns[PREDICTED] = [Predicted(places[a.numpy()], places[b.numpy()]) for a, b in pairs]
        return columns


def _digest(data: Dataset, row: int, has_category: bool) -> bytes:
    """Of all that a model can see of one cloud."""
    clean = data.points if data.clean is None else data.clean
    arrays = [
        x[row].numpy(force=True) for x in (data.points, clean, data.features) if x is not None
    ]
    if has_category and data.labels is not None:
        arrays.append(data.labels[row].numpy())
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
    labels = None if data.point_labels is None else reordered(data.point_labels)
    return replace(data, points=reordered(data.points), features=features, point_labels=labels)
