"""An index of running totals, which answers counts and sums over any window."""

from collections.abc import Hashable, Sequence

import numpy as np
from numba import njit

from rankmill import grouping
from rankmill.columns import Column
from rankmill.features.engine.frame import Answer, Frame
from rankmill.features.engine.keys import Probes, match, runs_of
from rankmill.features.engine.lookup import Index, Measure
from rankmill.features.engine.segment import Segment, cutoff_range
from rankmill.features.engine.sources import Records
from rankmill.grouping import first_at_least

# A sum is held as three whole numbers, of 2**32, of 1 and of 2**-32. Whole numbers add up to the same bits in any
# order, so a result does not depend on how records were cut into segments, or on who computes it.
_LIMB = 2.0**32
LARGEST_VALUE = 1e20


class TotalsIndex(Index):
    def build(self, frame: Frame) -> Segment:
        records = self.records(frame)
        records = records.where(np.any([measure.source.keeps(records) for measure in self.measures], axis=0))
        keyed, ts, known = self.entries(records)
        late = not np.array_equal(ts, known)
        runs = runs_of(keyed, ts, known) if late else runs_of(keyed, ts)

        amounts = [amount for measure in self.measures for amount in _amounts(measure, records)]
        sums = np.zeros((len(runs.example) + 1, len(amounts)), np.int64)
        for column, amount in enumerate(amounts):
            np.add.at(sums[1:, column], runs.of_entry, amount[keyed.rows])
        np.cumsum(sums, axis=0, out=sums)
        arrays = {"sums": sums, "totals": np.diff(sums[runs.starts], axis=0)}
        known = known[runs.example]
        if late:
            arrays["horizon"] = _running_max(known, runs.starts)
        return Segment.of(keyed.keys, runs.starts, ts[runs.example], known, arrays, [])

    def answer(self, segments: Sequence[Segment], probes: Probes, windows: Sequence[int]) -> Answer:
        widths = [3 if _is_fractional(measure) else 1 for measure in self.measures]
        per_probe = np.zeros((len(windows), sum(widths), len(probes.cutoffs)), np.int64)
        per_key = np.zeros((len(windows), sum(widths), len(probes.keys.hashes)), np.int64)
        asked, spans = cutoff_range(probes), np.array(windows, np.int64)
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
        totals = _combine(per_probe, per_key, probes.starts)
        answer: dict[Hashable, Column] = {}
        for by_limb, window in zip(totals, windows, strict=True):
            for number, (start, width) in enumerate(zip(grouping.offsets_of(np.array(widths)), widths, strict=False)):
                limbs = by_limb[start : start + width]
                answer[number, window] = limbs[0] if width == 1 else limbs[0] * _LIMB + limbs[1] + limbs[2] / _LIMB
        return answer


def _is_fractional(measure: Measure) -> bool:
    return measure.value is not None or bool(measure.source.curve)


def _amounts(measure: Measure, records: Records) -> list[np.ndarray]:
    counts = measure.source.keeps(records) * (np.int64(1) if records.signs is None else records.signs)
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


@njit(cache=True)
def _running_max(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    highest = values.copy()
    for key in range(len(starts) - 1):
        for at in range(starts[key] + 1, starts[key + 1]):
            highest[at] = max(highest[at], highest[at - 1])
    return highest


@njit(cache=True)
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
def _combine(per_probe: np.ndarray, per_key: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The two added up, as floats in the memory of the first."""
    totals = per_probe.view(np.float64)
    for window in range(per_probe.shape[0]):
        for column in range(per_probe.shape[1]):
            for key in range(len(starts) - 1):
                for probe in range(starts[key], starts[key + 1]):
                    totals[window, column, probe] = per_probe[window, column, probe] + per_key[window, column, key]
    return totals
