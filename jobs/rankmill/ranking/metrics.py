"""Ranking metrics, one value per list.

Every metric takes `(scores, labels, *, sizes, k, gains, propensities)`:

    scores, labels   one entry per row, whole lists one after another; a NaN score ranks last
    sizes            rows in each list
    k                ranks past `k` count for nothing; None is the whole list
    gains            `gains[label]` is a row's gain, and a row with a gain above 0 is a positive
    propensities     each row's chance of being examined; a positive counts w = 1 / propensity times

A list with no positive gives NaN. Tied scores give the exact mean over all their orders, so row order, which in a
log is the old ranker's order, never matters.

`ndcg`, `mrr`, `recall` and `auc` are normalised within each list, which cancels the weight of a list's only positive.
To correct for position across lists, take `nansum(dcg) / nansum(ideal_dcg)`, or average with `positive_weight`.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

Gains = Sequence[float] | np.ndarray
DEFAULT_GAINS = (0.0, 1.0, 2.0, 4.0)


def dcg(
    scores: np.ndarray,
    labels: np.ndarray,
    *,
    sizes: np.ndarray,
    k: int | None = None,
    gains: Gains = DEFAULT_GAINS,
    propensities: np.ndarray | None = None,
) -> np.ndarray:
    """DCG = Σ w · gain / log2(1 + rank), over ranks up to k."""
    credit = _gain(labels, gains) * _weight(labels, gains, propensities)
    offsets = _offsets(sizes, scores, labels)
    totals = _list_sums(credit * discounts(scores, sizes=sizes, k=k), offsets)
    return np.where(_list_sums(credit, offsets) > 0, totals, np.nan)


def ideal_dcg(
    labels: np.ndarray,
    *,
    sizes: np.ndarray,
    k: int | None = None,
    gains: Gains = DEFAULT_GAINS,
    propensities: np.ndarray | None = None,
) -> np.ndarray:
    """The highest DCG that any order reaches: that of the rows sorted by w · gain."""
    credit = _gain(labels, gains) * _weight(labels, gains, propensities)
    return dcg(credit, labels, sizes=sizes, k=k, gains=gains, propensities=propensities)


def ndcg(
    scores: np.ndarray,
    labels: np.ndarray,
    *,
    sizes: np.ndarray,
    k: int | None = None,
    gains: Gains = DEFAULT_GAINS,
    propensities: np.ndarray | None = None,
) -> np.ndarray:
    """NDCG = DCG / ideal DCG."""
    reached = dcg(scores, labels, sizes=sizes, k=k, gains=gains, propensities=propensities)
    return reached / ideal_dcg(labels, sizes=sizes, k=k, gains=gains, propensities=propensities)


def mrr(
    scores: np.ndarray,
    labels: np.ndarray,
    *,
    sizes: np.ndarray,
    k: int | None = None,
    gains: Gains = DEFAULT_GAINS,
    propensities: np.ndarray | None = None,
) -> np.ndarray:
    """RR = (w / max w) / rank of the first positive, or 0 when that rank is past k."""
    offsets = _offsets(sizes, scores, labels)
    above, tied = _ties(scores, offsets)
    return _reciprocal_ranks(above, tied, _weight(labels, gains, propensities), offsets, _depth(k, sizes))


def recall(
    scores: np.ndarray,
    labels: np.ndarray,
    *,
    sizes: np.ndarray,
    k: int | None = None,
    gains: Gains = DEFAULT_GAINS,
    propensities: np.ndarray | None = None,
) -> np.ndarray:
    """Recall = Σ w over the positives ranked up to k / Σ w over all positives."""
    offsets = _offsets(sizes, scores, labels)
    above, tied = _ties(scores, offsets)
    in_top = np.clip(_depth(k, sizes) - above, 0, tied) / tied
    found = _list_sums(_weight(labels, gains, propensities) * in_top, offsets)
    return found / positive_weight(labels, sizes=sizes, gains=gains, propensities=propensities)


def auc(
    scores: np.ndarray,
    labels: np.ndarray,
    *,
    sizes: np.ndarray,
    k: int | None = None,
    gains: Gains = DEFAULT_GAINS,
    propensities: np.ndarray | None = None,
) -> np.ndarray:
    """AUC = Σ w · (share of the negatives ranked below that positive) / Σ w.

    A positive ranked past k counts as above none. A list with no negative gives NaN too.
    """
    offsets = _offsets(sizes, scores, labels)
    above, tied = _ties(scores, offsets)
    weight = _weight(labels, gains, propensities)
    beaten = _share_of_negatives_below(above, tied, weight == 0, offsets, _depth(k, sizes))
    won = _list_sums(weight * beaten, offsets)
    return won / positive_weight(labels, sizes=sizes, gains=gains, propensities=propensities)


def positive_weight(
    labels: np.ndarray, *, sizes: np.ndarray, gains: Gains = DEFAULT_GAINS, propensities: np.ndarray | None = None
) -> np.ndarray:
    """Σ w over each list's positives: the list's weight in a propensity-weighted mean of `mrr`, `recall` or `auc`."""
    totals = _list_sums(_weight(labels, gains, propensities), _offsets(sizes, labels))
    return np.where(totals > 0, totals, np.nan)


def discounts(scores: np.ndarray, *, sizes: np.ndarray, k: int | None = None) -> np.ndarray:
    """Each row's 1 / log2(1 + rank), 0 past k, averaged over the ranks that its tie covers."""
    above, tied = _ties(scores, _offsets(sizes, scores))
    depth = _depth(k, sizes)
    running = np.concatenate(([0.0], np.cumsum(1 / np.log2(2 + np.arange(depth)))))
    return (running[np.minimum(above + tied, depth)] - running[np.minimum(above, depth)]) / tied


def _offsets(sizes: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    # The kernels do not check bounds.
    sizes = np.asarray(sizes, dtype=np.int64)
    if (sizes < 0).any():
        raise ValueError("a list's size is negative")
    offsets = np.concatenate(([0], np.cumsum(sizes)))
    for column in columns:
        if np.shape(column) != (offsets[-1],):
            raise ValueError(f"sizes sum to {offsets[-1]} rows, but an array has shape {np.shape(column)}")
    return offsets


def _depth(k: int | None, sizes: np.ndarray) -> int:
    if k is not None and k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    longest = int(np.max(sizes, initial=0))
    return longest if k is None else min(k, longest)


def _gain(labels: np.ndarray, gains: Gains) -> np.ndarray:
    given = np.asarray(labels)
    grades = given.astype(np.intp)
    if grades.size and (grades.min() < 0 or grades.max() >= len(gains) or (grades != given).any()):
        raise ValueError(f"labels must be whole numbers from 0 to {len(gains) - 1}, one for each gain")
    return np.asarray(gains, dtype=np.float64)[grades]


def _weight(labels: np.ndarray, gains: Gains, propensities: np.ndarray | None) -> np.ndarray:
    """1 / propensity for a positive, 0 for any other row."""
    positive = _gain(labels, gains) > 0
    weight = positive.astype(np.float64)
    if propensities is not None:
        if np.shape(propensities) != positive.shape:
            raise ValueError(f"{len(positive)} labels, but propensities has shape {np.shape(propensities)}")
        examined = np.asarray(propensities)[positive]
        if not (np.isfinite(examined) & (examined > 0)).all():
            raise ValueError("every positive needs a finite propensity above 0")
        weight[positive] /= examined
    return weight


def _ties(scores: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scores = np.asarray(scores, dtype=np.float64)
    return _ties_by_list(np.where(np.isnan(scores), -np.inf, scores), offsets)


@njit(cache=True)
def _ties_by_list(scores: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    above, tied = np.empty(len(scores), np.int32), np.empty(len(scores), np.int32)
    for index in range(len(offsets) - 1):
        rows = slice(offsets[index], offsets[index + 1])
        count_ties(scores[rows], above[rows], tied[rows])
    return above, tied


@njit(cache=True)
def count_ties(scores: np.ndarray, above: np.ndarray, tied: np.ndarray) -> None:
    """For each row of one list, write how many rows score higher, and how many score the same, itself included."""
    if len(scores) <= 256:  # comparing all pairs vectorises, and beats a sort
        for row in range(len(scores)):
            above[row] = tied[row] = 0
        for other in range(len(scores)):
            score = scores[other]
            for row in range(len(scores)):
                above[row] += score > scores[row]
                tied[row] += score == scores[row]
        return
    order = np.argsort(scores)[::-1]
    first = 0
    for rank in range(1, len(order) + 1):
        if rank == len(order) or scores[order[rank]] != scores[order[first]]:
            for row in order[first:rank]:
                above[row], tied[row] = first, rank - first
            first = rank


@njit(cache=True)
def _list_sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    totals = np.zeros(len(offsets) - 1)
    for index in range(len(totals)):
        for row in range(offsets[index], offsets[index + 1]):
            totals[index] += values[row]
    return totals


@njit(cache=True)
def _reciprocal_ranks(
    above: np.ndarray, tied: np.ndarray, weight: np.ndarray, offsets: np.ndarray, depth: int
) -> np.ndarray:
    result = np.full(len(offsets) - 1, np.nan)
    for index in range(len(result)):
        start, stop = offsets[index], offsets[index + 1]
        positives = start + np.flatnonzero(weight[start:stop])
        if len(positives) == 0:
            continue
        leading = positives[above[positives] == above[positives].min()]
        ahead, tie = above[leading[0]], tied[leading[0]]
        expected, none_yet = 0.0, 1.0
        for place in range(min(tie - len(leading) + 1, depth - ahead)):
            chance = len(leading) / (tie - place)
            expected += none_yet * chance / (ahead + place + 1)
            none_yet *= 1 - chance
        result[index] = expected * weight[leading].mean() / weight[positives].max()
    return result


@njit(cache=True)
def _share_of_negatives_below(
    above: np.ndarray, tied: np.ndarray, negative: np.ndarray, offsets: np.ndarray, depth: int
) -> np.ndarray:
    share = np.full(len(above), np.nan)
    for index in range(len(offsets) - 1):
        start, stop = offsets[index], offsets[index + 1]
        negatives_from = np.zeros(stop - start + 1)
        for row in range(start, stop):
            negatives_from[above[row]] += negative[row]
        for rank in range(stop - start - 1, -1, -1):
            negatives_from[rank] += negatives_from[rank + 1]
        if negatives_from[0] == 0:
            continue
        for row in range(start, stop):
            below = negatives_from[above[row] + tied[row]]
            beside = negatives_from[above[row]] - below
            places = min(max(depth - above[row], 0), tied[row])
            # Mean share of the tie's other rows that follow this one, over the places inside the top k.
            following = 1 - (places - 1) / (2 * max(tied[row] - 1, 1))
            share[row] = places / tied[row] * (below + beside * following) / negatives_from[0]
    return share
