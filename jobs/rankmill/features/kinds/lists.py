"""Features within a list. Values are sorted before they are summed, so display order changes no bit of a result."""

from typing import NamedTuple

import numpy as np

from rankmill import grouping
from rankmill.columns import Column
from rankmill.features.engine.feature import Feature, feature, logged
from rankmill.features.engine.frame import Frame
from rankmill.features.kinds.distributions import entropies


class Sorted(NamedTuple):
    """Each list's values that are not null, ascending."""

    rows: np.ndarray
    values: np.ndarray
    lists: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    def mean_of(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.lists, values, len(self.sizes)) / np.where(self.sizes > 0, self.sizes, np.nan)

    def at(self, places: np.ndarray) -> np.ndarray:
        return np.append(self.values, np.nan)[np.where(self.sizes > 0, self.starts + places, -1)]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Mean and variance, measured from the least value so that equal values give exactly 0."""
        least = self.at(np.zeros_like(self.sizes))
        mean = least + self.mean_of(self.values - least[self.lists])
        return mean, self.mean_of(np.square(self.values - mean[self.lists]))

    def to_rows(self, values: np.ndarray, count: int) -> np.ndarray:
        spread = np.full(count, np.nan)
        spread[self.rows] = values
        return spread


class OfNumbers(Feature):
    value: Feature

    def sorted(self, frame: Frame) -> Sorted:
        def sort() -> Sorted:
            values = frame.numbers(self.value) + 0.0
            rows = np.flatnonzero(~np.isnan(values))
            bits, lists = values[rows].view(np.int64), frame.list_of_row[rows]
            # A float's bits order as it does, once a negative one's are flipped.
            order, starts = grouping.sort_within(lists, len(frame.offsets) - 1, bits ^ ((bits >> 63) & (2**63 - 1)))
            return Sorted(rows[order], values[rows[order]], lists, starts[:-1], np.diff(starts))

        return frame.remember(("sorted", self.value), sort)


class ListZscore(OfNumbers):
    def compute(self, frame: Frame) -> Column:
        lists = self.sorted(frame)
        mean, variance = lists.moments()
        spread = np.sqrt(np.where(variance > 0, variance, np.inf))
        return lists.to_rows((lists.values - mean[lists.lists]) / spread[lists.lists], len(frame))

    def depends_on_scale_of(self, column: str) -> bool:
        return False


class ListPercentile(OfNumbers):
    def compute(self, frame: Frame) -> Column:
        lists = self.sorted(frame)
        ties = grouping.run_offsets(lists.lists, lists.values)
        ranks = np.repeat((ties[:-1] + ties[1:] - 1) / 2, np.diff(ties)) - lists.starts[lists.lists]
        others = lists.sizes[lists.lists] - 1
        return lists.to_rows(np.where(others > 0, ranks / np.maximum(others, 1), 0.5), len(frame))

    def depends_on_scale_of(self, column: str) -> bool:
        return False


class ListMedian(OfNumbers):
    def compute(self, frame: Frame) -> Column:
        lists = self.sorted(frame)
        return ((lists.at((lists.sizes - 1) // 2) + lists.at(lists.sizes // 2)) / 2)[frame.list_of_row]


class ListVariance(OfNumbers):
    def compute(self, frame: Frame) -> Column:
        return self.sorted(frame).moments()[1][frame.list_of_row]


class ListMean(OfNumbers):
    top: int | None

    def compute(self, frame: Frame) -> Column:
        lists = self.sorted(frame)
        if self.top is not None:
            kept = np.arange(len(lists.rows)) >= (lists.starts + lists.sizes - self.top)[lists.lists]
            sizes = np.minimum(lists.sizes, self.top)
            lists = Sorted(lists.rows[kept], lists.values[kept], lists.lists[kept], np.cumsum(sizes) - sizes, sizes)
        return lists.mean_of(lists.values)[frame.list_of_row]


class ListLength(Feature):
    def compute(self, frame: Frame) -> Column:
        return np.diff(frame.offsets).astype(np.float64)[frame.list_of_row]


class OfCategories(Feature):
    value: Feature

    def tally(self, frame: Frame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows that have a value, sorted by list and value; and each run's first place among them, and length."""

        def count() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            codes = frame.text(self.value).codes
            rows = np.flatnonzero(codes >= 0)
            lists = frame.list_of_row[rows]
            rows = rows[grouping.sort_within(lists, len(frame.offsets) - 1, codes[rows])[0]]
            runs = grouping.run_offsets(lists, codes[rows])
            return rows, runs[:-1], np.diff(runs)

        return frame.remember(("tally", self.value), count)


class ListShare(OfCategories):
    def compute(self, frame: Frame) -> Column:
        rows, _, counts = self.tally(frame)
        alike = np.full(len(frame), np.nan)
        alike[rows] = np.repeat(counts, counts)
        return alike / np.diff(frame.offsets)[frame.list_of_row]


class ListEntropy(OfCategories):
    def compute(self, frame: Frame) -> Column:
        rows, firsts, counts = self.tally(frame)
        return entropies(frame.list_of_row[rows[firsts]], counts, len(frame.offsets) - 1)[frame.list_of_row]


def list_zscore(value: Feature | str) -> Feature:
    """(x − mean) / standard deviation over the list; 0 where all are equal."""
    return ListZscore(feature(value))


def list_percentile(value: Feature | str) -> Feature:
    """From 0 for the list's lowest value to 1 for its highest. Ties share their mean, and a lone value is 0.5."""
    return ListPercentile(feature(value))


def upstream() -> Feature:
    """The upstream score as a percentile of its list, which survives a change of the upstream ranker's scale."""
    return list_percentile(logged("upstream_score"))


def list_median_diff(value: Feature | str) -> Feature:
    """x − the list's median."""
    return feature(value) - ListMedian(feature(value))


def list_mean(value: Feature | str, *, top: int | None = None) -> Feature:
    """The list's mean, or the mean of its `top` highest values."""
    if top is not None and (not isinstance(top, int) or top < 1):
        raise ValueError(f"top must be a whole number from 1, not {top!r}")
    return ListMean(feature(value), top)


def list_variance(value: Feature | str) -> Feature:
    return ListVariance(feature(value))


def list_length() -> Feature:
    """The number of items in the list, unshown candidates included."""
    return ListLength()


def list_share(value: Feature | str) -> Feature:
    """The share of the list that has the row's value, the row itself included."""
    return ListShare(feature(value))


def list_entropy(value: Feature | str) -> Feature:
    """In bits, how mixed the list's values are."""
    return ListEntropy(feature(value))
