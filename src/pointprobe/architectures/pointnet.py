"""PointNet (Qi et al. 2017), with the parameter names of yanx27/Pointnet_Pointnet2_pytorch."""

import torch
from torch import Tensor, nn

from .layers import Layer, dense, head, pooled
from .network import Network


class _Encoder(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv1d(channels, 64, 1), nn.BatchNorm1d(64)
        self.conv2, self.bn2 = nn.Conv1d(64, 128, 1), nn.BatchNorm1d(128)
        self.conv3, self.bn3 = nn.Conv1d(128, 1024, 1), nn.BatchNorm1d(1024)

    def shared_layers(self) -> list[Layer]:
        return [
            Layer(self.conv1, self.bn1),
            Layer(self.conv2, self.bn2),
            Layer(self.conv3, self.bn3),
        ]


class TNet(_Encoder):
    """Predicts the matrix [B, size, size] that multiplies a cloud's rows from the right."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels)
        self.size = size
        self.fc1, self.bn4 = nn.Linear(1024, 512), nn.BatchNorm1d(512)
        self.fc2, self.bn5 = nn.Linear(512, 256), nn.BatchNorm1d(256)
        self.fc3 = nn.Linear(256, size**2)
        nn.init.zeros_(self.fc3.weight)
        nn.init.zeros_(self.fc3.bias)

    def forward(self, x: Tensor) -> Tensor:
        layers = [Layer(self.fc1, self.bn4), Layer(self.fc2, self.bn5), Layer(self.fc3)]
        change = head(pooled(x, self.shared_layers()).relu(), layers).unflatten(1, (self.size, -1))
        return change + _identity(change)


class Features(_Encoder):
    def __init__(self, channels: int, feature_transform: bool) -> None:
        super().__init__(channels)
        self.stn = TNet(channels, 3)
        self.fstn = TNet(64, 64) if feature_transform else None

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor | None]:
        first, *rest = self.shared_layers()
        aligned = points[..., :3] @ self.stn(points)
        x = dense(torch.cat([aligned, points[..., 3:]], dim=2), first)
        if self.fstn is None:
            return pooled(x, rest), None
        transform = self.fstn(x)
        return pooled(x @ transform, rest), transform


class PointNet(Network):
    chunk_points = 16384
    gpu_bytes = 10_000

    def __init__(
        self,
        classes: int = 40,
        *,
        feature_transform: bool = True,
        normals: bool = False,
        features: int = 0,
    ) -> None:
        super().__init__()
        self.channels = 6 if normals else 3 + features
        self.feat = Features(self.channels, feature_transform)
        self.fc1, self.bn1 = nn.Linear(1024, 512), nn.BatchNorm1d(512)
        self.fc2, self.bn2 = nn.Linear(512, 256), nn.BatchNorm1d(256)
        self.fc3 = nn.Linear(256, classes)

    def compute(self, points: Tensor) -> Tensor:
        return self._classify(self.feat(points)[0])

    def compute_with_penalty(self, points: Tensor) -> tuple[Tensor, Tensor | float]:
        features, transform = self.feat(points)
        if transform is None:
            return self._classify(features), 0.0
        skew = torch.linalg.matrix_norm(transform @ transform.mT - _identity(transform))
        return self._classify(features), 0.001 * skew.mean()

    def activations(self, points: Tensor) -> Tensor:
        """The pooled values, both hidden layers and the logits, side by side."""
        found = [self.feat(points)[0]]
        for layer in self._head():
            found.append(dense(found[-1], layer, slope=0 if layer.norm else 1))
        return torch.cat(found, dim=1)

    def _head(self) -> list[Layer]:
        return [Layer(self.fc1, self.bn1), Layer(self.fc2, self.bn2), Layer(self.fc3)]

    def _classify(self, features: Tensor) -> Tensor:
        return head(features, self._head(), dropout=0.3)


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)
