"""Whether two results on the same clouds differ by more than chance."""

from collections.abc import Sequence

import numpy as np

LEVEL = 0.05


def paired_p_value(gains: Sequence[int] | np.ndarray) -> float:
    """The exact two-sided chance of so large a total, if each cloud's gain had either sign alike.

    A gain is how many more of a cloud's versions are right on one side than on the other. With
    one version of each cloud, this is McNemar's exact test. With several (seeds or severities),
    the cloud stays the unit, since its versions are not independent.
    """
    gains = np.asarray(gains, np.int64)
    # The chance of each value of the sum of the positive gains.
    chances = np.ones(1)
    for size in np.abs(gains[gains != 0]):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    lesser = min(gains[gains > 0].sum(), -gains[gains < 0].sum())
    return min(2 * float(chances[: lesser + 1].sum()), 1.0)


def sampled_p_value(gains: np.ndarray, draws: int = 9999) -> float:
    """The same test for gains that are not whole, such as in IoU, from random signs."""
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.int8), (draws, len(gains)))
    return float(1 + (np.abs(signs @ gains) >= abs(gains.sum()) - 1e-9).sum()) / (1 + draws)


def beyond_chance(p_values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Which tests pass by Holm's rule, under which the chance of any false pass is ``LEVEL``."""
    p_values = np.asarray(p_values, float)
    order, count = p_values.argsort(), len(p_values)
    passes = np.zeros(count, bool)
    passes[order] = np.logical_and.accumulate(p_values[order] <= LEVEL / (count - np.arange(count)))
    return passes
