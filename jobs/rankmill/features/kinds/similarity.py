"""Cosine similarity of vectors, and of sets such as tags."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numba import njit

from rankmill import columns, grouping
from rankmill.columns import Coded, Column
from rankmill.features.engine.feature import Feature, feature
from rankmill.features.engine.frame import Frame
from rankmill.features.engine.keys import distinct_elements

# Unit vectors are summed as whole multiples of this, which add up alike in any order.
_GRAIN = 2.0**-40

# Row `i` has `weights[at]` along `axes[at]`, for `at` in `starts[i] : starts[i] + sizes[i]`.
UnitVectors = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# Each row's code, the unit vector of each code, and the number of axes.
Profile = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]


def _is_dense(column: Column) -> bool:
    return (
        isinstance(column, Coded) and columns.is_list(column) and not pa.types.is_string(column.values.type.value_type)
    )


def _unit_vectors(column: Column) -> UnitVectors:
    """A zero vector, or one with a null in it, has size 0."""
    if not isinstance(column, Coded) or not columns.is_list(column):
        raise TypeError("it needs vectors or lists of text, and is given single values")
    if not _is_dense(column):
        starts, sizes, elements = distinct_elements(column)
        weights = np.zeros(len(elements.codes))
        firsts, example = np.unique(starts[sizes > 0], return_index=True)
        lengths = sizes[sizes > 0][example]
        weights[grouping.ranges(firsts, lengths)] = np.repeat(1 / np.sqrt(lengths), lengths)
        return starts, sizes, elements.codes.astype(np.int64), weights
    column = columns.used_only(column)
    starts, sizes, flat = columns.ragged(columns.from_arrow(column.values))
    if len(lengths := np.unique(sizes[sizes > 0])) > 1:
        raise ValueError(f"its vectors must be of one length, and have from {lengths[0]} to {lengths[-1]} numbers")
    values, owners = columns.numbers(columns.from_arrow(flat)), grouping.owners_of(sizes)
    norms = np.sqrt(np.bincount(owners, values * values, len(sizes)))
    weights = values / np.where(norms > 0, norms, np.inf)[owners]
    axes = grouping.ranges(np.zeros_like(sizes), sizes)
    return column.spread(starts, 0), column.spread(np.where(norms > 0, sizes, 0), 0), axes, weights


def profiles(attributes: Sequence[Column]) -> tuple[Profile, ...]:
    """For diversity. Single values are alike or not, tags and vectors have their cosine, and a null is like nothing."""

    def of_values(values: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
        if pa.types.is_list(values.type):
            starts, sizes, axes, weights = _unit_vectors(columns.from_arrow(values))
        else:
            starts, sizes, axes, weights = (np.arange(len(values)), np.ones(len(values), np.int64)) * 2
        return starts, sizes, axes, weights.astype(np.float64), int(axes.max(initial=-1)) + 1

    coded = [one if isinstance(one, Coded) and columns.is_list(one) else columns.text(one) for one in attributes]
    return tuple([(np.array(c.codes, np.int32), *columns.from_values(c, "profile", of_values)) for c in coded])


class Cosine(Feature):
    left: Feature
    right: Feature

    def compute(self, frame: Frame) -> Column:
        sides = [frame[self.left], frame[self.right]]
        if not all(map(columns.is_list, sides)) or _is_dense(sides[0]) != _is_dense(sides[1]):
            raise TypeError("it needs two vectors, or two lists of text")
        return _paired(*_unit_vectors(columns.concat(sides)))


class ListSimilarity(Feature):
    value: Feature

    def compute(self, frame: Frame) -> Column:
        return _to_the_rest(frame.offsets, *_unit_vectors(frame[self.value]))


@njit(cache=True)
def _paired(starts: np.ndarray, sizes: np.ndarray, axes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row of the first half with its row of the second."""
    count = len(starts) // 2
    cosines, held = np.full(count, np.nan), np.zeros(axes.max() + 1 if len(axes) else 0)
    for row in range(count):
        other = row + count
        if sizes[row] and sizes[other]:
            for at in range(starts[row], starts[row] + sizes[row]):
                held[axes[at]] = weights[at]
            total = 0.0
            for at in range(starts[other], starts[other] + sizes[other]):
                total += held[axes[at]] * weights[at]
            cosines[row] = total
            for at in range(starts[row], starts[row] + sizes[row]):
                held[axes[at]] = 0
    return cosines


@njit(cache=True)
def _to_the_rest(
    offsets: np.ndarray, starts: np.ndarray, sizes: np.ndarray, axes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A row's mean cosine with the others is its product with their sum, which costs one pass over the list."""
    means, summed = np.full(len(starts), np.nan), np.zeros(axes.max() + 1 if len(axes) else 0, np.int64)
    for group in range(len(offsets) - 1):
        others = -1
        for row in range(offsets[group], offsets[group + 1]):
            others += sizes[row] > 0
            for at in range(starts[row], starts[row] + sizes[row]):
                summed[axes[at]] += int(weights[at] / _GRAIN)
        for row in range(offsets[group], offsets[group + 1]):
            if sizes[row] and others:
                total = 0.0
                for at in range(starts[row], starts[row] + sizes[row]):
                    total += weights[at] * (summed[axes[at]] - int(weights[at] / _GRAIN))
                means[row] = total * _GRAIN / others
        for row in range(offsets[group], offsets[group + 1]):
            for at in range(starts[row], starts[row] + sizes[row]):
                summed[axes[at]] = 0
    return means


def cosine(left: Feature | str, right: Feature | str) -> Feature:
    """The cosine of two vectors, or of two lists of text taken as sets. Null if either is empty or zero."""
    return Cosine(feature(left), feature(right))


def list_similarity(value: Feature | str) -> Feature:
    """The mean cosine between the row's vector, or set of tags, and those of the list's other items."""
    return ListSimilarity(feature(value))
