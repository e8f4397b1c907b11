"""Puts a log's records into the contract's names and types, and sets aside those that cannot be used."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, tables
from rankmill.columns import TIMESTAMP
from rankmill.config.logs import LabelSettings, Log, LogSettings
from rankmill.errors import InputError
from rankmill.logs import shapes
from rankmill.logs.numbers import Ambiguous
from rankmill.logs.raw import Records
from rankmill.logs.values import KINDS, Spelling, convert, infer, is_blank, is_list, is_string, lists_like, tidy
from rankmill.times import DAY

_WANTED = {TIMESTAMP: "a time", pa.bool_(): "true or false", pa.int32(): "a whole number", pa.float64(): "a number"}
_IDS = ("session_id", "request_id", "item_id", "user_id")
_QUOTED_TEXT, _QUOTED_ELEMENTS = 1_000, 100  # of each value, in a quarantined record


@dataclass(frozen=True)
class Reading:
    """All that decides how a file is read."""

    settings: LogSettings
    labels: LabelSettings
    # By log and column: the types that other files have settled, where `logs.types` names none.
    types: Mapping[tuple[str, str], pa.DataType] = field(default_factory=dict)

    @property
    def outcome_windows(self) -> dict[str, int]:
        rules = self.labels.events
        return {name: rules[name].window if name in rules else DAY for name in self.settings.outcomes}


class Normalized(NamedTuple):
    given: Records  # a row for each of the table's
    table: pa.Table  # every row, usable or not
    reasons: columns.Coded  # why a row is unusable; null for the rest


def normalize(records: Records, reading: Reading, file: str) -> Iterator[Normalized]:
    try:
        for shaped in [records] if records.reason else shapes.reshape(records, reading.settings):
            if shaped.reason:
                everyone = columns.Coded(np.zeros(len(shaped.rows), np.int32), pa.array([shaped.reason]))
                yield Normalized(shaped, pa.table({"ts": pa.nulls(len(shaped.rows), TIMESTAMP)}), everyone)
            else:
                yield from _Conversion(shaped, reading, file).run()
    except TypeError as error:
        raise InputError(f"{file}: {error}") from None


class _Conversion:
    def __init__(self, records: Records, reading: Reading, file: str) -> None:
        self.records, self.reading, self.file = records, reading, file
        self.log, self.settings = cast(Log, records.log), reading.settings
        self.spelling = Spelling(self.settings, records.typed, records.decimal)
        self.given = dict(zip(records.table.column_names, map(columns.whole, records.table.columns), strict=True))
        self.faults: dict[str, np.ndarray] = {}

    def run(self) -> Iterator[Normalized]:
        contract = tables.REQUIRED[self.log] | tables.OPTIONAL[self.log]
        found: dict[str, pa.Array] = {}
        for name, array in self._named().items():
            if name in contract:
                found[name] = self._converted(name, array, contract[name])
            elif (other := self._other(name, array)) is not None:
                found[name] = other
        self._complete(found)
        amounts, values = self._outcomes(found) if self.log == "exposures" else ({}, {})

        order = np.arange(len(self.faults), dtype=np.int32)
        first_fault = np.select(list(self.faults.values()), order, np.int32(-1))
        table = pa.table(found)
        yield Normalized(self.records, table, columns.Coded(first_fault, pa.array(list(self.faults))))
        if amounts:
            amounts = {name: np.where(first_fault < 0, amount, 0) for name, amount in amounts.items()}
            events, rows = shapes.outcome_events(table, amounts, values, self.reading.outcome_windows)
            sound = columns.Coded(np.full(len(rows), -1, np.int32), pa.array([], pa.string()))
            yield Normalized(
                replace(self.records, log="events", table=events, rows=self.records.rows[rows]), events, sound
            )

    def _named(self) -> dict[str, pa.Array]:
        sources = self.settings.columns.get(self.log, {})
        used = {*sources.values(), *(self.settings.outcome_columns if self.log == "exposures" else ())}
        named = {name: self.given[source] for name, source in sources.items() if source in self.given}
        for name, column in self.given.items():
            if name not in used:
                named[f"logged_{name}" if name in named or name in tables.RESERVED else name] = column
        for name in tables.REQUIRED[self.log]:
            if name not in named and not self.records.complete:
                named[name] = pa.nulls(len(self.records.rows), pa.string())
            elif name not in named:
                raise InputError(
                    f"{self.file}: {self.log} need a column {sources.get(name, name)}, and the file has "
                    f"{', '.join(self.given)[:2000]}. "
                    f'If it goes by another name, set logs.columns.{self.log}.{name} = "that name"'
                )
        return named

    def _other(self, name: str, array: pa.Array) -> pa.Array | None:
        chosen = self.settings.types.get(self.log, {}).get(name)
        if chosen == "ignore" or array.null_count == len(array):  # an empty column's type means nothing
            return None
        wanted = (
            KINDS.get(chosen or "") or self.reading.types.get((self.log, name)) or infer(array, name, self.spelling)
        )
        if wanted is None:
            return None
        converted = self._converted(name, array, wanted, f" (logs.types.{self.log} can change its type)")
        return converted if converted.null_count < len(converted) else None

    def _converted(self, name: str, array: pa.Array, wanted: pa.DataType, advice: str = "") -> pa.Array:
        try:
            converted = convert(array, wanted, self.spelling)
            # A query is kept to the letter, since serving is given the same text.
            if wanted == pa.string() and not self.records.typed and name != "query":
                converted = tidy(converted, is_id=name in _IDS)
        except Ambiguous as doubt:
            at = (
                0
                if is_list(array.type)
                else pc.index(pc.match_substring(array.cast(pa.string()), doubt.value), True).as_py()
            )
            raise InputError(f"{self.file}, row {self.records.rows[at]}, column {name}: {doubt}") from None
        except (TypeError, pa.ArrowException) as error:
            raise InputError(f"{self.file}: column {name} cannot be used: {error}{advice}") from None
        if wanted != pa.string() and converted.null_count > array.null_count:
            lost = columns.filled(converted.is_null(), True).copy()
            lost[lost] = ~is_blank(array.filter(lost))
            self.faults[f"{name} is not {_WANTED.get(wanted, 'a list')}{advice}"] = lost
        return converted

    def _complete(self, found: dict[str, pa.Array]) -> None:
        """Fills in what the contract lets a log leave out, and notes the rows that lack the rest."""
        count = len(self.records.rows)
        if self.log in tables.ENTITY_KEY and ("ts" not in found or found["ts"].null_count == count):
            constant = columns.timestamps(np.full(count, tables.CONSTANT_TS))
            found["ts"] = pc.coalesce(found.get("available_at", constant), constant)
        if self.log == "events":
            kinds = columns.from_arrow(found["event_type"])
            lowered = pc.utf8_lower(pc.utf8_trim_whitespace(kinds.values))
            found["event_type"] = columns.to_arrow(columns.text(columns.Coded(kinds.codes, lowered)))
        for name in (*tables.REQUIRED[self.log], "ts"):
            self.faults[f"{name} is missing"] = columns.filled(found[name].is_null(), True).copy()
        if self.log == "exposures":
            first = self.settings.first_position
            found["position"] = pc.add(found["position"], pa.scalar(1 - first, pa.int32()))
            shown = columns.filled(found["shown"], True) if "shown" in found else True
            self.faults["position is missing"] &= shown
            self.faults[tables.POSITION_BELOW.format(first)] = shown & (columns.filled(found["position"], 1) < 1)
            if self.settings.outcomes and "request_id" not in found and "query" in found:
                found["request_id"] = found["query"]  # keeps each outcome with its own list, where two share a time
        self.faults["ts is before 1970"] = columns.micros(found["ts"]) < 0

    def _outcomes(self, found: dict[str, pa.Array]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """By event type: how much of it each row had, and the event's value."""
        amounts, values = {}, {}

        def numbers(name: str) -> np.ndarray:
            if name not in self.given:
                return np.full(len(self.records.rows), np.nan)
            return columns.filled(self._converted(name, self.given[name], pa.float64()), np.nan)

        for event, outcome in self.settings.outcomes.items():
            if outcome.column not in self.given and self.records.complete:
                raise InputError(f"{self.file} has no column {outcome.column}, which logs.outcomes.{event} names")
            if outcome.holds == "amounts" or outcome.column not in self.given:
                amounts[event] = numbers(outcome.column)
            elif outcome.holds == "marks":
                amounts[event] = 1.0 - is_blank(self.given[outcome.column])
            else:
                amounts[event] = shapes.is_named(found["item_id"], self.given[outcome.column], self.spelling)
            rule = self.reading.labels.events.get(event)
            measured = amounts[event] if rule and rule.min_value is not None else np.full(len(amounts[event]), np.nan)
            values[event] = numbers(outcome.value) if outcome.value else measured
        return amounts, values


def quarantine_rows(
    log: str, file: pa.Array, rows: pa.Array, reasons: pa.Array, records: pa.Table, ts: np.ndarray, known: np.ndarray
) -> pa.Table:
    readable = pa.table([_readable(columns.whole(column)) for column in records.columns], records.column_names)
    written = [json.dumps(record, default=str, ensure_ascii=False) for record in readable.to_pylist()]
    values = [pa.repeat(log, len(records)), file, rows, reasons, pa.array(written, pa.string())]
    values += [columns.timestamps(ts), columns.timestamps(np.maximum(ts, known))]
    return pa.table(values, names=tables.QUARANTINE.names).cast(tables.QUARANTINE)


def _readable(array: pa.Array) -> pa.Array:
    """Arrow's own text for a time keeps nanoseconds, and values that Python's datetime cannot hold."""
    if pa.types.is_dictionary(array.type):
        return _readable(array.dictionary).take(array.indices)
    if is_list(array.type):
        lists = pc.list_slice(array.cast(pa.list_(array.type.value_type)), 0, _QUOTED_ELEMENTS)
        return lists_like(lists, _readable(lists.flatten()))
    if pa.types.is_temporal(array.type) or is_string(array.type):
        return pc.utf8_slice_codeunits(array.cast(pa.string()), 0, _QUOTED_TEXT)
    return array


def stored_type(field: pa.Field) -> pa.DataType:
    return pa.string() if field.type == columns.TEXT else field.type


def unify(schemas: Mapping[str, pa.Schema]) -> pa.Schema:
    """Every column of the files' schemas, by name. A column must be of one kind in all of them."""
    first: dict[str, tuple[str, pa.DataType]] = {}
    for file, schema in schemas.items():
        for column in schema:
            other_file, other_kind = first.setdefault(column.name, (file, kind := stored_type(column)))
            if kind != other_kind:
                raise InputError(f"column {column.name} holds {other_kind} in {other_file}, but {kind} in {file}")
    return pa.schema({name: first[name][1] for name in sorted(first)})
