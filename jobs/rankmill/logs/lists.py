"""Joins exposures into whole lists in display order."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from rankmill import columns, grouping, hashing, tables
from rankmill.config.logs import ListSettings
from rankmill.times import NEVER, format_duration

_UNSHOWN = 2**31  # candidates sort after every position


class Assembly(NamedTuple):
    # For each row given:
    list_ts: np.ndarray
    stands_for: np.ndarray  # the row itself if it is kept, or the kept row that it repeats
    reasons: columns.Coded  # why it is quarantined; null for the rest
    # For each row kept:
    order: np.ndarray  # which row it is: lists by time, each in display order
    list_ids: columns.Coded
    closes_at: np.ndarray  # the first time at which its list may train


def assemble(exposures: pa.Table, settings: ListSettings, click_window: int) -> Assembly:
    """A list is a `request_id`, or else a session's rows for one query.

    The same query starts a new list after `max_pause`, or when a position is shown again with another item.
    """
    session, item = columns.text(exposures["session_id"]), columns.text(exposures["item_id"])
    request, query = (tables.optional_text(exposures, name) for name in ("request_id", "query"))
    query = columns.Coded(np.where(request.codes >= 0, -1, query.codes), query.values)
    keys, examples = grouping.dense_ids(session.codes, request.codes, query.codes)
    ts, known = columns.micros(exposures["ts"]), tables.known_at(exposures)
    row_hash = columns.micros(exposures["row_hash"])
    shown = tables.flag(exposures, "shown", True)
    place = np.where(shown, columns.filled(exposures["position"], 0), np.int64(_UNSHOWN))

    by_time, starts = grouping.sort_within(keys, len(examples), ts, place, known, row_hash)
    slots = np.where(shown, grouping.dense_ids(place)[0], -1)
    heads, repeats, clashes = _split(
        starts, ts[by_time], slots[by_time], item.codes[by_time], settings.max_pause, settings.max_span
    )
    head, stands_for = np.empty_like(by_time), np.empty_like(by_time)
    overlong = np.empty(len(ts), np.bool_)
    overlong[by_time] = heads < 0
    head[by_time] = np.where(heads < 0, by_time, by_time[heads])
    stands_for[by_time] = by_time[repeats]

    kept = stands_for == np.arange(len(ts))
    clashing = np.zeros(len(ts), np.bool_)
    clashing[head[by_time[clashes]]] = True
    oversized = np.bincount(head[kept], minlength=len(ts)) > settings.max_rows
    faults = {
        f"its list went on for {format_duration(settings.max_span)} without a pause (lists.max_span)": overlong,
        "its list has two items at one position and time; log a request_id if they are two lists": clashing[head],
        f"its list has more than {settings.max_rows} rows": oversized[head],
    }
    fault = np.select(list(faults.values()), np.arange(len(faults), dtype=np.int32), np.int32(-1))
    rows = np.flatnonzero(kept & (fault < 0))

    # Lists are ordered and named by their content alone, never by how the files were cut.
    first = rows[head[rows] == rows]
    names = [hashing.hash_column(columns.to_arrow(part))[first] for part in (session, request, query)]
    first = first[np.lexsort((*reversed(names), ts[first]))]
    number = np.zeros(len(ts), np.int64)
    number[first] = np.arange(len(first))
    within, offsets = grouping.sort_within(number[head[rows]], len(first), place[rows], row_hash[rows])
    order = rows[within]

    closes_at = np.full(len(ts), -NEVER)
    np.maximum.at(closes_at, head, np.where(kept, np.maximum(known + 1, ts + click_window), ts + click_window))
    ids = columns.Coded(grouping.owners_of(np.diff(offsets)), _list_ids(columns.take(session, first), ts[first]))
    reasons = columns.Coded(fault, pa.array(list(faults)))
    return Assembly(ts[head], stands_for, reasons, order, ids, closes_at[head[order]])


def _list_ids(session: columns.Coded, ts: np.ndarray) -> pa.Array:
    """`session@microseconds`, then `.1`, `.2` for further lists that the session started at that very time."""
    groups, examples = grouping.dense_ids(session.codes, np.cumsum(grouping.changes(ts)))
    order, starts = grouping.sort_within(groups, len(examples))
    nth = np.empty_like(order)
    nth[order] = np.arange(len(order)) - starts[groups[order]]
    time = pc.binary_join_element_wise(
        pa.array(ts).cast(pa.string()), pa.array(nth, mask=nth == 0).cast(pa.string()), ".", null_handling="skip"
    )
    return pc.binary_join_element_wise(session.values.take(session.codes), time, "@")


@njit(cache=True)
def _split(
    starts: np.ndarray, ts: np.ndarray, slots: np.ndarray, items: np.ndarray, max_pause: int, max_span: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For rows sorted by key and time: each one's list (its first row, or -1), the row it repeats, and clashes."""
    count = len(ts)
    heads, repeats, clashes = np.full(count, -1), np.arange(count), np.zeros(count, np.bool_)
    at_slot = np.full(count + 1, -1)  # the latest row kept there, which is in this list if it is not before `head`
    of_item = np.full(items.max() + 1 if count else 0, -1)
    for key in range(len(starts) - 1):
        page = head = starts[key]
        began = ts[page]
        while page < starts[key + 1]:
            end = page + 1
            while end < starts[key + 1] and ts[end] == ts[page]:
                end += 1
            if page > starts[key] and ts[page] - ts[page - 1] > max_pause:
                head, began = page, ts[page]
            if ts[page] - began < max_span:
                for row in range(page, end):
                    if at_slot[slots[row]] >= head and items[at_slot[slots[row]]] != items[row]:
                        head = page
                for row in range(page, end):
                    heads[row] = head
                    earlier = at_slot[slots[row]] if slots[row] >= 0 else of_item[items[row]]
                    if earlier >= head:
                        repeats[row], clashes[row] = earlier, items[earlier] != items[row]
                        continue
                    candidate = of_item[items[row]]
                    if slots[row] >= 0:
                        at_slot[slots[row]] = row
                        if candidate > head and slots[candidate] < 0:  # a later page showed it after all
                            repeats[candidate] = row
                    of_item[items[row]] = row
            page = end
    return heads, repeats, clashes
