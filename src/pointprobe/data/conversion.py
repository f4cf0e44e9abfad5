"""Bringing one file's clouds into the common frame."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ..errors import InputError, check_whole
from ..geometry import Clouds, stacked
from .dataset import MAX_CLASSES, Dataset, take
from .features import unnamed, with_normals_turned
from .frames import Arrays, Frame, as_clouds, is_normalised, rotation_to_z
from .layouts import Listing
from .point_labels import IGNORED
from .sampling import resample
from .stored import MAX_POINTS, Stored

USUAL_POINTS = 1024


@dataclass(frozen=True)
class Conversion:
    points: int | None = None
    default_points: int | None = None
    up: str | None = None
    normalise: bool = True

    def __post_init__(self) -> None:
        for name, value in (("points", self.points), ("default_points", self.default_points)):
            if value is not None:
                check_whole(name, value, 1, MAX_POINTS)
        if self.up is not None:
            rotation_to_z(self.up)

    @property
    def size(self) -> int | None:
        """How many points an ordinary cloud is to have, if any number was asked for."""
        return self.points or (self.default_points if self.normalise else None)

    def apply(self, stored: Stored, positions: np.ndarray, listing: Listing) -> Dataset:
        """The file's clouds at ``positions``, which are sorted, with only their points' labels."""
        if stored.provenance:
            self._check_saved_set(stored)
        stored = _with_named_features(stored, listing.feature_names)
        names, size = stored.feature_names, self._size_of(stored, listing.ordered)

        def chosen(arrays: Arrays) -> Arrays:
            return arrays if len(positions) == len(arrays) else take(arrays, positions)

        up = self.up or listing.up or stored.up
        if stored.frame is not None:
            frame = replace(stored.frame, up=up)[positions]
        elif self.normalise and not is_normalised(stored.points):
            frame = Frame.fitting(chosen(stored.points), up)
        else:
            frame = Frame.identity(len(positions), up)
        enter = as_clouds if stored.in_frame else frame.enter
        rotation = rotation_to_z("z" if stored.in_frame else up)

        def sized(arrays: Arrays) -> Arrays:
            return _resampled(chosen(arrays), size, listing.ordered)

        def features(arrays: Arrays | None) -> Clouds | None:
            if arrays is None:
                return None
            arrays = sized(arrays)
            if isinstance(arrays, np.ndarray):
                return as_clouds(with_normals_turned(arrays, names, rotation))
            return as_clouds([with_normals_turned(rows, names, rotation) for rows in arrays])

        point_labels = None
        if stored.point_labels is not None:
            own = sized(stored.point_labels)
            point_labels = stacked(
                [torch.tensor(rows).clamp(IGNORED, MAX_CLASSES - 1) for rows in own]
            )
        return Dataset(
            enter(sized(stored.points)),
            ids=tuple(stored.ids[at] for at in positions),
            synthetic=bool(stored.provenance and stored.provenance.get("synthetic")),
            frame=frame,
            clean=None if stored.clean is None else enter(sized(stored.clean)),
            provenance=stored.provenance,
            features=features(stored.features),
            feature_names=names,
            clean_features=features(stored.clean_features),
            fingerprints=() if listing.is_split else tuple(map(stored.fingerprint, positions)),
            point_labels=point_labels,
        )

    def _size_of(self, stored: Stored, ordered: bool) -> int | None:
        if stored.provenance:
            return None
        if stored.frame is not None:
            return self.points
        if self.size is None and self.normalise and ordered:
            return min(USUAL_POINTS, len(stored.points[0]))
        return self.size

    def _check_saved_set(self, stored: Stored) -> None:
        if self.up not in (None, stored.up):
            raise InputError(f"this saved set records that {stored.up} is up; give no up axis")
        if self.points is not None and set(map(len, stored.points)) != {self.points}:
            raise InputError(
                "resampling a saved adversarial set would undo its attack; give no point count"
            )


def _with_named_features(stored: Stored, names: tuple[str, ...]) -> Stored:
    """Unnamed columns under the ``names`` that a layout defines for them."""
    width = len(names)
    if not names or stored.feature_names[:width] != unnamed(range(3, 3 + width)):
        return stored
    return replace(stored, features=np.asarray(stored.features)[..., :width], feature_names=names)


def _resampled(clouds: Arrays, size: int | None, ordered: bool) -> Arrays:
    if size is None:
        return clouds
    if isinstance(clouds, np.ndarray):  # All at once, as each gives up the same rows.
        return resample(clouds.swapaxes(0, 1), size, ordered).swapaxes(0, 1)
    return [resample(cloud, size, ordered) for cloud in clouds]
