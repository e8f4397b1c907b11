"""Hashes that are the same on every machine. Stored tables and the holdout depend on them, so they never change."""

import hashlib
import json

import numpy as np
import pyarrow as pa
from numba import njit

from rankmill import columns, grouping

_LARGE = (pa.large_binary().id, pa.large_string().id)


def digest(*facts: object) -> str:
    """Sixteen hex digits for any JSON value."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


@njit(cache=True, inline="always")
def scramble(bits: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser: a one-to-one map that spreads each input bit over all 64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def combine(hashes: np.ndarray, more: np.ndarray) -> np.ndarray:
    return _combine(hashes.astype(np.uint64), more.astype(np.uint64))


@njit(cache=True)
def _combine(hashes: np.ndarray, more: np.ndarray) -> np.ndarray:
    for row in range(len(hashes)):
        hashes[row] = scramble(scramble(hashes[row] + np.uint64(1)) + more[row])
    return hashes


def byte_layout(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and bytes of a text or binary array."""
    _, offsets, data = strings.buffers()
    width, first = np.int64 if strings.type.id in _LARGE else np.int32, strings.offset
    bounds = np.frombuffer(offsets or bytes(8), width)[first : first + len(strings) + 1].astype(np.int64, copy=False)
    return read_only(bounds), read_only(np.frombuffer(data or b"", np.uint8))


def hash_strings(strings: pa.Array) -> np.ndarray:
    return hash_bytes(*byte_layout(strings))


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles once per kind of array; this makes arrays from memory and from files the same kind."""
    view = array.view()
    view.setflags(write=False)
    return view


@njit(cache=True, nogil=True)
def hash_bytes(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        bits = np.uint64(0xCBF29CE484222325)  # FNV-1a
        for at in range(offsets[row], offsets[row + 1]):
            bits = (bits ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
        hashes[row] = scramble(bits)
    return hashes


def hash_column(array: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A hash per row, 0 for null."""
    array = columns.whole(array)
    if pa.types.is_dictionary(array.type):
        coded = columns.from_arrow(array)
        return coded.spread(hash_column(coded.values), 0)
    if pa.types.is_string(array.type):
        hashes = hash_strings(array)
    elif pa.types.is_list(array.type):
        starts, sizes, elements = columns.ragged(columns.from_arrow(array))
        placed = combine(hash_column(elements), grouping.ranges(np.zeros_like(sizes), sizes))
        running = np.append(np.uint64(0), np.cumsum(placed))
        hashes = running[starts + sizes] - running[starts] + np.uint64(1)
    else:
        wide = pa.float64() if pa.types.is_floating(array.type) else pa.int64()
        hashes = columns.filled(array.cast(wide), 0).view(np.uint64) ^ np.uint64(0x9E3779B97F4A7C15)
    return hashes * columns.filled(array.is_valid(), False) if array.null_count else hashes


def hash_rows(table: pa.Table) -> np.ndarray:
    """A hash per row that the order of columns, and columns that are null there, do not change."""
    total = np.zeros(len(table), np.uint64)
    for name in table.column_names:
        _add_column(total, read_only(hash_column(table[name])), np.uint64(int(digest(name), 16)))
    return total


@njit(cache=True)
def _add_column(total: np.ndarray, hashes: np.ndarray, name: np.uint64) -> None:
    for row in range(len(total)):
        if hashes[row]:
            total[row] += scramble(scramble(hashes[row]) + name)
