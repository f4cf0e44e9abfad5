"""The clouds that the page's 3D viewer shows."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .. import geometry
from ..architectures.autoencoder import AutoEncoder
from ..attacks.core.budgets import Points, parse_budget
from ..data.drawing import thinned
from ..errors import InputError
from ..models.loading import load_network
from ..pipeline.manifest import NONE, AuditRecord, Evaluator, SetKey
from ..pipeline.results import Results, rows_of
from ..wording import counted
from .pictures import class_colours
from .scorecard.words import describe
from .tables import tested_on

# In the whole page, and in one set. With these the page stays under about 8 MB.
_EXAMPLES, _EXAMPLES_A_SET, _POINTS = 200, 12, 2048
# The colours span this many powers of ten, up to the clouds' radius, on every page alike.
_DECADES = 3
FOOLED, HELD, SPOILT = "fooled", "held", "spoilt"


class Gallery:
    """Gathers what viewer.js reads. Sets may share a cloud, which is stored once."""

    def __init__(self, sets: int, **words: str) -> None:
        """``words`` are what the lists call each outcome."""
        self._words = {FOOLED: "fooled", HELD: "held", SPOILT: "wrong when clean"} | words
        self.most_sets = min(sets, _EXAMPLES)
        self._each = min(_EXAMPLES // max(self.most_sets, 1), _EXAMPLES_A_SET)
        self._sets: list[dict[str, Any]] = []
        self._clouds: dict[tuple[str, float], int] = {}

    def chosen(self, outcomes: Sequence[str], labels: Sequence[str]) -> list[int]:
        """Failures first. Each outcome gets its turn, and within it each class does."""
        rows = pd.DataFrame({"kind": [[FOOLED, HELD, SPOILT].index(own) for own in outcomes]})
        rows["repeat"] = rows.groupby(["kind", list(labels)]).cumcount()
        rows = rows.sort_values("repeat", kind="stable")
        # Three failures for every two clouds that held, and every one that was spoilt.
        rows["turn"] = rows.groupby("kind").cumcount() / (3 - rows["kind"])
        shown = rows.sort_values(["turn", "kind"], kind="stable").head(self._each)
        return shown.sort_values("kind", kind="stable").index.tolist()

    def view(
        self, caption: str, cloud: Tensor, prediction: Any, gaps: Tensor | None = None
    ) -> dict[str, Any]:
        """The points as int16 after a scale, and each one's place on the colour scale as a byte."""
        points = thinned(cloud.numpy(force=True), _POINTS)
        scale = max(float(np.abs(points).max()), 1e-6) / 32767
        text = b64encode((points / scale).round().astype("<i2").tobytes()).decode()
        shades = b""
        if gaps is not None:
            places = (1 + gaps.log10() / _DECADES).clamp(0, 1).numpy(force=True)
            shades = (255 * thinned(places, _POINTS)).round().astype("u1").tobytes()
        return {
            "caption": caption,
            "cloud": self._clouds.setdefault((text, scale), len(self._clouds)),
            "shades": b64encode(shades).decode(),
            "prediction": None if pd.isna(prediction) else prediction,
        }

    def add(self, title: str, outcomes: Sequence[str], examples: list[dict[str, Any]]) -> None:
        count = f"{list(outcomes).count(FOOLED)} of {len(outcomes)} {self._words[FOOLED]}"
        self._sets.append({"title": f"{count}: {title}", "examples": examples})

    def data(self, text: str, columns: Sequence[str]) -> dict[str, Any]:
        """``text`` says what the outcomes mean, and ``columns`` head the table of predictions."""
        text = f"A few clouds of each attack, with the model's failures first. {text}"
        found = {"sets": self._sets, "clouds": list(self._clouds)}
        return found | {"text": text, "columns": columns, **self._words}


def listed(data: Mapping[str, Any]) -> pd.DataFrame:
    """What the viewer's list of attacks and its table of predictions name."""
    names = [
        (own["title"].partition(": ")[2], verdict[0])
        for own in data["sets"]
        for verdict in own["examples"][0]["verdicts"]
    ]
    return pd.DataFrame(names, columns=["attack", "model"])


def gaps_between(before: Tensor, after: Tensor, is_paired: bool) -> tuple[Tensor | None, Tensor]:
    """How far each point moved or, with no correspondence, is from the other cloud."""
    before, after = before.cpu()[None], after.cpu()[None]
    if is_paired:
        return None, (after - before).norm(dim=2)[0]
    lost, new = (
        (own - geometry.gather(other, geometry.nearest_point(own, other))).norm(dim=2)[0]
        for own, other in ((before, after), (after, before))
    )
    return lost, new


def viewer_data(results: Results) -> dict[str, Any]:
    if results.manifest.segmentation:
        return _segmented(results)
    held = "missed its target" if results.clouds["target"].notna().any() else "held"
    audit = results.manifest.audit
    shown = list(_audited(results, audit) if audit else _attacked(results))
    gallery, rebuild = Gallery(len(shown), held=held), None if audit else _autoencoder(results)
    for key, evaluator, title in shown[: gallery.most_sets]:
        attacked, entry = results.sets[key], results.sets.entries[key]
        assert attacked.clean is not None
        rows, own = rows_of(results.clouds, entry), rows_of(results.clouds, entry, evaluator)
        outcomes = [
            SPOILT if not is_right else FOOLED if is_fooled else HELD
            for is_right, is_fooled in zip(own["clean_correct"], own["success"], strict=True)
        ]
        examples = []
        for place in gallery.chosen(outcomes, own["label"]):
            row, before, after = own.iloc[place], attacked.clean[place], attacked.points[place]
            lost, new = gaps_between(before, after, pd.notna(row["l2"]))
            views = [
                gallery.view("Clean", before, row["clean_prediction"], lost),
                gallery.view(f"Attacked{_size(row)}", after, row["prediction"], new),
            ]
            if rebuild:
                with torch.no_grad():
                    rebuilt = rebuild(after[None].cpu())[0]
                caption = "Attacked, then rebuilt by the auto-encoder"
                views.append(gallery.view(caption, rebuilt, row["rebuilt_prediction"]))
            examples.append(
                {
                    "title": f"{row['label']} ({row['id']})"
                    + (f", aimed at {row['target']}" if pd.notna(row["target"]) else ""),
                    "label": row["label"],
                    "outcome": outcomes[place],
                    "views": views,
                    "verdicts": [
                        [tested_on(v), v["clean_prediction"], v["prediction"]]
                        for v in rows.iloc[place :: len(own)].to_dict("records")
                    ],
                }
            )
        gallery.add(title, outcomes, examples)
    text = (
        "✗ marks a cloud on which the attack fooled the model, ✓ one on which it did not, and – "
        "one that was wrong even when clean. Under each picture is the class that the model gives."
    )
    if audit:
        text += (
            " Where an attack is the least that fools the model, it may be smaller or larger than "
            "the scorecard's budget; its size is under the picture, in points, L2 or linf."
        )
    if rebuild:
        text += " The attack's own auto-encoder made the third picture."
    return gallery.data(text, ["Model", "Clean", "Attacked"])


def _segmented(results: Results) -> dict[str, Any]:
    """The viewer's data for a segmenter, in which each view has its points' classes."""
    assert results.manifest.segmentation
    shown = [own for own in _attacked(results) if own[0] in results.predictions]
    gallery = Gallery(len(shown), fooled="broken")
    names: Sequence[str] = ()
    for key, evaluator, title in shown[: gallery.most_sets]:
        attacked, entry = results.sets[key], results.sets.entries[key]
        assert attacked.clean is not None and attacked.point_labels is not None
        rows, own = rows_of(results.clouds, entry), rows_of(results.clouds, entry, evaluator)
        outcomes, examples = [FOOLED if is_met else HELD for is_met in own["success"]], []
        for place in gallery.chosen(outcomes, own["label"].fillna("")):
            row, before, after = own.iloc[place], attacked.clean[place], attacked.points[place]
            labels, found = attacked.point_labels[place].numpy(), results.predictions[key][place]
            moves = gaps_between(before, after, True)[1]
            views = [
                gallery.view("Labels", before, None),
                gallery.view("Clean", before, _score(row, "clean_")),
                gallery.view(f"Attacked{_size(row)}", after, _score(row), moves),
            ]
            for view, classes in zip(views, (labels, *found), strict=True):
                view["classes"] = b64encode(
                    thinned(classes, _POINTS).astype("<i2").tobytes()
                ).decode()
            examples.append(
                {
                    "title": row["id"]
                    if pd.isna(row["label"])
                    else f"{row['label']} ({row['id']})",
                    "outcome": outcomes[place],
                    "views": views,
                    "verdicts": [
                        [tested_on(v), _score(v, "clean_"), _score(v)]
                        for v in rows.iloc[place :: len(own)].to_dict("records")
                    ],
                }
            )
        gallery.add(title, outcomes, examples)
        names = attacked.point_class_names
    goal = results.manifest.segmentation.goal
    mark = f"under a tenth of {goal.hide} is left" if goal else "the IoU is under 50%"
    text = f"✗ marks a cloud on which {mark} after the attack, and ✓ any other."
    colours = list(zip(names, class_colours(np.arange(len(names))).tolist(), strict=True))
    return gallery.data(text, ["Model", "Clean", "Attacked"]) | {"classes": colours}


def _score(row: Any, start: str = "") -> str:
    left = row[f"{start}left"]
    return f"IoU {row[f'{start}iou']:.0%}" + ("" if pd.isna(left) else f", {left:.0%} left")


def _attacked(results: Results) -> Iterator[tuple[SetKey, Evaluator, str]]:
    """Each set, the model whose answers go under its pictures, and its title."""
    for key, entry in results.sets.entries.items():
        through = "" if key.through == NONE else f" through {key.through}"
        budget = "" if key.budget == NONE else f", {key.budget}"
        seed = f", seed {key.seed}" if len(results.manifest.seeds) > 1 else ""
        yield key, entry.opponent, f"{key.attack} on {key.victim}{through}{budget}{seed}"


def _audited(results: Results, audit: AuditRecord) -> Iterator[tuple[SetKey, Evaluator, str]]:
    """Likewise, but only for the audited model, and in the scorecard's words."""
    model = Evaluator(results.manifest.victims[0], NONE)
    for name, threat in audit.threats.items():
        for key, entry in results.sets.entries.items():
            if key.attack == threat.attack and model in entry.evaluators:
                words = describe(results, "attack", name)
                least = f"{words.name.capitalize()}, the least that fools it"
                yield key, model, least if threat.has_curve else words.title


def _size(row: Any) -> str:
    """How much the attack changed this cloud, in its budget's terms and the common frame."""
    if row["budget"] == NONE:
        return ""
    budget = parse_budget(row["budget"])
    if pd.isna(size := row[budget.column]):
        return ""
    if isinstance(budget, Points):
        return f" ({counted(size, 'point')})"
    return f" ({budget.name} {size:.2g})"


def _autoencoder(results: Results) -> AutoEncoder | None:
    """The one that the run's attacks used, if it can still be found."""
    source = results.manifest.autoencoder or ""
    # Only weights: a run folder may come from anyone, and a reference to code would be run.
    is_weights = source in ("autoencoder", "autoencoder-defense") or source.endswith(".safetensors")
    with suppress(InputError):
        if is_weights and ":" not in source:
            return load_network(source, AutoEncoder, "an auto-encoder")
    return None
