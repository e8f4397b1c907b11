"""A propensity curve: what a model stores, and what training and evaluation look rows up in."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """Examination at each of a curve's positions, relative to its first, with a 95% interval."""

    values: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def exactly(cls, values: Sequence[float]) -> "Estimate":
        return cls(tuple(values), tuple(values), tuple(values))


@dataclass(frozen=True)
class Curve:
    method: str  # "combined", "anchored", "shuffled", "moves", "supplied" or "none"
    identified: bool  # False: the curve is flat, and corrects nothing
    note: str  # what was done and why, for a person
    positions: tuple[int, ...] = (1,)
    pooled: Estimate = field(default=Estimate.exactly([1.0]))
    segments: dict[str, Estimate] = field(default_factory=dict)
    clip: float = 0.01
    clicks: int = 0
    effective_sample_size: float = 0.0  # (Σ w)² / Σ w² over the clicks, with w = 1 / propensity
    clipped_share: float = 0.0  # of the clicks

    def lookup(self, segments: Sequence[str], codes: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Each row's propensity, between `clip` and 1. Its segment is `segments[code]`.

        A code of -1, or a segment with no curve, takes the pooled one. Between known positions the curve is straight
        on log-log axes, and outside them it is level. A curve that rises above 1 is scaled down to peak at 1.
        """
        positions = np.maximum(positions, 1)
        if positions.max(initial=0) < len(positions):  # interpolate once per position, not once per row
            distinct, column = np.arange(positions.max() + 1).clip(1), positions
        else:
            distinct, column = np.unique(positions, return_inverse=True)
        table = np.stack([self._at(estimate, distinct) for estimate in (self.pooled, *self.segments.values())])
        rows = {name: row for row, name in enumerate(self.segments, start=1)}
        row_of_code = np.array([*(rows.get(name, 0) for name in segments), 0], np.int16)
        return table[row_of_code[codes], column]

    def _at(self, estimate: Estimate, positions: np.ndarray) -> np.ndarray:
        values = np.exp(np.interp(np.log(positions, dtype=float), np.log(self.positions), np.log(estimate.values)))
        return np.clip(values / max(1, *estimate.values), self.clip, 1).astype(np.float32)

    def to_json(self) -> dict[str, Any]:
        return asdict(self, dict_factory=lambda items: {k: list(v) if isinstance(v, tuple) else v for k, v in items})

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Curve":
        def estimate(columns: dict[str, list[float]]) -> Estimate:
            return Estimate(**{name: tuple(column) for name, column in columns.items()})

        rebuilt: dict[str, Any] = {
            "positions": tuple(data["positions"]),
            "pooled": estimate(data["pooled"]),
            "segments": {name: estimate(columns) for name, columns in data["segments"].items()},
        }
        return cls(**(data | rebuilt))
