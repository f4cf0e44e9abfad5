"""3D-Adv (Xiang et al. 2019), under a hard budget as the AdvPC paper runs it."""

from pydantic import Field

from .gradient import GradientAttack, PenaltyName


class Adv3D(GradientAttack):
    """The margin loss on the cloud itself."""

    name = "3d-adv"


class CW(Adv3D):
    """3D-Adv's own soft form, after Carlini and Wagner: an L2 penalty whose weight is bisected."""

    name = "cw"

    steps: int = Field(default=500, ge=1)
    rounds: int = Field(default=10, ge=1)
    kappa: float = Field(default=0.0, ge=0)
    penalty: PenaltyName | None = "l2"
