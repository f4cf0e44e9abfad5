"""What the commands that run a study share: progress, the guard for CI, and the last lines."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from typer import Exit

from ..errors import InputError
from .options import ModelOptions

if TYPE_CHECKING:
    from ..pipeline.experiment import Observer
    from ..reporting import Report
    from ..training.loop import Progress

# Apart from 1 and 2, which mean that there is no result.
BELOW_THRESHOLD = 3
# The arguments of the command that is running.
typed: ContextVar[Sequence[str]] = ContextVar("typed", default=())
_DATA_OPTIONS = ("data", "split", "points", "up", "labels", "class", "ignore", "unit")


def _set_up() -> list[tuple[str, ...]] | None:
    """The options that name the model and the data, for a command that has such."""
    words = iter(typed.get())
    if next(words, None) not in ("audit", "evaluate"):
        return None
    names = ["model", "arg", *_DATA_OPTIONS, *(own.name for own in fields(ModelOptions))]
    flags = {f"--{name.replace('_', '-')}" for name in names}
    found: list[tuple[str, ...]] = []
    for word in words:
        flag, has_value, value = word.partition("=")
        if flag in ("--normals", "--no-normals"):
            found.append((flag,))
        elif flag in flags:
            found.append((flag, value if has_value else next(words)))
    return found


@contextmanager
def watching() -> Iterator["Observer"]:
    """Progress on standard error: a bar on a terminal, and a line a minute in a log."""
    from tqdm import tqdm

    from ..pipeline.experiment import Observer

    seconds = 0.5 if sys.stderr.isatty() else 60
    shape = "{percentage:3.0f}% |{bar:20}| {elapsed} gone, about {remaining} left{postfix}"
    bars: list[tqdm] = []

    def begin(total: float) -> None:
        bars.insert(
            0,
            tqdm(
                total=1.0001 * total + 1e-9,  # Rounding must not carry the sum past the end.
                bar_format=shape if sys.stderr.isatty() else f"{shape}\n",
                leave=False,
                delay=seconds,
                mininterval=seconds,
                maxinterval=seconds,
                miniters=0,
                smoothing=0,
            ),
        )

    try:
        yield Observer(
            # A log has no bar to clear and draw again.
            note=lambda note: (tqdm.write if sys.stderr.isatty() else print)(note, file=sys.stderr),
            begin=begin,
            advance=lambda seconds: bars[0].update(seconds),
            figure=lambda text: bars[0].set_postfix_str(f"so far {text}", refresh=False),
            options=_set_up(),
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
    """A report and where its page is, or the text of a dry run."""
    print(
        report
        if isinstance(report, str)
        else f"{report}\n\nReport: {report.folder / 'report.html'}"
    )


def conclude(report: "Report", least: float | None) -> None:
    announce(report)
    guard(report, least)


def guard(report: "Report", least: float | None) -> None:
    """Fail if the accuracy under the attacks is below ``least``, or if the run cannot show it."""
    from ..pipeline.guard import shortfall_of

    fail(None if least is None else shortfall_of(report, least))


def fail(reason: str | None) -> None:
    if reason:
        print(f"failed: {reason}", file=sys.stderr)
        raise Exit(BELOW_THRESHOLD)
