"""What `train` says about hardening: how long it will take, and what it achieved."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from ..wording import counted, duration
from .running import watching

if TYPE_CHECKING:
    from ..data import Dataset
    from ..training.hardening import Hardening
    from ..training.loop import Progress

# The first steps compile kernels, so the pace is taken over this many seconds after them.
_WARMING_STEPS, _TIMED_SECONDS = 2, 10


def foretelling(progress: "Progress", sizes: Sequence[int]) -> "Progress":
    """``progress``, which also gets the time that is left: early on, and after every epoch.

    A step takes time in proportion to its epoch's number of points, which is in ``sizes``.
    """
    marks: list[tuple[int, float]] = []  # The first steps, and when each was done.
    is_told = False

    def work(steps: range, total: int) -> int:
        return sum(sizes[step * len(sizes) // total] for step in steps)

    def timed(done: int, total: int, line: str | None) -> None:
        nonlocal is_told
        now = monotonic()
        if len(marks) < _WARMING_STEPS:
            marks.append((done, now))
        first, start = marks[-1]
        if first < done < total and now - start >= _TIMED_SECONDS and (line or not is_told):
            ratio = work(range(done, total), total) / work(range(first, done), total)
            left = duration((now - start) * ratio)
            line = f"{line}; about {left} left" if line else f"Training will take about {left}."
            is_told = True
        progress(done, total, line)

    return timed


def conclude(
    models: Mapping[str, Any],
    data: "Dataset",
    adversary: "Hardening",
    folder: Path,
    command: str,
    **settings: Any,
) -> None:
    """Evaluates the models "original" and "hardened", prints the change, and says what to try next.

    ``command`` trains the robust design on the same data. ``settings`` are for ``evaluate``.
    """
    from .. import api
    from ..files import atomic
    from ..reporting.comparison import Comparison
    from ..training.limits import advice

    clouds = counted(len(data), "cloud")
    note = f"Comparing before and after on {clouds}. The weights are saved already."
    print(note, file=sys.stderr)
    runs = []
    for side, model in models.items():
        with watching() as observer:
            runs.append(
                api.evaluate(
                    model,
                    data,
                    attacks=["standard"] if adversary.budgets else [],
                    budgets=adversary.budgets,
                    corruptions=["modelnet-c"],
                    under=folder,
                    name=side,
                    check=False,
                    observer=observer,
                    **settings,
                )
            )
    before, after = runs
    assert after.folder is not None
    comparison, page = Comparison(before, after), after.folder / "comparison.html"
    with atomic(page) as scratch:
        scratch.write_text(comparison.html(), encoding="utf-8")
    print(f"\n{comparison}\n\nReport: {page}")
    if len(worst := after.worst_case) and not after.manifest.segmentation:
        attacked = dict(zip(worst["budget"], worst["robust_accuracy"], strict=True))
        if text := advice(models["hardened"], data, worst["clean_accuracy"][0], attacked, command):
            print(f"\n{text}")
