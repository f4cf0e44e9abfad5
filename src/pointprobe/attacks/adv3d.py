"""3D-Adv (Xiang et al. 2019), under a hard budget as the AdvPC paper runs it."""

from .gradient import GradientAttack


class Adv3D(GradientAttack):
    """The margin loss on the cloud itself. ``penalty="l2", kappa=0`` gives its soft form."""

    name = "3d-adv"
