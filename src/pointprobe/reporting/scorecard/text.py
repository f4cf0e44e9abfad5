"""The scorecard in a terminal."""

import textwrap

from .content import MOST_COLUMNS, Figure, Scorecard, Threat

WIDTH = 100
HEADINGS = {"damage": "Everyday damage", "attack": "Attacks"}


def as_text(card: Scorecard, *, is_audit: bool) -> str:
    table = _by_threat(card) if len(card.models) <= MOST_COLUMNS else _by_model(card)
    # An audit's titles say enough. Elsewhere, it matters which attacks ran.
    texts: dict[str, list[str]] = {}
    for threat in card.threats if not is_audit else ():
        if threat.kind == "attack":
            texts.setdefault(threat.words.text, []).append(threat.tag)
    notes = " ".join([*(f"{', '.join(keys)}: {text}" for text, keys in texts.items()), card.legend])
    advice = [f"{_filled(f'Next. {own.reason}')}\n  {own.command}" for own in card.advice]
    parts = [_filled(card.verdict), table, _filled(notes), _filled(card.weakest), "\n".join(advice)]
    return "\n\n".join(filter(None, parts))


def early_lines(card: Scorecard) -> dict[str, str]:
    """The first model's results by threat, for telling them as they come in."""
    word = "mIoU" if card.segments else "right"
    return {
        threat.key: f"{threat.words.title}: {_cell(own).lstrip()} {word}. {own.breaking_point}"
        for threat in card.threats
        if (own := threat.figures.get(card.first))
    }


def _filled(text: str) -> str:
    return textwrap.fill(text, WIDTH, break_on_hyphens=False)


def _title(threat: Threat) -> str:
    return threat.words.title + ("" if threat.kind == "clean" else f" ({threat.tag})")


def _cell(figure: Figure | None, *, graded: bool = False, bare: bool = False) -> str:
    if figure is None:
        return "   -"
    interval = "" if bare else figure.interval
    return f"{figure.value:3.0f}% {interval:9} {figure.grade if graded else ''}".rstrip()


def _by_threat(card: Scorecard) -> str:
    """Where a line would be too long, the titles stand above their figures."""
    rows: list[list[str] | str] = [["", *card.models.values()]]
    for before, threat in zip([None, *card.threats], card.threats, strict=False):
        if before and before.kind != threat.kind:
            rows.append(HEADINGS[threat.kind])
        cells = [
            _cell(
                threat.figures.get(own), graded=own == card.first, bare=own.model in card.references
            )
            for own in card.models
        ]
        rows.append(["  " * (threat.kind != "clean") + _title(threat), *cells])
        if (own := threat.figures.get(card.first)) and own.breaking_point:
            rows.append(f"    {own.breaking_point}")
    if max(map(len, _aligned(rows).splitlines())) <= WIDTH:
        return _aligned(rows)
    split: list[list[str] | str] = []
    for row in rows:
        split += [row] if isinstance(row, str) else [*filter(None, row[:1]), ["   ", *row[1:]]]
    return _aligned(split)


def _by_model(card: Scorecard) -> str:
    rows: list[list[str] | str] = [["", *(threat.tag for threat in card.threats)]]
    for own, name in card.models.items():
        rows.append([name, *(_cell(t.figures.get(own)) for t in card.threats)])
    return _aligned([*rows, "", *(f"{t.tag}: {t.words.title}" for t in card.threats[1:])])


def _aligned(rows: list[list[str] | str]) -> str:
    """Lists are rows of cells, and text is a line of its own."""
    columns = zip(*(row for row in rows if isinstance(row, list)), strict=True)
    widths = [max(map(len, column)) for column in columns]
    return "\n".join(
        row if isinstance(row, str) else "  ".join(map(str.ljust, row, widths)).rstrip()
        for row in rows
    )
