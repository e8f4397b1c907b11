"""Features within a list. Values are sorted before they are summed, so display order changes no bit of a result."""

import numpy as np
from numba import njit

from rankmill import grouping
from rankmill.columns import Column
from rankmill.features.engine.feature import Feature, feature, logged
from rankmill.features.engine.frame import Frame
from rankmill.features.kinds.distributions import entropies

_ZSCORE, _PERCENTILE, _MEDIAN, _VARIANCE, _MEAN = range(5)
_SHORT = 256


class OfNumbers(Feature):
    value: Feature

    def statistic(self, frame: Frame, which: int, top: int | None = None) -> np.ndarray:
        rows = frame.remember(
            ("ascending", self.value.fingerprint), lambda: _ascending(frame.numbers(self.value), frame.offsets)
        )
        return _statistic(which, *rows, frame.offsets, top or len(frame))


@njit(cache=True)
def _ascending(values: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each list's rows in order of value with nulls last, and those values."""
    tidy, lists = np.empty((1, len(values))), np.empty(len(values), np.int64)
    keys, longest = tidy.view(np.int64), 0
    bits = keys[0]
    for number in range(len(offsets) - 1):
        longest = max(longest, offsets[number + 1] - offsets[number])
        for row in range(offsets[number], offsets[number + 1]):
            tidy[0, row], lists[row] = values[row] + 0.0, number
            # A float's bits order as it does, once a negative one's are flipped.
            bits[row] = 2**63 - 1 if np.isnan(values[row]) else bits[row] ^ ((bits[row] >> 63) & (2**63 - 1))
    rows = _by_counting(bits, offsets) if longest <= _SHORT else grouping.sort_by_keys(lists, len(offsets) - 1, keys)[0]
    ordered = np.empty(len(values))
    for at, row in enumerate(rows):
        ordered[at] = values[row] + 0.0
    return rows, ordered


@njit(cache=True)
def _by_counting(keys: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Comparing every pair has no branch to guess wrong, which beats sorting on a short list."""
    rows, ties = np.empty(len(keys), np.int64), np.zeros(len(keys), np.int64)
    for number in range(len(offsets) - 1):
        own = keys[offsets[number] : offsets[number + 1]]
        for row in range(len(own)):
            place = offsets[number]
            for other in range(len(own)):
                place += own[other] < own[row]
            rows[place + ties[place]] = offsets[number] + row
            ties[place] += 1
    return rows


@njit(cache=True, error_model="numpy")
def _statistic(which: int, rows: np.ndarray, values: np.ndarray, offsets: np.ndarray, top: int) -> np.ndarray:
    found = np.full(len(rows), np.nan)
    for number in range(len(offsets) - 1):
        members, own = rows[offsets[number] : offsets[number + 1]], values[offsets[number] : offsets[number + 1]]
        size = 0
        for value in own:
            size += not np.isnan(value)
        if not size:
            continue
        if which == _PERCENTILE:
            _percentiles(own[:size], members, found)
        elif which == _ZSCORE:
            mean, variance = _moments(own[:size])
            for at in range(size):
                found[members[at]] = (own[at] - mean) / np.sqrt(variance if variance > 0 else np.inf)
        else:
            common = _summary(which, own[:size], top)
            for row in members:
                found[row] = common
    return found


@njit(cache=True)
def _percentiles(values: np.ndarray, rows: np.ndarray, found: np.ndarray) -> None:
    first = 0
    for at in range(1, len(values) + 1):
        if at == len(values) or values[at] != values[first]:
            for tied in range(first, at):
                found[rows[tied]] = (first + at - 1) / 2 / (len(values) - 1) if len(values) > 1 else 0.5
            first = at


@njit(cache=True)
def _summary(which: int, values: np.ndarray, top: int) -> float:
    if which == _MEDIAN:
        return (values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2
    if which == _VARIANCE:
        return _moments(values)[1]
    total = 0.0
    for value in values[-top:]:
        total += value
    return total / min(len(values), top)


@njit(cache=True)
def _moments(values: np.ndarray) -> tuple[float, float]:
    """Mean and variance, measured from the least value so that equal values give exactly 0."""
    total = squares = 0.0
    for value in values:
        total += value - values[0]
    mean = values[0] + total / len(values)
    for value in values:
        squares += (value - mean) * (value - mean)
    return mean, squares / len(values)


class ListZscore(OfNumbers):
    def compute(self, frame: Frame) -> Column:
        return self.statistic(frame, _ZSCORE)

    def depends_on_scale_of(self, column: str) -> bool:
        return False


class ListPercentile(OfNumbers):
    def compute(self, frame: Frame) -> Column:
        return self.statistic(frame, _PERCENTILE)

    def depends_on_scale_of(self, column: str) -> bool:
        return False


class ListMedian(OfNumbers):
    def compute(self, frame: Frame) -> Column:
        return self.statistic(frame, _MEDIAN)


class ListVariance(OfNumbers):
    def compute(self, frame: Frame) -> Column:
        return self.statistic(frame, _VARIANCE)


class ListMean(OfNumbers):
    top: int | None

    def compute(self, frame: Frame) -> Column:
        return self.statistic(frame, _MEAN, self.top)


class ListLength(Feature):
    def compute(self, frame: Frame) -> Column:
        return np.diff(frame.offsets).astype(np.float64)[frame.list_of_row]


class OfCategories(Feature):
    value: Feature

    def tally(self, frame: Frame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row: how many in its list have its value, that as a share, and whether it is the first of them."""
        codes, words = frame.text(self.value)
        return tally_codes(codes, len(words), frame.offsets)


@njit(cache=True)
def tally_codes(codes: np.ndarray, values: int, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts, shares, firsts = np.zeros(len(codes), np.int64), np.full(len(codes), np.nan), np.zeros(len(codes), np.bool_)
    seen = np.zeros(values, np.int64)
    for number in range(len(offsets) - 1):
        start, stop = offsets[number], offsets[number + 1]
        for row in range(start, stop):
            if codes[row] >= 0:
                firsts[row] = not seen[codes[row]]
                seen[codes[row]] += 1
        for row in range(stop - 1, start - 1, -1):
            if codes[row] >= 0:
                counts[row], shares[row] = seen[codes[row]], seen[codes[row]] / (stop - start)
                seen[codes[row]] *= not firsts[row]
    return counts, shares, firsts


class ListShare(OfCategories):
    def compute(self, frame: Frame) -> Column:
        return self.tally(frame)[1]


class ListEntropy(OfCategories):
    def compute(self, frame: Frame) -> Column:
        counts, _, firsts = self.tally(frame)
        return entropies(frame.list_of_row[firsts], counts[firsts], len(frame.offsets) - 1)[frame.list_of_row]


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
