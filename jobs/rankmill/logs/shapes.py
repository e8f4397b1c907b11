"""Turns the shapes that logs come in into a row per exposure and a row per event."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, grouping, tables
from rankmill.config.logs import LogSettings
from rankmill.logs.raw import MOST_COLUMNS, OTHER, Records
from rankmill.logs.values import Spelling, as_lists, convert, is_list, is_string, lists_like, tidy

_ROWS_AT_ONCE = 500_000
_LONGEST_ARRAY = 100_000  # past this, a list is set aside as one record and not as a row for each item


def flattened(table: pa.Table) -> pa.Table:
    """Nested fields become columns named `outer.inner`, and a list of objects a list for each of their fields."""
    found: dict[str, pa.Array] = {}

    def add(written: str, array: pa.Array) -> None:
        if pa.types.is_struct(array.type):
            for field, inner in zip(array.type, array.flatten(), strict=True):
                add(f"{written}.{field.name}", inner)
        elif is_list(array.type) and pa.types.is_struct(array.type.value_type):
            for field, inner in zip(array.type.value_type, array.flatten().flatten(), strict=True):
                add(f"{written}.{field.name}", lists_like(array, inner))
        elif (name := tables.column_name(written)) not in found:
            found[name] = array
        elif found[name].type == array.type and not pc.any(pc.and_(found[name].is_valid(), array.is_valid())).as_py():
            found[name] = pc.coalesce(found[name], array)  # records of one file that spell a field in two ways
        else:
            raise TypeError(f"two columns are named {name}, once letter case and spaces are set aside")

    for written, column in zip(table.column_names, table.columns, strict=True):
        add(written, columns.whole(column))
    if len(found) > MOST_COLUMNS:
        raise TypeError(f"it has {len(found):,} columns, and the limit is {MOST_COLUMNS:,}")
    return pa.table(found)


def reshape(records: Records, settings: LogSettings) -> Iterator[Records]:
    records = replace(records, table=flattened(records.table))
    if records.log != "exposures":
        yield records
        return
    if settings.exposure_types and settings.format == "table":
        if (name := settings.source("events", "event_type")) not in records.table.column_names:
            raise TypeError(f"logs.exposure_types needs a column {name}; set logs.columns.events.event_type")
        kinds = pc.utf8_lower(pc.utf8_trim_whitespace(records.table[name].cast(pa.string())))
        is_exposure = columns.filled(pc.is_in(kinds, pa.array(settings.exposure_types)), False)
        if not is_exposure.all():
            events = records.where(~is_exposure)
            own = {settings.source("events", name) for name in tables.REQUIRED["events"] | tables.OPTIONAL["events"]}
            yield replace(
                events, log="events", table=events.table.select([n for n in events.table.column_names if n in own])
            )
        records = replace(records, table=records.table.drop_columns([name])).where(is_exposure)
    items = settings.source("exposures", "item_id")
    if items in records.table.column_names and (items in settings.per_item or is_list(records.table[items].type)):
        yield from _row_per_item(records, items, settings)
    elif len(records.rows):
        yield records


def _row_per_item(records: Records, items: str, settings: LogSettings) -> Iterator[Records]:
    """A row per list becomes a row per item. Fields of the items' own objects, and `logs.per_item`, go with them."""
    table, (outer, dot, _) = records.table, items.partition(".")
    lists = {
        name: as_lists(columns.whole(table[name]), settings.list_separator)
        for name in table.column_names
        if name in (items, *settings.per_item) or (dot and name.startswith(outer + dot) and is_list(table[name].type))
    }
    sizes = columns.filled(pc.list_value_length(lists[items]), 0).astype(np.int64)
    faults = {
        f"its list has more than {_LONGEST_ARRAY:,} items": sizes > _LONGEST_ARRAY,
        f"{items} is not a list": columns.filled(pc.and_(lists[items].is_null(), table[items].is_valid()), False),
    }
    for name, array in lists.items():
        lengths = columns.filled(pc.list_value_length(array), 0)
        faults[f"{name} and {items} differ in length"] = (lengths > 0) & (lengths != sizes)
    usable = np.ones(len(sizes), np.bool_)
    for reason, faulty in faults.items():
        if (faulty := faulty & usable).any():
            yield replace(records.where(faulty), reason=reason)
            usable &= ~faulty
    if (empty := usable & (sizes == 0)).any():
        yield replace(records.where(empty), log=OTHER, reason="a list with no items")

    # Text is encoded first, so that a list's is not copied for each of its items.
    shared = {name: columns.whole(table[name]) for name in table.column_names if name not in lists}
    shared = {name: pc.dictionary_encode(array) if is_string(array.type) else array for name, array in shared.items()}
    chosen = np.flatnonzero(usable & (sizes > 0))
    stretch = np.cumsum(sizes[chosen]) // _ROWS_AT_ONCE
    for rows in np.split(chosen, np.flatnonzero(np.diff(stretch)) + 1) if len(chosen) else ():
        owners, places = np.repeat(rows, sizes[rows]), grouping.ranges(np.zeros_like(rows), sizes[rows])
        found = {name: array.take(owners) for name, array in shared.items()}
        for name, array in lists.items():
            lengths = columns.filled(pc.list_value_length(array), 0).astype(np.int64)
            starts = np.cumsum(lengths) - lengths
            found[name] = array.flatten().take(pa.array(starts[owners] + places, mask=lengths[owners] == 0))
        if (position := settings.source("exposures", "position")) not in lists:
            found[position] = pa.array(places + settings.first_position)
        yield replace(records, table=pa.table(found), rows=records.rows[owners])


def is_named(items: pa.Array, column: pa.Array, spelling: Spelling) -> np.ndarray:
    """1 where a row's item is among the ids that its column holds, else 0."""
    lists = as_lists(column, spelling.settings.list_separator)
    named = tidy(convert(lists.flatten(), pa.string(), spelling), is_id=True).cast(pa.string())
    owners = grouping.owners_of(columns.filled(pc.list_value_length(lists), 0))
    found = columns.filled(pc.equal(named, items.take(owners).cast(pa.string())), False)
    return np.minimum(np.bincount(owners, found, len(items)), 1.0)


def outcome_events(
    exposures: pa.Table, amounts: Mapping[str, np.ndarray], values: Mapping[str, np.ndarray], windows: Mapping[str, int]
) -> tuple[pa.Table, np.ndarray]:
    """An event for each positive amount, at its exposure's time but known only once its window has closed.

    Also gives each event's exposure.
    """
    names = list(amounts)
    kind, rows = np.nonzero(np.stack([amounts[name] for name in names]) > 0)
    own = [name for name in ("session_id", "request_id", "item_id", "ts") if name in exposures.column_names]
    events = exposures.select(own).take(rows)
    closes = columns.micros(events["ts"]) + np.array([windows[name] for name in names])[kind]
    added = {
        "event_type": columns.to_arrow(columns.Coded(kind.astype(np.int32), pa.array(names))),
        "value": pa.array(np.stack([values[name] for name in names])[kind, rows], from_pandas=True),
        "available_at": columns.timestamps(np.maximum(closes, tables.known_at(exposures)[rows])),
    }
    return pa.table(dict(zip(own, events.columns, strict=True)) | added), rows
