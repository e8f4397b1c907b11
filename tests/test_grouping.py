import numpy as np
import pyarrow as pa
import pytest

from rankmill import grouping, hashing
from rankmill.steps.selection import is_held_out


@pytest.mark.parametrize("rows", [0, 1, 7, 1000])
def test_sorting_within_groups_is_a_stable_sort(rows):
    groups, first, second = np.random.default_rng(rows).integers(0, [[5], [4], [9]], (3, rows))
    order, starts = grouping.sort_within(groups, 6, first, second)
    assert order.tolist() == np.lexsort((second, first, groups)).tolist()
    assert np.diff(starts).tolist() == np.bincount(groups, minlength=6).tolist()


def test_dense_ids_are_equal_exactly_where_all_codes_are():
    codes = np.random.default_rng(0).integers(-1, 3, (3, 500))
    ids, examples = grouping.dense_ids(*codes)
    assert (codes[:, examples[ids]] == codes).all()
    assert len(examples) == np.unique(codes, axis=1).shape[1]


def test_the_holdout_is_fixed_for_good():
    """If this hash moved, a stored champion would be judged on sessions that it trained on."""
    sessions = pa.chunked_array([[f"s{number}" for number in range(20_000)]])
    held_out = is_held_out(sessions, 0.1)
    assert np.flatnonzero(held_out)[:6].tolist() == [14, 16, 64, 82, 108, 114]
    assert held_out.mean() == pytest.approx(0.1, abs=0.01)
    assert (is_held_out(sessions, 0.2) >= held_out).all()


def test_a_row_hash_ignores_column_order_and_null_columns():
    table = pa.table({"a": ["x", None], "b": [1.5, 2.0], "c": [["p", "q"], ["q", "p"]]})
    hashes = hashing.hash_rows(table).tolist()
    assert (
        hashing.hash_rows(table.select(["c", "b", "a"]).append_column("d", pa.nulls(2, pa.string()))).tolist() == hashes
    )
    assert len(set(hashing.hash_rows(table.select(["c"])))) == 2


@pytest.mark.parametrize("values", [list(map(str, range(100))), [[str(n), "x"] for n in range(100)], list(range(100))])
def test_a_slice_hashes_as_the_same_rows_of_the_whole(values):
    array = pa.array(values)
    assert hashing.hash_column(array[37:90]).tolist() == hashing.hash_column(array)[37:90].tolist()
