"""Columns as the kernels see them: float64 with NaN for null, or codes into an Arrow array."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from rankmill.times import SECOND

TIMESTAMP = pa.timestamp("us", "UTC")
TEXT = pa.dictionary(pa.int32(), pa.string())
_INT64, _FLOAT64, _STRING, _LIST = pa.int64(), pa.float64(), pa.string(), pa.list_(pa.string())
Value = TypeVar("Value")


class Coded(NamedTuple):
    """Row `i` is `values[codes[i]]`, or null where the code is -1. Long values are never copied per row."""

    codes: np.ndarray
    values: pa.Array

    def spread(self, per_value: np.ndarray, null: float) -> np.ndarray:
        """Turns a result per value into a result per row."""
        return spread(self.codes, per_value, null)


class Interned(Coded):
    """Its values are shared with other columns, and so is what is worked out from them. Each text is there once."""

    memo: dict[Hashable, Any]

    def of(self, codes: np.ndarray) -> "Interned":
        column = tuple.__new__(Interned, (codes, self[1]))
        column.memo = self.memo
        return column


def intern(column: Coded) -> Interned:
    interned = Interned(*column)
    interned.memo = {}
    return interned


def from_values(column: Coded, key: Hashable, compute: Callable[[pa.Array], Value]) -> Value:
    """`compute(column.values)`, only once for an interned column."""
    if type(column) is not Interned:
        return compute(column.values)
    if (found := column.memo.get(key)) is None:
        found = column.memo[key] = compute(column.values)
    return found


def mapped(column: Coded, key: Hashable, compute: Callable[[pa.Array], np.ndarray], null: float) -> np.ndarray:
    """A result per row, from one per value."""
    return from_values(column, key, lambda values: _padded(compute(values), null)).take(column.codes)


def spread(codes: np.ndarray, per_value: np.ndarray, null: float) -> np.ndarray:
    """`per_value[codes]`, with `null` for a code of -1."""
    return _padded(per_value, null).take(codes)


def _padded(per_value: np.ndarray, null: float) -> np.ndarray:
    padded = np.empty(len(per_value) + 1, per_value.dtype)
    padded[:-1], padded[-1] = per_value, null
    return padded


Column = np.ndarray | Coded
AnyColumn = TypeVar("AnyColumn", bound=Column)


def as_read(field: pa.Field) -> pa.Field:
    """In memory, text is always dictionary-encoded."""
    return field.with_type(TEXT) if field.type == pa.string() else field


def whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def filled(array: pa.Array | pa.ChunkedArray, null: float | bool) -> np.ndarray:
    array = whole(array)
    return (array.fill_null(null) if array.null_count else array).to_numpy(False)


def micros(array: pa.Array | pa.ChunkedArray, null: int = 0) -> np.ndarray:
    array = whole(array)
    return filled(array.view(_INT64) if array.type.id == TIMESTAMP.id else array.cast(_INT64), null)


def timestamps(values: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    return pa.array(values, TIMESTAMP, mask=missing)


def from_arrow(array: pa.Array | pa.ChunkedArray) -> Coded:
    array = whole(array)
    if pa.types.is_dictionary(array.type):
        return Coded(filled(array.indices, -1), array.dictionary)
    return Coded(np.arange(len(array), dtype=np.int32), array)


def to_arrow(column: Coded) -> pa.Array:
    """Text comes back dictionary-encoded."""
    codes = pa.array(column.codes, pa.int32(), mask=column.codes < 0)
    return (
        pa.DictionaryArray.from_arrays(codes, column.values, safe=False)
        if is_text(column)
        else column.values.take(codes)
    )


def is_text(column: Column) -> bool:
    return isinstance(column, Coded) and column.values.type.id == _STRING.id


def is_list(column: Column) -> bool:
    return isinstance(column, Coded) and column.values.type.id == _LIST.id


def take(column: AnyColumn, rows: np.ndarray) -> AnyColumn:
    if isinstance(column, Interned):
        return cast(AnyColumn, column.of(column.codes[rows]))
    return cast(AnyColumn, Coded(column.codes[rows], column.values) if isinstance(column, Coded) else column[rows])


def concat(parts: Sequence[Column]) -> Column:
    coded = [part for part in parts if isinstance(part, Coded)]
    if not coded:
        return np.concatenate(parts)
    shifts = np.cumsum([0, *(len(part.values) for part in coded)])
    codes = [np.where(part.codes < 0, -1, part.codes + shift) for part, shift in zip(coded, shifts, strict=False)]
    return Coded(np.concatenate(codes).astype(np.int32), pa.concat_arrays([part.values for part in coded]))


def used_only(column: Coded) -> Coded:
    """Drops the values that no row refers to."""
    column = narrow(column) if type(column) is Interned else column
    used = np.zeros(len(column.values) + 1, np.bool_)
    used[column.codes] = True
    used = used[:-1]
    if used.all():
        return column
    return Coded(column.spread(np.cumsum(used, dtype=np.int32) - 1, -1), column.values.filter(pa.array(used)))


def numbers(column: Column) -> np.ndarray:
    """Times count as seconds since 1970, and infinities as null."""
    if not isinstance(column, Coded):
        return column
    if type(column) is Interned:
        return mapped(column, "numbers", lambda values: numbers(from_arrow(values)), np.nan)
    values, kind = column.values, column.values.type.id
    if kind == TIMESTAMP.id:
        return _finite(column.codes, values.view(_INT64).to_numpy(False), SECOND)
    if kind in (_STRING.id, _LIST.id):
        raise TypeError(f"it needs numbers, and is given {'text' if is_text(column) else 'lists'}")
    return _finite(column.codes, (values if kind == _FLOAT64.id else values.cast(_FLOAT64, False)).to_numpy(False), 1)


@njit(cache=True)
def _finite(codes: np.ndarray, values: np.ndarray, unit: int) -> np.ndarray:
    found = np.full(len(codes), np.nan)
    for row, code in enumerate(codes):
        if code >= 0 and abs(values[code]) < np.inf:
            found[row] = values[code] / unit
    return found


def narrow(column: Coded) -> Coded:
    """For a few rows of a long dictionary, so that what is done per value costs no more than the rows do."""
    if len(column.values) <= 4 * len(column.codes) + 256:
        return column
    null = column.codes < 0
    rows = np.arange(len(null), dtype=np.int32)
    rows[null] = -1
    return Coded(rows, column.values.take(pa.array(np.maximum(column.codes, 0))))


def text(column: Column | pa.Array | pa.ChunkedArray) -> Coded:
    """The column as text, where equal rows have equal codes."""
    if type(column) is Interned and column.values.type.id == _STRING.id:
        return column
    if isinstance(column, pa.Array | pa.ChunkedArray):
        column = from_arrow(column)
    elif not isinstance(column, Coded):
        column = from_arrow(pa.array(column + 0.0, from_pandas=True))  # -0.0 + 0.0 is 0.0
    if is_list(column):
        raise TypeError("it needs single values, and is given lists")
    column = narrow(column) if type(column) is Interned else column
    distinct = column.values.dictionary_encode()
    if is_text(column) and len(words := distinct.dictionary) == len(column.values):
        return Coded(column.codes.astype(np.int32, copy=False), words)
    return Coded(column.spread(filled(distinct.indices, -1), -1), distinct.dictionary.cast(_STRING))


class Ragged(NamedTuple):
    """Row `i` holds `elements[starts[i] : starts[i] + sizes[i]]`."""

    starts: np.ndarray
    sizes: np.ndarray
    elements: pa.Array


def ragged(column: Column) -> Ragged:
    if not isinstance(column, Coded) or not is_list(column):
        raise TypeError("it needs lists, and is given single values")
    sizes = filled(pc.list_value_length(column.values), 0).astype(np.int64)
    return Ragged(column.spread(np.cumsum(sizes) - sizes, 0), column.spread(sizes, 0), column.values.flatten())
