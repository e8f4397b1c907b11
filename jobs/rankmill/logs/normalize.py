"""Puts a log's records into the contract's names and types, and sets aside those that cannot be used."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, tables
from rankmill.columns import TIMESTAMP
from rankmill.config.logs import Log, LogSettings
from rankmill.errors import InputError
from rankmill.logs.values import convert, convert_other

_KINDS = {TIMESTAMP: "a time", pa.bool_(): "true or false", pa.int32(): "a whole number", pa.float64(): "a number"}


class Normalized(NamedTuple):
    table: pa.Table  # every row given, usable or not
    reasons: columns.Coded  # why a row is unusable; null for the rest


def normalize(raw: pa.Table, log: Log, settings: LogSettings, file: str) -> Normalized:
    given = _named(raw, log, settings.columns.get(log, {}), file)
    contract = tables.REQUIRED[log] | tables.OPTIONAL[log]
    converted: dict[str, pa.Array] = {}
    faults: dict[str, np.ndarray] = {}
    for name, array in given.items():
        try:
            if name not in contract:
                other = convert_other(array, name, settings.timezone)
                if other is not None and other.null_count < len(other):  # an empty column's type means nothing
                    converted[name] = other
                continue
            converted[name] = convert(array, contract[name], settings.timezone)
        except (TypeError, pa.ArrowException) as error:
            raise InputError(f"{file}: column {name} cannot be used: {error}") from None
        if contract[name] in _KINDS and converted[name].null_count > array.null_count:
            faults[f"{name} is not {_KINDS[contract[name]]}"] = _is_null(converted[name]) & ~_is_blank(array)

    if log in tables.ENTITY_KEY and ("ts" not in converted or converted["ts"].null_count == len(raw)):
        constant = columns.timestamps(np.full(len(raw), tables.CONSTANT_TS))
        converted["ts"] = pc.coalesce(converted.get("available_at", constant), constant)
    if log == "events":
        kinds = columns.from_arrow(converted["event_type"])
        lowered = pc.utf8_lower(pc.utf8_trim_whitespace(kinds.values))
        converted["event_type"] = columns.to_arrow(columns.text(columns.Coded(kinds.codes, lowered)))
    for name in (*tables.REQUIRED[log], "ts"):
        faults[f"{name} is missing"] = _is_null(converted[name])
    if log == "exposures":
        shown = columns.filled(converted["shown"], True) if "shown" in converted else True
        faults["position is missing"] &= shown
        faults["position is below 1"] = shown & (columns.filled(converted["position"], 1) < 1)
    faults["ts is before 1970"] = columns.micros(converted["ts"]) < 0

    first_fault = np.select(list(faults.values()), np.arange(len(faults), dtype=np.int32), np.int32(-1))
    return Normalized(pa.table(converted), columns.Coded(first_fault, pa.array(list(faults))))


def quarantine_rows(
    log: str, file: pa.Array, rows: pa.Array, reasons: pa.Array, records: pa.Table, ts: np.ndarray, known: np.ndarray
) -> pa.Table:
    # Arrow's own text for a time keeps nanoseconds, and values that Python's datetime cannot hold.
    readable = {
        name: column.cast(pa.string()) if pa.types.is_temporal(column.type) else column
        for name, column in zip(records.column_names, records.columns, strict=True)
    }
    written = [json.dumps(record, default=str, ensure_ascii=False) for record in pa.table(readable).to_pylist()]
    values = [pa.repeat(log, len(records)), file, rows, reasons, pa.array(written, pa.string())]
    values += [columns.timestamps(ts), columns.timestamps(np.maximum(ts, known))]
    return pa.table(values, names=tables.QUARANTINE.names).cast(tables.QUARANTINE)


def unify(schemas: Mapping[str, pa.Schema]) -> pa.Schema:
    """Every column of the files' schemas, by name. A column must be of one kind in all of them."""
    first: dict[str, tuple[str, pa.DataType]] = {}
    for file, schema in schemas.items():
        for field in schema:
            kind = pa.string() if field.type == columns.TEXT else field.type
            other_file, other_kind = first.setdefault(field.name, (file, kind))
            if kind != other_kind:
                raise InputError(f"column {field.name} holds {other_kind} in {other_file}, but {kind} in {file}")
    return pa.schema({name: first[name][1] for name in sorted(first)})


def _named(raw: pa.Table, log: Log, mapping: Mapping[str, str], file: str) -> dict[str, pa.Array]:
    while any(pa.types.is_struct(field.type) for field in raw.schema):
        raw = raw.flatten()
    found: dict[str, pa.Array] = {}
    for written, column in zip(raw.column_names, raw.columns, strict=True):
        if (name := tables.column_name(written)) in found:
            raise InputError(f"{file}: two columns are named {name}, once letter case and spaces are set aside")
        found[name] = columns.whole(column)
    sources = {tables.column_name(name): tables.column_name(written) for name, written in mapping.items()}
    named = {name: found[source] for name, source in sources.items() if source in found}
    for name, column in found.items():
        if name not in sources.values():
            named[f"logged_{name}" if name in named or name in tables.RESERVED else name] = column
    for name in tables.REQUIRED[log]:
        if name not in named:
            raise InputError(
                f"{file}: {log} need a column {sources.get(name, name)}, and the file has {', '.join(found)}. "
                f'If it goes by another name, set logs.columns.{log}.{name} = "that name"'
            )
    return named


def _is_null(array: pa.Array) -> np.ndarray:
    return columns.filled(array.is_null(), True).copy()


def _is_blank(array: pa.Array) -> np.ndarray:
    words = pc.utf8_lower(pc.utf8_trim_whitespace(array.cast(pa.string())))
    return _is_null(words) | columns.filled(pc.is_in(words, pa.array(["", "nan"])), False)
