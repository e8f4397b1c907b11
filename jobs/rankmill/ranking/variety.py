"""How mixed the top of each list is, and how far a ranker has moved it from the upstream order."""

from typing import NamedTuple

import numpy as np
from numba import njit

TOP = 10
_DEPTH = 200  # rows of a list that are compared pair by pair


class Mix(NamedTuple):
    """Means over lists, in the top 10. An item with no value is unlike any other."""

    entropy: float  # in bits
    commonest_share: float
    longest_run: float


def by_score(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each list's rows, best first. Ties keep their order, and NaN comes last."""
    return np.lexsort((-scores, np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))))


def places(order: np.ndarray) -> np.ndarray:
    """Scores that give this order."""
    scores = np.empty(len(order))
    scores[order] = -np.arange(len(order))
    return scores


def mix(codes: np.ndarray, *, offsets: np.ndarray) -> Mix:
    """`codes` are the rows' values in display order, -1 for none."""
    return Mix(*_mix(codes.astype(np.int64), offsets).mean(axis=0).tolist())


def intervention(scores: np.ndarray, *, offsets: np.ndarray) -> float | None:
    """The mean share of a list's pairs that `scores` swap: 0 keeps the rows' order, ½ ignores it, 1 reverses it."""
    shares = _swapped(scores.astype(np.float64), offsets)[np.diff(offsets) > 1]
    return float(shares.mean()) if len(shares) else None


@njit(cache=True)
def _mix(codes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    found = np.zeros((len(offsets) - 1, 3))
    for number in range(len(found)):
        top, run = codes[offsets[number] : min(offsets[number] + TOP, offsets[number + 1])], 0
        for place, code in enumerate(top):
            alike = 0
            for other in range(len(top)):
                alike += other == place or (code >= 0 and top[other] == code)
            run = run + 1 if place and code >= 0 and code == top[place - 1] else 1
            found[number, 0] += np.log2(len(top) / alike) / len(top)
            found[number, 1] = max(found[number, 1], alike / len(top))
            found[number, 2] = max(found[number, 2], run)
    return found


@njit(cache=True)
def _swapped(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    shares = np.zeros(len(offsets) - 1)
    for number in range(len(shares)):
        own, swapped = scores[offsets[number] : min(offsets[number] + _DEPTH, offsets[number + 1])], 0
        for later in range(len(own)):
            for earlier in range(later):
                swapped += own[later] > own[earlier]
        shares[number] = swapped / max(len(own) * (len(own) - 1) / 2, 1)
    return shares
