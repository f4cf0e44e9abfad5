"""The settings of gradient attacks. A preset names one to give it another default."""

from typing import Annotated, Literal

from pydantic import Field

RoundCount = Annotated[int, Field(ge=1, description="The most rounds. Each starts afresh.")]
RandomStart = Annotated[
    bool, Field(description="Start anywhere in the budget, and not at the clean cloud.")
]
Loss = Annotated[
    Literal["margin", "lead", "cross-entropy"],
    Field(
        description="margin: a wrong class leads all others by kappa. lead: the label trails by "
        "kappa. Or cross-entropy."
    ),
]
Kappa = Annotated[float, Field(ge=0, description="The lead, in logits, at which the loss is 0.")]
UpdateName = Annotated[
    Literal["adam", "steepest", "normalised"],
    Field(
        description="adam; steepest, which steps learning_rate / steps of the budget in its own "
        "norm; or normalised, which steps by a root mean square of learning_rate."
    ),
]
LearningRate = Annotated[float, Field(gt=0, description="The size of a step; see update.")]
Momentum = Annotated[float, Field(ge=0, description="The share of the last direction to keep.")]
Decay = Annotated[bool, Field(description="Shrink the steps evenly to nothing over a round.")]
Keep = Annotated[
    Literal["smallest", "strongest", "latest", "last"],
    Field(
        description="Which iterate to return: the smallest success, the one of least loss, the "
        "latest success, or the last of a round."
    ),
]
NeedsEveryView = Annotated[
    bool, Field(description="Count an iterate as a failure unless it fools every view.")
]
Projection = Annotated[
    Literal["step", "forward"],
    Field(description="Project onto the budget after each step, or inside the loss."),
]
PenaltyName = Annotated[
    Literal["l2", "chamfer", "chamfer-one-way", "emd"] | None,
    Field(description="A distance to add to the loss, which makes the budget optional."),
]
PenaltyWeight = Annotated[
    float | None, Field(gt=0, description="The penalty's weight; by default, one for its scale.")
]
SmallestBy = Annotated[
    Literal["penalty", "budget"], Field(description="What measures the smallest iterate.")
]
BisectPenalty = Annotated[
    bool, Field(description="Raise each cloud's penalty weight after a success, else lower it.")
]
ShrinkBudget = Annotated[
    bool, Field(description="Shrink each cloud's budget after a success, else widen it again.")
]
Relaxation = Annotated[
    float,
    Field(gt=0, le=1, description="A factor on the soft terms for each round without a success."),
]
FullSchedule = Annotated[
    bool, Field(description="Never stop early, even where that cannot usefully change the result.")
]
