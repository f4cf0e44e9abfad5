"""LDGCNN (Zhang et al. 2019): DGCNN with every block linked to all earlier ones."""

import torch
from torch import Tensor, nn

from .. import geometry
from .layers import Layer, block, edge_conv, head, pooled
from .network import Network


class LDGCNN(Network):
    chunk_points = 2048

    def __init__(self, classes: int = 40, *, k: int = 20) -> None:
        super().__init__()
        self.k = k
        widths = [(3, 64), (67, 64), (131, 64), (195, 128)]
        self.edges = nn.ModuleList(block(2 * inputs, outputs) for inputs, outputs in widths)
        self.embedding = block(323, 1024)
        self.head = nn.ModuleList([block(1024, 512), block(512, 256), nn.Linear(256, classes)])

    def compute(self, points: Tensor) -> Tensor:
        k, latest, linked = self.scaled(self.k, points.shape[1]), points, points
        for edges in self.edges:
            latest = edge_conv(linked, geometry.knn(latest, k), Layer.of(edges), slope=0)
            linked = torch.cat([linked, latest], dim=2)
        features = pooled(linked, [Layer.of(self.embedding)]).relu()
        return head(features, [Layer.of(layer) for layer in self.head], dropout=0.5)
