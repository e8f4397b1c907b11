"""What the clicks say about the curve, once each pair's own attractiveness is conditioned away.

With clicks[pair, slot] ~ Poisson(attractiveness[pair] · shown[pair, slot] · exp(curve[slot])), and given a pair's
total, each of its clicks falls in a slot with a chance in proportion to shown · exp(curve). Attractiveness has
dropped out, so rare pairs bias nothing, and a pair that stays in one slot says nothing.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

_STALE = 0.15  # how far the log curve may move before its information matrix, the costly part, is recomputed


@dataclass(frozen=True)
class Evidence:
    """A log likelihood near its peak: pull · curve − curve · information · curve / 2."""

    information: np.ndarray
    pull: np.ndarray

    def evidence(self, curve: np.ndarray) -> "Evidence":
        return self

    def scatter(self, curve: np.ndarray) -> np.ndarray:
        return self.information

    def doubting(self, covariance: np.ndarray) -> "Evidence":
        """What is left if this is evidence about the curve plus an error of that covariance."""
        damping = np.eye(len(self.pull)) + self.information @ covariance
        return Evidence(np.linalg.solve(damping, self.information), np.linalg.solve(damping, self.pull))


class Likelihood:
    def __init__(self, pair: np.ndarray, slot: np.ndarray, shown: np.ndarray, clicked: np.ndarray, slots: int) -> None:
        useful = np.flatnonzero(np.bincount(pair, clicked)[pair])
        keys = pair[useful].astype(np.int64) * slots + slot[useful]
        order = np.argsort(keys)
        keys, cells = keys[order], useful[order]
        first = np.flatnonzero(np.diff(keys, prepend=-1))
        pair, slot = np.divmod(keys[first], slots)
        shown, clicked = (np.add.reduceat(column[cells].astype(np.float64), first) for column in (shown, clicked))
        order, self._offsets = _by_content(pair, slot, shown, clicked)
        self._slot, self._shown, self._clicked = slot[order], shown[order], clicked[order]
        self._information, self._information_at = np.zeros((slots, slots)), np.full(slots, np.inf)

    def evidence(self, curve: np.ndarray) -> Evidence:
        expected, totals = _expected_clicks(self._offsets, self._slot, self._shown, self._clicked, np.exp(curve))
        if not np.abs(curve - self._information_at).max() < _STALE:
            shared = _outer_products(self._offsets, self._slot, expected, 1 / totals, len(curve))
            self._information = np.diag(shared.sum(axis=1)) - shared
            self._information_at = curve
        gradient = np.bincount(self._slot, self._clicked - expected, len(curve))
        return Evidence(self._information, gradient + self._information @ curve)

    def scatter(self, curve: np.ndarray) -> np.ndarray:
        """The gradient's covariance as measured across pairs, since real clicks are not Poisson."""
        expected, totals = _expected_clicks(self._offsets, self._slot, self._shown, self._clicked, np.exp(curve))
        return _outer_products(self._offsets, self._slot, self._clicked - expected, np.ones(len(totals)), len(curve))


def _by_content(
    pair: np.ndarray, slot: np.ndarray, shown: np.ndarray, clicked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An order of the cells, and each pair's offset in it, that doesn't depend on how the pairs were numbered.

    Sums then round alike on every run. The sampler would grow a difference in the last bit into a visible one.
    """
    starts = np.flatnonzero(np.diff(pair, prepend=-1))
    pairs = np.argsort(np.add.reduceat(np.sin(slot + np.pi**0.5 * shown + np.e * clicked), starts))
    sizes = np.diff(starts, append=len(pair))[pairs]
    offsets = np.concatenate(([0], np.cumsum(sizes)))
    return np.arange(len(pair)) + np.repeat(starts[pairs] - offsets[:-1], sizes), offsets


@njit(cache=True)
def _expected_clicks(
    offsets: np.ndarray, slot: np.ndarray, shown: np.ndarray, clicked: np.ndarray, examination: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's clicks shared out over its cells, and its total."""
    expected, totals = np.empty(len(slot)), np.zeros(len(offsets) - 1)
    for pair in range(len(totals)):
        examined = 0.0
        for cell in range(offsets[pair], offsets[pair + 1]):
            expected[cell] = shown[cell] * examination[slot[cell]]
            examined += expected[cell]
            totals[pair] += clicked[cell]
        for cell in range(offsets[pair], offsets[pair + 1]):
            expected[cell] *= totals[pair] / examined
    return expected, totals


@njit(cache=True)
def _outer_products(
    offsets: np.ndarray, slot: np.ndarray, values: np.ndarray, weights: np.ndarray, slots: int
) -> np.ndarray:
    """Σ weight · v vᵀ over the pairs, where v holds a pair's values by slot."""
    lower = np.zeros((slots, slots))
    for pair in range(len(weights)):
        own_slots, own = slot[offsets[pair] : offsets[pair + 1]], values[offsets[pair] : offsets[pair + 1]]
        for cell in range(len(own)):
            row, scale = lower[own_slots[cell]], weights[pair] * own[cell]
            for other in range(cell):
                row[np.uint32(own_slots[other])] += scale * own[other]  # unsigned: no check for a negative index
            row[own_slots[cell]] += scale * own[cell] / 2
    return lower + lower.T
