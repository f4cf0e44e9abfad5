"""KNN_CUDA: nearest neighbours, as a module."""

from torch import Tensor, nn

from .neighbours import nearest


class KNN(nn.Module):
    """Unsquared distances and int64 indices of the ``k`` nearest of ``ref`` to each query.

    Shapes:
        [B, C, N] and [B, C, Q] give two of [B, k, Q]; with ``transpose_mode``, [B, N, C] and
        [B, Q, C] give two of [B, Q, k].
    """

    def __init__(self, k: int, transpose_mode: bool = False) -> None:
        super().__init__()
        self.k, self.transpose_mode = k, transpose_mode

    def forward(self, ref: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        if self.transpose_mode:
            return nearest(ref.float(), query.float(), self.k)
        distances, index = nearest(ref.mT.float(), query.mT.float(), self.k)
        return distances.mT.contiguous(), index.mT.contiguous()
