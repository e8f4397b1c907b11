"""Samples a features table for the feature gates. A hash of the list's id decides, however files are cut."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rankmill import columns, files, grouping, hashing
from rankmill.quality.periods import Periods

_PICKS_IN_A_FRESH_HOUR, _PICKS_IN_AN_EARLIER_HOUR = 1000, 150
_FRESH_ROWS, _LISTS_IN_AN_EARLIER_HOUR = 40_000, 3


class Sample(NamedTuple):
    picks: pa.Table  # one row of each of many lists, so that they are independent draws
    lists: pa.Table  # fewer lists, whole


def sample(periods: Periods, rows: pa.Table) -> Sample:
    return Sample(_picks(periods, rows), _whole_lists(periods, rows))


def merge(periods: Periods, samples: list[Sample]) -> Sample:
    picks, lists = (pa.concat_tables(parts).combine_chunks() for parts in zip(*samples, strict=True))
    picks = _picks(periods, picks)
    order = np.lexsort((hashing.hash_column(picks["list_id"]), columns.micros(picks["list_ts"])))
    return Sample(picks.take(order), _whole_lists(periods, lists))


class _Lists:
    def __init__(self, periods: Periods, rows: pa.Table) -> None:
        offsets = grouping.run_offsets(columns.from_arrow(rows["list_id"]).codes)
        self.starts, self.sizes = offsets[:-1], np.diff(offsets)
        firsts = rows.select(["list_id", "list_ts"]).take(self.starts)
        times, self.hashes = columns.micros(firsts["list_ts"]), hashing.hash_column(firsts["list_id"])
        self.fresh, hours = times >= periods.fresh_from, periods.hour_of(times)
        order, bounds = grouping.sort_within(hours, periods.days * 24, self.hashes.view(np.int64))
        self.ranks = np.empty_like(order)
        self.ranks[order] = np.arange(len(order)) - bounds[hours[order]]


def _picks(periods: Periods, rows: pa.Table) -> pa.Table:
    lists = _Lists(periods, rows)
    chosen = lists.ranks < np.where(lists.fresh, _PICKS_IN_A_FRESH_HOUR, _PICKS_IN_AN_EARLIER_HOUR)
    within = (lists.hashes % lists.sizes.astype(np.uint64)).astype(np.int64)
    return files.compact(rows.take((lists.starts + within)[chosen]))


def _whole_lists(periods: Periods, rows: pa.Table) -> pa.Table:
    lists = _Lists(periods, rows)
    chosen = ~lists.fresh & (lists.ranks < _LISTS_IN_AN_EARLIER_HOUR) & periods.daily
    fresh = np.flatnonzero(lists.fresh)[np.argsort(lists.hashes[lists.fresh])]
    chosen[fresh[np.cumsum(lists.sizes[fresh]) <= _FRESH_ROWS]] = True
    return files.compact(rows.take(grouping.ranges(lists.starts[chosen], lists.sizes[chosen])))
