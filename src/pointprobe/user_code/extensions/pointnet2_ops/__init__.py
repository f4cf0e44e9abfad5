"""Erik Wijmans's PointNet++ operations. Coordinates are [B, N, 3], and features [B, C, N]."""

from . import pointnet2_modules, pointnet2_utils

__all__ = ["pointnet2_modules", "pointnet2_utils"]
