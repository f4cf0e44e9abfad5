"""A job: a few clouds of one source, made unless they are stored, and then scored."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from ..training.loop import Progress
from .reads import watching_reads
from .scorer import Columns, Scorer
from .sources import Made, Source, Workplace
from .store import Piece

# Machines round apart, so logits count as changed only beyond this share of the largest.
_SAME_LOGITS = 0.01


class Done(NamedTuple):
    """One entry for each of the job's sets. A source that is not stored has no pieces."""

    pieces: list[Piece]
    columns: list[list[Columns]]
    # The user's files that it read, by path.
    files: dict[str, str]
    seconds: float
    # Whether the stored clouds now get other logits than when they were made.
    is_stale: bool


@dataclass(frozen=True)
class Job:
    source: Source
    # One for each of the source's sets, or none if they are yet to be made.
    stored: tuple[Piece, ...] = ()
    # How many clouds are made together; None for all.
    batch: int | None = None

    @torch.inference_mode(False)
    def run(
        self, scorer: Scorer, folder: Path, advance: Callable[[float], None], progress: Progress
    ) -> Done:
        """``advance`` is told of each share of the making as it ends."""
        source, start = self.source, time.perf_counter()
        with watching_reads() as files:
            made = [piece.made for piece in self.stored] or self._make(
                Workplace(scorer.parts, scorer.renumbered, folder, advance, progress)
            )
            pairs = list(zip(source.sets, made, strict=True))
            columns = [scorer.score(source, entry, own) for entry, own in pairs]
            pieces = [
                Piece(own, scorer.logits(entry.evaluators[0], source.made_set(own), entry.seed))
                for entry, own in pairs
                if source.is_stored
            ]
        scorer.forget()
        is_stale = any(map(_differ, pieces, self.stored))
        return Done(pieces, columns, files, time.perf_counter() - start, is_stale)

    def _make(self, place: Workplace) -> list[Made]:
        source, count = self.source, len(self.source.data)
        size, batches = self.batch or count, []
        for start in range(0, count, size):
            part = source.part(slice(start, start + size), source.sets)
            share = len(part.data) / count
            batches.append(part.make(place._replace(advance=_scaled(place.advance, share))))
        return [Made.joined(parts) for parts in zip(*batches, strict=True)]


def _scaled(advance: Callable[[float], None], share: float) -> Callable[[float], None]:
    return lambda done: advance(share * done)


def _differ(now: Piece, then: Piece) -> bool:
    if now.logits.shape != then.logits.shape:
        return True
    before, after = (piece.logits.nan_to_num(neginf=0) for piece in (then, now))
    return bool(((after - before).abs().amax(1) > _SAME_LOGITS * before.abs().amax(1) + 1e-5).any())
