"""Random draws that depend on a seed and on a cloud, and not on its batch, worker or device."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

import numpy as np
import torch
from torch import Tensor

# SplitMix64's constants (Steele et al. 2014), as signed integers.
_GOLDEN, _FIRST, _SECOND = (
    value - 2**64 for value in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def _mixed(z: Tensor) -> Tensor:
    """A hash of each int64. The masks make the shifts unsigned."""
    z = (z ^ (z >> 30 & 2**34 - 1)) * _FIRST
    z = (z ^ (z >> 27 & 2**37 - 1)) * _SECOND
    return z ^ (z >> 31 & 2**33 - 1)


class Draws:
    """One random stream for each cloud of a batch, computed on the batch's device.

    A stream has no state: the same call gives the same values, and ``branch`` gives another
    stream. Every result has the batch as its first axis.
    """

    def __init__(self, keys: Tensor) -> None:
        self.keys = keys

    @classmethod
    def by_position(cls, seed: int, positions: Tensor) -> "Draws":
        """For clouds that are known by their ``positions`` [B] in a data set."""
        return cls(torch.zeros_like(positions)).branch(seed).branch(positions)

    @classmethod
    def by_content(cls, seed: int, points: Tensor) -> "Draws":
        """For clouds [B, N, 3] that must draw the same after they are saved and read again."""
        bits = points.detach().float().flatten(1).contiguous().view(torch.int32).long()
        places = torch.arange(1, bits.shape[1] + 1, device=bits.device)
        return cls(_mixed(bits + places * _GOLDEN).sum(dim=1)).branch(seed)

    def __getitem__(self, rows: Tensor | slice) -> "Draws":
        return Draws(self.keys[rows])

    def branch(self, purpose: int | Tensor) -> "Draws":
        """An independent stream for each value of ``purpose``: a number, or one a cloud [B]."""
        return Draws(_mixed((self.keys ^ purpose) + _GOLDEN))

    def _bits(self, *shape: int) -> Tensor:
        places = torch.arange(1, prod(shape) + 1, device=self.keys.device)
        return _mixed(self.keys[:, None] + places * _GOLDEN).view(len(self.keys), *shape)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return (self._bits(*shape) & 2**23 - 1) * ((high - low) / 2**23) + low

    def normal(self, *shape: int) -> Tensor:
        """Mean 0 and deviation 1, as the sum of four uniform draws, which rounds alike anywhere."""
        parts = self._bits(*shape, 1).view(torch.int16)
        return (parts.sum(dim=-1) + 2) * (3**0.5 / 2**16)

    def integers(self, count: int | Tensor, *shape: int) -> Tensor:
        """From 0 to ``count - 1``."""
        return (self._bits(*shape) & 2**62 - 1) % count

    def permutation(self, size: int) -> Tensor:
        bits = self._bits(size)
        # NumPy sorts several times faster.
        return (
            torch.from_numpy(bits.numpy().argsort(axis=1)) if bits.is_cpu else bits.argsort(dim=1)
        )

    def seeds(self) -> list[int]:
        """One for each cloud, for code that has its own generator. This waits for the device."""
        return (self.keys & 2**63 - 1).tolist()


def cloud_random(seed: int, position: int, *purpose: int) -> np.random.Generator:
    """A NumPy generator for the cloud at ``position`` in its data set."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(position, *purpose)))


def reseed(seed: int) -> None:
    """Seed every global generator that a model might draw from."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def generator_states() -> tuple[object, ...]:
    """Equal before and after a call that draws nothing from the CPU's global generators."""
    numpy_state = pickle.dumps(np.random.get_state())
    return random.getstate(), numpy_state, torch.get_rng_state().numpy().tobytes()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Run with seeded global generators, and restore them afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices=devices):
            reseed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
