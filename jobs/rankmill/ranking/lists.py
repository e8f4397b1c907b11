"""The one in-memory form of labelled lists, used for training and evaluation alike."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Lists:
    """Whole lists one after another, each in display order."""

    sizes: np.ndarray  # int32, one per list; every other array has one entry per row
    features: np.ndarray  # float32 (rows, features), C order; NaN is missing, a category is its code
    labels: np.ndarray  # int8 grades, 0 for no response
    positions: np.ndarray  # int32, from 1
    propensities: np.ndarray  # float32 chance of being examined, relative to the top position

    @cached_property
    def offsets(self) -> np.ndarray:
        """List `i` is rows `offsets[i]:offsets[i + 1]`."""
        return np.concatenate(([0], np.cumsum(self.sizes, dtype=np.int64)))

    def __len__(self) -> int:
        return len(self.sizes)

    def slice(self, start: int, stop: int) -> "Lists":
        """Lists `start` to `stop`, sharing memory with these."""
        rows = slice(self.offsets[start], self.offsets[stop])
        return Lists(
            self.sizes[start:stop],
            self.features[rows],
            self.labels[rows],
            self.positions[rows],
            self.propensities[rows],
        )
