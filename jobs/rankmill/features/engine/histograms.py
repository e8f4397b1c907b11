"""An index that answers with how often each value occurs in a key's window: entropies and quantiles."""

from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa
from numba import njit

from rankmill import columns, grouping
from rankmill.columns import Coded, Column
from rankmill.features.engine.feature import is_null
from rankmill.features.engine.frame import Answer, Frame
from rankmill.features.engine.keys import Probes, match, runs_of
from rankmill.features.engine.lookup import Index
from rankmill.features.engine.segment import Segment, extent
from rankmill.grouping import first_at_least


class HistogramIndex(Index):
    """Of one measure, whose value is text or whole numbers."""

    def build(self, frame: Frame) -> Segment:
        records, column = self.records(frame), frame[self.inputs()[-1]]
        records = records.where(self.measures[0].source.keeps(records) & ~is_null(column)[records.rows])
        keyed, ts, known = self.entries(records)
        rows = records.rows[keyed.rows]
        if isinstance(column, Coded):
            value = columns.used_only(columns.text(Coded(column.codes[rows], column.values)))
        else:
            distinct, codes = np.unique(column[rows], return_inverse=True)
            value = Coded(codes.astype(np.int32), pa.array(distinct))
        runs = runs_of(keyed, ts, known, value.codes)
        counts = {"counts": np.bincount(runs.of_entry, minlength=len(runs.example))}
        values = [Coded(value.codes[runs.example], value.values)]
        return Segment.of(keyed.keys, runs.starts, ts[runs.example], known[runs.example], counts, values)

    def answer(self, segments: Sequence[Segment], probes: Probes, windows: Sequence[int]) -> Answer:
        """Under `("counts", window)`, a list per probe. Numbers also come under `("values", window)`, ascending."""
        asked = extent(probes.cutoffs)
        gathered, values = [], []
        for segment in [segments[0], *(segment for segment in segments[1:] if segment.matters(asked, max(windows)))]:
            key, stored = match(probes.keys, segment.keys).T
            sizes = segment.starts[stored + 1] - segment.starts[stored]
            at = grouping.ranges(segment.starts[stored], sizes)
            gathered.append([np.repeat(key, sizes), segment.times[at], segment.known[at], segment.arrays["counts"][at]])
            values.append(columns.take(segment.values[0], at))
        key, times, known, counts = np.concatenate(gathered, axis=1)
        joined = columns.concat(values)
        assert isinstance(joined, Coded)
        if columns.is_text(joined):
            value = columns.text(joined).codes.astype(np.int64)
        else:
            value = columns.numbers(joined).astype(np.int64)
        order, starts = grouping.sort_within(key, len(probes.keys.hashes), value)
        entries = value[order], times[order], known[order], counts[order]

        answer: dict[Hashable, Column] = {}
        for window in windows:
            probe, found, count = _count(starts, entries, probes.starts, probes.cutoffs, window)
            by_probe, offsets = grouping.sort_within(probe, len(probes.cutoffs))
            for name, flat in {"values": found, "counts": count}.items():
                lists = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), flat[by_probe])
                answer[name, window] = columns.from_arrow(lists)
        return answer


@njit(cache=True, nogil=True)
def _count(
    starts: np.ndarray,
    entries: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    probe_starts: np.ndarray,
    cutoffs: np.ndarray,
    window: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(probe, value, count) wherever the count is not 0. Each key's entries are sorted by value."""
    values, times, known, counts = entries
    room = 0
    for key in range(len(starts) - 1):
        for at in range(starts[key], starts[key + 1]):
            if at == starts[key] or values[at] != values[at - 1]:
                room += probe_starts[key + 1] - probe_starts[key]
    probes, found, totals = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    change, used = np.zeros(len(cutoffs) + 1, np.int64), 0
    for key in range(len(starts) - 1):
        first, stop = probe_starts[key], probe_starts[key + 1]
        for at in range(starts[key], starts[key + 1]):
            enters = first_at_least(cutoffs, first, stop, known[at] + 1)
            change[enters] += counts[at]
            change[first_at_least(cutoffs, enters, stop, times[at] + window + 1)] -= counts[at]
            if at + 1 == starts[key + 1] or values[at + 1] != values[at]:
                total = 0
                for probe in range(first, stop + 1):
                    total += change[probe]
                    change[probe] = 0
                    if total:
                        probes[used], found[used], totals[used] = probe, values[at], total
                        used += 1
    return probes[:used], found[:used], totals[:used]
