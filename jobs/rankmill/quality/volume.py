"""Whether the last day has the lists that the days before lead one to expect."""

from datetime import datetime
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from rankmill import grouping
from rankmill.quality.history import PAST_DAYS, History, count_bounds, dispersion_of
from rankmill.quality.periods import WHOLE_DAY, Periods
from rankmill.quality.tallies import STEP
from rankmill.times import HOUR, MINUTE, SECOND

_STEPS_AN_HOUR = HOUR // STEP
_SURE = 15  # with this many independent lists due, none comes by chance less than once in a million


class Gap(NamedTuple):
    start: int
    end: int
    minutes: float  # in which lists were due
    lists: float  # the fewest that were due


class Volume:
    """Each array has the last day's periods. `judged` marks the hours whose lists are counted."""

    def __init__(self, periods: Periods, history: History, lists: np.ndarray, judged: np.ndarray, zone: str) -> None:
        self._periods, self._pasts = periods, history.pasts[0]
        self._past = past = history.past(lists)[0, :, :24]
        self.seen = lists[0]
        hourly = np.where(judged[:24], self._fewest(past), np.nan)
        unscaled = np.nansum(hourly)
        hourly *= self._first_weekend(hourly, zone)
        # Opening hours, and the clocks that people live by, can move by an hour.
        self._due = np.minimum(hourly, np.fmin(np.roll(hourly, 1), np.roll(hourly, -1)))
        whole = np.isfinite(hourly)
        daily = self._fewest(np.where(whole, past, 0).sum(axis=1, keepdims=True))[0]
        daily *= np.nansum(hourly) / unscaled if unscaled else 1
        self.low = np.append(self._due, daily if whole.any() else np.nan)
        self.high = np.append(np.fmax.reduce(past), np.fmax.reduce(past.sum(axis=1)))

        shape = np.nansum(past, axis=0) / np.isfinite(past).sum(axis=0)
        level = np.nansum(past, axis=1) / np.nansum(np.isfinite(past) * shape, axis=1)
        expected = np.outer(level, shape)
        squares = np.where(expected >= 1, 4 * (np.sqrt(past) - np.sqrt(expected)) ** 2, np.nan)
        self._dispersion = float(dispersion_of(squares.reshape(1, -1))[0])

    def change(self) -> np.ndarray:
        """The lists as a multiple of the fewest, or of the most, that are usual."""
        least, most = count_bounds(self.seen, self._dispersion)
        found = np.select([most < self.low, least > self.high], [most / self.low, least / np.maximum(self.high, 1)], 1)
        return np.where(np.isnan(self.low), np.nan, found)

    def gaps(self, arrivals: np.ndarray) -> list[Gap] | None:
        """The stretches with no list in which many were due, the newest first. None where none could be told."""
        if np.nansum(self._due) < _SURE * self._dispersion:
            return None
        due = np.nan_to_num(np.repeat(self._due, _STEPS_AN_HOUR)) / _STEPS_AN_HOUR
        past = np.where(np.repeat(np.isnan(self._past), _STEPS_AN_HOUR, axis=1), np.nan, arrivals[self._pasts])
        silent, found = (arrivals[0] == 0) & (due > 0), []
        for first, last in pairwise(grouping.run_offsets(silent)):
            if silent[first]:
                lists = min(due[first:last].sum(), self._fewest(past[:, first:last].sum(axis=1, keepdims=True))[0])
                if lists >= _SURE * self._dispersion:
                    start, end = (self._periods.end - int(step) * STEP for step in (last, first))
                    found.append(Gap(start, end, (end - start) / MINUTE, lists))
        return found

    def _fewest(self, past: np.ndarray) -> np.ndarray:
        """Of two days or more. In a whole week the lowest may be a fault's, unless it is of this weekday."""
        ordered, count = np.sort(past, axis=0), np.isfinite(past).sum(axis=0)
        same_weekday = np.fmin.reduce(past[self._pasts % 7 == 0], initial=np.inf)
        return np.where(count >= 2, np.fmin(np.where(count == PAST_DAYS, ordered[1], ordered[0]), same_weekday), np.nan)

    def _first_weekend(self, usual: np.ndarray, zone: str) -> np.ndarray:
        """Nothing says how quiet a log's first weekend should be, so it is held only to its own level."""
        ends = self._periods.ends[np.append(0, self._pasts), :WHOLE_DAY] - HOUR // 2
        weekend = np.vectorize(lambda time: datetime.fromtimestamp(time / SECOND, ZoneInfo(zone)).weekday() > 4)(ends)
        unknown = weekend[0] & ~(weekend[1:] & np.isfinite(self._past)).any(axis=0) & np.isfinite(usual)
        return np.where(unknown, np.fmin(self.seen[:24][unknown].sum() / usual[unknown].sum(), 1), 1)
