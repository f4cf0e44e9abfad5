"""DGCNN (Wang et al. 2019), with the parameter names of WangYueFt/dgcnn."""

import torch
from torch import Tensor, nn

from .. import geometry
from .layers import Layer, edge_conv, head, max_and_mean
from .network import Network

SLOPE = 0.2


class DGCNN(Network):
    chunk_points = 2048
    gpu_bytes = 20_000

    def __init__(self, classes: int = 40, *, k: int = 20, features: int = 0) -> None:
        super().__init__()
        self.k, self.channels = k, 3 + features
        self.bn1, self.bn2, self.bn3, self.bn4 = map(nn.BatchNorm2d, (64, 64, 128, 256))
        self.bn5 = nn.BatchNorm1d(1024)
        # Checkpoints list each of these norms twice: by its own name and inside its block.
        self.conv1 = nn.Sequential(nn.Conv2d(2 * self.channels, 64, 1, bias=False), self.bn1)
        self.conv2 = nn.Sequential(nn.Conv2d(128, 64, 1, bias=False), self.bn2)
        self.conv3 = nn.Sequential(nn.Conv2d(128, 128, 1, bias=False), self.bn3)
        self.conv4 = nn.Sequential(nn.Conv2d(256, 256, 1, bias=False), self.bn4)
        self.conv5 = nn.Sequential(nn.Conv1d(512, 1024, 1, bias=False), self.bn5)
        self.linear1, self.bn6 = nn.Linear(2048, 512, bias=False), nn.BatchNorm1d(512)
        self.linear2, self.bn7 = nn.Linear(512, 256), nn.BatchNorm1d(256)
        self.linear3 = nn.Linear(256, classes)

    def compute(self, points: Tensor) -> Tensor:
        k, x = self.scaled(self.k, points.shape[1]), points
        outputs: list[Tensor] = []
        for block in (self.conv1, self.conv2, self.conv3, self.conv4):
            neighbours = geometry.knn(x if outputs else x[..., :3], k)
            x = edge_conv(x, neighbours, Layer.of(block), SLOPE)
            outputs.append(x)
        x = max_and_mean(torch.cat(outputs, dim=2), Layer.of(self.conv5), SLOPE)
        layers = [Layer(self.linear1, self.bn6), Layer(self.linear2, self.bn7), Layer(self.linear3)]
        return head(x, layers, dropout=0.5, slope=SLOPE)
