"""From a grid to its results: check the set-up, do the jobs that are missing, and count."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import torch

from .. import geometry
from ..attacks.base import as_float32
from ..data import Dataset
from ..geometry.workers import spans
from .bench import REBUILT, Bench
from .checks import OBLIVIOUS, check_set_up
from .costs import Costs
from .evaluation import Evaluation, Sets
from .executors import Costed
from .goals import with_goals
from .grid import ADVERSARIAL_TRAINING, Grid, Judge, SetKey, cells_of, families
from .identity import attack_record, data_record, defense_record, digest, model_record, versions
from .jobs import Job, Wanted, clouds_of
from .manifest import FORMAT_VERSION
from .outcomes import outcomes
from .retraining import Retraining
from .store import Store

# A job has at most this many clouds, and this many points.
_JOB_CLOUDS, _JOB_POINTS = 50, 2**17
_PROBED_CLOUDS = 4


@dataclass(frozen=True)
class Observer:
    """Told of each finding as it is made, and of the work in estimated seconds."""

    note: Callable[[str], None] = lambda _: None
    begin: Callable[[float], None] = lambda _: None
    advance: Callable[[float], None] = lambda _: None


class Experiment:
    """Making one checks the set-up, and writes nothing."""

    def __init__(
        self,
        bench: Bench,
        grids: Sequence[Grid],
        data: Dataset,
        *,
        target: Any,
        check: bool,
        retraining: Retraining | None = None,
    ) -> None:
        self.bench, self.cells, self.retraining = bench, cells_of(grids), retraining
        victims = list(dict.fromkeys(key.victim for key in self.cells))
        seeds = list(dict.fromkeys(key.seed for key in self.cells))
        for source in bench.models.values():
            source.load(len(data.points[0]))

        notes: list[str] = []
        data = replace(data, points=as_float32(data.points), clean=None, provenance=None)
        self.data = with_goals(data, victims[0], bench.adapter(victims[0]), target, seeds[0], notes)
        with ExitStack() as stack:
            self.subjects = {
                name: stack.enter_context(bench.judge(Judge(name), self.data, 0))
                for name in bench.models
            }
            attacks = [attack for grid in grids for attack in grid.attacks]
            found, doubts = check_set_up(
                list(self.subjects.values()), self.data, attacks, stop=check
            )
            probed = self.data.points[:_PROBED_CLOUDS]
            probes = {
                name: subject.victim.exact_logits(probed).softmax(dim=1).amax(dim=1).tolist()
                for name, subject in self.subjects.items()
            }
        if any(grid.defenses and not grid.adaptive for grid in grids):
            doubts.append(OBLIVIOUS)

        defenses = {name: defense_record(bench.defenses[name]) for name in bench.defense_sources}
        if retraining:
            defenses[ADVERSARIAL_TRAINING] = retraining.record()
        used = {key.attack for key in self.cells}
        self.manifest: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "versions": versions(),
            "resumable": True,
            "scored": False,
            "data": data_record(self.data),
            "model_labelled": data.labels is None,
            "victims": victims,
            "seeds": seeds,
            "models": {name: model_record(name, bench.adapter(name)) for name in bench.models},
            "probes": probes,
            "attacks": {k: attack_record(a) for k, a in bench.attacks.items() if k in used},
            "settings": {k: a.settings() for k, a in bench.attacks.items() if k in used},
            "defenses": defenses,
            "sets": [key._asdict() | {"judges": judges} for key, judges in self.cells.items()],
            "notes": notes + found,
            "doubts": doubts,
        }
        self._rebuilder = bench.advpc and attack_record(bench.advpc)["weights_sha256"]
        largest = max(len(cloud) for cloud in self.data.points)
        self.chunks = spans(len(self.data), min(_JOB_CLOUDS, _JOB_POINTS // largest))
        self.costs = Costs(bench, self.data)

    def identity(self) -> str:
        return digest(
            [
                self.manifest[key]
                for key in ("versions", "data", "models", "attacks", "defenses", "sets")
            ]
        )

    def to_retrain(self) -> list[str]:
        judges = (judge for judges in self.cells.values() for judge in judges)
        return list(dict.fromkeys(j.model for j in judges if j.defense == ADVERSARIAL_TRAINING))

    def jobs(self, store: Store, *, with_clouds: bool = True) -> Iterator[Costed]:
        """Whatever ``store`` lacks. Without ``with_clouds``, the jobs can only be counted."""
        defended = dict.fromkeys(
            (judge, key.seed) for key, judges in self.cells.items() for judge in judges
        )
        for judge, seed in defended:
            for rows in self.chunks if judge.defense != "none" else ():
                if (name := self._clean_name(judge, seed, rows)) not in store:
                    job = Job(self.data.select(rows), rows.start, seed, [], {name: judge})
                    yield job, len(job.data) * self.costs.verdict(judge)
        for family in families(self.cells):
            for rows in self.chunks:
                sets, unmade = [], []
                for key in family:
                    name = self._set_name(key, rows)
                    named = {self._verdict_name(name, judge): judge for judge in self._judges(key)}
                    if name not in store:
                        unmade.append(key)
                        sets.append(Wanted(key, name, None, named))
                    elif missing := {k: judge for k, judge in named.items() if k not in store}:
                        sets.append(Wanted(key, name, store[name] if with_clouds else {}, missing))
                if sets:
                    job = Job(self.data.select(rows), rows.start, family[0].seed, sets)
                    judges = (judge for wanted in sets for judge in wanted.verdicts.values())
                    cost = self.costs.attack(unmade) + 1.5 * sum(map(self.costs.verdict, judges))
                    yield job, len(job.data) * cost

    def evaluation(self, store: Store) -> Evaluation:
        """Once ``store`` lacks nothing."""
        tables = []
        for key, judges in self.cells.items():
            names = [self._set_name(key, rows) for rows in self.chunks]
            measures = store.joined(names)
            kept = self.manifest["settings"][key.attack].get("keep")
            verdicts = {
                judge: store.joined([self._verdict_name(name, judge) for name in names])
                for judge in self._judges(key)
            }
            if rebuilt := verdicts.get(Judge(key.victim, REBUILT)):
                verdicts[Judge(key.victim)]["rebuilt"] = rebuilt["prediction"]
            for judge in judges:
                found = verdicts[judge] | {"clean": self._clean_predictions(store, judge, key.seed)}
                subject = self.subjects[judge.model]
                tables.append(
                    outcomes(key, kept, subject, judge.defense, self.data, found, measures)
                )
        sets = Sets({key: partial(self._set, store, key) for key in self.cells})
        return Evaluation(self.manifest, pd.concat(tables, ignore_index=True), sets, store.folder)

    def _judges(self, key: SetKey) -> list[Judge]:
        is_rebuilt = self.bench.advpc is not None and key.through == "none"
        return self.cells[key] + [Judge(key.victim, REBUILT)] * is_rebuilt

    def _clean_predictions(self, store: Store, judge: Judge, seed: int) -> Any:
        if judge.defense == "none":
            return self.subjects[judge.model].clean_predictions
        names = [self._clean_name(judge, seed, rows) for rows in self.chunks]
        return store.joined(names)["prediction"]

    def _set(self, store: Store, key: SetKey) -> Dataset:
        clouds = clouds_of(store.joined([self._set_name(key, rows) for rows in self.chunks]))
        manifest = self.manifest
        provenance = {
            **{field: manifest[field] for field in ("versions", "data", "model_labelled")},
            **key._asdict(),
            "victim": manifest["models"][key.victim],
            "settings": manifest["settings"][key.attack],
        }
        points = torch.stack(clouds) if len(geometry.indices_by_size(clouds)) == 1 else clouds
        return replace(self.data, points=points, clean=self.data.points, provenance=provenance)

    def _judge_identity(self, judge: Judge) -> list[Any]:
        defense = self._rebuilder if judge.defense == REBUILT else None
        defenses = self.manifest["defenses"]
        return [judge, self.manifest["models"][judge.model], defenses.get(judge.defense, defense)]

    def _rows_identity(self, seed: int, rows: slice) -> list[Any]:
        data = self.manifest["data"]
        return [data["sha256"], data["goals_sha256"], seed, rows.start, rows.stop]

    def _clean_name(self, judge: Judge, seed: int, rows: slice) -> str:
        return digest(self._judge_identity(judge), self._rows_identity(seed, rows))

    def _set_name(self, key: SetKey, rows: slice) -> str:
        against = self._judge_identity(Judge(key.victim, key.through))
        attack = self.manifest["attacks"][key.attack]
        return digest(key, attack, against, self._rows_identity(key.seed, rows))

    def _verdict_name(self, set_name: str, judge: Judge) -> str:
        return digest(set_name, self._judge_identity(judge))
