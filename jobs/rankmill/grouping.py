"""Grouping and sorting of rows by integer codes, in time proportional to the rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def owners_of(sizes: np.ndarray) -> np.ndarray:
    """The group of each row, for groups that lie one after another."""
    return np.repeat(np.arange(len(sizes)), sizes)


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`starts[0] .. starts[0] + sizes[0]`, then the same for each further pair."""
    offsets = offsets_of(sizes)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)


def changes(*keys: np.ndarray) -> np.ndarray:
    """True at the first row, and wherever any key differs from the row before."""
    changed = np.zeros(len(keys[0]), np.bool_)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return changed


def run_offsets(*keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys starts, then the number of rows."""
    return np.append(np.flatnonzero(changes(*keys)), len(keys[0]))


def dense_ids(*codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Numbers each distinct combination of codes (-1 included) from 0; also gives one row that has it."""
    ids, count = np.zeros(len(codes[0]), np.int64), 1
    for position, part in enumerate(codes):
        width = int(part.max(initial=0)) + 2
        ids, count = ids * width + part + 1, count * width
        if position or len(codes) == 1:
            distinct = pc.dictionary_encode(pa.array(ids))
            ids, count = distinct.indices.to_numpy().astype(np.int64), len(distinct.dictionary)
    examples = np.empty(count, np.int64)
    examples[ids] = np.arange(len(ids))
    return ids, examples


def sort_within(groups: np.ndarray, count: int, *keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stable order by group (0 to count), then by each key; and where each group starts in it."""
    stacked = np.empty((len(keys), len(groups)), np.int64)
    for row, key in zip(stacked, keys, strict=True):
        row[:] = key
    return sort_by_keys(groups.astype(np.int64), count, stacked)


@njit(cache=True)
def sort_by_keys(groups: np.ndarray, count: int, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.zeros(count + 2, np.int64)
    for group in groups:
        starts[group + 2] += 1
    for group in range(count):
        starts[group + 2] += starts[group + 1]
    order = np.empty(len(groups), np.int64)
    for row, group in enumerate(groups):
        order[starts[group + 1]] = row
        starts[group + 1] += 1

    # A bottom-up merge sort that skips runs already in order, as logs mostly are.
    spare = np.empty_like(order)
    for group in range(count if len(keys) else 0):
        start, stop, width = starts[group], starts[group + 1], 1
        while width < stop - start:
            for middle in range(start + width, stop, 2 * width):
                if _before(keys, order[middle], order[middle - 1]):
                    _merge(keys, order, spare, middle - width, middle, min(middle + width, stop))
            width *= 2
    return order, starts[:-1]


@njit(cache=True, inline="always")
def _before(keys: np.ndarray, a: int, b: int) -> bool:
    key = 0
    while key < len(keys) - 1 and keys[key, a] == keys[key, b]:
        key += 1
    return keys[key, a] < keys[key, b]


@njit(cache=True, inline="always")
def _merge(keys: np.ndarray, order: np.ndarray, spare: np.ndarray, start: int, middle: int, stop: int) -> None:
    for at in range(start, middle):
        spare[at] = order[at]
    left, right = start, middle
    while left < middle:
        if right < stop and _before(keys, order[right], spare[left]):
            order[left + right - middle] = order[right]
            right += 1
        else:
            order[left + right - middle] = spare[left]
            left += 1


@njit(cache=True, inline="always")
def first_at_least(values: np.ndarray, start: int, stop: int, bound: int) -> int:
    """The first place in sorted `values[start:stop]` that is not below `bound`; cheap when it is near `start`."""
    step = 1
    while start + step <= stop and values[start + step - 1] < bound:
        start += step
        step *= 2
    stop = min(stop, start + step - 1)
    while start < stop:
        middle = (start + stop) // 2
        if values[middle] < bound:
            start = middle + 1
        else:
            stop = middle
    return start
