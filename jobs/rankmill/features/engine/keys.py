"""Keys are found by hash and confirmed by their bytes, so two different keys never share a value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from rankmill import columns, grouping, hashing
from rankmill.columns import Coded, Column
from rankmill.grouping import first_at_least

_SEPARATOR = b"\xff"  # never part of UTF-8 text


class Keys(NamedTuple):
    """Distinct keys in order of their hashes."""

    hashes: np.ndarray
    names: pa.Array

    def layout(self) -> tuple[np.ndarray, ...]:
        return tuple(map(hashing.read_only, (self.hashes, *hashing.byte_layout(self.names))))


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

    def shard(self, shard: int, shards: int) -> "Probes":
        """Those in one of `shards` ranges of hashes. The shards, in order, make up the whole."""
        bounds = [-(2**63) + 2**64 * edge // shards for edge in (shard, shard + 1)]
        start, stop = (np.searchsorted(self.keys.hashes, b) if b < 2**63 else len(self.keys.hashes) for b in bounds)
        keys = Keys(self.keys.hashes[start:stop], self.keys.names.take(np.arange(start, stop)))
        starts = self.starts[start : stop + 1]
        return Probes(keys, starts - starts[0], self.cutoffs[starts[0] : starts[-1]])


def key_rows(parts: Sequence[Column], rows: np.ndarray) -> KeyedRows:
    """The keys of the chosen rows. Each part is text with distinct values, or lists."""
    words: list[Coded] = []
    for part in parts:
        assert isinstance(part, Coded)
        if columns.is_list(part):
            starts, sizes, elements = distinct_elements(part)
            entries = grouping.owners_of(sizes[rows])
            words = [Coded(word.codes[entries], word.values) for word in words]
            words.append(Coded(elements.codes[grouping.ranges(starts[rows], sizes[rows])], elements.values))
            rows = rows[entries]
        else:
            words.append(Coded(part.codes[rows], part.values))
    if any(word.codes.min(initial=0) < 0 for word in words):
        whole = np.flatnonzero(np.all([word.codes >= 0 for word in words], axis=0))
        rows, words = rows[whole], [Coded(word.codes[whole], word.values) for word in words]

    if not words:
        ids, names = np.zeros(len(rows), np.int64), pa.array([b""] if len(rows) else [], pa.binary())
    elif len(words) == 1:
        ids, names = columns.used_only(words[0])
    else:
        ids, examples = grouping.dense_ids(*(word.codes for word in words))
        taken = [word.values.cast(pa.binary()).take(word.codes[examples]) for word in words]
        names = pc.binary_join_element_wise(*taken, _SEPARATOR)
    hashes = hashing.hash_strings(names).view(np.int64)
    order = np.argsort(hashes)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    keys = Keys(hashes[order], names.take(order).cast(pa.large_binary()))
    return KeyedRows(keys, rows, rank[ids], any(map(columns.is_list, parts)))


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
    return Runs(*_runs(*grouping.sort_within(keyed.ids, len(keyed.keys.hashes), *values), np.array(values, np.int64)))


@njit(cache=True)
def _runs(order: np.ndarray, starts: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
    return _match(*asked.layout(), *stored.layout())


@njit(cache=True)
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
            start, size, other = offsets[asked], offsets[asked + 1] - offsets[asked], stored
            while other < len(stored_hashes) and stored_hashes[other] == hashes[asked]:
                other_start, same = stored_offsets[other], 0
                if stored_offsets[other + 1] - other_start == size:
                    while same < size and data[start + same] == stored_data[other_start + same]:
                        same += 1
                    if same == size:
                        pairs[count, 0], pairs[count, 1] = asked, other
                        count += 1
                        break
                other += 1
            asked += 1
    return pairs[:count]
