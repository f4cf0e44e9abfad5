"""The scorecard on the page."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...pipeline.results import Results
from .content import MOST_COLUMNS, Scorecard
from .failures import SIDE, pictures
from .text import HEADINGS


def as_html(card: Scorecard, results: Results) -> str:
    """With its own style sheet, which takes its colours from the page."""
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("scorecard.html").render(
        card=card,
        headings=HEADINGS,
        pictures=pictures(results, card.threats[1:], card.first),
        side=SIDE,
        has_matrix=len(card.models) > MOST_COLUMNS,
    )
