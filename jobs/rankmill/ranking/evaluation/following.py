"""How much a model merely repeats the order that the upstream ranker showed."""

import numpy as np
from numba import njit

from rankmill.ranking.evaluation.results import Following
from rankmill.ranking.lists import Lists

_DEPTH = 100  # rows of each list that are compared, as the work is quadratic in them


def following(lists: Lists, scores: np.ndarray, randomized: np.ndarray) -> Following | None:
    chosen = np.flatnonzero(~randomized & (lists.sizes > 1))
    if not len(chosen):
        return None
    return Following(*_agreement(scores, lists.offsets[chosen], np.minimum(lists.sizes[chosen], _DEPTH)))


@njit(cache=True)
def _agreement(scores: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> tuple[float, float]:
    tau = same_top = 0.0
    for index in range(len(starts)):
        own = scores[starts[index] : starts[index] + sizes[index]]
        balance = 0
        for later in range(len(own)):
            for earlier in range(later):
                balance += (own[earlier] > own[later]) - (own[earlier] < own[later])
        tau += balance / (len(own) * (len(own) - 1) / 2)
        if own[0] == own.max():
            same_top += 1 / (own == own[0]).sum()
    return tau / len(starts), same_top / len(starts)
