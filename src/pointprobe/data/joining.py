"""The clouds of several files as one set."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..geometry import Clouds
from .dataset import CLOUD_FIELDS, Dataset
from .frames import Frame
from .stored import Stored


def joined(pieces: Sequence[Dataset], among: Sequence[Stored] = ()) -> Dataset:
    """Unlabelled sets as one, with the features that each has, as do all the files ``among``."""
    having = [set(piece.feature_names) for piece in pieces]
    if len({part.feature_names for part in among}) > 1:
        having += [set(part.feature_names) for part in among]
    shared = set.intersection(*having)
    names = tuple(name for name in pieces[0].feature_names if name in shared)
    pieces = [_with_features(piece, names) for piece in pieces]
    if len(pieces) == 1:
        return pieces[0]
    return replace(
        pieces[0],
        ids=tuple(name for piece in pieces for name in piece.ids),
        fingerprints=tuple(digest for piece in pieces for digest in piece.fingerprints),
        frame=Frame.join([piece.frame for piece in pieces if piece.frame]),
        **{field: _chained([getattr(piece, field) for piece in pieces]) for field in CLOUD_FIELDS},  # type: ignore[arg-type]
    )


def _with_features(data: Dataset, names: tuple[str, ...]) -> Dataset:
    if names == data.feature_names:
        return data
    columns = [data.feature_names.index(name) for name in names]

    def kept(features: Clouds | None) -> Clouds | None:
        if features is None or not names:
            return None
        if isinstance(features, Tensor):
            return features[..., columns]
        return [rows[:, columns] for rows in features]

    return replace(
        data,
        features=kept(data.features),
        clean_features=kept(data.clean_features),
        feature_names=names,
    )


def _chained(groups: list) -> Clouds | None:
    if any(group is None for group in groups):
        return None
    are_batches = all(isinstance(group, Tensor) for group in groups)
    if are_batches and len({group.shape[1:] for group in groups}) == 1:
        return torch.cat(groups)
    clouds = [cloud for group in groups for cloud in group]
    return torch.stack(clouds) if len(set(map(len, clouds))) == 1 else clouds
