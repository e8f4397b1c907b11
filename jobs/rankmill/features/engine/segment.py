"""A segment is the part of an index that one batch of records makes. A lookup visits the segments in its window."""

import zlib
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
from numba import njit

from rankmill import columns, hashing
from rankmill.columns import Coded
from rankmill.features.engine.keys import Keys
from rankmill.times import NEVER


@dataclass(frozen=True)
class Segment:
    """Key `k` has entries `starts[k]:starts[k + 1]`, in order of time."""

    keys: Keys
    starts: np.ndarray
    times: np.ndarray
    known: np.ndarray  # when each entry became available; never before its time
    bounds: tuple[int, int, int, int]  # the least and greatest of `times`, then of `known`
    arrays: dict[str, np.ndarray]  # what the kind of index adds, flat
    values: list[Coded]

    @classmethod
    def of(
        cls,
        keys: Keys,
        starts: np.ndarray,
        times: np.ndarray,
        known: np.ndarray,
        arrays: dict[str, np.ndarray],
        values: list[Coded],
    ) -> "Segment":
        bounds = (*extent(times), *extent(known))
        known = known if (times != known).any() else times
        frozen = {name: hashing.read_only(array.ravel()) for name, array in arrays.items()}
        views = [hashing.read_only(array) for array in (starts, times)]
        views.append(views[-1] if known is times else hashing.read_only(known))
        return cls(keys, views[0], views[1], views[2], bounds, frozen, values)

    def matters(self, cutoffs: tuple[int, int], window: int) -> bool:
        """Whether any cutoff in this closed range can see any of its entries."""
        return self.bounds[1] >= cutoffs[0] - window and self.bounds[2] < cutoffs[1]

    def to_table(self) -> pa.Table:
        """One row of lists, so that reading it back copies nothing."""
        flat = {"hashes": self.keys.hashes, "names": self.keys.names, "starts": self.starts, "times": self.times}
        flat["bounds"] = np.array(self.bounds)
        flat["checksum"] = np.array([self._checksum()])
        flat |= {} if self.known is self.times else {"known": self.known}
        flat |= {f"array {name}": array for name, array in self.arrays.items()}
        for number, value in enumerate(self.values):
            flat |= {f"codes {number}": value.codes, f"values {number}": value.values}
        return pa.table({name: pa.LargeListArray.from_arrays([0, len(array)], array) for name, array in flat.items()})

    @classmethod
    def verified(cls, table: pa.Table) -> "Segment":
        """For serving, whose kernels must not follow a damaged offset. It reads the whole segment once."""
        table.validate(full=True)
        segment = cls.from_table(table)
        if "checksum" in table.column_names and table["checksum"][0].as_py() != [segment._checksum()]:
            raise ValueError("it is not as it was written")
        return segment

    def _checksum(self) -> int:
        values = [array for value in self.values for array in (value.codes, hashing.hash_column(value.values))]
        arrays = *self.keys, self.starts, self.times, self.known, np.array(self.bounds), *self.arrays.values(), *values
        return reduce(lambda crc, array: zlib.crc32(np.ascontiguousarray(array).data, crc), arrays, 0)

    @classmethod
    def from_table(cls, table: pa.Table) -> "Segment":
        flat = {name: columns.whole(table[name]).values for name in table.column_names}
        times = flat["times"].to_numpy()
        return cls(
            Keys(flat["hashes"].to_numpy(), *hashing.byte_layout(flat["names"])),
            flat["starts"].to_numpy(),
            times,
            flat["known"].to_numpy() if "known" in flat else times,
            tuple(flat["bounds"].to_pylist()),
            {name[6:]: array.to_numpy() for name, array in flat.items() if name.startswith("array ")},
            [Coded(flat[f"codes {name[7:]}"].to_numpy(), flat[name]) for name in flat if name.startswith("values ")],
        )


@njit(cache=True)
def extent(times: np.ndarray) -> tuple[int, int]:
    first, last = NEVER, -NEVER
    for time in times:
        first, last = min(first, time), max(last, time)
    return first, last
