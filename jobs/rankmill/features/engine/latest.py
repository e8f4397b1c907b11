"""An index that answers with a key's newest record: attributes, last actions, time since."""

from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa
from numba import njit

from rankmill import columns, grouping, hashing, tables
from rankmill.columns import Coded, Column
from rankmill.features.engine.frame import Answer, Frame
from rankmill.features.engine.keys import Probes, match
from rankmill.features.engine.lookup import Index
from rankmill.features.engine.segment import Segment, extent
from rankmill.grouping import first_at_least
from rankmill.times import NEVER

_TIME, _KNOWN, _TIE, _SEGMENT, _ENTRY = range(5)


class LatestIndex(Index):
    def build(self, frame: Frame) -> Segment:
        records = self.records(frame)
        records = records.where(self.measures[0].source.keeps(records))
        keyed, ts, known = self.entries(records)
        values = [_coded(frame[value], records.rows[keyed.rows]) for value in self.inputs()[len(self.by) :]]
        # An entity has one row per time. Among other records of one time the value decides, so their order never does.
        ties = np.zeros(len(ts), np.int64)
        if self.kind not in tables.ENTITY_KEY:
            ties = values[0].spread(hashing.hash_column(values[0].values), 0).view(np.int64)
        order, starts = grouping.sort_within(keyed.ids, len(keyed.keys.hashes), ts, known, ties)
        values = [Coded(value.codes[order], value.values) for value in values]
        return Segment.of(keyed.keys, starts, ts[order], known[order], {"ties": ties[order]}, values)

    def answer(self, segments: Sequence[Segment], probes: Probes, windows: Sequence[int]) -> Answer:
        best = np.full((5, len(probes.cutoffs)), -NEVER)
        asked, oldest_found = extent(probes.cutoffs), -NEVER
        used = sorted((s for s in segments if s.matters(asked, max(windows))), key=lambda segment: -segment.bounds[1])
        for number, segment in enumerate(used):
            if segment.bounds[1] < oldest_found:  # every probe has something newer than all that is left
                break
            entries = segment.starts, segment.times, segment.known, segment.arrays["ties"]
            _find(match(probes.keys, segment.keys), probes.starts, probes.cutoffs, entries, number, best)
            oldest_found = best[_TIME].min(initial=NEVER)

        found = np.flatnonzero(best[_TIME] > -NEVER)
        order, starts = grouping.sort_within(best[_SEGMENT, found], len(used))
        found = found[order]
        place = np.full(len(probes.cutoffs), -1)
        place[found] = np.arange(len(found))
        entries_of = [
            (used[n], best[_ENTRY, found[starts[n] : starts[n + 1]]]) for n in np.flatnonzero(np.diff(starts))
        ]
        answer: dict[Hashable, Column] = {}
        for number, blank in enumerate(segments[0].values):
            parts = [_coded(segment.values[number], entries) for segment, entries in entries_of]
            value = columns.concat(parts or [Coded(blank.codes[:0], blank.values[:0])])
            assert isinstance(value, Coded)
            codes = np.append(value.codes, np.int32(-1))[place]
            for window in windows:
                answer[number, window] = Coded(
                    np.where(best[_TIME] >= probes.cutoffs - window, codes, -1), value.values
                )
        return answer


def _coded(column: Column, rows: np.ndarray) -> Coded:
    if not isinstance(column, Coded):
        return columns.from_arrow(pa.array(column[rows], from_pandas=True))
    return columns.used_only(Coded(column.codes[rows], column.values))


@njit(cache=True, nogil=True)
def _find(
    pairs: np.ndarray,
    probe_starts: np.ndarray,
    cutoffs: np.ndarray,
    entries: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    segment: int,
    best: np.ndarray,
) -> None:
    starts, times, known, ties = entries
    for pair in range(len(pairs)):
        key, stored = pairs[pair, 0], pairs[pair, 1]
        high = starts[stored]
        for probe in range(probe_starts[key], probe_starts[key + 1]):
            high = first_at_least(times, high, starts[stored + 1], cutoffs[probe])
            at = high - 1
            while at >= starts[stored] and known[at] >= cutoffs[probe]:
                at -= 1
            if at < starts[stored]:
                continue
            if (times[at], known[at], ties[at]) > (best[_TIME, probe], best[_KNOWN, probe], best[_TIE, probe]):
                best[_TIME, probe], best[_KNOWN, probe], best[_TIE, probe] = times[at], known[at], ties[at]
                best[_SEGMENT, probe], best[_ENTRY, probe] = segment, at
