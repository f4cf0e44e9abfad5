"""A cloud that is being corrupted, and the steps that the corruptions are written in."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from ..data.point_labels import IGNORED

# The benchmarks state their counts for clouds of this size.
BENCHMARK_POINTS = 1024
# A point that fills a gap lies towards one of this many neighbours.
_FILLING_NEIGHBOURS = 4


@dataclass(frozen=True, eq=False)
class Cloud:
    """``points`` [M, 3] in float64, and the clean ``rows`` [M] whose features they have.

    ``is_own`` [M] marks those that are the clean point itself, moved or not, and no added one.
    """

    points: np.ndarray
    rows: np.ndarray
    is_own: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> "Cloud":
        return cls(points, np.arange(len(points)), np.ones(len(points), bool))

    def labels(self, clean: np.ndarray) -> np.ndarray:
        """From the ``clean`` points' labels. Added points are ignored, and so are repeats."""
        own = np.flatnonzero(self.is_own)
        own = own[np.unique(self.rows[own], return_index=True)[1]]
        labels = np.full(len(self), IGNORED)
        labels[own] = clean[self.rows[own]]
        return labels

    def __len__(self) -> int:
        return len(self.points)

    def scaled_count(self, count: float) -> int:
        """The same share of this cloud as ``count`` is of 1,024 points, and at least 1."""
        return max(round(count * len(self) / BENCHMARK_POINTS), 1)

    def moved_to(self, points: np.ndarray) -> "Cloud":
        return Cloud(points, self.rows, self.is_own)

    def moved_by(self, offsets: np.ndarray) -> "Cloud":
        return self.moved_to(self.points + offsets)

    def kept(self, index: np.ndarray) -> "Cloud":
        return Cloud(self.points[index], self.rows[index], self.is_own[index])

    def without(self, index: np.ndarray) -> "Cloud":
        """The last point is never dropped."""
        return self.kept(np.delete(np.arange(len(self)), index[: len(self) - 1]))

    def joined(self, other: "Cloud") -> "Cloud":
        return Cloud(
            np.vstack([self.points, other.points]),
            np.hstack([self.rows, other.rows]),
            np.hstack([self.is_own, other.is_own]),
        )

    def with_added(self, points: np.ndarray) -> "Cloud":
        """Each new point takes the features of the nearest old one."""
        # Tight cells make the search from points far off the surface several times slower.
        tree = KDTree(self.points, compact_nodes=False, balanced_tree=False)
        return self.joined(
            Cloud(points, self.rows[tree.query(points)[1]], np.zeros(len(points), bool))
        )

    def patch(self, size: int, random: Generator) -> np.ndarray:
        """The positions of the ``size`` nearest points of a random point."""
        offsets = self.points - self.points[random.integers(len(self))]
        squared = np.einsum("nc,nc->n", offsets, offsets)
        return np.sort(np.argpartition(squared, min(size, len(self) - 1))[:size])

    def filled_to(self, size: int, random: Generator) -> "Cloud":
        """With new points between neighbours, which stand in for a denser sample of the surface."""
        starts = self.points[np.resize(random.permutation(len(self)), size - len(self))]
        count = min(1 + _FILLING_NEIGHBOURS, len(self))
        ranks = list(range(min(2, count), count + 1))  # The nearest is the point itself.
        neighbours = KDTree(self.points).query(starts, ranks)[1]
        ends = neighbours[np.arange(len(starts)), random.integers(len(ranks), size=len(starts))]
        shares = random.uniform(0.25, 0.75, (len(starts), 1))
        return self.with_added(starts + shares * (self.points[ends] - starts))

    def fitted_to_sphere(self) -> "Cloud":
        """Centred on its centroid, and touching the unit sphere."""
        offsets = self.points - self.points.mean(axis=0)
        return self.moved_to(offsets / (np.linalg.norm(offsets, axis=1).max() or 1))

    def fitted_to_cube(self) -> "Cloud":
        """Centred on its bounding box, whose longest side becomes 2."""
        offsets = self.points - (self.points.min(axis=0) + self.points.max(axis=0)) / 2
        return self.moved_to(offsets / (np.abs(offsets).max() or 1))


def directions(count: int, random: Generator) -> np.ndarray:
    """Unit vectors [count, 3], uniform on the sphere."""
    vectors = random.normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def signs(shape: int | tuple[int, ...], random: Generator) -> np.ndarray:
    return random.choice([-1.0, 1.0], shape)


def cluster_sizes(total: int, random: Generator) -> np.ndarray:
    """``total`` points, dealt at random among 1 to 7 clusters."""
    clusters = random.integers(1, 8)
    return random.multinomial(total, np.full(clusters, 1 / clusters))
