"""Gradients of the position-corrected ranking losses."""

import numpy as np
from numba import njit, prange

from rankmill.ranking.lists import Lists

_BLOCK = 256  # lists that one thread takes at a time


def gradients(objective: str, scores: np.ndarray, hessians: np.ndarray, lists: Lists, gains: np.ndarray) -> None:
    """Overwrite `scores` with the gradient, and fill `hessians`."""
    corrected = objective in ("ipw", "offset")
    _fill(scores, hessians, lists.offsets, lists.labels, lists.propensities, gains, corrected)


@njit(cache=True, parallel=True, fastmath=True, error_model="numpy")
def _fill(
    scores: np.ndarray,
    hessians: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    propensities: np.ndarray,
    gains: np.ndarray,
    corrected: bool,
) -> None:
    for index in prange(len(offsets) - 1):
        start, stop = offsets[index], offsets[index + 1]
        top = -1e30
        for row in range(start, stop):
            top = max(top, scores[row])
        mass = credit = 0.0
        for row in range(start, stop):
            hessians[row] = np.exp(max(scores[row] - top, -30.0)) * (propensities[row] if corrected else 1.0)
            mass += hessians[row]
            credit += gains[labels[row]]
        for row in range(start, stop):
            share = hessians[row] / mass
            scores[row] = credit * share - gains[labels[row]]
            hessians[row] = credit * share * (1 - share)
