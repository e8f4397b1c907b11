"""Says whether a difference between serving and training comes of a record that serving could not have had."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, files, tables
from rankmill.features import Feature
from rankmill.features.engine.lookup import LIVE, SESSION, Lookup
from rankmill.steps.selection import Selection
from rankmill.store import Table
from rankmill.times import DAY, days_between

_DAYS_BACK = 3  # in which a change can lie that a snapshot lacks

Timed = dict[str, list[tuple[int, int]]]  # by id: each record's time, and when it became known


def advice(feature: Feature) -> str:
    live = [one for one in _lookups(feature) if one.clock.refresh == LIVE and not _is_attribute(one)]
    if any(SESSION not in one.by or one.measure.source.kind == "grades" for one in live):
        return ' Serving has live records only of the request\'s own session: give it a refresh such as "1h".'
    if live:
        return f" Each request must carry all of its session's {live[0].measure.source.kind}, as they are logged."
    return " Check what requests carry, and that a record which arrives late has an available_at that says so."


class Causes:
    def __init__(self, clean: Mapping[str, Table], logged: pa.Table, lists: Selection) -> None:
        """`logged` has the sampled sessions' exposures. The other tables are read only if something differs."""
        self._clean, self._logged = clean, logged
        self._days = days_between(lists.start - _DAYS_BACK * DAY, lists.end + DAY)
        self._cause = cache(self._of)

    def of_row(self, feature: Feature, asked: Sequence[tuple[str, int, int]], row: int) -> str | None:
        """`asked` has each row's session, its time, and its snapshot's cutoff."""
        return self._cause(feature, *asked[row])

    def _of(self, feature: Feature, session: str, time: int, snapshot_until: int) -> str | None:
        for lookup in _lookups(feature):
            kind = lookup.measure.source.kind
            if lookup.clock.refresh != LIVE:
                if lookup.clock.cutoffs(time) > snapshot_until:
                    return "the snapshot was older than the feature's cutoff"
            elif _is_attribute(lookup):
                changes = (one for key in self._seen[kind][session] for one in self._changes[kind].get(key, ()))
                if any(ts < time and known >= min(snapshot_until, time) for ts, known in changes):
                    return f"one of the {kind} had changed since the snapshot"
            elif kind == "events" and any(ts < time <= known for ts, known in self._events.get(session, ())):
                return "one of the session's events had not yet reached the log"
        return None

    @cached_property
    def _session_events(self) -> pa.Table:
        return self._read("events", "session_id", self._logged["session_id"], "item_id")

    @cached_property
    def _events(self) -> Timed:
        return _timed(self._session_events, "session_id")

    @cached_property
    def _seen(self) -> dict[str, dict[str, set[str]]]:
        """By log and session, the items and users that its features can have read."""
        seen: dict[str, dict[str, set[str]]] = {log: defaultdict(set) for log in tables.ENTITY_KEY}
        for log, rows in (("items", self._logged), ("items", self._session_events), ("users", self._logged)):
            for session, key in zip(
                rows["session_id"].to_pylist(), rows[tables.ENTITY_KEY[log]].to_pylist(), strict=True
            ):
                seen[log][session].add(key)
        return seen

    @cached_property
    def _changes(self) -> dict[str, Timed]:
        ids = {log: pa.array(set().union(*seen.values()), pa.string()) for log, seen in self._seen.items()}
        return {log: _timed(self._read(log, key, ids[log]), key) for log, key in tables.ENTITY_KEY.items()}

    def _read(self, log: str, key: str, wanted: pa.Array, *more: str) -> pa.Table:
        schema = pa.schema(
            dict.fromkeys((key, *more), pa.string()) | dict.fromkeys(("ts", "available_at"), columns.TIMESTAMP)
        )
        parts = (files.read_parquet([part.url], schema) for part in self._clean[log].parts(self._days))
        found = (rows.filter(pc.is_in(rows[key], pc.unique(wanted))).cast(schema) for rows in parts)
        return pa.concat_tables([schema.empty_table(), *found])


def _timed(rows: pa.Table, key: str) -> Timed:
    found: Timed = defaultdict(list)
    times = columns.micros(rows["ts"]).tolist(), tables.known_at(rows).tolist()
    for name, ts, known in zip(rows[key].to_pylist(), *times, strict=True):
        found[name].append((ts, known))
    return found


def _is_attribute(lookup: Lookup) -> bool:
    return lookup.measure.source.kind in tables.ENTITY_KEY


@cache
def _lookups(feature: Feature) -> list[Lookup]:
    """Those that serving evaluates: on the list, and on the session's records that the request carries."""
    found = [node for node in feature.row_walk() if isinstance(node, Lookup)]
    live = (one for one in found if one.clock.refresh == LIVE and not _is_attribute(one))
    return found + [inner for one in live for part in one.record_inputs() for inner in _lookups(part)]
