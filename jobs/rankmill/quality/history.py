"""Compares each hour and day with the days before it.

A measure is the least alarming value that the counts allow: what was seen, moved towards what is usual by `SIGMAS`
standard errors. The errors are as large as the days before show them to be. NaN means that nothing can be said.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rankmill.quality.periods import WHOLE_DAY, Periods, Stretch, with_days
from rankmill.times import DAY

SIGMAS = 4
PAST_DAYS = 7
LEAST_DISPERSION = 1.5  # variance, as a multiple of independent records': those of one session come together
_MEDIAN_OF_SQUARES = 0.455  # of a standard normal


class Compared(NamedTuple):
    measure: np.ndarray
    seen: np.ndarray
    usual: np.ndarray


def past_days(periods: Periods, untrusted: Sequence[Stretch], trusted_until: int, new_normal: int) -> np.ndarray:
    """For each day, the days that it is compared with; -1 where there are too few.

    No day after `trusted_until` is among them, so a lasting fault never comes to look usual.
    """
    ends = periods.ends[:, WHOLE_DAY]
    sound = periods.touching(untrusted)[:, :24].sum(axis=1) <= 12
    found = np.full((periods.days, PAST_DAYS), -1)
    for day, end in enumerate(ends):
        fit = sound & (ends < end)
        if end > new_normal:
            fit &= ends - DAY >= new_normal
        chosen = np.flatnonzero(fit & (ends <= trusted_until))
        chosen = (chosen if len(chosen) else np.flatnonzero(fit))[:PAST_DAYS]
        found[day, : len(chosen)] = chosen
    return found


class History:
    def __init__(self, pasts: np.ndarray, trusted: np.ndarray) -> None:
        """`trusted` marks the hours of the grid that may serve as what is usual."""
        self.pasts, self._trusted = pasts, trusted[:, :24]

    def past(self, counts: np.ndarray) -> np.ndarray:
        """By day, past day and period, with NaN for what is not to be trusted."""
        grid = with_days(np.where(self._trusted, counts[:, :24], 0))
        grid[with_days(self._trusted) == 0] = np.nan
        return np.vstack([grid, np.full(25, np.nan)])[self.pasts]

    def change(self, hits: np.ndarray, tries: np.ndarray) -> Compared:
        """A rate as a multiple of the usual one."""
        low, high, dispersion = self._usual(hits, tries, is_share=False)
        least, most = count_bounds(hits, dispersion)
        fall, rise = most / (low * tries), least / (high * tries)
        measure = np.select([fall < 1, (rise > 1) & (high > 0)], [fall, rise], 1.0)
        return Compared(
            np.where((tries > 0) & (high > 0), measure, np.nan), hits / tries, np.where(fall < 1, low, high)
        )

    def rise(self, hits: np.ndarray, tries: np.ndarray) -> Compared:
        """A share less the usual one."""
        _, high, dispersion = self._usual(hits, tries, is_share=True)
        return Compared(np.maximum(least_share(hits, tries, dispersion) - high, 0), hits / tries, high)

    def scale(self, logs: np.ndarray, squares: np.ndarray, count: np.ndarray) -> Compared:
        """How many times larger or smaller than usual some values are, from the sums of their logarithms."""
        mean, (low, high) = logs / count, _widest(self.past(logs) / self.past(count))
        known = np.nansum(self.past(count)[..., WHOLE_DAY:], axis=1)
        sums = [np.nansum(self.past(grid)[..., WHOLE_DAY:], axis=1) for grid in (logs, squares)]
        variance = np.maximum(sums[1] / known - (sums[0] / known) ** 2, 0)
        error = np.sqrt(LEAST_DISPERSION * variance * (1 / count + 1 / known))
        beyond = np.maximum(np.maximum(mean - high, low - mean) - SIGMAS * error, 0)
        return Compared(np.where((count >= 10) & (known >= 30), np.exp(beyond), np.nan), np.exp(mean), np.exp(low))

    def _usual(self, hits: np.ndarray, tries: np.ndarray, is_share: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        past_tries = self.past(tries)
        rates = self.past(hits) / np.where(past_tries > 0, past_tries, np.nan)
        middle = np.mean(middles(rates), axis=0)
        # Two days cannot tell an hour's own level from its noise.
        middle = np.where(np.isfinite(rates).sum(axis=1) >= 3, middle, middle[:, WHOLE_DAY:])[:, None]
        even = _angle if is_share else np.sqrt
        squares = (4 * past_tries * (even(rates) - even(middle)) ** 2)[..., :24]
        known = np.nansum(past_tries[..., WHOLE_DAY:], axis=1)
        return *_widest(rates), dispersion_of(squares.reshape(len(squares), -1))[:, None] * (1 + 2 * tries / known)


def middles(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper median along the second axis, of what is not NaN."""
    ordered, count = np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1, keepdims=True)
    lower, upper = (np.take_along_axis(ordered, np.maximum(at, 0), 1)[:, 0] for at in ((count - 1) // 2, count // 2))
    return lower, upper


def dispersion_of(squares: np.ndarray) -> np.ndarray:
    """From each row of squared standard scores. The median lets a faulty hour among them change nothing."""
    return np.fmax(middles(squares)[1] / _MEDIAN_OF_SQUARES, LEAST_DISPERSION)


def count_bounds(count: np.ndarray, dispersion: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that can have been expected. A count's square root has an even error."""
    margin = SIGMAS * np.sqrt(dispersion) / 2
    return np.maximum(np.sqrt(count) - margin, 0) ** 2, (np.sqrt(count + dispersion) + margin) ** 2


def least_share(hits: np.ndarray, tries: np.ndarray, dispersion: np.ndarray | float = LEAST_DISPERSION) -> np.ndarray:
    return np.sin(np.maximum(_angle(hits / tries) - SIGMAS * np.sqrt(dispersion / tries) / 2, 0)) ** 2


def _angle(share: np.ndarray) -> np.ndarray:
    return np.arcsin(np.sqrt(np.minimum(share, 1)))


def _widest(rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What is usual lies between the same hour's median and the whole day's."""
    low, high = middles(rates)
    return np.fmin(low, low[:, WHOLE_DAY:]), np.fmax(high, high[:, WHOLE_DAY:])
