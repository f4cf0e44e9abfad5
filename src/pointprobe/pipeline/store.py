"""Where made clouds are kept: in memory, or in a run folder."""

import json
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..files import atomic
from .identity import digest
from .reads import file_digest
from .sources import Made

_FILES = "files"


class Piece(NamedTuple):
    """Some clouds of one set, and the logits that its first evaluator gave them then."""

    made: Made
    logits: Tensor


class Span(NamedTuple):
    """Which clouds a piece holds. ``name`` is a digest of all that the set depends on."""

    name: str
    start: int
    stop: int

    def __str__(self) -> str:
        return f"{self.name}.{self.start}.{self.stop}"


class Store:
    """Pieces of sets, from the run's own ``folder`` and from any others that it may ``reuse``."""

    def __init__(self, folder: Path | None, reuse: Sequence[Path] = ()) -> None:
        self.folder = folder
        self._places: dict[str, dict[Span, Piece | Path]] = defaultdict(dict)
        # For each run folder, a file that its jobs read, and that has changed since.
        self.changed_files: dict[Path, str] = {}
        for run in (*([folder] if folder else []), *reuse):
            self._index(run)

    def _index(self, run: Path) -> None:
        read: set[tuple[str, str]] = set()
        for file in sorted(run.glob("jobs/*.npz")):
            if not _is_whole(file):  # A damaged job is done again.
                continue
            with np.load(file) as arrays:
                if _FILES not in arrays:  # Of an earlier format.
                    continue
                read |= set(json.loads(arrays[_FILES].item()).items())
                for text in {key.partition("/")[0] for key in arrays} - {_FILES}:
                    name, start, stop = text.split(".")
                    self._places[name].setdefault(Span(name, int(start), int(stop)), file)
        for path, then in sorted(read):
            if file_digest(path) != then:
                self.changed_files[run] = Path(path).name
                self.forget(run)

    def forget(self, run: Path) -> None:
        for places in self._places.values():
            for span in [span for span in places if self.run_of(span) == run]:
                del places[span]

    def run_of(self, span: Span) -> Path | None:
        place = self._places[span.name][span]
        return place.parent.parent if isinstance(place, Path) else None

    def spans(self, name: str) -> list[Span]:
        """Of one set, in order and without overlaps. The run's own are preferred."""
        chosen: list[Span] = []
        for span in self._places[name]:
            if all(span.stop <= other.start or other.stop <= span.start for other in chosen):
                chosen.append(span)
        return sorted(chosen)

    def __getitem__(self, span: Span) -> Piece:
        place = self._places[span.name][span]
        if not isinstance(place, Path):
            return place
        with np.load(place) as arrays:
            keys = [key for key in arrays if key.startswith(f"{span}/")]
            found = {key.partition("/")[2]: torch.from_numpy(arrays[key]) for key in keys}
        points = list(found["points"].split(found["sizes"].tolist()))
        weights = found["weights"].numpy().tobytes() if "weights" in found else None
        return Piece(
            Made(points, found.get("steps"), found.get("masked"), weights), found["logits"]
        )

    def whole(self, name: str) -> Made:
        return Made.joined([self[span].made for span in self.spans(name)])

    def add(self, pieces: Mapping[Span, Piece], files: Mapping[str, str]) -> None:
        """``files`` are the user's that were read to make them, with their digests."""
        places: dict[Span, Piece | Path] = dict(pieces)
        if self.folder:
            arrays = {
                f"{span}/{k}": v
                for span, piece in pieces.items()
                for k, v in _arrays(piece).items()
            }
            arrays[_FILES] = json.dumps(files)
            file = self.folder / "jobs" / f"{digest(sorted(pieces))}.npz"
            with atomic(file) as scratch, scratch.open("wb") as output:
                np.savez(output, **arrays)
            places = dict.fromkeys(pieces, file)
        for span, place in places.items():
            self._places[span.name][span] = place

    def adopt(self, names: Sequence[str]) -> None:
        """Copy what is reused of these sets, so that the run stands alone."""
        for name in names:
            chosen = {span: self._places[name][span] for span in self.spans(name)}
            self._places[name] = chosen
            for span, place in chosen.items():
                if self.folder and isinstance(place, Path) and self.run_of(span) != self.folder:
                    with atomic(self.folder / "jobs" / place.name) as scratch:
                        shutil.copyfile(place, scratch)


def _is_whole(file: Path) -> bool:
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(file) as archive:
        return archive.testzip() is None
    return False


def _arrays(piece: Piece) -> dict[str, Any]:
    points, steps, masked, weights, *_ = piece.made
    arrays = {
        "points": torch.cat(list(points)),
        "sizes": [len(cloud) for cloud in points],
        "logits": piece.logits,
        "steps": steps,
        "masked": masked,
        "weights": None if weights is None else np.frombuffer(weights, np.uint8),
    }
    return {name: np.asarray(values) for name, values in arrays.items() if values is not None}
