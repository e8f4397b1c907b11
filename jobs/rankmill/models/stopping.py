"""When to stop adding trees, or epochs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rankmill.ranking.lists import Lists
from rankmill.ranking.metrics import dcg, ideal_dcg

AllSum = Callable[[np.ndarray], np.ndarray]

MIN_LISTS = 200  # fewer would stop training at random
CHECK_EVERY = 5  # trees
_DEPTH = 10
_BLOCK = 1024  # lists measured at a time, so that the metric adds nothing to peak memory
_NOISE = 0.1  # over the root of the number of lists: about how far the metric wanders by chance


class EarlyStopping:
    """Follows propensity-weighted NDCG@10, and chooses the last model that is within noise of the best.

    Weighted clicks are a noisy measure, so its very peak tends to come well before the true one.
    """

    def __init__(self, lists: Lists, gains: np.ndarray, patience: int, all_sum: AllSum = np.asarray) -> None:
        self.curve: dict[int, float] = {}
        self.chosen = 0
        self._lists, self._gains, self._patience, self._all_sum = lists, gains, patience, all_sum
        self._ideal, count = all_sum(np.array([self._dcg(None), len(lists)]))
        self._tolerance = _NOISE / np.sqrt(count)

    @property
    def result(self) -> tuple[dict[int, float], float]:
        return self.curve, self.curve[self.chosen]

    def should_stop(self, steps: int, scores: np.ndarray) -> bool:
        """Take note of the validation rows' scores after so many trees or epochs."""
        [reached] = self._all_sum(np.array([self._dcg(scores)]))
        self.curve[steps] = float(reached / self._ideal) if self._ideal else 0.0
        if not self._patience or self.curve[steps] >= max(self.curve.values()) - self._tolerance:
            self.chosen = steps
        return 0 < self._patience <= steps - self.chosen

    def _dcg(self, scores: np.ndarray | None) -> float:
        """Summed over the lists. With no scores, the ideal."""
        total, offsets = 0.0, self._lists.offsets
        for first in range(0, len(self._lists), _BLOCK):
            last = min(first + _BLOCK, len(self._lists))
            block = self._lists.slice(first, last)
            metric = ideal_dcg if scores is None else partial(dcg, scores[offsets[first] : offsets[last]])
            total += np.nansum(
                metric(block.labels, sizes=block.sizes, k=_DEPTH, gains=self._gains, propensities=block.propensities)
            )
        return total
