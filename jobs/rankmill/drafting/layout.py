"""Drafts the `[logs]` table from raw records: their shape, their columns' meanings, and how values are spelled."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, tables
from rankmill.config.logs import LogSettings
from rankmill.drafting import names
from rankmill.drafting.labels import kind_of
from rankmill.drafting.mapping import Mapper, is_time, share
from rankmill.drafting.outcomes import draft_outcomes
from rankmill.errors import ConfigError
from rankmill.logs import dates, shapes
from rankmill.logs.numbers import Ambiguous, matches
from rankmill.logs.raw import Records
from rankmill.logs.values import Spelling, as_lists, convert, is_list, is_string, some_words

_IMPRESSIONS = {
    "impression",
    "impressions",
    "exposure",
    "shown",
    "show",
    "display",
    "served",
    "item_impression",
    "曝光",
}
_OPTIONAL = ("query", "device", "randomized", "upstream_score", "upstream_version", "available_at")


class Layout:
    """Adds to `logs`, which starts as the locations and what the user has set, and never overrules that."""

    def __init__(self, logs: dict[str, Any], raw: Mapping[str, Records]) -> None:
        self.logs, self.raw = logs, dict(raw)
        self.assumed: list[str] = []
        self.mappers = {log: self._mapper(log) for log in raw}

    @property
    def settings(self) -> LogSettings:
        return LogSettings.model_validate(self.logs)

    def draft(self) -> None:
        self._spelling()
        if self.settings.format == "table":
            self._split_stream()
            self._exposures()
            self._events()
            self._keys()
        else:
            self.mappers["exposures"].guess("query")
            self.mappers["exposures"].guess("upstream_score")
        for log in tables.ENTITY_KEY.keys() & self.mappers.keys():
            self.mappers[log].map_entities()
        self._record_names()
        rows = self._exposure_rows()
        self._first_position(rows)
        if self.settings.format == "table" and "events" not in self.raw:
            self._outcomes(rows)
        for log, records in (self.raw | {"exposures": rows}).items():
            if log != "events":
                self._separated_lists(log, records)
        self.assumed += [
            f"{log}: " + ", ".join(f"{source} is {name}" for name, source in renames.items() if name != source)
            for log, renames in self.logs.get("columns", {}).items()
        ]

    def _mapper(self, log: str) -> Mapper:
        return Mapper(log, self.raw[log].table, self.logs.get("columns", {}).get(log, {}))

    def _record_names(self) -> None:
        if renames := {log: found for log, mapper in self.mappers.items() if (found := mapper.renames())}:
            self.logs["columns"] = renames

    def _spelling(self) -> None:
        """What today's files show is written down, for later files that do not show it."""
        orders = set()
        for records in self.raw.values():
            for column in records.table.columns:
                if is_string(column.type) and is_time(column):
                    with suppress(Ambiguous):
                        orders.add(dates.date_order(column.cast(pa.string()).unique().drop_null()))
        if len(orders := orders - {None}) == 1 and "date_order" not in self.logs:
            self.logs["date_order"] = order = orders.pop()
            self.assumed.append(f"dates give the {'day' if order == 'dmy' else 'month'} first")
        marks = {records.decimal for records in self.raw.values() if not records.typed} - {None}
        if marks == {","} and "decimal" not in self.logs:
            self.logs["decimal"] = ","
            self.assumed.append("numbers have a decimal comma")

    def _split_stream(self) -> None:
        """One file may hold impressions and events alike, told apart by a type."""
        if "events" in self.raw or "outcomes" in self.logs:
            return
        stream = Mapper("events", self.raw["exposures"].table, self.logs.get("columns", {}).get("events", {}))
        if not (column := stream.guess("event_type")):
            return
        kinds = {kind.strip().lower() for kind in stream.table[column].cast(pa.string()).unique().to_pylist() if kind}
        if shown := self.logs.get("exposure_types") or sorted(kinds & _IMPRESSIONS):
            self.logs["exposure_types"] = shown
            self.raw["events"], self.mappers["events"] = self.raw["exposures"], stream
            self.assumed.append(f"rows whose {column} is {' or '.join(shown)} are exposures, and the others events")

    def _exposures(self) -> None:
        mapper = self.mappers["exposures"]
        items = mapper.require("item_id")
        if not self._is_row_per_list(items):
            mapper.require("position")
        elif (position := mapper.guess("position")) and not is_list(mapper.table[position].type):
            del mapper.found["position"]
        mapper.require("ts")
        for name in _OPTIONAL:
            mapper.guess(name)

    def _is_row_per_list(self, items: str) -> bool:
        table = self.raw["exposures"].table
        if not is_list(table[items].type) and items not in self.settings.per_item:
            if self.mappers["exposures"].guess("position") and not _separator(table[items], "|"):
                return False
            if not (separator := _separator(table[items], "|,; ")):
                return False
            self.logs.setdefault("list_separator", "|" if separator == "[" else separator)
        separator, outer = self.settings.list_separator, items.partition(".")[0] + "."

        def lengths(name: str) -> np.ndarray:
            return columns.filled(pc.list_value_length(as_lists(columns.whole(table[name]), separator)), 0)

        sizes = lengths(items)
        lists = [name for name in table.column_names if is_list(table[name].type) or is_string(table[name].type)]
        lists = [
            name for name in lists if not (is_list(table[name].type) and (name == items or name.startswith(outer)))
        ]
        if parallel := [name for name in lists if sizes.max() > 1 and np.mean(lengths(name) == sizes) > 0.95]:
            self.logs.setdefault("per_item", parallel)
        self.assumed.append(f"each record is a list, with its items in {items}")
        return True

    def _events(self) -> None:
        if mapper := self.mappers.get("events"):
            if self.logs.get("events_by_type") and not self.logs.get("events"):
                mapper.found.setdefault("event_type", "event_type")
            for name in ("item_id", "ts", "event_type"):
                mapper.require(name)
            mapper.guess("value")
            mapper.guess("available_at")

    def _keys(self) -> None:
        """Events find their exposures by session, so that must be a key which both logs have."""
        mappers = [self.mappers[log] for log in ("exposures", "events") if log in self.mappers]
        keys = ("session_id", "request_id", "user_id")
        have = [{key for key in keys if mapper.guess(key)} for mapper in mappers]
        exposures = mappers[0]
        if (request := exposures.found.get("request_id", "request_id")) != "request_id":
            ids, items = (exposures.table[name] for name in (request, exposures.found["item_id"]))
            if "per_item" not in self.logs and not is_list(items.type) and len(ids.unique()) > 0.9 * len(ids) > 10:
                for mapper, own in zip(mappers, have, strict=True):  # an id of each row, not of its list
                    mapper.found.pop("request_id", None)
                    own.discard("request_id")
        shared = [key for key in ("session_id", "user_id", "request_id") if all(key in own for own in have)]
        # A user can stand for a session only if nearly every row has one.
        shared.sort(key=lambda key: exposures.table[exposures.found[key]].null_count > 0.01 * len(exposures.table))
        if not shared:
            lacking = next((m for m in mappers if "session_id" not in m.found), exposures)
            raise lacking.question("session_id", "no name says so")
        if shared[0] != "session_id" and "session_id" not in self.logs.get("columns", {}).get("exposures", {}):
            for mapper in mappers:
                mapper.found["session_id"] = mapper.found[shared[0]]

    def _exposure_rows(self) -> Records:
        raw = self.raw["exposures"]
        found = [part for part in shapes.reshape(raw, self.settings) if part.log == "exposures" and not part.reason]
        if not found:
            raise ConfigError("the sample has no record with an item in it")
        return replace(found[0], table=found[0].table.combine_chunks())

    def _first_position(self, rows: Records) -> None:
        if (source := self.settings.source("exposures", "position")) not in rows.table.column_names:
            return
        spelling = Spelling(self.settings, rows.typed, rows.decimal)
        positions = columns.filled(convert(columns.whole(rows.table[source]), pa.int32(), spelling), -1)
        if "first_position" not in self.logs and np.sum(positions == 0) > np.sum(positions == 1) / 4:
            self.logs["first_position"] = 0
            self.assumed.append("positions count from 0")

    def _outcomes(self, rows: Records) -> None:
        mapper, spelling = self.mappers["exposures"], Spelling(self.settings, rows.typed, rows.decimal)
        items = convert(columns.whole(rows.table[mapper.found["item_id"]]), pa.string(), spelling)
        free = rows.table.drop_columns(list({*mapper.found.values()} & {*rows.table.column_names}))
        if not self.logs.setdefault("outcomes", draft_outcomes(free, items, spelling)):
            raise ConfigError(
                "what did users respond to? There is no events log, and no column's name says that it is an outcome; "
                f"the columns are {', '.join(free.column_names)[:2000]}. "
                "Name one with --set logs.outcomes.click=COLUMN, or a log of events with --set logs.events=PATH"
            )
        for event, outcome in self.settings.outcomes.items():
            if outcome.column not in rows.table.column_names:
                raise ConfigError(f"logs.outcomes.{event} names {outcome.column}, which the exposures do not have")
            what = "outcome" if kind_of(event) is None else event
            worth = f", worth {outcome.value}" if outcome.value else ""
            self.assumed.append(f"{outcome.column} marks each {what}{worth}, known once its window has closed")

    def _separated_lists(self, log: str, records: Records) -> None:
        """Text like `comedy|drama` is a list of tags."""
        taken = {*self.mappers[log].found.values(), *self.settings.outcome_columns, *tables.OPTIONAL[log]}
        for name in set(records.table.column_names) - taken:
            column, plural = records.table[name], names.words(name)[-1:] in (["tags"], ["genres"], ["categories"])
            separator = _separator(column, "|;," if plural else "|", 0.2)
            if separator and separator != "[" and self.logs.get("list_separator", separator) == separator:
                parts = as_lists(some_words(columns.whole(column)), separator).flatten()
                if len(parts.unique()) < 0.7 * len(parts) and "title" not in name:
                    self.logs["list_separator"] = separator
                    self.logs.setdefault("types", {}).setdefault(log, {}).setdefault(name, "list")


def _separator(column: pa.ChunkedArray, choices: str, least: float = 0.5) -> str | None:
    """What a column of text has between its values, or `[` if they are in brackets."""
    if not is_string(column.type):
        return None
    words = some_words(columns.whole(column))
    if share(matches(words, r"(?s)^\s*\[.*\]\s*$")) > 0.9:
        return "["
    return next((mark for mark in choices if share(pc.match_substring(words, mark)) > least), None)
