"""Click counts as they come in, and the grid of (segment, position) slots that a curve is estimated on."""

from dataclasses import dataclass

import numpy as np

_EXACT_POSITIONS = 64  # deeper positions share a band
_BAND_RATIO = 1.25
_MOST_SEGMENTS = 6  # the smaller ones beyond these take the pooled curve


@dataclass(frozen=True)
class ClickCounts:
    """One entry per (pair, segment, position, randomized) cell, in any order. If sampled, then by whole pairs."""

    pair: np.ndarray  # a dense id, from 0, of the (query, item), or of the item where there are no queries
    segment: np.ndarray  # an index into segment_names, or -1 for unknown
    position: np.ndarray  # from 1
    randomized: np.ndarray  # bool
    shown: np.ndarray  # rows
    clicked: np.ndarray  # how many of those had any response
    segment_names: tuple[str, ...] = ("",)

    def __post_init__(self) -> None:
        columns = (self.pair, self.segment, self.position, self.randomized, self.shown, self.clicked)
        if len({np.shape(column) for column in columns}) > 1:
            raise ValueError("the columns of the click counts differ in length")
        if (self.pair < 0).any() or (self.position < 1).any():
            raise ValueError("pairs count from 0 and positions from 1")
        if ((self.segment < -1) | (self.segment >= len(self.segment_names))).any():
            raise ValueError(f"a segment is not an index into {self.segment_names}")
        if not ((self.shown > 0) & (self.clicked >= 0) & (self.clicked <= self.shown)).all():
            raise ValueError("each cell needs shown above 0, and clicked between 0 and shown")


class Grid:
    """A row for each segment and a column for each position, or band of deep positions, that occurs."""

    def __init__(self, counts: ClickCounts) -> None:
        log_position = np.log(counts.position, dtype=np.float64)
        deep = _EXACT_POSITIONS + np.ceil((log_position - np.log(_EXACT_POSITIONS)) / np.log(_BAND_RATIO))
        band = np.where(counts.position <= _EXACT_POSITIONS, counts.position, deep).astype(np.intp)
        band_rows = np.bincount(band, counts.shown)
        occurs = band_rows > 0
        centres = np.exp(np.bincount(band, counts.shown * log_position)[occurs] / band_rows[occurs])
        self.positions = centres.round().astype(np.int64)
        self.log_positions = np.log(self.positions / self.positions[0])

        segment = counts.segment.astype(np.intp) + 1
        names = ("", *counts.segment_names)
        segment_rows = np.bincount(segment, counts.shown, len(names))
        largest = [index for index in np.argsort(-segment_rows, kind="stable") if segment_rows[index] and names[index]]
        own = largest[:_MOST_SEGMENTS]
        row = np.full(len(names), len(own))
        row[own] = np.arange(len(own))
        self.segments = tuple(names[index] for index in own)  # any row after these holds all the other traffic

        self.shape = (int(row[segment_rows > 0].max()) + 1, len(self.positions))
        self.size = self.shape[0] * self.shape[1]
        self.slot = row[segment] * self.shape[1] + (np.cumsum(occurs) - 1)[band]  # of each cell, in the flat grid
        self.shown = np.bincount(self.slot, counts.shown, self.size).reshape(self.shape)
