"""A checked request, whose columns are converted as they are asked for."""

import os
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rankmill import columns, tables
from rankmill.columns import Column
from rankmill.errors import RequestError
from rankmill.serve.schema import MOST_COLUMNS, Candidate, Event, RerankRequest, checked
from rankmill.serve.values import Converter
from rankmill.times import DAY

_column_name = lru_cache(4096)(tables.column_name)
_CHECKED = {*RerankRequest.__annotations__, *Candidate.__annotations__, *Event.__annotations__}
_KIND = {"events": "event_type", "exposures": "position"}
_LATEST = 200 * 365 * DAY


class Request:
    def __init__(self, given: object, converter: Converter) -> None:
        own = checked(given)
        self._converter = converter
        self.candidates: list[dict[str, Any]] = own.pop("candidates")
        self.records = {log: found for log in ("events", "exposures") if (found := own.pop(log, None)) is not None}
        self.shown: int | None = own.pop("shown", None)
        self.log: bool = own.pop("log", True)
        ts = own.pop("ts", None)
        self.time = time.time_ns() // 1000 if ts is None else converter.time(ts, "ts")
        if not 0 <= self.time < _LATEST:
            raise RequestError("ts: it must be from 1970 to 2169")
        self.names = _tidy(self.candidates)
        _tidy([own])
        self.context = {name: value for name, value in own.items() if value is not None}
        self.context.setdefault("request_id", os.urandom(16).hex())

        self.ids: list[str] = [*map(itemgetter("item_id"), self.candidates)]
        if not all(map(str.strip, self.ids)):  # several times as quick as a pattern in the schema
            raise RequestError(f"candidates[{[*map(str.strip, self.ids)].index('')}].item_id: it is blank")
        scores = np.array([*map(dict.get, self.candidates, repeat("upstream_score"))], np.float64)
        self.upstream = (-scores).argsort(kind="stable")
        self.repeats = len(self.ids) - len(set(self.ids))
        if self.repeats:  # as from two retrievers: the one with the better upstream score stands
            best = {self.ids[row]: self.candidates[row] for row in self.upstream[::-1]}
            order = dict.fromkeys(self.ids[row] for row in self.upstream)
            self.ids, self.candidates, self.upstream = [*order], [best[item] for item in order], np.arange(len(order))
        self.offered = len(self.ids)

    @property
    def user(self) -> str:
        return self.context.get("user_id", "").strip() or self.context["session_id"]

    def bring_in(self, items: Iterable[str]) -> None:
        for item in items:
            if item not in self.ids:
                self.upstream = np.concatenate((self.upstream, [len(self.ids)]))
                self.ids.append(item)
                self.candidates.append({"item_id": item})

    def values(self, name: str) -> list[Any]:
        """The candidates' own, or else the list's."""
        return [*map(dict.get, self.candidates, repeat(name), repeat(self.context.get(name)))]

    def column(self, name: str, kind: pa.DataType | None) -> Column:
        """With no `kind`, the values decide."""
        if name in self.names or name == "item_id":
            return self._converter.column(
                self.ids if name == "item_id" else self.values(name), kind, f"candidates[{{}}].{name}"
            )
        return self._converter.constant(self.context.get(name), len(self.ids), kind, name)

    def history(self, log: str, since: int = 0) -> "History":
        """The session's events or exposures that became known from `since` on. One that is there twice counts once."""
        names = _tidy(self.records[log])
        timed: dict[tuple[Any, ...], tuple[int, int, dict[str, Any]]] = {}
        for number, record in enumerate(self.records[log]):
            ts = known = self._converter.time(record["ts"], f"{log}[{number}].ts")
            if record.get("available_at") is not None:
                known = max(ts, self._converter.time(record["available_at"], f"{log}[{number}].available_at"))
            if log == "events":
                record["event_type"] = record["event_type"].strip().lower()
            if known >= since:
                details = record.get(_KIND[log]), str(record.get("value")), str(record.get("request_id"))
                timed.setdefault((ts, record["item_id"], *details), (ts, known, record))
        times = np.array([row[:2] for row in timed.values()], np.int64).reshape(-1, 2).T.copy()
        records = [row[2] for row in timed.values()]

        def column(name: str, kind: pa.DataType | None) -> Column:
            if name == "ts":
                return columns.from_arrow(columns.timestamps(times[0]))
            # These belong to the session. Any other column, such as the query, is the record's own or null.
            common = self.context.get(name) if name in ("session_id", "user_id", "device") else None
            if name not in names or name == "session_id":
                return self._converter.constant(common, len(records), kind, name)
            return self._converter.column([record.get(name, common) for record in records], kind, f"{log}: {name}")

        return History(times[0], times[1], [record["item_id"] for record in records], column)


class History(NamedTuple):
    ts: np.ndarray
    known: np.ndarray
    items: list[str]
    column: Callable[[str, pa.DataType | None], Column]


def _tidy(records: list[dict[str, Any]]) -> set[str]:
    """Gives the records' columns, after renaming any as ingest would."""
    names = set().union(*records)
    if len(names) > MOST_COLUMNS:
        raise RequestError(f"the request has {len(names):,} different columns, and the limit is {MOST_COLUMNS}", 413)
    for name in [name for name in names if _column_name(name[:200]) != name]:
        names.remove(name)
        names.add(tidy := _column_name(name[:200]))
        if tidy in _CHECKED:
            raise RequestError(f"{name[:200]!r}: write it as {tidy}")
        for record in records:
            if name in record:
                record.setdefault(tidy, record.pop(name))
    return names
