"""What each ranker earns on each list.

Every metric is Σ earned / Σ possible over lists. What is earned is a sum over responses of w · f(rank), with
w = 1 / propensity, so its expectation is what it would be had every row been examined; and what is possible is the
same for every ranker. Dividing within each list instead would cancel the weight of a list's only click, and leave
the logged order's advantage in.
"""

import numpy as np
from numba import njit

from rankmill.ranking.lists import Lists

NDCG_DEPTHS = RECALL_DEPTHS = (1, 3, 5, 10)
METRICS = (
    *(f"ndcg_at_{k}" for k in NDCG_DEPTHS),
    *(f"recall_at_{k}" for k in RECALL_DEPTHS),
    *("mrr", "auc", "clicks", "orders", "order_value"),
)


class Responses:
    """The rows that drew a response. The others earn nothing, so only these are ranked."""

    def __init__(self, lists: Lists, gains: np.ndarray, order_grade: int, order_values: np.ndarray) -> None:
        self._lists = lists
        self._positive = gains[lists.labels] > 0
        self._rows = np.flatnonzero(self._positive | (lists.labels > 0))
        self._owner = np.searchsorted(lists.offsets, self._rows, side="right") - 1
        labels = lists.labels[self._rows]
        self._weight = 1 / lists.propensities[self._rows].astype(np.float64)
        self._positive_weight = self._weight * self._positive[self._rows]
        self._gain = self._weight * gains[labels]
        self._clicked, self._ordered = labels > 0, labels >= order_grade
        self._value = np.where(self._ordered & np.isfinite(order_values[self._rows]), order_values[self._rows], 0)
        self._ranks = np.arange(1, lists.sizes.max(initial=0) + 1)
        self._examination = _running(lists.propensities)

        positives = self._per_list(self._positive[self._rows])
        self.has_positive = positives > 0
        self._negatives = (lists.sizes - positives)[self._owner]

    def earned(self, scores: np.ndarray) -> np.ndarray:
        """A row per list and a column per metric. Tied rows earn the mean over the ranks that they cover."""
        above, tied, beaten = self._place(scores)

        def at_rank(worth: np.ndarray) -> np.ndarray:
            return _mean_over(_running(worth), above, tied)

        # A row moved to another rank is examined as often as the row that was shown there.
        seen = self._weight * _mean_over(self._examination, self._lists.offsets[self._owner] + above, tied)
        columns = [
            *(self._gain * at_rank(self._discounts(k)) for k in NDCG_DEPTHS),
            *(self._positive_weight * at_rank(self._ranks <= k) for k in RECALL_DEPTHS),
            self._positive_weight * at_rank(1 / self._ranks),
            self._positive_weight * beaten / np.maximum(self._negatives, 1),
            *(seen * outcome for outcome in (self._clicked, self._ordered, self._value)),
        ]
        return np.column_stack([self._per_list(column) for column in columns])

    def possible(self) -> np.ndarray:
        """The denominators, shaped as `earned`."""
        best = np.zeros(len(self._positive))
        best[self._rows] = self._gain
        above, tied, _ = self._place(best)
        ideal = [self._gain * _mean_over(_running(self._discounts(k)), above, tied) for k in NDCG_DEPTHS]
        columns = [
            *map(self._per_list, ideal),
            *[self._per_list(self._positive_weight)] * (len(RECALL_DEPTHS) + 1),
            self._per_list(self._positive_weight * (self._negatives > 0)),
            *[np.ones(len(self._lists))] * 3,
        ]
        return np.column_stack(columns)

    def _discounts(self, k: int) -> np.ndarray:
        return (self._ranks <= k) / np.log2(1 + self._ranks)

    def _place(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _place(scores, self._positive, self._rows, self._owner, self._lists.offsets)

    def _per_list(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._owner, values, len(self._lists))


def _running(values: np.ndarray) -> np.ndarray:
    return np.concatenate(([0], np.cumsum(values, dtype=np.float64)))


def _mean_over(running: np.ndarray, first: np.ndarray, count: np.ndarray) -> np.ndarray:
    return (running[first + count] - running[first]) / count


@njit(cache=True)
def _place(
    scores: np.ndarray, positive: np.ndarray, rows: np.ndarray, owner: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of `rows`: the rows that outscore it, those that tie (itself too), and the negatives that it beats."""
    above, tied, beaten = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64), np.zeros(len(rows))
    for index, row in enumerate(rows):
        for other in range(offsets[owner[index]], offsets[owner[index] + 1]):
            higher, same = scores[other] > scores[row], scores[other] == scores[row]
            above[index] += higher
            tied[index] += same
            beaten[index] += (1 - positive[other]) * (1 - higher - same / 2)
    return above, tied, beaten
