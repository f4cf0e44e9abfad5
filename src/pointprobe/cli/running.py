"""What the commands that run a study share: progress, the guard for CI, and the last lines."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from typer import Exit

from ..errors import InputError

if TYPE_CHECKING:
    from ..reporting import Report
    from ..studies.experiment import Observer
    from ..training.loop import Progress

# Apart from 1 and 2, which mean that there is no result.
BELOW_THRESHOLD = 3


@contextmanager
def watching() -> Iterator["Observer"]:
    """Progress on standard error: a bar on a terminal, and a line a minute in a log."""
    from tqdm import tqdm

    from ..studies.experiment import Observer

    seconds = 0.5 if sys.stderr.isatty() else 60
    shape = "{percentage:3.0f}% |{bar}| {elapsed} gone, about {remaining} left"
    bars: list[tqdm] = []

    def begin(total: float) -> None:
        bars.append(
            tqdm(
                total=1.0001 * total + 1e-9,  # Rounding must not carry the sum past the end.
                bar_format=shape + "\n" * (not sys.stderr.isatty()),
                leave=False,
                delay=seconds,
                mininterval=seconds,
                maxinterval=seconds,
                miniters=0,
                smoothing=0,
            )
        )

    try:
        yield Observer(
            lambda note: tqdm.write(note, sys.stderr), begin, lambda n: bars[0].update(n)
        )
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        raise Exit(130) from None
    finally:
        for bar in bars:
            bar.close()


@contextmanager
def training_progress(name: str) -> Iterator["Progress"]:
    from tqdm import tqdm

    with tqdm(desc=name, unit="step", leave=False, disable=None) as bar:

        def progress(done: int, total: int, line: str | None) -> None:
            bar.total = total
            bar.update(done - bar.n)
            if line:
                bar.write(line)

        yield progress


def threshold(text: str | None) -> float | None:
    """``--fail-under`` as a fraction."""
    if text is None:
        return None
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = -1
    if not 0 <= percent <= 100:
        raise InputError(f"--fail-under takes a percentage from 0 to 100, not {text!r}")
    if 0 < percent <= 1 and not text.endswith("%"):
        raise InputError(f"--fail-under takes a percentage: write {100 * percent:g} or {text}%")
    return percent / 100


def announce(report: Any) -> None:
    print(f"{report}\n\nReport: {report.folder / 'report.html'}")


def conclude(report: "Report", least: float | None) -> None:
    announce(report)
    guard(report, least)


def guard(report: "Report", least: float | None) -> None:
    """Fail if a worst case is below ``least``: those behind the defences, if there are any."""
    if least is None:
        return
    worst = report.worst_case
    if worst.empty:
        raise InputError("--fail-under needs attacks with a budget")
    defended = worst[worst["defense"] != "none"]
    rows = defended if len(defended) else worst
    row = rows.loc[rows["robust_accuracy"].idxmin()]
    if row["robust_accuracy"] < least - 1e-12:
        print(
            f"failed: the worst-case accuracy of {row['victim']} within {row['budget']} is "
            f"{row['robust_accuracy']:.1%}, under {100 * least:g}%",
            file=sys.stderr,
        )
        raise Exit(BELOW_THRESHOLD)
