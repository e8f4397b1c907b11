"""The geometry of line charts, which the templates draw as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 460, 250, 50, 16, 10, 40


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    band: tuple[Sequence[float], Sequence[float]] | None = None  # the low and high ends of an interval
    marks: Sequence[str] = ()  # a label for each point


class Chart:
    width, height, left, right, bottom = _WIDTH, _HEIGHT, _LEFT, _WIDTH - _RIGHT, _HEIGHT - _BOTTOM

    def __init__(
        self, lines: Sequence[Line], x_title: str, y_title: str, *, from_zero: bool = False, least_x_step: float = 1
    ) -> None:
        self.lines, self.x_title, self.y_title = lines, x_title, y_title
        xs, ys = [x for line in lines for x in line.x], [y for line in lines for y in line.y]
        self.x_ticks = _ticks(min(xs), max(xs), least_step=least_x_step)
        self.y_ticks = _ticks(0 if from_zero else min(ys), max(ys), least_step=0.001)

    def x(self, value: float) -> float:
        return round(float(np.interp(value, self.x_ticks[[0, -1]], [self.left, self.right])), 1)

    def y(self, value: float) -> float:
        return round(float(np.interp(value, self.y_ticks[[0, -1]], [self.bottom, _TOP])), 1)

    def points(self, xs: Sequence[float], ys: Sequence[float]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))

    def outline(self, line: Line) -> str:
        assert line.band
        return f"{self.points(line.x, line.band[0])} {self.points(line.x[::-1], line.band[1][::-1])}"


def _ticks(low: float, high: float, least_step: float) -> np.ndarray:
    """At most about six round numbers that enclose the range."""
    rough = max((high - low) / 5, least_step)
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough * 0.999)
    first = math.floor(low / step)
    return np.arange(first, max(math.ceil(high / step - 1e-9), first + 1) + 1) * step
