"""How nearly one feature gives the label away."""

import numpy as np
import pyarrow as pa

from rankmill.quality.profile import numbers

_LEAST_ROWS = 50  # on each side of a grade
_DOUBT = 3  # mistakes of each kind added to those seen, so that a small sample proves less
_LEAST_IN_A_CATEGORY = 20


def label_agreement(column: pa.ChunkedArray, labels: np.ndarray) -> float:
    """The best Matthews correlation between "the feature is past a threshold" and "the label reaches a grade".

    A feature known in time cannot tell which rows will be looked at, so it has many false alarms however strong it
    is; its AUC may still be near 1. An outcome has none. Nulls are tried on both sides. NaN with too few labels.
    """
    distinct, bins = np.unique(numbers(column), return_inverse=True)
    rows, best = np.bincount(bins), np.nan
    for grade in np.unique(labels[labels > 0]):
        hits = np.bincount(bins, labels >= grade)
        if _LEAST_ROWS <= hits.sum() <= len(labels) - _LEAST_ROWS:
            if pa.types.is_dictionary(column.type):
                orders = [np.argsort(np.where(rows >= _LEAST_IN_A_CATEGORY, hits / rows, 0), kind="stable")]
            else:
                orders = [np.roll(np.arange(len(rows)), shift) for shift in range(1 + np.isnan(distinct[-1]))]
            best = np.fmax(best, max(_best_split(rows[order], hits[order]) for order in orders))
    return float(best)


def _best_split(rows: np.ndarray, hits: np.ndarray) -> float:
    hits_below, misses_below = np.cumsum(hits), np.cumsum(rows - hits)
    hits_above, misses_above = hits_below[-1] - hits_below, misses_below[-1] - misses_below
    rising = _matthews(hits_above, misses_below, misses_above + _DOUBT, hits_below + _DOUBT)
    falling = _matthews(hits_below, misses_above, misses_below + _DOUBT, hits_above + _DOUBT)
    return max(rising.max(), falling.max(), 0)


def _matthews(found: np.ndarray, cleared: np.ndarray, alarms: np.ndarray, missed: np.ndarray) -> np.ndarray:
    margins = (found + alarms) * (found + missed) * (cleared + alarms) * (cleared + missed)
    return (found * cleared - alarms * missed) / np.sqrt(margins)
