"""A set of clouds, and the checks that any clouds and labels must pass."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, look_up
from ..geometry import Clouds
from .classes import positions_of
from .features import unnamed
from .frames import METRES, Frame
from .point_labels import IGNORED, PointGoal, categories_of, parts_by_category
from .stored import MAX_POINTS

MAX_CLASSES = 100_000
# The fields that have one row a point.
CLOUD_FIELDS = ("points", "features", "clean", "clean_features", "point_labels")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Clouds in the common frame (z up, unit sphere), with what is known about each.

    Args:
        points: [n, N, 3], or a list of n tensors [N, 3] that may differ in size.
        labels: [n], indexing ``class_names``. Without names, they are the model's own numbers.
        ids: One a cloud; by default, its position.
        features: Float32 [n, N, F] or a list of [N, F], row for row with ``points``.
        feature_names: One for each of the F columns, such as "intensity", "red" or "nx".
        point_labels: For a segmenter: [n, N] or a list of [N], with -1 for a point that is not
            scored. ``labels`` are then the objects' categories.
        point_class_names: What ``point_labels`` index. Names such as "chair/leg" make each class
            a part of one category.

    Example:
        >>> import pointprobe as pp, torch
        >>> data = pp.Dataset(torch.zeros(3, 16, 3), [0, 1, 1], class_names=("cup", "vase"))
        >>> data.select(data.labels == 1).ids
        ('1', '2')
    """

    points: Clouds
    labels: Tensor | None = None
    ids: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    name: str = "data"
    synthetic: bool = False
    # How the clouds were converted, if they were read from files.
    frame: Frame | None = None
    targets: Tensor | None = None
    # For an adversarial set: the clouds that were attacked, and by what.
    clean: Clouds | None = None
    provenance: dict[str, Any] | None = None
    features: Clouds | None = None
    feature_names: tuple[str, ...] = ()
    clean_features: Clouds | None = None
    # For a source without splits: a digest of each stored cloud, by which to know it again.
    fingerprints: tuple[str, ...] = ()
    # How many clouds `load_data` left out because of their fingerprints.
    excluded: int = 0
    # Of the files' own coordinates. Only a budget with a unit depends on it.
    unit: str = "m"
    point_labels: Clouds | None = None
    point_class_names: tuple[str, ...] = ()
    goal: PointGoal | None = None

    def __post_init__(self) -> None:
        check_clouds(self.points)
        look_up("unit", self.unit, METRES)
        count, classes = len(self.points), len(self.class_names) or MAX_CLASSES
        checked: dict[str, Any] = {
            "ids": tuple(map(str, self.ids if len(self.ids) else range(count))),
            "class_names": tuple(map(str, self.class_names)),
            "fingerprints": tuple(self.fingerprints),
            "feature_names": tuple(self.feature_names),
            "point_class_names": tuple(map(str, self.point_class_names)),
        }
        if len(checked["ids"]) != count:
            raise InputError(f"there are {count} clouds but {len(self.ids)} ids")
        if len(self.fingerprints) not in (0, count):
            raise InputError(f"there are {count} clouds but {len(self.fingerprints)} fingerprints")
        for field, clouds in (("features", self.points), ("clean_features", self.clean)):
            if (features := getattr(self, field)) is not None:
                width = features[0].shape[-1] if len(features) else 0
                names = checked["feature_names"] or unnamed(range(3, 3 + width))
                checked[field] = _checked_features(features, clouds, len(names))
                checked["feature_names"] = names
        for kind, values in (("label", self.labels), ("target", self.targets)):
            if values is not None:
                checked[f"{kind}s"] = checked_labels(values, count, classes, kind)
        if self.point_labels is not None:
            classes = len(self.point_class_names) or MAX_CLASSES
            checked["point_labels"] = checked_point_labels(self.point_labels, self.points, classes)
        vars(self).update(checked)

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        kind = "synthetic clouds" if self.synthetic else "clouds"
        return f"Dataset({self.name!r}, {len(self)} {kind})"

    @property
    def metres(self) -> Tensor:
        """[n], float64: the length in each cloud's own space of 1 in the common frame."""
        scales = np.ones(len(self)) if self.frame is None else self.frame.scales
        return torch.from_numpy(scales * METRES[self.unit])

    def select(self, positions: Any) -> "Dataset":
        """The clouds at ``positions``: integers, a mask or a slice."""
        index = np.arange(len(self))[positions]
        fields = [*CLOUD_FIELDS, "labels", "ids", "frame", "targets"]
        if self.fingerprints:
            fields.append("fingerprints")
        return replace(self, **{field: take(getattr(self, field), index) for field in fields})

    def without_point_labels(self) -> "Dataset":
        """As a classifier takes it."""
        if self.point_labels is None and not self.point_class_names:
            return self
        return replace(self, point_labels=None, point_class_names=(), goal=None)

    def categories(self, known: Sequence[str]) -> Tensor:
        """Each cloud's label as a place among the ``known`` categories [n]."""
        if self.labels is None:
            raise InputError(
                f"the parts of an object depend on its category, which {self.name} does not give; "
                "give --labels"
            )
        if not known:
            return self.labels
        labels = self.labels.tolist()
        names = [self.class_names[label] if self.class_names else str(label) for label in labels]
        places = positions_of(names, known)
        if -1 in places and self.class_names:
            raise InputError(f"no part belongs to the category {names[places.index(-1)]!r}")
        if -1 in places:
            return checked_labels(self.labels, len(self), len(known))
        return torch.tensor(places)

    def parts(self, classes: Sequence[str]) -> Tensor | None:
        """[n, K]: which ``classes`` are the parts of each cloud's category, if any are parts."""
        if not (known := categories_of(classes)):
            return None
        return torch.from_numpy(parts_by_category(classes))[self.categories(known)]

    def digest(self) -> str:
        """SHA-256 of the points, the labels and any features."""
        digest = hashlib.sha256()
        for tensor in [*self.points, *([] if self.labels is None else [self.labels])]:
            digest.update(tensor.numpy(force=True).tobytes())
        if self.features is not None:
            digest.update(repr(self.feature_names).encode())
            for tensor in self.features:
                digest.update(tensor.numpy(force=True).tobytes())
        for tensor in () if self.point_labels is None else self.point_labels:
            digest.update(tensor.numpy(force=True).tobytes())
        return digest.hexdigest()


def take(values: Any, index: np.ndarray) -> Any:
    """``values[index]`` for anything with one entry a cloud, or for None."""
    if isinstance(values, list | tuple):
        return [values[position] for position in index]
    return None if values is None else values[index]


def check_clouds(clouds: Clouds) -> None:
    if len(clouds) == 0:
        raise InputError("there are no clouds")
    batches = [clouds] if isinstance(clouds, Tensor) else [cloud[None] for cloud in clouds]
    for first, batch in enumerate(batches):
        if not isinstance(batch, Tensor) or not batch.is_floating_point():
            raise InputError("clouds must be floating-point torch tensors")
        if batch.ndim != 3 or batch.shape[2] != 3 or not 0 < batch.shape[1] <= MAX_POINTS:
            raise InputError(
                f"cloud {first} has shape {list(batch.shape[1:])}; "
                f"expected [N, 3] with N from 1 to {MAX_POINTS:,}"
            )
        sums = batch.detach().sum(dim=(1, 2), dtype=torch.float32).tolist()
        for place, total in enumerate(sums, first):
            if not math.isfinite(total):
                raise InputError(f"cloud {place} contains NaN or infinity")


def _checked_features(features: Clouds, clouds: Clouds | None, width: int) -> Clouds:
    if clouds is None or len(features) != len(clouds):
        count = 0 if clouds is None else len(clouds)
        raise InputError(f"there are {count} clouds but features for {len(features)}")
    # The clouds of one batch all have the shape of its first.
    are_batches = isinstance(features, Tensor) and isinstance(clouds, Tensor)
    for index in range(1 if are_batches else len(clouds)):
        expected = (len(clouds[index]), width)
        if not isinstance(features[index], Tensor) or features[index].shape != expected:
            raise InputError(
                f"the features of cloud {index} must be a tensor of shape {list(expected)}: "
                "one row a point and one column a name"
            )
    return features.float() if isinstance(features, Tensor) else [f.float() for f in features]


def checked_labels(labels: Any, count: int, classes: int, kind: str = "label") -> Tensor:
    """``labels`` as int64 [count] on the CPU, each of them a whole number below ``classes``."""
    values = np.ravel(labels.numpy(force=True) if isinstance(labels, Tensor) else labels)
    if values.dtype.kind not in "iuf":
        raise InputError(f"{kind}s must be class numbers")
    if len(values) != count:
        raise InputError(f"there are {count} clouds but {len(values)} {kind}s")
    wrong = np.flatnonzero((values < 0) | (values >= classes) | (values != values.round()))
    if len(wrong):
        raise InputError(
            f"{kind} {values[wrong[0]]} of cloud {wrong[0]} is out of range: "
            f"expected a whole number from 0 to {classes - 1}"
        )
    return torch.from_numpy(values.astype(np.int64))


def checked_point_labels(labels: Any, clouds: Clouds, classes: int) -> Clouds:
    """``labels`` as int64 on the CPU: one a point, each -1 or a whole number below ``classes``."""

    def checked(values: Any) -> Tensor:
        values = torch.as_tensor(values).cpu()
        if values.is_floating_point() and (values != values.round()).any():
            raise InputError("point labels must be whole numbers")
        values = values.long()
        if values.numel() and (values.min() < IGNORED or values.max() >= classes):
            wrong = values.min() if values.min() < IGNORED else values.max()
            raise InputError(
                f"point label {wrong} is out of range: expected a number from 0 to {classes - 1}, "
                "or -1; --ignore leaves a label out"
            )
        return values

    is_batch = isinstance(labels, Tensor | np.ndarray)
    found: Any = checked(labels) if is_batch else [checked(own) for own in labels]
    if [tuple(own.shape) for own in found] != [(len(cloud),) for cloud in clouds]:
        raise InputError("point labels must be [n, N], or a list of [N], with one for each point")
    return torch.stack(found) if isinstance(clouds, Tensor) and not is_batch else found
