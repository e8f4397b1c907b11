"""Features of other features in the same row."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, grouping
from rankmill.columns import Coded, Column
from rankmill.features.engine.feature import Arithmetic, Feature, Operand, feature, is_null, operand
from rankmill.features.engine.frame import Frame
from rankmill.times import MINUTE


class Log(Feature):
    value: Feature

    def compute(self, frame: Frame) -> Column:
        values = frame.numbers(self.value)
        return np.copysign(np.log1p(np.abs(values)), values)


class Present(Feature):
    value: Feature

    def compute(self, frame: Frame) -> Column:
        column = frame[self.value]
        return 1.0 - is_null(column if columns.is_text(column) or columns.is_list(column) else columns.numbers(column))


class Filled(Feature):
    value: Feature
    otherwise: Feature

    def compute(self, frame: Frame) -> Column:
        values = frame.numbers(self.value)
        return np.where(np.isnan(values), frame.numbers(self.otherwise), values)


class Category(Feature):
    value: Feature

    def compute(self, frame: Frame) -> Column:
        return frame.text(self.value)

    def describe(self) -> str:
        return self.value.describe()


class Cross(Feature):
    parts: tuple[Feature, ...]

    def compute(self, frame: Frame) -> Column:
        parts = [frame.text(part) for part in self.parts]
        ids, examples = grouping.dense_ids(*(part.codes for part in parts))
        words = (columns.to_arrow(Coded(part.codes[examples], part.values)).cast(pa.string()) for part in parts)
        # Escaping keeps ("a|b", "c") apart from ("a", "b|c").
        escaped = [pc.replace_substring_regex(word, r"([|\\])", r"\\\1") for word in words]
        return columns.text(Coded(ids, pc.binary_join_element_wise(*escaped, "|")))


class Bucket(Feature):
    value: Feature
    edges: tuple[float, ...]

    def compute(self, frame: Frame) -> Column:
        values = frame.numbers(self.value)
        edges = [repr(edge).removesuffix(".0") for edge in self.edges]
        names = [f"<{edges[0]}", *(f"{low}..{high}" for low, high in pairwise(edges)), f">={edges[-1]}"]
        codes = np.where(np.isnan(values), -1, np.searchsorted(self.edges, values, side="right"))
        return Coded(codes.astype(np.int32), pa.array(names))


class Same(Feature):
    left: Feature
    right: Feature

    def compute(self, frame: Frame) -> Column:
        left, right = columns.text(columns.concat([frame.text(self.left), frame.text(self.right)])).codes.reshape(2, -1)
        return np.where((left < 0) | (right < 0), np.nan, left == right)


class Calendar(Feature):
    part: str
    zone: str

    def compute(self, frame: Frame) -> Column:
        if frame.moment is None:
            return self._at(frame.time)
        return self._in_minute(frame.moment // MINUTE).repeat(len(frame))

    @lru_cache(64)  # noqa: B019
    def _in_minute(self, minute: int) -> np.ndarray:
        return self._at(np.array([minute * MINUTE]))

    def _at(self, times: np.ndarray) -> np.ndarray:
        local = pa.array(times, pa.timestamp("us", self.zone))
        return (pc.hour(local) if self.part == "hour" else pc.day_of_week(local)).to_numpy().astype(np.float64)

    def describe(self) -> str:
        return f"{self.part} in {self.zone}"


def log(value: Feature | str) -> Feature:
    """ln(1 + x), and for a negative x its mirror image."""
    return Log(feature(value))


def present(value: Feature | str) -> Feature:
    """1 where there is a value, else 0."""
    return Present(feature(value))


def fill(value: Feature | str, otherwise: Operand) -> Feature:
    """`value`, or `otherwise` where it is null."""
    return Filled(feature(value), operand(otherwise))


def minimum(left: Operand, right: Operand) -> Feature:
    return Arithmetic("min", operand(left), operand(right))


def maximum(left: Operand, right: Operand) -> Feature:
    return Arithmetic("max", operand(left), operand(right))


def category(value: Feature | str) -> Feature:
    """Has the model treat a number as a category. Text always is one."""
    return Category(feature(value))


def cross(first: Feature | str, second: Feature | str, *more: Feature | str) -> Feature:
    """A category for each combination, such as `mobile|shoes`; null if any part is."""
    return Cross(tuple(map(feature, (first, second, *more))))


def bucket(value: Feature | str, edges: Sequence[float]) -> Feature:
    """A category for each range between edges. An edge belongs to the range above it."""
    if not len(edges) or any(not low < high for low, high in pairwise(edges)):
        raise ValueError(f"edges must rise, like [10, 50, 200], not {edges!r}")
    return Bucket(feature(value), tuple(map(float, edges)))


def same(left: Feature | str, right: Feature | str) -> Feature:
    """1 where the two are equal, 0 where they differ, null where either is."""
    return Same(feature(left), feature(right))


def hour_of_day(zone: str = "UTC") -> Feature:
    """The list's hour, 0 to 23."""
    return Calendar("hour", ZoneInfo(zone).key)


def day_of_week(zone: str = "UTC") -> Feature:
    """The list's day, from 0 for Monday."""
    return Calendar("weekday", ZoneInfo(zone).key)
