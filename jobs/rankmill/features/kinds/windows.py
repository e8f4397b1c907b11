"""Counts, sums, means and rates over a window before the cutoff."""

from typing import Literal

import numpy as np
import pyarrow as pa
from numba import njit

from rankmill import columns, grouping
from rankmill.columns import Column
from rankmill.features.engine import sources
from rankmill.features.engine.feature import Feature, feature
from rankmill.features.engine.frame import Frame
from rankmill.features.engine.lookup import By, Lookup, Measure, clock, keys, measure, span
from rankmill.features.engine.sources import Source
from rankmill.features.engine.totals import TotalsIndex
from rankmill.features.kinds.transforms import Present

Combine = Literal["sum", "mean", "max"]


class Total(Lookup):
    combine: str = "sum"  # over the elements of a list-valued key; "each" keeps them as a list

    index_type = TotalsIndex

    def compute(self, frame: Frame) -> Column:
        asked, answer, number = self.answered(frame)
        totals, rows = np.asarray(answer[number, self.window])[asked.probe_of_entry], asked.keyed.rows
        if not asked.keyed.listed and len(rows) == len(frame):
            return totals
        if self.combine == "sum":
            return np.bincount(rows, totals, len(frame)).astype(np.float64, copy=False)
        sizes = np.bincount(rows, minlength=len(frame))
        if self.combine == "mean":
            return np.bincount(rows, totals, len(frame)) / np.maximum(sizes, 1)
        if self.combine == "max":
            highest = np.where(sizes > 0, -np.inf, 0.0)
            np.maximum.at(highest, rows, totals)
            return highest
        return columns.from_arrow(pa.ListArray.from_arrays(pa.array(grouping.offsets_of(sizes), pa.int32()), totals))

    def describe(self) -> str:
        return self.describe_as("count" if self.measure.value is None else "sum")


class Rate(Feature):
    """(hits + smoothing × prior) / (tries + smoothing), where the prior is all_hits / all_tries."""

    hits: Total
    tries: Total
    all_hits: Total
    all_tries: Total
    smoothing: float

    def compute(self, frame: Frame) -> Column:
        return _smoothed(
            frame[self.hits], frame[self.tries], frame[self.all_hits], frame[self.all_tries], self.smoothing
        )

    def describe(self) -> str:
        verb = "mean" if self.hits.measure.value is not None else f"rate per {self.tries.measure.source.describe()}"
        return self.hits.describe_as(verb) + (f" smoothed by {self.smoothing:g}" if self.smoothing else "")


class Standardized(Feature):
    value: Feature
    mean: Feature
    mean_square: Feature

    def compute(self, frame: Frame) -> Column:
        value, mean, mean_square = (frame.numbers(part) for part in (self.value, self.mean, self.mean_square))
        variance = mean_square - mean * mean
        spread = np.sqrt(np.where(variance > 1e-14 * mean_square + 1e-9, variance, np.inf))  # below is rounding
        return (value - mean) / spread

    def describe(self) -> str:
        return f"{self.value.describe()} standardised about {self.mean.describe()}"


@njit(cache=True)
def _smoothed(
    hits: np.ndarray, tries: np.ndarray, all_hits: np.ndarray, all_tries: np.ndarray, smoothing: float
) -> np.ndarray:
    rates = np.empty(len(hits))
    for row in range(len(rates)):
        above, below = hits[row], tries[row] + smoothing
        if smoothing:
            above += smoothing * (all_hits[row] / all_tries[row] if all_tries[row] else np.nan)
        rates[row] = above / below if below else np.nan
    return rates


def _total(what: Measure, by: By, window: str, refresh: str, delay: str, combine: str = "sum") -> Total:
    if combine not in ("sum", "mean", "max"):
        raise ValueError(f'combine is "sum", "mean" or "max", not {combine!r}')
    return Total(what, keys(by), span(window), clock(refresh, delay), None, combine)


def _rate(hits: Measure, tries: Measure, by: By, smoothing: float, *timing: str) -> Feature:
    if not 0 <= smoothing < np.inf:
        raise ValueError(f"smoothing must be 0 or more, not {smoothing}")
    own, overall = ([_total(what, key, *timing) for what in (hits, tries)] for key in (by, ()))
    prior = overall if smoothing else own
    return Rate(own[0], own[1], prior[0], prior[1], float(smoothing))


def count(
    records: Source, *, by: By = (), window: str, refresh: str = "1h", delay: str = "15m", combine: Combine = "sum"
) -> Feature:
    """How many records share the row's key. For a list-valued key, `combine` joins its elements' counts."""
    return _total(measure(records), by, window, refresh, delay, combine)


def sum(
    records: Source,
    value: Feature | str = "value",
    *,
    by: By = (),
    window: str,
    refresh: str = "1h",
    delay: str = "15m",
    combine: Combine = "sum",
) -> Feature:
    """The total of `value` over those records; nulls add nothing."""
    return _total(measure(records, value), by, window, refresh, delay, combine)


def mean(
    records: Source,
    value: Feature | str = "value",
    *,
    by: By = (),
    window: str,
    smoothing: float = 0,
    refresh: str = "1h",
    delay: str = "15m",
) -> Feature:
    """The mean of `value` over those records that have one; null if none has."""
    values = measure(records, value)
    assert values.value is not None
    return _rate(values, measure(records, Present(values.value)), by, smoothing, window, refresh, delay)


def rate(
    records: Source,
    *,
    per: Source,
    by: By = (),
    window: str,
    smoothing: float = 20,
    refresh: str = "1h",
    delay: str = "15m",
) -> Feature:
    """(records + smoothing × prior) / (per + smoothing). The prior is the same rate over all keys."""
    return _rate(measure(records), measure(per), by, smoothing, window, refresh, delay)


def target_encode(by: By, *, window: str, smoothing: float = 20, refresh: str = "1h", delay: str = "15m") -> Feature:
    """The smoothed mean label of the key's earlier exposures, with each label as it stood at the cutoff."""
    return _rate(measure(Source("grades")), measure(sources.exposures()), by, smoothing, window, refresh, delay)


def standardize(value: Feature | str, *, by: By = (), window: str, refresh: str = "1h", delay: str = "15m") -> Feature:
    """How many standard deviations `value` lies from its mean over the key's earlier exposures; 0 if it is constant."""
    value = feature(value)
    present = measure(sources.exposures(), Present(value))
    first, second = (
        _rate(measure(sources.exposures(), power), present, by, 0, window, refresh, delay)
        for power in (value, value * value)
    )
    return Standardized(value, first, second)
