"""Fits the log curves to the evidence: roughly under a fixed prior, then finely by learning the prior's scales."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rankmill.ranking.propensity.likelihood import Evidence, Likelihood
from rankmill.ranking.propensity.shapes import BEND, JUMP, LEVEL, SLOPE, Shapes

_MOST_STEPS = 40
_WARM_UP = 60
_FEWEST_DRAWS, _MOST_DRAWS = 150, 600  # a large grid takes fewer, to bound the time
_WORK = 4e9  # draws × slots³


@dataclass(frozen=True)
class Fit:
    curve: np.ndarray  # log examination over the flat grid
    covariance: np.ndarray  # as if clicks were Poisson
    evidence: Evidence
    # The rough fit's covariance, for Poisson clicks and for the scatter that was seen. Their ratio scales errors.
    assumed: np.ndarray
    seen: np.ndarray

    def measure(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and standard error of `contrasts @ curve`."""
        variance, assumed, seen = (
            ((contrasts @ matrix) * contrasts).sum(axis=-1).clip(0)
            for matrix in (self.covariance, self.assumed, self.seen)
        )
        # Across only a few pairs, the scatter can be near zero by chance.
        return contrasts @ self.curve, np.sqrt(variance * np.maximum(seen / assumed.clip(1e-12), 0.5))


def fit(shapes: Shapes, sources: Sequence[Likelihood | Evidence], start: np.ndarray) -> Fit:
    """Newton's method on the posterior, with every term as large as is expected before any data."""
    prior, curve = shapes.covariance(shapes.expected), start
    for _ in range(_MOST_STEPS):
        parts = [source.evidence(curve) for source in sources]
        total = Evidence(np.sum([part.information for part in parts], 0), np.sum([part.pull for part in parts], 0))
        remaining = total.doubting(prior)
        step = prior @ remaining.pull - curve
        longest = np.abs(step).max()
        curve = curve + step / max(1, longest)
        if longest < 1e-3:
            break
    posterior = prior - prior @ remaining.information @ prior
    excess = np.sum([source.scatter(curve) for source in sources], 0) - total.information
    return Fit(curve, posterior, total, posterior, posterior + posterior @ excess @ posterior)


def refine(shapes: Shapes, rough: Fit) -> Fit:
    """Averages over how smooth the curves are and how alike, by Gibbs sampling, so that the intervals allow for it."""
    random = np.random.default_rng(0)
    information, pull = rough.evidence.information, rough.evidence.pull
    strengths, directions = np.linalg.eigh(information)
    root = directions * np.sqrt(strengths.clip(0))
    scales, identity = _Scales(shapes, rough.evidence, random), np.eye(len(pull))
    means, draws = [], []
    for _ in range(_WARM_UP + int(np.clip(_WORK / len(pull) ** 3, _FEWEST_DRAWS, _MOST_DRAWS))):
        deviations = scales.deviations()
        prior = shapes.covariance(deviations)
        # A draw from the prior, moved by how far the evidence is from what that draw would have produced.
        guess = deviations * random.normal(size=deviations.shape)
        surprise = pull - information @ shapes.curve(guess) - root @ random.normal(size=len(pull))
        mean, move = np.linalg.solve(identity + information @ prior, np.column_stack([pull, surprise])).T
        coefficients = guess + deviations**2 * shapes.onto_terms(move)
        means.append(prior @ mean)
        draws.append(shapes.curve(coefficients))
        scales.redraw(coefficients)
    return replace(rough, curve=np.mean(means[_WARM_UP:], axis=0), covariance=np.cov(draws[_WARM_UP:], rowvar=False))


class _Scales:
    """A coefficient's standard deviation is |scale| · √(spread · local).

    Scale (normal) and spread (inverse χ²) belong to a group: one kind of term, in the shared shape or in all the
    segments' own. Together they are a half-Cauchy prior that mixes well. The segments' scales are what shrinks a small
    segment toward the rest. `local` gives bends and jumps heavy tails, so a page's end stands out where the clicks
    support it and is smoothed away where they don't.
    """

    def __init__(self, shapes: Shapes, evidence: Evidence, random: np.random.Generator) -> None:
        self._shapes, self._evidence, self._random = shapes, evidence, random
        own = (np.arange(len(shapes.expected)) > 0)[:, None]
        learnt = (shapes.expected > 0) & (shapes.kind != LEVEL) & (own | (shapes.kind != SLOPE))
        group = 2 * shapes.kind + own
        self._groups = [group == number for number in np.unique(group[learnt])]
        self._heavy = learnt & np.isin(shapes.kind, (BEND, JUMP))
        self._scale, self._spread, self._local = shapes.expected.copy(), np.ones(group.shape), np.ones(group.shape)

    def deviations(self) -> np.ndarray:
        return np.abs(self._scale) * np.sqrt(self._spread * self._local)

    def redraw(self, coefficients: np.ndarray) -> None:
        shapes, random, information = self._shapes, self._random, self._evidence.information
        unscaled = np.divide(coefficients, self._scale, out=np.zeros_like(coefficients), where=self._scale != 0)
        squares = unscaled**2
        self._local[self._heavy] = (1 + (squares / self._spread)[self._heavy]) / random.chisquare(2, self._heavy.sum())
        squares /= self._local
        curve = shapes.curve(coefficients)
        for members in self._groups:
            self._spread[members] = (1 + squares[members].sum()) / random.chisquare(1 + members.sum())
            part = shapes.curve(unscaled * members)
            rest, weighed = curve - self._scale[members][0] * part, information @ part
            precision = part @ weighed + shapes.expected[members][0] ** -2
            scale = random.normal((part @ self._evidence.pull - weighed @ rest) / precision, precision**-0.5)
            self._scale[members], curve = scale, rest + scale * part
