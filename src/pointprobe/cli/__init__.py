"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import os
import sys
from io import TextIOWrapper

import typer

from ..errors import InputError, describe
from . import attacking, auditing, generating, inspecting, listing, studies, training
from .running import typed

app = typer.Typer(
    help="Show how a 3D point-cloud classifier fails under attack, and help harden it.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(auditing.audit)
app.command()(attacking.evaluate)
app.command()(studies.run)
app.command()(studies.reproduce)
app.command()(studies.report)
app.command()(attacking.score)
app.command()(attacking.export)
app.command()(inspecting.classify)
app.command()(training.train)
app.command()(generating.generate)
app.command("list")(listing.list_available)


def run(arguments: list[str]) -> int:
    """Run a command, and return its exit status. Every failure is one line on standard error."""
    typed.set(arguments)
    try:
        return app(arguments or ["--help"], prog_name="pointprobe", standalone_mode=False) or 0
    except Exception as error:
        if os.environ.get("POINTPROBE_TRACEBACK"):
            raise
        if hasattr(error, "format_message"):
            message = error.format_message()
        elif isinstance(error, InputError | OSError):
            message = str(error)
        else:
            message = f"{describe(error)} (set POINTPROBE_TRACEBACK=1 to see where)"
        print("error:", *message.split(), file=sys.stderr)
        return getattr(error, "exit_code", 1)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # A pipe on Windows may have no "∞".
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="replace")
    sys.exit(run(sys.argv[1:]))
