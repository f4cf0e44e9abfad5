"""PCT (Guo et al. 2021), with the parameter names of Strawberry-Eat-Mango/PCT_Pytorch."""

import torch
from torch import Tensor, nn

from .. import geometry
from .layers import Layer, edge_mlp, head, pooled, products, shared
from .network import Network

SLOPE = 0.2
WIDTH = 256


def _convolution(inputs: int, outputs: int) -> nn.Conv1d:
    return nn.Conv1d(inputs, outputs, 1, bias=False)


def _centres(points: Tensor, count: int) -> Tensor:
    """Points at the origin are passed over, as by the sampler that trained the checkpoints."""
    is_passed_over = points.detach().square().sum(dim=2, keepdim=True) <= 1e-3
    return geometry.farthest_points(torch.where(is_passed_over, points[:, :1], points), count)


class NeighbourEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = _convolution(width, width), _convolution(width, width)
        self.bn1, self.bn2 = nn.BatchNorm1d(width), nn.BatchNorm1d(width)

    def forward(self, x: Tensor, centres: Tensor, neighbours: Tensor) -> Tensor:
        layers = [Layer(self.conv1, self.bn1), Layer(self.conv2, self.bn2)]
        return edge_mlp(x, centres, neighbours, layers).relu()


class OffsetAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Queries and keys are one layer, which checkpoints list twice.
        self.q_conv = self.k_conv = _convolution(WIDTH, WIDTH // 4)
        self.v_conv, self.trans_conv = nn.Conv1d(WIDTH, WIDTH, 1), nn.Conv1d(WIDTH, WIDTH, 1)
        self.after_norm = nn.BatchNorm1d(WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        keys, values = (shared(x, Layer(conv), slope=1) for conv in (self.k_conv, self.v_conv))
        # Each point shares out its attention; then what each receives is scaled to sum to 1.
        # PyTorch's own softmax has a gradient that rounds differently on more threads.
        scores = products(keys, keys, self.training)
        shares = (scores - scores.detach().amax(dim=2, keepdim=True)).exp()
        received = (shares / shares.sum(dim=2, keepdim=True)).mT.contiguous()
        attended = products(received, values.mT, self.training)
        attended = attended / (1e-9 + received.sum(dim=2, keepdim=True))
        return x + shared(x - attended, Layer(self.trans_conv, self.after_norm))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = _convolution(WIDTH, WIDTH), _convolution(WIDTH, WIDTH)
        self.bn1, self.bn2 = nn.BatchNorm1d(WIDTH), nn.BatchNorm1d(WIDTH)
        self.sa1, self.sa2, self.sa3, self.sa4 = (OffsetAttention() for _ in range(4))

    @property
    def attentions(self) -> list[OffsetAttention]:
        return [self.sa1, self.sa2, self.sa3, self.sa4]

    def forward(self, x: Tensor) -> list[Tensor]:
        x = shared(shared(x, Layer(self.conv1, self.bn1)), Layer(self.conv2, self.bn2))
        return [x := attention(x) for attention in self.attentions]


class PCT(Network):
    chunk_points = 4096
    # Sampling starts at the first point.
    order_invariant = False

    def __init__(self, classes: int = 40, *, features: int = 0) -> None:
        super().__init__()
        self.channels = 3 + features
        self.conv1, self.conv2 = _convolution(self.channels, 64), _convolution(64, 64)
        self.bn1, self.bn2 = nn.BatchNorm1d(64), nn.BatchNorm1d(64)
        self.gather_local_0, self.gather_local_1 = map(NeighbourEmbedding, (128, WIDTH))
        self.pt_last = Transformer()
        self.conv_fuse = nn.Sequential(_convolution(5 * WIDTH, 1024), nn.BatchNorm1d(1024))
        self.linear1, self.bn6 = nn.Linear(1024, 512, bias=False), nn.BatchNorm1d(512)
        self.linear2, self.bn7 = nn.Linear(512, 256), nn.BatchNorm1d(256)
        self.linear3 = nn.Linear(256, classes)

    def compute(self, points: Tensor) -> Tensor:
        x = shared(shared(points, Layer(self.conv1, self.bn1)), Layer(self.conv2, self.bn2))
        size, points = points.shape[1], points[..., :3].detach()
        for embedding, count in ((self.gather_local_0, 512), (self.gather_local_1, 256)):
            centres = _centres(points, self.scaled(count, size))
            members, points = points, geometry.gather(points, centres)
            x = embedding(x, centres, geometry.knn(members, self.scaled(32, size), points))
        x = pooled(torch.cat([*self.pt_last(x), x], dim=2), [Layer.of(self.conv_fuse)])
        layers = [Layer(self.linear1, self.bn6), Layer(self.linear2, self.bn7), Layer(self.linear3)]
        return head(geometry.activate(x, SLOPE), layers, dropout=0.5, slope=SLOPE)
