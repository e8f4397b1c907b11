"""Finds where the records of delimited text end, which quotes make a matter of reading it all."""

from typing import NamedTuple

import numpy as np
from numba import njit

_QUOTE, _BACKSLASH, _LF, _CR, _SPACE = b'"\\\n\r '
_LONGEST_CELL = 1 << 20  # that spans lines; a quote not closed by then was never meant to open one
_STRAY, _UNDECIDED = -1, -2
# A cell that merely begins with a quote; one that escapes quotes as Spark does; one with a space before its quote.
UNQUOTED, BACKSLASHED, PADDED = range(3)


class Split(NamedTuple):
    ends: np.ndarray  # for each record
    cells: np.ndarray  # 0 if all of them are empty; -1 if the data ends inside a quote
    lines: np.ndarray  # how many come before it
    odd: np.ndarray  # (start, stop, how) for each cell that breaks the rules of quoting


def split_records(delimiter: str, data: bytes, ended: bool) -> tuple[int, int, Split]:
    records, odd, lines = _scan(np.frombuffer(data, np.uint8), ord(delimiter), ended)
    length = int(records[-1, 0]) if len(records) else 0
    return length, lines, Split(records[:, 0], records[:, 1], records[:, 2], odd[odd[:, 0] < length])


@njit(cache=True)
def _closing(data: np.ndarray, start: int, delimiter: int, backslashes: bool, ended: bool) -> int:
    """Where the cell whose quote opens at `start` stops."""
    at, spans_lines = start + 1, False
    while at < len(data):
        byte = data[at]
        spans_lines |= byte == _LF
        if spans_lines and at - start > _LONGEST_CELL:
            return _STRAY
        if backslashes and byte == _BACKSLASH:
            at += 1
        elif byte == _QUOTE:
            at += 1
            if at == len(data):
                return at if ended else _UNDECIDED
            if data[at] != _QUOTE:
                return at if data[at] == delimiter or data[at] == _LF or data[at] == _CR else _STRAY
        at += 1
    return _STRAY if ended and spans_lines else _UNDECIDED


@njit(cache=True)
def _added(rows: np.ndarray, count: int, first: int, second: int, third: int) -> np.ndarray:
    if count == len(rows):
        rows = np.concatenate((rows, rows))
    rows[count, 0], rows[count, 1], rows[count, 2] = first, second, third
    return rows


@njit(cache=True)
def _scan(data: np.ndarray, delimiter: int, ended: bool) -> tuple[np.ndarray, np.ndarray, int]:
    records, odd = np.empty((1024, 3), np.int64), np.empty((16, 3), np.int64)
    count = odd_count = at = lines = 0
    size = len(data)
    while at < size:
        cells, filled, inner_lines = 1, False, 0
        while True:
            start, stray = at, False
            if at < size and data[at] == _QUOTE:
                stop = _closing(data, at, delimiter, False, ended)
                if stop == _STRAY or (stop == _UNDECIDED and ended):
                    stop = _closing(data, at, delimiter, True, ended)
                    if stop >= 0:
                        odd, odd_count = _added(odd, odd_count, at, stop, BACKSLASHED), odd_count + 1
                if stop == _UNDECIDED:
                    if ended:
                        records, count = _added(records, count, size, -1, lines), count + 1
                    return records[:count], odd[:odd_count], lines
                stray = stop == _STRAY
                for inside in range(at, stop):
                    inner_lines += data[inside] == _LF
                filled |= stop > at + 2
                at = max(at, stop)
            elif at + 1 < size and data[at] == _SPACE and data[at + 1] == _QUOTE:
                stop = _closing(data, at + 1, delimiter, False, ended)
                if stop == _UNDECIDED and not ended:
                    return records[:count], odd[:odd_count], lines
                if stop >= 0:
                    odd, odd_count = _added(odd, odd_count, at, stop, PADDED), odd_count + 1
                    inner_lines, filled, at = inner_lines + np.sum(data[at:stop] == _LF), True, stop
            while at < size and data[at] != delimiter and data[at] != _LF and data[at] != _CR:
                filled |= data[at] > _SPACE
                at += 1
            if stray:
                odd, odd_count = _added(odd, odd_count, start, at, UNQUOTED), odd_count + 1
            if at == size or data[at] != delimiter:
                break
            at, cells = at + 1, cells + 1
        if not ended and (at == size or (at == size - 1 and data[at] == _CR)):
            break
        at = min(size, at + (2 if at + 1 < size and data[at] == _CR and data[at + 1] == _LF else 1))
        records, count = _added(records, count, at, cells if filled else 0, lines), count + 1
        lines += inner_lines + 1
    return records[:count], odd[:odd_count], lines
