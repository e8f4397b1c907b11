"""The prior on log curves: sums of simple terms, none of which makes a curve fall.

    log curve[segment] = shared shape + the segment's own shape
    shape = level + slope · log position + bends + ripples + jumps

A bend changes the slope from some position on, a ripple moves one position, and a jump moves all that follow.
"""

import numpy as np

from rankmill.ranking.propensity.counts import Grid

LEVEL, SLOPE, BEND, RIPPLE, JUMP = range(5)
# By kind, the size of term to expect before any data: in the shared shape, and in a segment's own.
_SHARED = np.array([0.0, 1.5, 0.2, 0.05, 0.05])
_OWN = np.array([3.0, 0.2, 0.05, 0.03, 0.02])


class Shapes:
    """Arrays of coefficients have a column per term, and a row for the shared shape and then for each segment."""

    def __init__(self, grid: Grid) -> None:
        self._segments, self._positions = grid.shape
        x = grid.log_positions[:, None]
        bends = np.maximum(x - x[:-1].T, 0) * np.sqrt(np.diff(x.T))
        terms = [np.ones_like(x), x, bends, np.eye(len(x)), x > x[:-1].T]
        self._basis = np.hstack(terms)
        self.kind = np.repeat(np.arange(len(terms)), [term.shape[1] for term in terms])
        own = _OWN if self._segments > 1 else 0 * _OWN
        self.expected = np.stack([_SHARED, *[own] * self._segments])[:, self.kind]

    def curve(self, coefficients: np.ndarray) -> np.ndarray:
        return ((coefficients[0] + coefficients[1:]) @ self._basis.T).ravel()

    def onto_terms(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `curve`."""
        own = values.reshape(self._segments, self._positions) @ self._basis
        return np.vstack([own.sum(axis=0), own])

    def covariance(self, deviations: np.ndarray) -> np.ndarray:
        """Of the curve, when its coefficients are independent with these standard deviations."""
        shared, *owns = (self._basis * deviations[:, None] ** 2) @ self._basis.T
        blocks = np.tile(shared, (self._segments, self._segments))
        for segment, own in enumerate(owns):
            span = slice(segment * self._positions, (segment + 1) * self._positions)
            blocks[span, span] += own
        return blocks


def drift(grid: Grid) -> np.ndarray:
    """The covariance of an unknown smooth error in the curves: any slope, slowly bending, alike across segments."""
    x = grid.log_positions
    near, far = np.minimum.outer(x, x), np.maximum.outer(x, x)
    shape = near * far + 0.1**2 * near**2 * (3 * far - near) / 6
    return np.kron(1 + 0.1**2 * np.eye(grid.shape[0]), shape)
