"""How like a reference set a generated one is. Both are batches [n, N, 3] in the unit sphere."""

from functools import cache

import numpy as np
import torch
from scipy.linalg import svdvals
from scipy.spatial import KDTree
from scipy.spatial.distance import jensenshannon
from scipy.spatial.transform import Rotation
from torch import Tensor

from ... import geometry
from ...architectures.pointnet import PointNet
from ...models import load_model
from .plan import EMD_POINTS

_LATTICE = 28


def quality(made: Tensor, reference: Tensor) -> dict[str, float]:
    """Every measure. The sets should be of one size, or coverage and 1-NNA have other ideals."""
    across = geometry.chamfer_matrix(made, reference)
    size = min(EMD_POINTS, made.shape[1], reference.shape[1])
    matched = nearest_emds(*(_sampled(clouds, size) for clouds in (made, reference)))
    within = [geometry.chamfer_matrix(clouds, clouds) for clouds in (made, reference)]
    return {
        "jsd": jsd(made, reference),
        "mmd_chamfer": mmd(across),
        "coverage_chamfer": coverage(across),
        "mmd_emd": mmd(matched),
        "coverage_emd": coverage(matched),
        "nna_chamfer": nearest_neighbour_accuracy(across, *within),
        "frechet": frechet(*map(pointnet_features, (made, reference))),
    }


def mmd(distances: Tensor) -> float:
    """From [made, reference]: the mean distance from a reference to the nearest made cloud."""
    return distances.amin(dim=0).double().mean().item()


def coverage(distances: Tensor) -> float:
    """The share of the references that are the nearest one to some made cloud."""
    return len(distances.argmin(dim=1).unique()) / distances.shape[1]


def nearest_neighbour_accuracy(across: Tensor, made: Tensor, reference: Tensor) -> float:
    """How often a cloud's nearest other is of its own set; a half is ideal."""
    own = [x.clone().fill_diagonal_(torch.inf).amin(dim=1) for x in (made, reference)]
    other = across.amin(dim=1), across.amin(dim=0)
    return (torch.cat(own) < torch.cat(other)).double().mean().item()


def nearest_emds(made: Tensor, reference: Tensor) -> Tensor:
    """The matrix of exact EMDs, with infinity for some that are least in no row or column."""
    bounds = _emd_bounds(made, reference).numpy()
    found = np.full(bounds.shape, np.inf, np.float32)

    def search(places: list[tuple[int, int]]) -> None:
        least = np.inf
        for i, j in sorted(places, key=bounds.__getitem__):
            if bounds[i, j] > least:
                break
            if found[i, j] == np.inf:
                found[i, j] = geometry.emd(made[i, None], reference[j, None]).item()
            least = min(least, found[i, j])

    rows, columns = map(range, bounds.shape)
    geometry.parallel_map(search, [[(i, j) for j in columns] for i in rows])
    geometry.parallel_map(search, [[(i, j) for i in rows] for j in columns])
    return torch.from_numpy(found)


def _emd_bounds(a: Tensor, b: Tensor) -> Tensor:
    """Along any axis, no matching moves points less than the one that keeps their order."""
    bounds = []
    for frame in [np.eye(3), *Rotation.random(7, 0).as_matrix()]:
        first, second = (
            (x @ x.new_tensor(frame)).sort(dim=1).values.permute(2, 0, 1) for x in (a, b)
        )
        bounds.append(torch.cdist(first, second, p=1).norm(dim=0) / a.shape[1])
    return torch.stack(bounds).amax(dim=0)


def _sampled(clouds: Tensor, size: int) -> Tensor:
    order = torch.randperm(clouds.shape[1], generator=torch.Generator().manual_seed(0))
    return clouds[:, order[:size]]


@cache
def _lattice() -> KDTree:
    nodes = np.stack(np.meshgrid(*[np.linspace(-1, 1, _LATTICE)] * 3), axis=-1).reshape(-1, 3)
    return KDTree(nodes[np.linalg.norm(nodes, axis=1) <= 1])


def jsd(made: Tensor, reference: Tensor) -> float:
    """The Jensen-Shannon divergence, in bits, of the points counted at a lattice's nodes."""
    counts = [
        np.bincount(_lattice().query(clouds.flatten(0, 1).numpy())[1], minlength=_lattice().n)
        for clouds in (made, reference)
    ]
    return float(jensenshannon(*counts, base=2) ** 2)


@torch.no_grad()
def pointnet_features(clouds: Tensor) -> np.ndarray:
    """The bundled PointNet's pooled values, hidden layers and logits, side by side."""
    network = load_model("pointnet")
    assert isinstance(network, PointNet)
    return torch.cat(geometry.parallel_map(network.activations, clouds.split(16))).numpy()


def frechet(a: np.ndarray, b: np.ndarray) -> float:
    """Between Gaussians fitted to rows [n, C], with no matrix of C by C values.

    For covariances A'A and B'B, the trace of their product's root is the nuclear norm of AB'.
    """
    first, second = ((x - x.mean(0, dtype=float)) / max(len(x) - 1, 1) ** 0.5 for x in (a, b))
    spread = (first**2).sum() + (second**2).sum() - 2 * svdvals(first @ second.T).sum()
    return float(((a.mean(0, dtype=float) - b.mean(0, dtype=float)) ** 2).sum() + spread)
