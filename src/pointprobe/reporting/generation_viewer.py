"""A generative run in the page's viewer: each cloud beside the one that it departs from."""

from typing import Any

import pandas as pd

from ..pipeline.manifest import NONE, Evaluator
from ..studies.generative.results import FIRST_STAGE, Generation, Made, keeps_class
from .tables import behind
from .viewer import FOOLED, HELD, SPOILT, Gallery, gaps_between


def generated_data(run: Generation) -> dict[str, Any]:
    keys = [key for key in run.sets if key.victim != NONE]
    held = "held" if run.manifest.target is None else "missed its target"
    gallery = Gallery(len(keys), fooled="fooled as intended", held=held, spoilt="lost its class")
    for key in keys[: gallery.most_sets]:
        entry, made, rows = run.sets.entries[key], run.sets[key], _by_evaluator(run, key)
        own, start = rows[entry.opponent], Made(FIRST_STAGE, key.label)
        if entry.source == "generator":
            captions, earlier = ("Stage 1", "Stage 2"), _by_evaluator(run, start)
            origins = run.sets[start].points if start in run.sets else None
        else:
            captions, earlier, origins = ("Real", "Attacked"), {}, made.clean
        outcomes = [
            HELD if not is_fooled else FOOLED if is_own_class else SPOILT
            for is_fooled, is_own_class in zip(own["fooled"], keeps_class(own), strict=True)
        ]
        examples = []
        for place in gallery.chosen(outcomes, own["label"]):
            row, after, views, moved = own.iloc[place], made.points[place], [], None
            before = {model: found["prediction"].iloc[place] for model, found in earlier.items()}
            if origins is not None:
                lost, moved = gaps_between(origins[place], after, pd.notna(row["l2"]))
                views = [
                    gallery.view(captions[0], origins[place], before.get(entry.opponent), lost)
                ]
            examples.append(
                {
                    "title": f"{key.label} ({row['id']})",
                    "label": key.label,
                    "outcome": outcomes[place],
                    "views": [*views, gallery.view(captions[1], after, row["prediction"], moved)],
                    "verdicts": [
                        [
                            judge.model + behind(judge._asdict()),
                            before.get(judge),
                            found["prediction"].iloc[place],
                        ]
                        for judge, found in rows.items()
                    ],
                }
            )
        gallery.add(f"{key.method} on {key.victim}, {key.label}", outcomes, examples)
    text = (
        "✗ marks a cloud that fools the victim and passes for a shape of its class; "
        "✓ one that does not fool it; and – one that has lost its class. "
        "Stage 1 is before the attack."
    )
    return gallery.data(text, ["Model", "Stage 1", "Final"])


def _by_evaluator(run: Generation, key: Made) -> dict[Evaluator, pd.DataFrame]:
    rows = run.clouds[(run.clouds[list(Made._fields)] == list(key)).all(axis=1)]
    groups = rows.groupby(["evaluated_on", "defense"], sort=False)
    return {Evaluator(*evaluator): own for evaluator, own in groups}
