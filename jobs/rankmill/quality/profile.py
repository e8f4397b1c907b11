"""What the features looked like in a model's training data. It is stored in the model's card."""

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from rankmill import columns

BINS = 10
_BLOCK, _LEAST_BLOCKS, _STEADY_DISTANCE = 50, 4, 0.3


class Shape(BaseModel):
    """One feature's distribution over bins: numbers up to each edge and then the rest, or the commonest categories."""

    fingerprint: str
    edges: list[float] = []
    categories: list[str] | None = None
    shares: list[float] = []  # of the values that are not null
    count: int = 0  # of those values
    null_share: float = 0
    mode_share: float = 1
    median: float | None = None
    steady: bool = False  # it looked much the same all through the training data

    def bins(self, column: pa.ChunkedArray) -> np.ndarray:
        """Each value's bin; nulls have one of their own, the last."""
        if self.categories is not None:
            words, rest = columns.text(column), len(self.categories)
            places = {category: place for place, category in enumerate(self.categories)}
            return words.spread(np.array([places.get(word, rest) for word in words.values.to_pylist()], int), rest + 1)
        values = numbers(column)
        return np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values))

    @property
    def width(self) -> int:
        return len(self.edges if self.categories is None else self.categories) + 2

    def histograms(self, column: pa.ChunkedArray, groups: np.ndarray, count: int) -> np.ndarray:
        return np.bincount(groups * self.width + self.bins(column), None, count * self.width).reshape(count, -1)

    def distance(self, histograms: np.ndarray) -> np.ndarray:
        """From 0 to 1, nulls aside: Kolmogorov and Smirnov's for numbers, total variation for categories."""
        apart = histograms[..., :-1] / histograms[..., :-1].sum(axis=-1, keepdims=True) - np.array(self.shares)
        found = np.abs(apart.cumsum(axis=-1)).max(axis=-1) if self.categories is None else np.abs(apart).sum(-1) / 2
        return found if self.count else found * np.nan


class Profile(BaseModel):
    until: int = 0  # the training data passed the gates up to this time
    left_out: list[tuple[int, int]] = []  # except for these stretches
    upstream_version: str | None = None  # whose scale the upstream scores are on
    shapes: dict[str, Shape] = {}


def numbers(column: pa.ChunkedArray) -> np.ndarray:
    """A category's code stands for it. Null is NaN."""
    if pa.types.is_dictionary(column.type):
        codes = columns.text(column).codes
        return np.where(codes < 0, np.nan, codes)
    return columns.filled(column, np.nan).astype(float)


def shape_of(fingerprint: str, column: pa.ChunkedArray) -> Shape:
    """From independent draws in order of time."""
    values = numbers(column)
    present = values[~np.isnan(values)]
    distinct, counts = np.unique(present, return_counts=True)
    shape = Shape(fingerprint=fingerprint, count=len(present), null_share=1 - len(present) / max(len(values), 1))
    if pa.types.is_dictionary(column.type):
        names = columns.text(column).values.take(distinct.astype(int)).to_pylist()
        shape.categories = [name for _, name in sorted(zip(-counts, names, strict=True))[:BINS]]
    elif len(present):
        quantiles = np.quantile(present, np.arange(1, BINS) / BINS, method="lower")
        # With an edge just below the lowest too, values that fall cannot hide in the bin of a common 0.
        edges = [np.nextafter(distinct[0], -np.inf), *quantiles, distinct[-1]]
        shape.edges, shape.median = (
            [edge for edge in np.unique(edges).tolist() if np.isfinite(edge)],
            float(quantiles[BINS // 2 - 1]),
        )
    blocks = shape.histograms(column, np.arange(len(values)) // _BLOCK, len(values) // _BLOCK + 1)
    shape.shares = (blocks.sum(axis=0)[:-1] / max(len(present), 1)).tolist()
    shape.mode_share = float(counts.max() / len(present)) if len(present) else 1
    if len(blocks := blocks[:-1]) >= _LEAST_BLOCKS and len(distinct) > 1:
        with np.errstate(all="ignore"):
            apart = np.fmax(shape.distance(blocks), np.abs(blocks[:, -1] / _BLOCK - shape.null_share))
        shape.steady = bool(np.quantile(apart, 0.8) < _STEADY_DISTANCE)
    return shape
