"""A job: one attack's missing clouds and verdicts, for a few clouds. It needs only a bench."""

from collections.abc import Callable
from contextlib import ExitStack, chdir
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..attacks.core.budgets import parse_budget
from ..data import Dataset
from ..geometry import Clouds
from .bench import REBUILT, Bench
from .grid import Judge, SetKey
from .subjects import Subject

Record = dict[str, np.ndarray]


@dataclass(frozen=True)
class Wanted:
    """One set's part in a job. Its clouds are made unless they are ``known``."""

    key: SetKey
    record: str
    known: Record | None
    verdicts: dict[str, Judge]


@dataclass(frozen=True)
class Job:
    data: Dataset
    first: int
    seed: int
    sets: list[Wanted] = field(default_factory=list)
    clean_verdicts: dict[str, Judge] = field(default_factory=dict)

    def run(self, bench: Bench, advance: Callable[[float], None]) -> dict[str, Record]:
        """The new records, by name. ``advance`` is told of shares of the attack as they end."""
        # A worker that shares no disk can still run what needs no file.
        folder = bench.folder if bench.folder.is_dir() else Path.cwd()
        with ExitStack() as stack, chdir(folder), torch.inference_mode(False):

            @cache
            def opened(judge: Judge) -> "_Verdicts":
                context = bench.judge(judge, self.data, self.seed, self.first)
                return _Verdicts(stack.enter_context(context))

            records = self._attack(bench, opened, advance)
            for name, judge in self.clean_verdicts.items():
                records[name] = {"prediction": opened(judge)(self.data.points)}
            for wanted in self.sets:
                record = wanted.known or records[wanted.record]
                points, attack = clouds_of(record), bench.attacks[wanted.key.attack]
                control = attack.controls(self.data.points, points, self.seed, self.first)
                for name, judge in wanted.verdicts.items():
                    records[name] = {"prediction": opened(judge)(points)}
                    if judge.defense != REBUILT:
                        records[name]["noise"] = opened(judge)(control)
        return records

    def _attack(
        self,
        bench: Bench,
        opened: Callable[[Judge], "_Verdicts"],
        advance: Callable[[float], None],
    ) -> dict[str, Record]:
        if not (missing := [wanted for wanted in self.sets if wanted.known is None]):
            return {}
        key = missing[0].key
        verdicts = opened(Judge(key.victim, key.through))
        against, records = verdicts.subject, {}
        results = bench.attacks[key.attack].run(
            against.victim,
            against.labels,
            against.renumbered(self.data.targets),
            [None if w.key.budget == "none" else parse_budget(w.key.budget) for w in missing],
            self.seed,
            lambda count: advance(count / len(missing) / len(self.data)),
        )
        for wanted, result in zip(missing, results, strict=True):
            verdicts.note(result.points, result.predictions)
            measures = result.distances | {"steps": result.steps}
            records[wanted.record] = {
                "points": torch.cat(list(result.points)).numpy(force=True),
                "sizes": np.array([len(cloud) for cloud in result.points]),
                **{name: values.numpy(force=True) for name, values in measures.items()},
            }
        return records


def clouds_of(record: Record) -> list[Tensor]:
    return list(torch.tensor(record["points"]).split(record["sizes"].tolist()))


class _Verdicts:
    """A subject's predictions. Budgets that never bound give the same cloud, classified once."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.known: dict[tuple[int, bytes], int] = {}

    def note(self, points: Clouds, predictions: Tensor) -> None:
        self.known.update(zip(_keys(points), predictions.tolist(), strict=True))

    def __call__(self, points: Clouds) -> np.ndarray:
        keys = _keys(points)
        if new := [row for row, key in enumerate(keys) if key not in self.known]:
            found = self.subject.victim.exact_logits(points, only=new).argmax(dim=1)
            self.known.update(zip([keys[row] for row in new], found.tolist(), strict=True))
        return np.array([self.known[key] for key in keys])


def _keys(points: Clouds) -> list[tuple[int, bytes]]:
    return [(row, cloud.numpy(force=True).tobytes()) for row, cloud in enumerate(points)]
