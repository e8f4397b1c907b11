"""Credits events to exposures, and grades each exposure by its events."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, grouping, tables
from rankmill.config.logs import LabelSettings
from rankmill.times import DAY, NEVER

_NOT_LENT = {"position", "shown", "randomized", *tables.REQUIRED["events"], "value", "available_at", *tables.LANDING}


def distinct_events(events: pa.Table) -> np.ndarray:
    """True for each event, except for further deliveries of the same one."""
    names = ("session_id", "item_id", "event_type", "request_id")
    keys, examples = grouping.dense_ids(*(tables.optional_text(events, name).codes for name in names))
    ts, value = columns.micros(events["ts"]), _values(events).view(np.int64)
    order, _ = grouping.sort_within(
        keys, len(examples), ts, value, tables.known_at(events), columns.micros(events["row_hash"])
    )
    distinct = np.empty(len(events), np.bool_)
    distinct[order] = grouping.changes(keys[order], ts[order], value[order])
    return distinct


def credit(events: pa.Table, exposures: pa.Table, settings: LabelSettings) -> np.ndarray:
    """For each event, the row of the latest exposure of its item in its session within its window, or -1.

    An event that names a request credits that request's exposure, if that is within the window too.
    """
    kinds = columns.text(events["event_type"])
    windows = [settings.events[kind].window if kind in settings.events else DAY for kind in kinds.values.to_pylist()]
    oldest = columns.micros(events["ts"]) - kinds.spread(np.array(windows, np.int64), 0)
    credited = _latest(events, exposures, ("session_id", "item_id"), oldest)
    if "request_id" in events.schema.names and "request_id" in exposures.schema.names:
        requested = _latest(events, exposures, ("session_id", "item_id", "request_id"), oldest)
        credited = np.where(
            (requested >= 0) & columns.filled(events["request_id"].is_valid(), False), requested, credited
        )
    return credited


def _latest(events: pa.Table, exposures: pa.Table, names: tuple[str, ...], oldest: np.ndarray) -> np.ndarray:
    both = (columns.concat([columns.from_arrow(rows[name]) for rows in (exposures, events)]) for name in names)
    keys, examples = grouping.dense_ids(*(columns.text(column).codes for column in both))
    exposure_keys, event_keys = keys[: len(exposures)], keys[len(exposures) :]
    asked = np.zeros(len(examples), np.bool_)
    asked[event_keys] = True
    rows = np.flatnonzero(asked[exposure_keys] & tables.flag(exposures, "shown", True))
    ts = columns.micros(exposures["ts"])

    def merged(exposure_values: np.ndarray, event_values: np.ndarray | int = 0) -> np.ndarray:
        return np.concatenate([exposure_values[rows], np.broadcast_to(event_values, len(events))])

    # At one time, the topmost exposure sorts last, and events sort after it.
    upward = -columns.filled(exposures["position"], 0).astype(np.int64)
    ties = merged(upward), merged(-tables.known_at(exposures)), merged(~columns.micros(exposures["row_hash"]))
    order, _ = grouping.sort_within(
        merged(exposure_keys, event_keys), len(examples), merged(ts, columns.micros(events["ts"])), *ties
    )
    is_event = order >= len(rows)
    before = np.maximum.accumulate(np.where(is_event, -1, np.arange(len(order))))[is_event]
    event, found = order[is_event][before >= 0] - len(rows), rows[order[before[before >= 0]]]
    matches = (exposure_keys[found] == event_keys[event]) & (ts[found] >= oldest[event])
    credited = np.full(len(events), -1)
    credited[event[matches]] = found[matches]
    return credited


def label(events: pa.Table, credited: np.ndarray, rows: int, settings: LabelSettings) -> dict[str, pa.Array]:
    """The label columns of `rows` exposures, given the one that each event credits."""
    kinds, value, known = columns.text(events["event_type"]), _values(events), tables.known_at(events)
    grades = np.zeros(len(events), np.int8)
    for code, kind in enumerate(kinds.values.to_pylist()):
        if rule := settings.events.get(kind):
            enough = True if rule.min_value is None else value >= rule.min_value
            grades[(kinds.codes == code) & enough & (credited >= 0)] = rule.grade

    labels, found = np.zeros(rows, np.int8), {}
    for grade in range(1, settings.top_grade + 1):
        first = np.full(rows, NEVER)
        np.minimum.at(first, credited[grades == grade], known[grades == grade])
        labels[first < NEVER] = grade
        found[tables.grade_column(grade)] = columns.timestamps(first, first == NEVER)
    orders = np.flatnonzero(grades == settings.top_grade)
    orders = orders[known[orders] == first[credited[orders]]]
    order_value = np.full(rows, np.nan)
    np.fmax.at(order_value, credited[orders], value[orders])
    return {"label": pa.array(labels), "order_value": pa.array(order_value, from_pandas=True)} | found


def lent_columns(exposures: pa.Schema, events: pa.Schema) -> list[pa.Field]:
    """What an event that lacks them takes from its exposure."""
    return [
        field
        for field in exposures
        if field.name not in _NOT_LENT
        and not pa.types.is_list(field.type)
        and (field.name not in events.names or events.field(field.name).type == field.type)
    ]


def with_context(events: pa.Table, exposures: pa.Table, credited: np.ndarray) -> pa.Table:
    rows = pa.array(credited, mask=credited < 0)
    found = dict(zip(events.column_names, events.columns, strict=True))
    for field in lent_columns(exposures.schema, events.schema):
        lent = exposures[field.name].take(rows)
        if field.name in found and field.type == columns.TEXT:
            both = columns.text(columns.concat([columns.from_arrow(found[field.name]), columns.from_arrow(lent)]))
            own, other = np.split(both.codes, 2)
            lent = columns.to_arrow(columns.Coded(np.where(own < 0, other, own), both.values))
        elif field.name in found:
            lent = pc.coalesce(found[field.name], lent)
        found[field.name] = lent
    return pa.table(found | {"credited_at": columns.timestamps(tables.known_at(exposures)).take(rows)})


def _values(events: pa.Table) -> np.ndarray:
    return columns.filled(events["value"], np.nan) if "value" in events.schema.names else np.full(len(events), np.nan)
