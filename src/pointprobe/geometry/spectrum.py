"""The smooth functions on a cloud's neighbour graph."""

import numpy as np
import torch
from torch import Tensor

from .search import gather, knn

# Above this size, and for few frequencies, the sparse solver is the faster.
_DENSE_POINTS = 2048


@torch.no_grad()
def low_frequencies(cloud: Tensor, count: int, k: int) -> Tensor:
    """The graph Laplacian's ``count`` eigenvectors of least eigenvalue: [N, 3] -> [N, count].

    Each point is joined to its ``k`` nearest, itself included, and to those that chose it, with
    weight exp(-squared distance), as in AOF (Liu et al. 2022).
    """
    # SciPy takes a quarter of a second to import.
    from scipy.linalg import eigh
    from scipy.sparse import csgraph, csr_array, identity
    from scipy.sparse.linalg import LinearOperator, eigsh, splu

    size, neighbours = len(cloud), knn(cloud[None], k)
    weights = (-(gather(cloud[None], neighbours)[0] - cloud[:, None]).square().sum(dim=2)).exp()
    rows = np.arange(size).repeat(neighbours.shape[2])
    entries = weights.flatten().numpy(force=True), (rows, neighbours.flatten().numpy(force=True))
    graph = csr_array(entries, shape=(size, size))
    laplacian = csgraph.laplacian(graph.maximum(graph.T))
    if size <= max(_DENSE_POINTS, 2 * count):
        vectors = eigh(laplacian.toarray(), driver="evd")[1][:, :count]
    else:
        start = np.random.default_rng(0).random(size)
        # The inverse's largest. An ordering for symmetric matrices keeps the factors thin.
        shifted = (laplacian + 1e-2 * identity(size)).tocsc()
        factors = splu(shifted, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        inverse = LinearOperator(shifted.shape, factors.solve, dtype=float)
        vectors = eigsh(inverse, count, v0=start, tol=1e-5)[1][:, ::-1]
    return torch.from_numpy(np.ascontiguousarray(vectors)).to(cloud)
