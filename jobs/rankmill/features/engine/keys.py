"""Keys are found by hash and confirmed by their bytes, so two different keys never share a value."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from rankmill import columns, grouping, hashing
from rankmill.columns import Coded, Column
from rankmill.grouping import first_at_least
from rankmill.hashing import read_only

_SEPARATOR = 0xFF  # never part of UTF-8 text


class Keys(NamedTuple):
    """Distinct keys in order of their hashes. Key `k` is the bytes `data[offsets[k]:offsets[k + 1]]`."""

    hashes: np.ndarray
    offsets: np.ndarray
    data: np.ndarray

    @classmethod
    def of(cls, offsets: np.ndarray, data: np.ndarray) -> tuple["Keys", np.ndarray]:
        """From distinct names in any order. Also gives each one's place among the keys."""
        hashes = hashing.hash_bytes(offsets, data).view(np.int64)
        *arrays, places = _in_order(hashes.argsort(), hashes, offsets, data)
        return cls(*map(read_only, arrays)), places

    @classmethod
    def union(cls, names: Sequence[pa.Array]) -> "Keys":
        return cls.of(*hashing.byte_layout(pc.unique(pa.chunked_array(names, pa.large_binary()))))[0]

    @property
    def names(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self.hashes), buffers)

    def part(self, number: int) -> pa.Array:
        return pc.list_element(pc.split_pattern(self.names, bytes([_SEPARATOR])), number)


# The one key of a lookup that has no `by`, which every key is built on.
_NO_NAME = read_only(np.zeros(2, np.int64)), read_only(np.zeros(0, np.uint8))


# A part of each row's key: its codes, and the offsets and bytes of their values.
Word = tuple[np.ndarray, np.ndarray, np.ndarray]


def word_of(part: Coded) -> Word:
    """Of single values of text."""
    return np.array(part.codes, np.int32), *columns.from_values(part, "bytes", hashing.byte_layout)


def word_from(texts: Sequence[str], codes: np.ndarray) -> Word:
    """Straight from Python's text."""
    if len(texts) == 1:
        return codes, _one_name(len(encoded := texts[0].encode())), np.frombuffer(encoded, np.uint8)
    offsets, data = _unjoined(bytes([_SEPARATOR]).join(map(str.encode, texts)), len(texts))
    return codes, read_only(offsets), read_only(data)


@lru_cache(256)
def _one_name(size: int) -> np.ndarray:
    return read_only(np.array([0, size]))


@njit(cache=True)
def _unjoined(joined: bytes, count: int) -> tuple[np.ndarray, np.ndarray]:
    offsets, data, passed = np.zeros(count + 1, np.int64), np.empty(len(joined), np.uint8), 0
    for at in range(len(joined)):
        data[at - passed] = joined[at]
        passed += joined[at] == _SEPARATOR
        offsets[passed + 1] = at + 1 - passed
    return offsets, data


@njit(cache=True)
def names_of(key: tuple[Word, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's name, as `key_rows` gives it. With a null in its key, it has a name that no key has."""
    count = len(key[0][0])
    offsets = np.zeros(count + 1, np.int64)
    for codes, bounds, _ in key:
        for row, code in enumerate(codes):
            offsets[row + 1] += 1 + (bounds[code + 1] - bounds[code] if code >= 0 else 1)
    for row in range(count):
        offsets[row + 1] += offsets[row] - 1
    data, ends = np.full(offsets[-1], _SEPARATOR, np.uint8), offsets[:-1].copy()
    for codes, bounds, words in key:
        for row, code in enumerate(codes):
            ends[row] = 1 + (
                _copy(words, bounds[code], bounds[code + 1], data, ends[row]) if code >= 0 else ends[row] + 1
            )
    return offsets, data


class KeyedRows(NamedTuple):
    """An entry for each key that a row has: none if a part is null, several if a part is a list."""

    keys: Keys
    rows: np.ndarray
    ids: np.ndarray
    listed: bool  # whether a part is a list


class Probes(NamedTuple):
    """The distinct questions of many rows: key `k` is asked about at sorted `cutoffs[starts[k]:starts[k + 1]]`."""

    keys: Keys
    starts: np.ndarray
    cutoffs: np.ndarray

    @classmethod
    def at(cls, keys: Keys, cutoff: int) -> "Probes":
        return cls(keys, *_once_each(len(keys.hashes), cutoff))

    def shard(self, shard: int, shards: int) -> "Probes":
        """Those in one of `shards` ranges of hashes. The shards, in order, make up the whole."""
        hashes, offsets, data = self.keys
        bounds = [-(2**63) + 2**64 * edge // shards for edge in (shard, shard + 1)]
        start, stop = (np.searchsorted(hashes, bound) if bound < 2**63 else len(hashes) for bound in bounds)
        own = hashes[start:stop], offsets[start : stop + 1] - offsets[start], data[offsets[start] : offsets[stop]]
        starts = self.starts[start : stop + 1]
        return Probes(Keys(*map(read_only, own)), starts - starts[0], self.cutoffs[starts[0] : starts[-1]])


@njit(cache=True)
def _once_each(count: int, cutoff: int) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(count + 1), np.full(count, cutoff, np.int64)


def key_rows(parts: Sequence[Column], rows: np.ndarray) -> KeyedRows:
    """The keys of the chosen rows. Each part is text with distinct values, or lists."""
    ids, names, listed = np.zeros(len(rows), np.int64), _NO_NAME, False
    if not len(rows):
        names = names[0][:1], names[1]
    for number, part in enumerate(parts):
        assert isinstance(part, Coded)
        if columns.is_list(part):
            starts, sizes, part = distinct_elements(part)
            entries, listed = grouping.owners_of(sizes[rows]), True
            codes, rows, ids = part.codes[grouping.ranges(starts[rows], sizes[rows])], rows[entries], ids[entries]
        else:
            codes = part.codes[rows]
        words = columns.from_values(part, "bytes", hashing.byte_layout)
        rows, ids, offsets, data = _extended(rows, ids, *names, codes.astype(np.int32, copy=False), *words, number > 0)
        names = read_only(offsets), read_only(data)
    keys, places = Keys.of(*names)
    return KeyedRows(keys, rows, places[ids], listed)


@njit(cache=True, nogil=True)
def _extended(
    rows: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    data: np.ndarray,
    codes: np.ndarray,
    word_offsets: np.ndarray,
    words: np.ndarray,
    separated: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Adds a word to each entry's name, and drops the entries that have none. Gives rows, ids and the new names."""
    width, bits = len(word_offsets) - 1, 1
    most = min(len(rows), (len(offsets) - 1) * width)
    while 1 << bits < 2 * most:
        bits += 1
    slots, pairs = np.full(1 << bits, -1, np.int32), np.empty(most, np.int64)
    kept, new_ids, new_offsets = np.empty_like(rows), np.empty_like(ids), np.zeros(most + 1, np.int64)
    count = distinct = 0
    for entry in range(len(rows)):
        name, word = ids[entry], codes[entry]
        if word < 0:
            continue
        pair = name * width + word
        slot = np.int64(np.uint64(pair) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits))
        while slots[slot] >= 0 and pairs[slots[slot]] != pair:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            size = offsets[name + 1] - offsets[name] + separated + word_offsets[word + 1] - word_offsets[word]
            slots[slot], pairs[distinct], new_offsets[distinct + 1] = distinct, pair, new_offsets[distinct] + size
            distinct += 1
        kept[count], new_ids[count] = rows[entry], slots[slot]
        count += 1
    joined = np.empty(new_offsets[distinct], np.uint8)
    for key in range(distinct):
        name, word = divmod(pairs[key], width)
        at = _copy(data, offsets[name], offsets[name + 1], joined, new_offsets[key])
        if separated:
            joined[at] = _SEPARATOR
        _copy(words, word_offsets[word], word_offsets[word + 1], joined, at + separated)
    return kept[:count], new_ids[:count], new_offsets[: distinct + 1], joined


@njit(cache=True, nogil=True)
def _in_order(
    order: np.ndarray, hashes: np.ndarray, offsets: np.ndarray, data: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    new_hashes, places, new_offsets = np.empty_like(order), np.empty_like(order), np.zeros(len(order) + 1, np.int64)
    new_data = np.empty(offsets[-1] - offsets[0], np.uint8)
    for place, key in enumerate(order):
        new_hashes[place], places[key] = hashes[key], place
        new_offsets[place + 1] = _copy(data, offsets[key], offsets[key + 1], new_data, new_offsets[place])
    return new_hashes, new_offsets, new_data, places


@njit(cache=True, inline="always")
def _copy(source: np.ndarray, start: int, stop: int, target: np.ndarray, at: int) -> int:
    for step in range(stop - start):
        target[at + step] = source[start + step]
    return at + stop - start


def distinct_elements(lists: Column) -> tuple[np.ndarray, np.ndarray, Coded]:
    """Each row's start and size among the elements, with nulls and repeats within a list left out."""
    assert isinstance(lists, Coded)
    lists = columns.used_only(lists)
    _, sizes, flat = columns.ragged(columns.from_arrow(lists.values))
    elements, owners = columns.text(flat), grouping.owners_of(sizes)
    ids, examples = grouping.dense_ids(owners, elements.codes)
    first = np.full(len(examples), len(ids))
    np.minimum.at(first, ids, np.arange(len(ids)))
    first = first[elements.codes[first] >= 0]
    sizes = np.bincount(owners[first], minlength=len(sizes))
    return (
        lists.spread(np.cumsum(sizes) - sizes, 0),
        lists.spread(sizes, 0),
        Coded(elements.codes[first], elements.values),
    )


class Runs(NamedTuple):
    """Entries grouped by key and then by further values."""

    of_entry: np.ndarray  # each entry's run
    example: np.ndarray  # an entry of each run
    starts: np.ndarray  # each key's first run, then the number of runs


def runs_of(keyed: KeyedRows, *values: np.ndarray) -> Runs:
    return Runs(
        *find_runs(*grouping.sort_within(keyed.ids, len(keyed.keys.hashes), *values), np.array(values, np.int64))
    )


@njit(cache=True)
def find_runs(order: np.ndarray, starts: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    of_entry, example, run_starts = np.empty_like(order), np.empty_like(order), np.zeros_like(starts)
    count = 0
    for key in range(len(starts) - 1):
        for at in range(starts[key], starts[key + 1]):
            new = at == starts[key]
            for column in range(len(values)):
                new = new or values[column, order[at]] != values[column, order[at - 1]]
            if new:
                example[count] = order[at]
                count += 1
            of_entry[order[at]] = count - 1
        run_starts[key + 1] = count
    return of_entry, example[:count], run_starts


def match(asked: Keys, stored: Keys) -> np.ndarray:
    """A row (place in `asked`, place in `stored`) for each key that both have."""
    return _match(*asked, *stored)


@njit(cache=True, nogil=True)
def _match(
    hashes: np.ndarray,
    offsets: np.ndarray,
    data: np.ndarray,
    stored_hashes: np.ndarray,
    stored_offsets: np.ndarray,
    stored_data: np.ndarray,
) -> np.ndarray:
    pairs = np.empty((min(len(hashes), len(stored_hashes)), 2), np.int64)
    count = asked = stored = 0
    while asked < len(hashes) and stored < len(stored_hashes):
        if hashes[asked] < stored_hashes[stored]:
            asked = first_at_least(hashes, asked + 1, len(hashes), stored_hashes[stored])
        elif hashes[asked] > stored_hashes[stored]:
            stored = first_at_least(stored_hashes, stored + 1, len(stored_hashes), hashes[asked])
        else:
            other = stored
            while other < len(stored_hashes) and stored_hashes[other] == hashes[asked]:
                if same_name(offsets, data, asked, stored_offsets, stored_data, other):
                    pairs[count, 0], pairs[count, 1] = asked, other
                    count += 1
                    break
                other += 1
            asked += 1
    return pairs[:count]


@njit(cache=True, inline="always")
def same_name(
    offsets: np.ndarray, data: np.ndarray, key: int, other_offsets: np.ndarray, other_data: np.ndarray, other: int
) -> bool:
    start, other_start, size, same = offsets[key], other_offsets[other], offsets[key + 1] - offsets[key], 0
    alike = other_offsets[other + 1] - other_start == size
    while alike and same < size:
        alike = data[start + same] == other_data[other_start + same]
        same += 1
    return alike
