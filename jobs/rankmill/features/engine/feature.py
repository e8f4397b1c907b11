"""A feature gives a value for each row of a frame. The simplest ones, and arithmetic between any two, are here."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numba import njit

from rankmill import columns, tables
from rankmill.columns import Column
from rankmill.features.engine.node import Node
from rankmill.times import SECOND

if TYPE_CHECKING:
    from rankmill.features.engine.frame import Frame

Operand: TypeAlias = "Feature | float"

_OPERATORS = {name: number for number, name in enumerate(("+", "-", "*", "/", "min", "max", "<", "<=", ">", ">="))}
# The display order, and what is known only after the list was shown.
_UNKNOWN_WHEN_RANKING = {
    *("position", "shown", "randomized", "available_at", "event_type", "value", "grade", "logged_label"),
    *("click", "clicked", "is_click", "cart", "carted", "order", "ordered", "purchase", "purchased", "booked"),
    *("converted", "conversion", "dwell", "dwell_time", "revenue", "served_score", "shadow_position"),
    *tables.RESERVED,
}


class Feature(Node):
    def compute(self, frame: "Frame") -> Column:
        raise NotImplementedError

    def describe(self) -> str:
        """A short reading of the definition, for `rankmill features`."""
        return f"{type(self).__name__.lower()}({', '.join(part.describe() for part in self.row_inputs())})"

    def row_inputs(self) -> list["Feature"]:
        """The inputs that are computed on the same rows as this feature."""
        return [child for child in self.children() if isinstance(child, Feature)]

    def row_walk(self) -> list["Feature"]:
        return list(dict.fromkeys([*(node for child in self.row_inputs() for node in child.row_walk()), self]))

    def depends_on_scale_of(self, column: str) -> bool:
        """Whether rescaling that logged column would change this feature."""
        return any(child.depends_on_scale_of(column) for child in self.children() if isinstance(child, Feature))

    def __add__(self, other: Operand) -> "Feature":
        return Arithmetic("+", self, operand(other))

    def __radd__(self, other: float) -> "Feature":
        return operand(other) + self

    def __sub__(self, other: Operand) -> "Feature":
        return Arithmetic("-", self, operand(other))

    def __rsub__(self, other: float) -> "Feature":
        return operand(other) - self

    def __mul__(self, other: Operand) -> "Feature":
        return Arithmetic("*", self, operand(other))

    def __rmul__(self, other: float) -> "Feature":
        return operand(other) * self

    def __truediv__(self, other: Operand) -> "Feature":
        return Arithmetic("/", self, operand(other))

    def __rtruediv__(self, other: float) -> "Feature":
        return operand(other) / self

    def __neg__(self) -> "Feature":
        return 0 - self

    def __lt__(self, other: Operand) -> "Feature":
        return Arithmetic("<", self, operand(other))

    def __le__(self, other: Operand) -> "Feature":
        return Arithmetic("<=", self, operand(other))

    def __gt__(self, other: Operand) -> "Feature":
        return Arithmetic(">", self, operand(other))

    def __ge__(self, other: Operand) -> "Feature":
        return Arithmetic(">=", self, operand(other))

    def __bool__(self) -> bool:
        raise TypeError("a feature has a value per row, so `if`, `and`, `or`, min() and max() cannot take it")


class Field(Feature):
    """A column of the rows at hand."""

    name: str

    def compute(self, frame: "Frame") -> Column:
        return frame.column(self.name)

    def describe(self) -> str:
        return self.name

    def depends_on_scale_of(self, column: str) -> bool:
        return self.name == column


class Constant(Feature):
    value: float

    def compute(self, frame: "Frame") -> Column:
        return np.full(len(frame), self.value)

    def describe(self) -> str:
        return f"{self.value:g}"


class Now(Feature):
    """The list's time, in seconds since 1970."""

    def compute(self, frame: "Frame") -> Column:
        return frame.time / SECOND

    def describe(self) -> str:
        return "list time"


class Arithmetic(Feature):
    """Null if either side is, or on division by zero. A comparison gives 1 or 0."""

    operator: str
    left: Feature
    right: Feature

    def compute(self, frame: "Frame") -> Column:
        return _combined(_OPERATORS[self.operator], frame.numbers(self.left), frame.numbers(self.right))

    def describe(self) -> str:
        return f"({self.left.describe()} {self.operator} {self.right.describe()})"


@njit(cache=True, error_model="numpy")
def _combined(operator: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    results = np.empty(len(left))
    for row in range(len(left)):
        a, b = left[row], right[row]
        if operator < 4:
            result = (a + b, a - b, a * b, a / b)[operator]
        elif operator < 6:
            result = (a if a < b else b, a if a > b else b)[operator - 4]
        else:
            result = 1.0 * (a < b, a <= b, a > b, a >= b)[operator - 6]
        results[row] = np.nan if np.isnan(a) or np.isnan(b) or np.isinf(result) else result
    return results


def operand(value: Operand) -> Feature:
    if isinstance(value, Feature):
        return value
    if not isinstance(value, int | float) or not np.isfinite(value):
        raise TypeError(f"expected a feature or a number, not {value!r}")
    return Constant(float(value))


def logged(name: str) -> Feature:
    """A column logged with each exposure, such as a text score from the search engine."""
    name = tables.column_name(name)
    if name in _UNKNOWN_WHEN_RANKING:
        raise ValueError(f"{name} cannot be a feature: it is the display order or an outcome, unknown when ranking")
    return Now() if name == "ts" else Field(name)


def feature(given: "Feature | str") -> Feature:
    """Wherever a feature is expected, a name stands for that logged column."""
    if isinstance(given, str):
        return logged(given)
    if not isinstance(given, Feature):
        raise TypeError(f"expected a feature or a column's name, not {given!r}")
    return given


def is_null(column: Column) -> np.ndarray:
    if not isinstance(column, columns.Coded):
        return np.isnan(column)
    return column.spread(columns.filled(column.values.is_null(), True), True)
