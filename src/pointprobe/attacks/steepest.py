"""The attacks of image classification, as Liu et al. (2019) brought them to point clouds."""

from pydantic import Field

from .gradient import GradientAttack, Keep, Loss, Update


class IFGM(GradientAttack):
    """The iterative fast gradient method: steps up the cross-entropy that add up to the budget."""

    name = "ifgm"

    steps: int = Field(default=10, ge=1)
    rounds: int = Field(default=1, ge=1)
    loss: Loss = "cross-entropy"
    update: Update = "steepest"
    learning_rate: float = Field(default=1.0, gt=0)
    keep: Keep = "last"


class FGSM(IFGM):
    """The fast gradient (sign) method: one step across the whole budget."""

    name = "fgsm"

    steps: int = Field(default=1, ge=1)


class MIFGM(IFGM):
    """IFGM with momentum (Dong et al. 2018)."""

    name = "mi-fgm"

    momentum: float = Field(default=1.0, ge=0)


class PGD(IFGM):
    """Projected gradient descent (Madry et al. 2018): IFGM from a random start, in longer steps."""

    name = "pgd"

    steps: int = Field(default=20, ge=1)
    learning_rate: float = Field(default=2.5, gt=0)
    random_start: bool = True
