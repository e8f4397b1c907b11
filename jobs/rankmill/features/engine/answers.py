"""The answers of indexes that share a key, for all keys at one cutoff, so that a request finds each in one step."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
from numba import njit

from rankmill import columns, hashing
from rankmill.columns import Coded, Column, Interned
from rankmill.features.engine.keys import Keys, Word, match, names_of, same_name
from rankmill.features.engine.segment import Segment
from rankmill.times import NEVER

_STRANGER = pa.array([b"\xfe"], pa.large_binary())  # no key has this name, so its answers are any unknown key's

Name = tuple[str, Hashable]  # a fingerprint, and the name of a column in its answer


class Answers:
    def __init__(self, found: Mapping[Name, Column], keys: Keys, changing: Sequence[Segment] = ()) -> None:
        """Each column has an entry per key. They hold only for cutoffs after a key's last record in `changing`."""
        count = len(keys.hashes)
        numbers = {name: column for name, column in found.items() if not isinstance(column, Coded)}
        coded = {name: _interned(column) for name, column in found.items() if isinstance(column, Coded)}
        self._names = [*numbers, *coded]
        self.are_numbers = not coded
        self._values = [column.of(np.empty(0, np.int32)) for column in coded.values()]

        changed = np.full(count if changing else 0, -NEVER)
        for segment in changing:
            if len(pairs := match(keys, segment.keys)):
                newest = np.maximum.reduceat(segment.known, segment.starts[:-1])[pairs[:, 1]]
                changed[pairs[:, 0]] = np.maximum(changed[pairs[:, 0]], newest)
        # The keys whose hashes begin with the same bits lie together, and this says where.
        shift = 64 - count.bit_length()
        directory = np.searchsorted(keys.hashes >> shift, np.arange(-(1 << 63 - shift), (1 << 63 - shift) + 1))
        self._table = (
            *keys,
            directory.astype(np.int32),
            shift,
            int(match(Keys.union([_STRANGER]), keys)[0, 1]),
            changed,
            np.array([*numbers.values()]).reshape(-1, count).T.copy(),
            np.array([column.codes for column in coded.values()], np.int32).reshape(-1, count).T.copy(),
        )

    @staticmethod
    def keys_of(segments: Sequence[Segment]) -> Keys:
        return Keys.union([_STRANGER, *(segment.keys.names for segment in segments)])

    def look_up(self, key: tuple[Word, ...], cutoffs: np.ndarray) -> dict[Name, Column] | None:
        """Each column, with an entry per row. None if a key has changed since its row's cutoff."""
        numbers = np.empty((len(self._names) - len(self._values), len(cutoffs)))
        codes = np.empty((len(self._values), len(cutoffs)), np.int32)
        if not _look_up(key, cutoffs, numbers, codes, *self._table):
            return None
        found: Iterable[Column] = chain(numbers, map(Interned.of, self._values, codes) if self._values else ())
        return dict(zip(self._names, found, strict=False))


def _interned(column: Coded) -> Interned:
    """With no null among its values, so that numbers can be read in place."""
    if columns.is_text(column):
        return columns.intern(columns.text(column))
    valid = column.spread(columns.filled(column.values.is_valid(), False), False)
    return columns.intern(columns.used_only(Coded(np.where(valid, column.codes, -1), column.values)))


@njit(cache=True)
def _look_up(
    key: tuple[Word, ...],
    cutoffs: np.ndarray,
    own_numbers: np.ndarray,
    own_codes: np.ndarray,
    hashes: np.ndarray,
    offsets: np.ndarray,
    data: np.ndarray,
    directory: np.ndarray,
    shift: int,
    stranger: int,
    changed: np.ndarray,
    numbers: np.ndarray,
    codes: np.ndarray,
) -> bool:
    """In separate passes, so that the processor waits for many rows' memory at once."""
    own_offsets, own_data = names_of(key)
    sought, count = hashing.hash_bytes(own_offsets, own_data).view(np.int64), len(cutoffs)
    places, holds = np.empty(count, np.int64), True
    for row in range(count):
        places[row] = directory[(sought[row] >> shift) + len(directory) // 2]
    for row in range(count):
        while places[row] < len(hashes) and hashes[places[row]] < sought[row]:
            places[row] += 1
    for row in range(count):
        place, places[row] = places[row], stranger
        while place < len(hashes) and hashes[place] == sought[row]:
            if same_name(own_offsets, own_data, row, offsets, data, place):
                places[row] = place
            place += 1
    for row, place in enumerate(places):
        holds &= not len(changed) or changed[place] < cutoffs[row]
        for column in range(numbers.shape[1]):
            own_numbers[column, row] = numbers[place, column]
        for column in range(codes.shape[1]):
            own_codes[column, row] = codes[place, column]
    return holds
