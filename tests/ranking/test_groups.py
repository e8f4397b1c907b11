from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from rankmill import columns, hashing
from rankmill.errors import GroupOrderError
from rankmill.ranking.groups import Manifest, check_groups, checksums
from rankmill.ranking.lists import Lists

LISTS = Lists(
    sizes=np.array([2, 2], np.int32),
    features=np.array([[1, 5], [2, 6], [3, np.nan], [4, 8]], np.float32),
    labels=np.array([1, 0, 0, 1], np.int8),
    positions=np.array([1, 2, 1, 2], np.int32),
    propensities=np.array([1, 0.5, 1, 0.5], np.float32),
)
ITEMS = hashing.hash_column(pa.array(list("wxyz")))
MANIFEST = Manifest(pa.array(["A", "B"]), LISTS.sizes, checksums(LISTS, ITEMS))


def check(ids="AABB", rows=(0, 1, 2, 3), items=ITEMS, **changes):
    rows = list(rows)
    taken = Lists(
        LISTS.sizes, LISTS.features[rows], LISTS.labels[rows], LISTS.positions[rows], LISTS.propensities[rows]
    )
    sizes = {"sizes": np.array(changes.pop("sizes", LISTS.sizes), np.int32)}
    return check_groups(replace(taken, **changes | sizes), columns.text(pa.array(list(ids))), items[rows], MANIFEST)


def test_whole_lists_pass_in_any_order():
    assert check() is None
    assert check("BBAA", (2, 3, 0, 1)) is None


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"ids": "ABAB", "rows": (0, 2, 1, 3)}, "list A .* shares its group with rows of another list"),
        ({"labels": LISTS.labels[[2, 3, 0, 1]]}, "list A .* other items, labels or features"),
        ({"features": np.roll(LISTS.features, 1, axis=0)}, "list A .* other items, labels or features"),
        ({"features": LISTS.features[1:]}, "sum to 4, but there are 3 rows of features, ending with list B"),
        ({"features": LISTS.features[:, ::-1].copy()}, "list A .* other items, labels or features"),
        ({"items": ITEMS[[0, 1, 3, 2]]}, "list B .* other items, labels or features"),
        ({"propensities": np.ones(4, np.float32)}, "list A .* other items, labels or features"),
        ({"rows": (0, 1, 3, 2)}, "list B .* positions that do not ascend"),
        ({"sizes": [1, 3]}, "list A .* shares its group"),
        ({"sizes": [2, 1, 1]}, "list B .* more than one group"),
        ({"ids": "AAAA", "rows": (0, 1, 0, 1)}, "list A .* more than one group"),
        ({"ids": "AAB", "rows": (0, 1, 2), "sizes": [2, 1]}, "list B .* is not whole"),
        ({"ids": "AA", "rows": (0, 1), "sizes": [2]}, "list B, which Spark wrote, is missing"),
        ({"ids": "AACC"}, "list C .* not one that Spark wrote"),
    ],
)
def test_each_slip_is_stopped_and_its_list_named(fault, message):
    with pytest.raises(GroupOrderError, match=message):
        check(**fault)
