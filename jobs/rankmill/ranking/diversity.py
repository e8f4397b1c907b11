"""Reorders lists so that the top is not all alike.

Relevance r is the score scaled to 0–1 within its list. Each place takes the item with the highest

    MMR:  λ · r − (1 − λ) · its greatest similarity to an item above it
    DPP:  λ · r + (1 − λ) · ln(det K[above and it] / det K[above])

K is 0.9 × the similarities, with a diagonal of 1, so that two equal items still have a determinant.
"""

import numpy as np
from numba import njit

_KERNEL_SHARE = 0.9

# For each attribute: each row's code; each code's start and size among the axes and weights; and the number of axes.
Profiles = tuple[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int], ...]


def diversify(
    order: np.ndarray,
    scores: np.ndarray,
    profiles: Profiles,
    *,
    offsets: np.ndarray,
    method: str,
    relevance: float,
    depth: int,
) -> np.ndarray:
    """`order[offsets[i]:offsets[i + 1]]` holds list `i`'s rows, best first. Gives them in their new order.

    Ties, and the rows below `depth`, keep the order given.
    """
    return _diversify(order.copy(), scores, profiles, offsets, method == "dpp", float(relevance), depth)


@njit(cache=True, nogil=True)
def _diversify(
    order: np.ndarray,
    scores: np.ndarray,
    profiles: Profiles,
    offsets: np.ndarray,
    determinantal: bool,
    relevance: float,
    depth: int,
) -> np.ndarray:
    held = _room(profiles)
    for number in range(len(offsets) - 1):
        placed = order[offsets[number] : offsets[number + 1]]
        rows, count = placed.copy(), len(placed)
        places = min(depth, count)
        if count < 2:
            continue
        lowest, spread = scores[rows[-1]], scores[rows[0]] - scores[rows[-1]]
        worth, penalty, variance = np.zeros(count), np.zeros(count), np.ones(count)
        for at in range(count if spread > 0 else 0):
            worth[at] = relevance * (scores[rows[at]] - lowest) / spread
        factors, taken = np.zeros((count, places if determinantal else 0)), np.zeros(count, np.bool_)
        for place in range(places):
            best, highest = -1, -np.inf
            for at in range(count):
                if not taken[at] and (best < 0 or worth[at] - (1 - relevance) * penalty[at] > highest):
                    best, highest = at, worth[at] - (1 - relevance) * penalty[at]
            taken[best], placed[place] = True, rows[best]
            similarities = _similarities(rows[best], rows, profiles, held)
            for at, similarity in enumerate(similarities):
                if taken[at]:
                    continue
                if determinantal:  # one more column of K's Cholesky factor
                    left = _KERNEL_SHARE * similarity
                    for earlier in range(place):
                        left -= factors[best, earlier] * factors[at, earlier]
                    factors[at, place] = left / np.sqrt(variance[best])
                    variance[at] -= factors[at, place] ** 2
                    penalty[at] = -np.log(variance[at])
                else:
                    penalty[at] = max(penalty[at], similarity) if place else similarity
        for at in range(count):
            if not taken[at]:
                placed[places] = rows[at]
                places += 1
    return order


@njit(cache=True)
def top_similarity(order: np.ndarray, offsets: np.ndarray, top: int, profiles: Profiles) -> float:
    """The mean over all pairs of rows within the lists' first `top` places."""
    held, total, pairs = _room(profiles), 0.0, 0
    for number in range(len(offsets) - 1):
        rows = order[offsets[number] : min(offsets[number] + top, offsets[number + 1])]
        for place, row in enumerate(rows):
            total, pairs = total + _similarities(row, rows[:place], profiles, held).sum(), pairs + place
    return total / max(pairs, 1)


@njit(cache=True)
def _room(profiles: Profiles) -> np.ndarray:
    dimensions = 0
    for profile in profiles:
        dimensions = max(dimensions, profile[5])
    return np.zeros(dimensions)


@njit(cache=True)
def _similarities(row: int, others: np.ndarray, profiles: Profiles, held: np.ndarray) -> np.ndarray:
    """The mean over the attributes. `held` is all zeros, before and after."""
    found = np.zeros(len(others))
    for number in range(len(profiles)):
        codes, starts, sizes, axes, weights, _ = profiles[number]
        own = codes[row]
        if own < 0:
            continue
        for entry in range(starts[own], starts[own] + sizes[own]):
            held[axes[entry]] = weights[entry] / len(profiles)
        for at in range(len(others)):
            code = codes[others[at]]
            if code >= 0:
                for entry in range(starts[code], starts[code] + sizes[code]):
                    found[at] += held[axes[entry]] * weights[entry]
        for entry in range(starts[own], starts[own] + sizes[own]):
            held[axes[entry]] = 0
    return found
