"""Turns a request's values into the columns that ingest would make of them."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from rankmill import columns
from rankmill.columns import Coded, Column, Interned
from rankmill.config.logs import LogSettings
from rankmill.errors import RequestError
from rankmill.logs.objects import column_of
from rankmill.logs.values import KINDS, Spelling, convert, is_blank
from rankmill.times import parse_time

_FEW = 32
_PLAIN_NUMBERS = {float, type(None)}
_KIND_NAMES = {kind: name for name, kind in KINDS.items()}
_UNUSABLE = (pa.ArrowException, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
_TEXT, _NUMBER = KINDS["text"], KINDS["number"]


class Converter:
    def __init__(self, settings: LogSettings) -> None:
        self._spelling, self._zone = Spelling(settings), settings.timezone

    def column(self, values: list[Any], kind: pa.DataType | None, place: str) -> Column:
        """With no `kind`, the values decide."""
        kind = kind_of(values) or _NUMBER if kind is None else kind
        if kind.id == _NUMBER.id:
            is_plain = _PLAIN_NUMBERS.issuperset(map(type, values))
            return _finite(
                np.array(values, np.float64) if is_plain else self.strictly(values, kind, place).to_numpy(False)
            )
        if kind.id != _TEXT.id:
            return Coded(np.arange(len(values), dtype=np.int32), self.strictly(values, kind, place))
        # Devices and types of event come again and again.
        if len(values) <= _FEW and all(type(v) is str and len(v) <= _FEW and v.isascii() and v.strip() for v in values):
            words = tuple(dict.fromkeys(values))
            return _interned(words).of(np.array([*map(words.index, values)], np.int32))
        return columns.intern(columns.text(self.strictly(values, kind, place)))

    def constant(self, value: Any, rows: int, kind: pa.DataType | None, place: str) -> Column:
        return columns.take(self.column([value], kind, place), np.zeros(rows, np.intp))

    def strictly(self, values: Sequence[Any], kind: pa.DataType, place: str) -> pa.Array:
        """`place` names a value in an error, with `{}` for its number."""
        if (array := self._directly(values, kind)) is not None:
            return array
        array = self.leniently(values, kind)
        for at in np.flatnonzero(columns.filled(array.is_null(), True)).tolist():
            if values[at] is not None and not is_blank(pa.array([ascii(values[at]).strip("'")]))[0]:
                wanted = _KIND_NAMES.get(kind, str(kind))
                raise RequestError(f"{place.replace('{}', str(at))}: {ascii(values[at])[:60]} is not a {wanted}")
        return array

    def leniently(self, values: Sequence[Any], kind: pa.DataType) -> pa.Array:
        """Null where a value cannot be used."""
        if (array := self._directly(values, kind)) is not None:
            return array
        try:
            return convert(column_of(list(map(_plain, values))), kind, self._spelling).cast(kind)
        except _UNUSABLE:
            if len(values) == 1:
                return pa.nulls(1, kind)
        half = len(values) // 2
        return pa.concat_arrays([self.leniently(values[:half], kind), self.leniently(values[half:], kind)])

    def time(self, value: Any, place: str) -> int:
        with suppress(*_UNUSABLE):
            return parse_time(value, self._zone)
        if (array := self.strictly([value], columns.TIMESTAMP, place)).null_count:
            raise RequestError(f"{place}: a time is needed")
        return int(columns.micros(array)[0])

    def _directly(self, values: Sequence[Any], kind: pa.DataType) -> pa.Array | None:
        """For values that are already of their column's type, as nearly all are."""
        try:
            if kind.id == _NUMBER.id:
                return pa.array(values, kind, from_pandas=True)
            if kind == _TEXT:
                return pa.array([value if value is not None and value.strip() else None for value in values], kind)
            if kind == columns.TIMESTAMP:
                return pa.array([None if value is None else parse_time(value, self._zone) for value in values], kind)
            return pa.array(values, kind) if kind == KINDS["vector"] else None
        except _UNUSABLE:
            return None


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(values), np.nan, values)


@lru_cache(1024)
def _interned(words: tuple[str, ...]) -> Interned:
    return columns.intern(Coded(np.empty(0, np.int32), pa.array(words, _TEXT)))


def kind_of(values: Sequence[Any]) -> pa.DataType | None:
    """For a column that no log has yet. None where it has no value, or holds objects."""
    value = next((value for value in map(_plain, values) if value is not None and value != []), None)
    if isinstance(value, list):
        return KINDS["list" if isinstance(value[0], str) else "vector"]
    return _TEXT if isinstance(value, str) else _NUMBER if isinstance(value, int | float) else None


def _plain(value: Any) -> Any:
    """What JSON would have made of a value that a Python caller gave."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, np.generic | np.ndarray):
        return str(value) if value.dtype.kind == "M" else value.tolist()
    return list(value) if isinstance(value, tuple) else value
