"""The attacks of image classification, as Liu et al. (2019) brought them to point clouds."""

from ..engine import fields
from ..engine.gradient import GradientAttack
from ..engine.iterative import Steps


class IFGM(GradientAttack):
    """The iterative fast gradient method (Liu et al. 2019): steepest steps up the cross-entropy.

    The paper's steps add up to the budget, which is ``learning_rate=1``. They turn as they go, and
    so end about half way. These are four times as long, and use all of it.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.IFGM()
        >>> attack(model, data.points, data.labels, budget=pp.L2(1.8)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "ifgm"
    serves_segmenters = True

    steps: Steps = 10
    rounds: fields.RoundCount = 1
    loss: fields.Loss = "cross-entropy"
    update: fields.UpdateName = "steepest"
    learning_rate: fields.LearningRate = 4.0
    keep: fields.Keep = "last"


class FGSM(IFGM):
    """The fast gradient sign method (Goodfellow et al. 2015): one step across the whole budget.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.FGSM()
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.04)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "fgsm"
    serves_segmenters = True

    steps: Steps = 1
    learning_rate: fields.LearningRate = 1.0


class MIFGM(IFGM):
    """IFGM with momentum (Dong et al. 2018).

    The paper's ``learning_rate=1`` leaves part of the budget unused.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.MIFGM(momentum=0.9)
        >>> attack(model, data.points, data.labels, budget=pp.L2(1.8)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "mi-fgm"
    serves_segmenters = True

    learning_rate: fields.LearningRate = 1.5
    momentum: fields.Momentum = 1.0


class PGD(IFGM):
    """Projected gradient descent (Madry et al. 2018): IFGM from a random start.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.PGD(rounds=3)
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.04)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "pgd"
    serves_segmenters = True

    steps: Steps = 20
    learning_rate: fields.LearningRate = 2.5
    random_start: fields.RandomStart = True
