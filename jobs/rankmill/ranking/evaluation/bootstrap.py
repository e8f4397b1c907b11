"""A paired bootstrap of ratios of sums.

Neighbouring lists are summed into blocks, and the blocks are resampled. That costs the same for any number of
lists, and keeps together a session's lists where they lie side by side.
"""

import numpy as np

_BLOCKS = 400
_RESAMPLES = 1000


class Bootstrap:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._draws: dict[int, np.ndarray] = {}

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Sums over the first axis: row 0 of the lists as they are, then a row per resample."""
        blocks = min(len(values), _BLOCKS)
        if blocks not in self._draws:
            picks = np.random.default_rng(self._seed).integers(blocks, size=(_RESAMPLES, blocks))
            self._draws[blocks] = np.array([np.ones(blocks), *(np.bincount(row, minlength=blocks) for row in picks)])
        return self._draws[blocks] @ np.add.reduceat(values, np.arange(blocks) * len(values) // blocks)


def interval(ratios: np.ndarray) -> tuple[float, float, float]:
    """The value and its 95% percentile interval, from a column laid out as `Bootstrap.sums` gives it."""
    low, high = np.quantile(ratios, (0.025, 0.975))
    return float(ratios[0]), float(low), float(high)
