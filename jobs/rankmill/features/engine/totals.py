"""An index of running totals, which answers counts and sums over any window."""

from collections.abc import Hashable, Sequence
from functools import cached_property, reduce
from itertools import accumulate, pairwise

import numpy as np
from numba import njit

from rankmill import grouping, hashing
from rankmill.columns import Column
from rankmill.features.engine.frame import Answer, Frame
from rankmill.features.engine.keys import Probes, Word, find_runs, match, names_of, same_name
from rankmill.features.engine.lookup import Index, Measure
from rankmill.features.engine.segment import Segment, extent
from rankmill.features.engine.sources import Records
from rankmill.grouping import first_at_least

# A sum is held as three whole numbers, of 2**32, of 1 and of 2**-32. Whole numbers add up to the same bits in any
# order, so a result does not depend on how records were cut into segments, or on who computes it.
_LIMB = 2.0**32
LARGEST_VALUE = 1e20


class TotalsIndex(Index):
    def build(self, frame: Frame) -> Segment:
        records = self.records(frame)
        kept = [measure.source.keeps(records) for measure in self.measures]
        records = records.where(wanted := reduce(np.logical_or, kept))
        keyed, ts, known = self.entries(records)
        amounts = [
            a for measure, own in zip(self.measures, kept, strict=True) for a in _amounts(measure, records, own[wanted])
        ]
        starts, ts, known, sums, totals, horizon = _accumulate(
            keyed.ids, len(keyed.keys.hashes), np.array((ts, known)), keyed.rows, np.array(amounts, np.int64)
        )
        arrays = {"sums": sums, "totals": totals} | ({"horizon": horizon} if len(horizon) else {})
        return Segment.of(keyed.keys, starts, ts, known, arrays, [])

    def answer(self, segments: Sequence[Segment], probes: Probes, windows: Sequence[int]) -> Answer:
        per_probe = np.zeros((len(windows), self._limbs[-1], len(probes.cutoffs)), np.int64)
        per_key = np.zeros((len(windows), self._limbs[-1], len(probes.keys.hashes)), np.int64)
        asked, spans = extent(probes.cutoffs), np.array(windows, np.int64)
        for segment in segments:
            if segment.matters(asked, max(windows)):
                arrays = segment.arrays
                _add_segment(
                    match(probes.keys, segment.keys),
                    (probes.starts, probes.cutoffs, spans),
                    (segment.starts, segment.times, segment.known, arrays.get("horizon", segment.times)),
                    (arrays["sums"], arrays["totals"]),
                    segment.bounds,
                    per_probe,
                    per_key,
                )
        return self._as_answer(_combine(per_probe, per_key, probes.starts), windows)

    def answer_rows(
        self, frame: Frame, of_records: tuple[Word, ...], of_rows: tuple[Word, ...], cutoff: int, windows: Sequence[int]
    ) -> Answer:
        """With an entry per row, from a frame of records too few to be worth a segment."""
        records = self.records(frame)
        amounts = [a for measure in self.measures for a in _amounts(measure, records, measure.source.keeps(records))]
        found = _add_records(
            of_records, records.known, records.ts, np.array(amounts, np.int64), of_rows, cutoff, windows
        )
        return self._as_answer(found, windows)

    @cached_property
    def _limbs(self) -> list[int]:
        """Where each measure's columns begin, and then their number."""
        return [*accumulate((3 if _is_fractional(measure) else 1 for measure in self.measures), initial=0)]

    def _as_answer(self, totals: np.ndarray, windows: Sequence[int]) -> Answer:
        answer: dict[Hashable, Column] = {}
        for limbs, window in zip(totals, windows, strict=True):
            for number, (at, stop) in enumerate(pairwise(self._limbs)):
                is_count = stop == at + 1
                answer[number, window] = (
                    limbs[at] if is_count else limbs[at] * _LIMB + limbs[at + 1] + limbs[at + 2] / _LIMB
                )
        return answer


def _is_fractional(measure: Measure) -> bool:
    return measure.value is not None or bool(measure.source.curve)


def _amounts(measure: Measure, records: Records, kept: np.ndarray) -> list[np.ndarray]:
    counts = kept if records.signs is None else kept * records.signs
    if not _is_fractional(measure):
        return [counts]
    weights = measure.source.weights(records)
    values = counts * (1.0 if weights is None else weights)
    if measure.value is not None:
        values = np.nan_to_num(values * records.frame.numbers(measure.value)[records.rows], nan=0.0)
        if (largest := np.abs(values).max(initial=0)) > LARGEST_VALUE:
            raise OverflowError(f"{measure.value.describe()} reaches {largest:g}; sums take up to {LARGEST_VALUE:g}")
    high = np.trunc(values / _LIMB)
    fraction, middle = np.modf(values - high * _LIMB)
    return [limb.astype(np.int64) for limb in (high, middle, np.rint(fraction * _LIMB))]


@njit(cache=True, nogil=True)
def _accumulate(
    ids: np.ndarray, keys: int, times: np.ndarray, rows: np.ndarray, amounts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """An entry per key and pair of times. The horizon, a key's latest `known` so far, is empty if nothing was late."""
    of_entry, example, starts = find_runs(*grouping.sort_by_keys(ids, keys, times), times)
    ts, known, horizon = np.empty_like(example), np.empty_like(example), np.empty_like(example)
    sums, totals = np.zeros((len(example) + 1, len(amounts)), np.int64), np.zeros((keys, len(amounts)), np.int64)
    for column in range(len(amounts)):
        for entry, run in enumerate(of_entry):
            sums[run + 1, column] += amounts[column, rows[entry]]
    late = False
    for key in range(keys):
        for run in range(starts[key], starts[key + 1]):
            ts[run], known[run] = times[0, example[run]], times[1, example[run]]
            horizon[run] = known[run] if run == starts[key] else max(known[run], horizon[run - 1])
            late |= known[run] != ts[run]
            for column in range(len(amounts)):
                totals[key, column] += sums[run + 1, column]
                sums[run + 1, column] += sums[run, column]
    return starts, ts, known, sums, totals, horizon if late else horizon[:0]


@njit(cache=True, nogil=True)
def _add_segment(
    pairs: np.ndarray,
    asked: tuple[np.ndarray, np.ndarray, np.ndarray],
    entries: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    amounts: tuple[np.ndarray, np.ndarray],
    bounds: tuple[int, int, int, int],
    per_probe: np.ndarray,
    per_key: np.ndarray,
) -> None:
    probe_starts, cutoffs, windows = asked
    starts, times, known, horizon = entries
    sums, totals = amounts
    first_time, last_time, first_known, last_known = bounds
    width = per_probe.shape[1]
    for pair in range(len(pairs)):
        key, stored = pairs[pair, 0], pairs[pair, 1]
        earliest, latest = cutoffs[probe_starts[key]], cutoffs[probe_starts[key + 1] - 1]
        for number in range(len(windows)):
            window = windows[number]
            if earliest - window > last_time or latest <= first_known:
                continue
            if earliest > last_known and latest - window <= first_time:  # all of the key's probes see all of it
                for column in range(width):
                    per_key[number, column, key] += totals[stored * width + column]
                continue
            low = high = starts[stored]
            stop = starts[stored + 1]
            for probe in range(probe_starts[key], probe_starts[key + 1]):
                cutoff = cutoffs[probe]
                high = first_at_least(times, high, stop, cutoff)
                low = first_at_least(times, low, high, cutoff - window)
                if low == high or cutoff <= first_known:
                    continue
                for column in range(width):
                    per_probe[number, column, probe] += sums[high * width + column] - sums[low * width + column]
                # Take back what had happened, but was not yet available.
                at = high - 1
                while at >= low and horizon[at] >= cutoff:
                    if known[at] >= cutoff:
                        for column in range(width):
                            per_probe[number, column, probe] -= (
                                sums[(at + 1) * width + column] - sums[at * width + column]
                            )
                    at -= 1


@njit(cache=True)
def _add_records(
    of_records: tuple[Word, ...],
    known: np.ndarray,
    ts: np.ndarray,
    amounts: np.ndarray,
    of_rows: tuple[Word, ...],
    cutoff: int,
    windows: tuple[int, ...],
) -> np.ndarray:
    (record_offsets, record_data), (offsets, data) = names_of(of_records), names_of(of_rows)
    record_hashes, hashes = hashing.hash_bytes(record_offsets, record_data), hashing.hash_bytes(offsets, data)
    sums = np.zeros((len(windows), len(amounts), len(hashes)), np.int64)
    for record in range(len(ts)):
        usable = known[record] < cutoff
        for part in of_records:
            usable &= part[0][record] >= 0
        for row in range(len(hashes) if usable else 0):
            if hashes[row] == record_hashes[record] and same_name(
                offsets, data, row, record_offsets, record_data, record
            ):
                for number, window in enumerate(windows):
                    for column in range(len(amounts) if ts[record] >= cutoff - window else 0):
                        sums[number, column, row] += amounts[column, record]
    return sums.astype(np.float64)


@njit(cache=True, nogil=True)
def _combine(per_probe: np.ndarray, per_key: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The two added up, as floats in the memory of the first."""
    totals = per_probe.view(np.float64)
    for window in range(per_probe.shape[0]):
        for column in range(per_probe.shape[1]):
            for key in range(len(starts) - 1):
                for probe in range(starts[key], starts[key + 1]):
                    totals[window, column, probe] = per_probe[window, column, probe] + per_key[window, column, key]
    return totals
