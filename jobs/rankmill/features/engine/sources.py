"""The records that windowed features read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pyarrow as pa

from rankmill import columns, grouping, tables
from rankmill.columns import Coded
from rankmill.features.engine.frame import Answerer, Frame
from rankmill.features.engine.node import Node
from rankmill.times import NEVER

if TYPE_CHECKING:
    from rankmill.features.engine.plan import Plan

TABLE_OF = {
    "exposures": "exposures",
    "grades": "exposures",
    "events": "events",
    "items": "items",
    "catalogue": "items",
    "users": "users",
}
# What is read from each kind of record, beside the columns that features name.
ALWAYS_READ = {
    *("ts", "available_at", "list_id", "list_ts", "shown", "credited_at", "event_type"),
    *(tables.grade_column(grade) for grade in range(1, 31)),
}
# An event's other columns may come from its exposure, and are then known only once that is.
EVENT_OWN = {"session_id", "item_id", "event_type", "ts", "value"}


class Records(NamedTuple):
    frame: Frame
    rows: np.ndarray  # each record's row of the frame
    ts: np.ndarray
    known: np.ndarray
    signs: np.ndarray | None = None  # -1 where a record takes back an earlier one

    def where(self, keep: np.ndarray) -> "Records":
        if keep.all():
            return self
        chosen = np.flatnonzero(keep)
        signs = None if self.signs is None else self.signs[chosen]
        return Records(self.frame, self.rows[chosen], self.ts[chosen], self.known[chosen], signs)


class Source(Node):
    kind: str
    event_types: tuple[str, ...] = ()
    min_value: float | None = None
    curve: tuple[float, ...] = ()

    def keeps(self, records: Records) -> np.ndarray:
        frame = records.frame
        if self.event_types:
            keep = columns.mapped(cast(Coded, frame.column("event_type")), self.event_types, self._names, False)[
                records.rows
            ]
        else:
            keep = np.ones(len(records.rows), np.bool_)
        if self.min_value is not None:
            keep &= columns.numbers(frame.column("value"))[records.rows] >= self.min_value
        return keep

    def _names(self, kinds: pa.Array) -> np.ndarray:
        return np.array([kind in self.event_types for kind in kinds.to_pylist()], np.bool_)

    def weights(self, records: Records) -> np.ndarray | None:
        """What each record counts for, where that is not 1."""
        if not self.curve:
            return None
        positions = columns.numbers(records.frame.column("position"))[records.rows].astype(np.int64)
        return np.array(self.curve)[np.minimum(positions, len(self.curve)) - 1]

    def reads(self) -> set[str]:
        return {*(["position"] if self.curve else []), *(["value"] if self.min_value is not None else [])}

    def describe(self) -> str:
        named = "examinations" if self.curve else "|".join(self.event_types) or self.kind
        return named if self.min_value is None else f"{named} of {self.min_value:g} or more"


def frame_of(kind: str, rows: pa.Table, plan: "Plan", answerer: Answerer) -> Frame:
    """Keys and values are computed as of each record's own time, and for an exposure as of its list's."""
    if kind != "catalogue":
        time = columns.micros(rows["list_ts" if TABLE_OF[kind] == "exposures" else "ts"])
        return Frame(TABLE_OF[kind], rows, time, plan, answerer)
    # Each change of an item is seen twice: just before it became known, and just after.
    ids, known = columns.text(rows["item_id"]), tables.known_at(rows)
    _, changes = grouping.dense_ids(ids.codes, np.unique(known, return_inverse=True)[1])
    twice = rows.select(["item_id"]).take(np.tile(changes, 2))
    return Frame("items", twice, np.concatenate([known[changes], known[changes] + 1]), plan, answerer)


def records_of(kind: str, frame: Frame, *, borrows: bool) -> Records:
    everything = np.arange(len(frame))
    if kind == "catalogue":
        signs = np.repeat([-1, 1], len(frame) // 2)
        known = frame.time - (signs > 0)
        return Records(frame, everything, known, known, signs)
    if frame.known is not None:
        return Records(frame, everything, *frame.known)
    records = Records(frame, everything, columns.micros(frame.rows["ts"]), tables.known_at(frame.rows))
    if kind == "events" and borrows:
        return records._replace(known=np.maximum(records.known, columns.micros(frame.rows["credited_at"])))
    if kind == "grades":  # a record for each step up, so that a row's records sum to its label at any time
        times = tables.grade_times(frame.rows)
        grades, rows = np.nonzero(times < NEVER)
        return Records(frame, rows, records.ts[rows], np.maximum(records.known[rows], times[grades, rows]))
    return records.where(tables.flag(frame.rows, "shown", True)) if kind == "exposures" else records


def exposures() -> Source:
    """Every item shown."""
    return Source("exposures")


def events(*event_types: str, min_value: float | None = None) -> Source:
    """Events of these types, or of any type. `min_value` keeps, say, only long dwells."""
    if not all(isinstance(kind, str) for kind in event_types):
        raise TypeError('name each event type by itself, like f.events("cart", "order")')
    kinds = tuple(sorted({kind.strip().lower() for kind in event_types}))
    return Source("events", kinds, None if min_value is None else float(min_value))


def examinations(curve: Sequence[float]) -> Source:
    """Exposures, each counting for the chance that its position is looked at. The curve's last value holds on."""
    if not len(curve) or not all(0 < chance < np.inf for chance in curve):
        raise ValueError("the curve needs a positive chance for position 1, 2, 3 and so on")
    return Source("exposures", curve=tuple(map(float, curve)))
