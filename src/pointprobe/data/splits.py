"""Which clouds of a set to take. NumPy's legacy generator is used as its stream never changes."""

import numpy as np

# 400 of ModelNet40's 9,843 training clouds.
_VALIDATION_SHARE = 400 / 9843
_HELD_OUT_SHARE = 0.2


def validation_mask(labels: np.ndarray) -> np.ndarray:
    """A fixed 4% of a training set, taken from each class in proportion to its size."""
    return _stratified_mask(labels, _VALIDATION_SHARE)


def held_out_mask(labels: np.ndarray) -> np.ndarray:
    """The fixed 20% that stands in for a test split. A class's only cloud is left to training."""
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return _stratified_mask(labels, _HELD_OUT_SHARE) & (sizes[codes] > 1)


def split_mask(labels: np.ndarray, split: str, has_splits: bool) -> np.ndarray:
    """Which of the clouds read for ``split`` belong to it; "held-out" is a split here too."""
    if split == "test":
        return np.ones(len(labels), bool)
    held_out = np.zeros(len(labels), bool) if has_splits else held_out_mask(labels)
    if split == "held-out":
        return held_out
    mask = ~held_out
    mask[~held_out] = validation_mask(labels[~held_out]) == (split == "validation")
    return mask


def _stratified_mask(labels: np.ndarray, share: float) -> np.ndarray:
    shuffled = np.random.RandomState(0).permutation(len(labels))
    by_class = shuffled[labels[shuffled].argsort(kind="stable")]
    count = round(len(labels) * share)
    mask = np.zeros(len(labels), bool)
    mask[by_class[(2 * np.arange(count) + 1) * len(labels) // max(2 * count, 1)]] = True
    return mask


def balanced_sample(labels: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """Sorted positions of ``limit`` clouds, taken from each class in turn."""
    random = np.random.RandomState(seed % 2**32)
    shuffled = random.permutation(len(labels))
    classes, codes = np.unique(labels[shuffled], return_inverse=True)
    turn = np.empty(len(labels), int)
    for code in range(len(classes)):
        turn[codes == code] = np.arange((codes == code).sum())
    order = np.lexsort((random.permutation(len(classes))[codes], turn))
    return np.sort(shuffled[order[:limit]])
