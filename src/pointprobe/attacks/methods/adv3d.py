"""3D-Adv, under a hard budget as the AdvPC paper runs it, and in its own soft form."""

from ..engine import fields
from ..engine.gradient import GradientAttack
from ..engine.iterative import Steps


class Adv3D(GradientAttack):
    """3D-Adv (Xiang et al. 2019): the margin loss on the cloud itself.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.Adv3D()
        >>> attack(model, data.points, data.labels, budget=pp.Linf(0.18)).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "3d-adv"
    serves_segmenters = True


class CW(Adv3D):
    """3D-Adv's soft form (Xiang et al. 2019): an L2 penalty whose weight is bisected.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.CW(steps=5)
        >>> attack(model, data.points, data.labels).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "cw"

    steps: Steps = 500
    rounds: fields.RoundCount = 10
    kappa: fields.Kappa = 0.0
    penalty: fields.PenaltyName = "l2"
    full_schedule: fields.FullSchedule = True
