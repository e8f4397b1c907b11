"""Fits log curves to the evidence under a prior that learns how smooth they are, and how alike.

    log curve[segment] = shared shape + the segment's own shape
    shape = level + slope · log position + bends + ripples + jumps

Each term has a normal prior. Slopes, bends and ripples have a variance per kind, learnt from the marginal
likelihood, which is what shrinks a small segment toward the others. Each jump has its own, so a page's end stands
out where the clicks support it and is smoothed away where they don't. Nothing makes a curve fall.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rankmill.ranking.propensity.counts import Grid
from rankmill.ranking.propensity.likelihood import Evidence, Likelihood

LEVEL, SLOPE, BEND, RIPPLE, JUMP = range(5)
# By kind: the standard deviation that is expected before any data, counted as one observation.
_SHARED = np.array([0.0, 1.5, 0.2, 0.02, 0.02])
_OWN = np.array([3.0, 0.2, 0.05, 0.01, 0.015])
_FIRST_JUMP = 0.1  # a jump whose variance starts small can never grow
_MOST_STEPS = 40


@dataclass(frozen=True)
class Fit:
    curve: np.ndarray  # log examination over the flat grid
    covariance: np.ndarray
    model_covariance: np.ndarray  # as if clicks were Poisson

    def measure(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and standard error of `contrasts @ curve`."""
        measured, modelled = (
            ((contrasts @ c) * contrasts).sum(axis=-1) for c in (self.covariance, self.model_covariance)
        )
        # Across only a few pairs the measured scatter can be near zero by chance.
        return contrasts @ self.curve, np.sqrt(np.maximum(measured, modelled / 2).clip(0))


class Prior:
    """Row 0 of the variances is the shared shape's, and the others are each segment's."""

    def __init__(self, grid: Grid) -> None:
        self._segments, self._positions = grid.shape
        x = np.log(grid.positions / grid.positions[0])[:, None]
        bends = np.maximum(x - x[:-1].T, 0) * np.sqrt(np.diff(x.T))
        terms = [np.ones_like(x), x, bends, np.eye(len(x)), x > x[:-1].T]
        self._basis = np.hstack(terms)
        self._kind = np.repeat(np.arange(len(terms)), [term.shape[1] for term in terms])
        self._expected = np.stack([_SHARED, *[_OWN] * self._segments])[:, self._kind] ** 2
        self._variance = np.where(self._kind == JUMP, _FIRST_JUMP**2, self._expected)
        if self._segments == 1:
            self._expected[1] = self._variance[1] = 0

    def covariance(self) -> np.ndarray:
        shapes = (self._basis * self._variance[:, None]) @ self._basis.T
        blocks = np.tile(shapes[0], (self._segments, self._segments))
        for segment, own in enumerate(shapes[1:]):
            span = slice(segment * self._positions, (segment + 1) * self._positions)
            blocks[span, span] += own
        return blocks

    def learn(self, remaining: Evidence) -> None:
        """MacKay's update: a variance becomes Σ coefficient² / Σ share of the coefficient that the data decide."""
        blocks = remaining.information.reshape((self._segments, self._positions) * 2)
        information = np.concatenate([blocks.sum(axis=(0, 2))[None], np.einsum("sisj->sij", blocks)])
        pull = remaining.pull.reshape(self._segments, self._positions)
        squares = (self._variance * (np.vstack([pull.sum(axis=0), pull]) @ self._basis)) ** 2
        decided = self._variance * ((information @ self._basis) * self._basis).sum(axis=1)

        learnt = (self._expected + squares) / (1 + decided)
        for kind in (SLOPE, BEND, RIPPLE):
            for rows in (slice(0, 1), slice(1, None)):
                group = rows, self._kind == kind
                learnt[group] = (self._expected[group] + squares[group].sum()) / (1 + decided[group].sum())
        learnt[:, self._kind == LEVEL] = self._expected[:, self._kind == LEVEL]
        self._variance = learnt


def fit(grid: Grid, sources: Sequence[Likelihood | Evidence], start: np.ndarray) -> Fit:
    """Newton's method on the posterior, learning the prior's variances along the way."""
    prior, curve = Prior(grid), start
    for _ in range(_MOST_STEPS):
        parts = [source.evidence(curve) for source in sources]
        total = Evidence(np.sum([part.information for part in parts], 0), np.sum([part.pull for part in parts], 0))
        covariance = prior.covariance()
        remaining = total.doubting(covariance)
        step = covariance @ remaining.pull - curve
        longest = np.abs(step).max()
        curve = curve + step / max(1, longest)
        if longest < 1e-3:
            break
        if longest < 1:
            prior.learn(remaining)

    posterior = covariance - covariance @ remaining.information @ covariance
    excess = np.sum([source.scatter(curve) for source in sources], 0) - total.information
    return Fit(curve, posterior + posterior @ excess @ posterior, posterior)


def drift(grid: Grid) -> np.ndarray:
    """The covariance of an unknown, smooth error in every segment's curve."""
    x = np.log(grid.positions / grid.positions[0])
    near, far = np.minimum.outer(x, x), np.maximum.outer(x, x)
    shape = near * far + 0.1**2 * near**2 * (3 * far - near) / 6
    return np.kron(1 + 0.1**2 * np.eye(grid.shape[0]), shape)
