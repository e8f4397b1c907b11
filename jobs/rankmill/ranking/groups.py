"""The group-order check: proof that the arrays about to be trained on are the lists that Spark wrote."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from rankmill import columns
from rankmill.errors import GroupOrderError
from rankmill.hashing import scramble
from rankmill.ranking.lists import Lists


class Manifest(NamedTuple):
    """An entry per list, in any order."""

    list_ids: pa.Array
    sizes: np.ndarray
    checksums: np.ndarray


def checksums(lists: Lists, item_hashes: np.ndarray) -> np.ndarray:
    """For each list, a hash of its rows in order: item, label, position, propensity and every feature."""
    bits = lists.propensities.view(np.uint32), lists.features.view(np.uint32)
    return _checksums(lists.offsets, item_hashes, lists.labels, lists.positions, *bits)


@njit(cache=True)
def _checksums(
    offsets: np.ndarray,
    items: np.ndarray,
    labels: np.ndarray,
    positions: np.ndarray,
    propensities: np.ndarray,
    features: np.ndarray,
) -> np.ndarray:
    weights = np.empty(features.shape[1], np.uint64)
    for column in range(len(weights)):
        weights[column] = scramble(np.uint64(column + 1)) | np.uint64(1)
    sums = np.empty(len(offsets) - 1, np.uint64)
    for group in range(len(sums)):
        bits = np.uint64(1)
        for row in range(offsets[group], offsets[group + 1]):
            weighted = np.uint64(propensities[row])
            for column in range(len(weights)):
                weighted += weights[column] * np.uint64(features[row, column])
            bits = scramble(scramble(bits + items[row]) + np.uint64(labels[row] + 256 * np.int64(positions[row])))
            bits = scramble(bits + weighted)
        sums[group] = bits
    return sums


def check_groups(lists: Lists, list_ids: columns.Coded, item_hashes: np.ndarray, manifest: Manifest) -> None:
    """Raises `GroupOrderError`, naming a list. `list_ids` and `item_hashes` have an entry per row."""
    ids = columns.text(list_ids)
    rows = int(lists.sizes.sum())
    per_row = {"labels": lists.labels, "positions": lists.positions, "propensities": lists.propensities}
    for name, array in (per_row | {"features": lists.features, "list ids": ids.codes, "items": item_hashes}).items():
        if len(array) != rows:
            last = f", ending with list {ids.values[ids.codes[-1]]}" if len(ids.codes) else ""
            raise GroupOrderError(f"group sizes sum to {rows}, but there are {len(array)} rows of {name}{last}")
    if (lists.sizes < 1).any() or (ids.codes < 0).any():
        raise GroupOrderError("a group is empty, or a row has no list id")
    own = ids.codes[lists.offsets[:-1]]

    def refuse(faulty: np.ndarray, problem: str) -> None:
        if len(faulty):
            raise GroupOrderError(f"list {ids.values[own[faulty[0]]]} (group {faulty[0]}) {problem}")

    def broken_inside(fine_after_previous_row: np.ndarray) -> np.ndarray:
        fine_after_previous_row[lists.offsets[1:-1] - 1] = True
        return np.searchsorted(lists.offsets, np.flatnonzero(~fine_after_previous_row)[:1], side="right") - 1

    refuse(broken_inside(ids.codes[1:] == ids.codes[:-1]), "shares its group with rows of another list")
    refuse(np.flatnonzero(np.bincount(own)[own] > 1), "comes in more than one group")
    entry = columns.filled(pc.index_in(ids.values, manifest.list_ids), -1)[own]
    refuse(np.flatnonzero(entry < 0), "is not one that Spark wrote")
    refuse(np.flatnonzero(lists.sizes != manifest.sizes[entry]), "is not whole: Spark wrote another number of rows")
    refuse(broken_inside(lists.positions[1:] > lists.positions[:-1]), "has positions that do not ascend")
    differs = checksums(lists, item_hashes) != manifest.checksums[entry]
    refuse(
        np.flatnonzero(differs), "has other items, labels or features than Spark wrote, or has them in another order"
    )
    if len(absent := np.setdiff1d(np.arange(len(manifest.sizes)), entry)):
        raise GroupOrderError(f"list {manifest.list_ids[absent[0]]}, which Spark wrote, is missing")
