"""Columns as the kernels see them: float64 with NaN for null, or codes into an Arrow array."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill.times import SECOND

TIMESTAMP = pa.timestamp("us", "UTC")
TEXT = pa.dictionary(pa.int32(), pa.string())


class Coded(NamedTuple):
    """Row `i` is `values[codes[i]]`, or null where the code is -1. Long values are never copied per row."""

    codes: np.ndarray
    values: pa.Array

    def spread(self, per_value: np.ndarray, null: float) -> np.ndarray:
        """Turns a result per value into a result per row."""
        return np.append(per_value, np.array([null], per_value.dtype))[self.codes]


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
    return (array.fill_null(null) if array.null_count else array).to_numpy(zero_copy_only=False)


def micros(array: pa.Array | pa.ChunkedArray, null: int = 0) -> np.ndarray:
    return filled(array.cast(pa.int64()), null)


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
    return isinstance(column, Coded) and pa.types.is_string(column.values.type)


def is_list(column: Column) -> bool:
    return isinstance(column, Coded) and pa.types.is_list(column.values.type)


def take(column: AnyColumn, rows: np.ndarray) -> AnyColumn:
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
    values, unit = column.values, 1
    if is_text(column) or is_list(column):
        raise TypeError(f"it needs numbers, and is given {'text' if is_text(column) else 'lists'}")
    if pa.types.is_timestamp(values.type):
        values, unit = values.cast(pa.int64()), SECOND
    floats = filled(values.cast(pa.float64(), safe=False), np.nan) / unit
    floats[np.isinf(floats)] = np.nan
    return column.spread(floats, np.nan)


def text(column: Column | pa.Array | pa.ChunkedArray) -> Coded:
    """The column as text, where equal rows have equal codes."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        column = from_arrow(column)
    elif not isinstance(column, Coded):
        column = from_arrow(pa.array(column + 0.0, from_pandas=True))  # -0.0 + 0.0 is 0.0
    if is_list(column):
        raise TypeError("it needs single values, and is given lists")
    distinct = pc.dictionary_encode(column.values)
    return Coded(column.spread(filled(distinct.indices, -1), -1), distinct.dictionary.cast(pa.string()))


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
