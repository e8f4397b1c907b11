"""Features of how a value is distributed over a key's window."""

from collections.abc import Hashable

import numpy as np

from rankmill import columns, grouping
from rankmill.columns import Column
from rankmill.features.engine import sources
from rankmill.features.engine.feature import Feature, feature
from rankmill.features.engine.frame import Frame
from rankmill.features.engine.histograms import HistogramIndex
from rankmill.features.engine.lookup import By, Lookup, clock, keys, measure, span
from rankmill.features.engine.sources import Source
from rankmill.features.kinds.transforms import Category

_BIN_BITS = 20  # of a float32: values within 0.05% of each other may share a bin


class Bin(Feature):
    """A whole number that rises with the value."""

    value: Feature

    def compute(self, frame: Frame) -> Column:
        values = frame.numbers(self.value) + 0.0
        with np.errstate(over="ignore"):
            bits = values.astype(np.float32).view(np.int32) >> (32 - _BIN_BITS)
        half = 1 << (_BIN_BITS - 1)
        return np.where(np.isnan(values), np.nan, np.where(bits < 0, -1 - bits, bits + half))

    def describe(self) -> str:
        return self.value.describe()


class Distribution(Lookup):
    index_type = HistogramIndex

    def index_group(self) -> Hashable:
        return self.measure, super().index_group()


class Entropy(Distribution):
    def compute(self, frame: Frame) -> Column:
        asked, answer, _ = self.answered(frame)
        _, sizes, counts = columns.ragged(answer["counts", self.window])
        bits = entropies(grouping.owners_of(sizes), counts.to_numpy(), len(sizes))
        return np.append(bits, np.nan)[self.probe_of_row(frame, asked)]

    def describe(self) -> str:
        return self.describe_as("entropy")


class Quantile(Distribution):
    def row_walk(self) -> list[Feature]:
        return list(dict.fromkeys([*self.record_inputs()[-1].row_walk(), *super().row_walk()]))

    def compute(self, frame: Frame) -> Column:
        asked, answer, _ = self.answered(frame)
        starts, sizes, counts = columns.ragged(answer["counts", self.window])
        # With each probe's bins shifted past the last one's, one search serves all rows.
        bins = columns.ragged(answer["values", self.window]).elements.to_numpy() + (
            grouping.owners_of(sizes) << _BIN_BITS
        )
        running = grouping.offsets_of(counts.to_numpy())
        probes, own = self.probe_of_row(frame, asked), frame.numbers(self.record_inputs()[-1])
        rows = np.flatnonzero(~np.isnan(own) & (np.append(sizes, 0)[probes] > 0))
        probes = probes[rows]
        sought = own[rows].astype(np.int64) + (probes << _BIN_BITS)
        below, up_to = (running[np.searchsorted(bins, sought + step)] for step in (0, 1))
        before, through = running[starts[probes]], running[starts[probes] + sizes[probes]]
        shares = np.full(len(frame), np.nan)
        shares[rows] = ((below + up_to) / 2 - before) / (through - before)
        return shares

    def describe(self) -> str:
        return self.describe_as("quantile")


def entropies(groups: np.ndarray, counts: np.ndarray, group_count: int) -> np.ndarray:
    """−Σ p log2 p for each group; null for an empty one. Summed in order of size, so the input's order is moot."""
    order, _ = grouping.sort_within(groups, group_count, counts)
    groups, counts = groups[order], counts[order]
    totals = np.bincount(groups, counts, group_count)
    shares = counts / totals[groups]
    return np.where(totals > 0, np.bincount(groups, shares * np.log2(1 / shares), group_count), np.nan)


def entropy(
    records: Source,
    of: Feature | str = "item_id",
    *,
    by: By = "query",
    window: str,
    refresh: str = "1h",
    delay: str = "15m",
) -> Feature:
    """In bits, how widely the key's records are spread over values of `of`: by default, a query's click entropy."""
    return Entropy(measure(records, Category(feature(of))), keys(by), span(window), clock(refresh, delay))


def quantile(value: Feature | str, *, by: By = (), window: str, refresh: str = "1h", delay: str = "15m") -> Feature:
    """The share of the key's earlier exposures whose `value` was lower, with equal ones counting half."""
    return Quantile(measure(sources.exposures(), Bin(feature(value))), keys(by), span(window), clock(refresh, delay))
