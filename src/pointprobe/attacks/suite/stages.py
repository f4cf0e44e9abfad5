"""The attacks of the standard suite, in order. They were chosen on validation clouds.

Every setting is spelled out here, or is a default of ``Descent``. Any change to what a stage
does makes a new version of the suite.
"""

from functools import partial
from math import ceil, inf
from typing import Any, Literal, NamedTuple

from ..core.attack import Attack
from ..core.budgets import Budget, Points
from ..methods.dropping import Detach, Saliency
from .descent import Descent
from .exchanging import Exchanging
from .placing import Placing

# In logits: a bare success, and one that is to hold for other draws or on another model.
SMALL_LEAD, LARGE_LEAD = 0.2, 30.0
# For added points, in radii of the cloud: their scatter at the start, first step and reach.
_PLACES = {
    "surface": (0.005, 0.03, 0.3),
    "near": (0.02, 0.15, 1.0),
    "around": (0.3, 0.3, 2.0),
    "far": (1.0, 1.5, 10.0),
}


class Stage(NamedTuple):
    attack: Attack
    # The rank of the wrong class that it aims at; 0 for none in particular.
    aim: int = 0
    # Whether it goes on from the best cloud so far, or from the result of the stage before it.
    start: Literal["afresh", "best", "previous"] = "afresh"
    # It skips a cloud with more margin left than this multiple of what has been taken from it.
    within: float = inf


# By ``Stage.within``: the nearer a cloud is to falling, the more passes it gets.
Tiers = dict[float, list[Stage]]


def stages(budget: Budget, lead: float) -> list[Stage]:
    """``lead`` is the number of logits by which a success is enough."""
    is_count = isinstance(budget, Points)
    tiers = _changing_points(int(budget.epsilon), lead) if is_count else _moving_points(lead)
    return [stage._replace(within=within) for within, tier in tiers.items() for stage in tier]


def _moving_points(lead: float) -> Tiers:
    def descent(steps: int, first_step: float, momentum: float, **settings: Any) -> Descent:
        settings = {"lead": lead} | settings
        return Descent(steps=steps, first_step=first_step, momentum=momentum, **settings)

    def aimed(rank: int, steps: int) -> Stage:
        return Stage(descent(steps, 0.8, 0.4, random_start=True), aim=rank)

    def restart(steps: int, **settings: Any) -> Stage:
        return Stage(descent(steps, 1.0, 0.5, knee=1, random_start=True, **settings))

    def resumed(steps: int, first_step: float, **settings: Any) -> Stage:
        return Stage(descent(steps, first_step, 0.3, return_every=6, **settings), start="best")

    smooth = {"softness": 0.2, "knee": 1.5, "smoothing": 0.7}
    # Random views shake a search off plateaus, where the cloud's own gradient is of no use.
    viewed = [
        Stage(descent(25, 0.7, 0.8, lead=None, softness=0.5, smoothing=0.7, warp=0.2)),
        Stage(descent(20, 0.5, 0.5, softness=0.3, knee=1), start="previous"),
    ]
    return {
        inf: [
            Stage(descent(30, 0.7, 0.5, softness=1)),
            Stage(descent(35, 0.6, 0.3, return_every=8, **smooth)),
            Stage(descent(30, 0.4, 0.8, softness=2)),
            aimed(2, 15),
            aimed(3, 15),
            resumed(25, 1.0, knee=3),
        ],
        1.0: [Stage(descent(40, 0.25, 0.8))],
        0.5: [restart(60, softness=0.5), resumed(25, 0.2, knee=1)],
        0.2: [*viewed, resumed(60, 0.5, **smooth), aimed(4, 20), resumed(30, 0.2, knee=2)],
        0.08: [
            Stage(descent(160, 0.12, 0.55, softness=0.3)),
            restart(80, softness=0.2, smoothing=0.5),
            resumed(50, 0.8, knee=5),
            resumed(50, 0.1, knee=1),
        ],
    }


def averaging_stages(budget: Budget) -> list[Stage]:
    """For a model that answers each pass differently. No lucky iterate is kept, but the last."""
    if isinstance(budget, Points):
        plan = (20, "near"), (20, "far"), (100, "around")
        return [Stage(_placing(steps, where, None)) for steps, where in plan]
    averaging = partial(Descent, lead=None)
    return [
        Stage(averaging(steps=15, first_step=0.7, momentum=0.5, softness=0.5)),
        Stage(averaging(steps=50, first_step=0.6, momentum=0.7, softness=0.5)),
        Stage(averaging(steps=130, first_step=0.5, momentum=0.6, softness=1, knee=0.5)),
    ]


def point_stages(*, is_averaged: bool) -> list[Stage]:
    """For a segmenter. If it answers each pass differently, no lucky iterate is kept."""
    descent = partial(Descent, lead=None if is_averaged else 0.0)
    return [
        Stage(descent(steps=40, first_step=0.6, momentum=0.3, softness=4, smoothing=0.3)),
        Stage(descent(steps=25, first_step=0.2, momentum=0.5, softness=1.5, knee=1), start="best"),
    ]


def density_stages(budget: Budget) -> list[Stage]:
    """For the robust design, whose gradient also says what adding or dropping a point would do."""
    if not isinstance(budget, Points) or not budget.count:
        return []
    aimed = [Stage(Exchanging(steps=20), aim=rank, within=0.5) for rank in (2, 3)]
    return [Stage(Exchanging(steps=30)), *aimed, Stage(Exchanging(steps=100), within=0.2)]


def _changing_points(count: int, lead: float) -> Tiers:
    def placed(steps: int, where: str, aim: int = 0) -> Stage:
        return Stage(_placing(steps, where, lead), aim)

    def stride(turns: int) -> int:
        return max(ceil(count / turns), 1)

    return {
        inf: [
            placed(30, "near"),
            placed(30, "around"),
            placed(25, "far"),
            placed(30, "surface"),
            Stage(Saliency(stride=stride(10), alpha=1)),
        ],
        1.0: [placed(30, "around", aim=2), placed(30, "near", aim=3)],
        0.5: [placed(80, "near"), placed(50, "surface")],
        0.2: [placed(100, "around"), Stage(Detach(stride=stride(5), candidates=20))],
    }


def _placing(steps: int, where: str, lead: float | None) -> Placing:
    scatter, step, reach = _PLACES[where]
    settings: dict[str, Any] = {"scatter": scatter, "first_step": step / reach, "reach": reach}
    return Placing(steps=steps, momentum=0.5, softness=0.5, lead=lead, **settings)
