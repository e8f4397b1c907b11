from itertools import permutations
from math import log2

import numpy as np
import pytest

from rankmill.ranking.metrics import auc, dcg, discounts, ideal_dcg, mrr, ndcg, positive_weight, recall

METRICS = [dcg, ndcg, mrr, recall, auc]

# Ranked by score, the labels are 0, 3, 0, 1 and the gains 0, 4, 0, 1.
SCORES = np.array([0.1, 0.9, 0.5, 0.7])
LABELS = np.array([1, 0, 0, 3])
PROPENSITIES = np.array([0.1, 1.0, 0.7, 0.5])


@pytest.mark.parametrize(
    ("metric", "k", "expected"),
    [
        (dcg, None, 4 / log2(3) + 1 / log2(5)),
        (dcg, 3, 4 / log2(3)),
        (ndcg, 1, 0),
        (ndcg, 3, (4 / log2(3)) / (4 + 1 / log2(3))),
        (ndcg, 5, (4 / log2(3) + 1 / log2(5)) / (4 + 1 / log2(3))),
        (ndcg, 10, (4 / log2(3) + 1 / log2(5)) / (4 + 1 / log2(3))),
        (mrr, None, 1 / 2),
        (mrr, 1, 0),
        (recall, 2, 1 / 2),
        (recall, 4, 2 / 2),
        (auc, None, (1 / 2 + 0 / 2) / 2),
        (auc, 1, 0),
    ],
)
def test_worked_example(metric, k, expected):
    assert metric(SCORES, LABELS, sizes=[4], k=k) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (dcg, (4 / 0.5) / log2(3)),
        (ndcg, ((4 / 0.5) / log2(3)) / (1 / 0.1 + (4 / 0.5) / log2(3))),
        (mrr, (1 / 0.5) / (1 / 0.1) / 2),
        (recall, (1 / 0.5) / (1 / 0.5 + 1 / 0.1)),
        (auc, (1 / 0.5 * 1 / 2) / (1 / 0.5 + 1 / 0.1)),
    ],
)
def test_worked_example_with_propensities(metric, expected):
    assert metric(SCORES, LABELS, sizes=[4], k=3, propensities=PROPENSITIES) == pytest.approx([expected])


def test_normalisers_are_available_apart():
    assert ideal_dcg(LABELS, sizes=[4], propensities=PROPENSITIES) == pytest.approx([1 / 0.1 + (4 / 0.5) / log2(3)])
    assert positive_weight(LABELS, sizes=[4], propensities=PROPENSITIES) == pytest.approx([1 / 0.1 + 1 / 0.5])


def test_gains_decide_what_a_positive_is():
    orders_only = [0, 0, 0, 1]
    assert recall(SCORES, LABELS, sizes=[4], k=2, gains=orders_only) == pytest.approx([1])
    assert ndcg(SCORES, LABELS, sizes=[4], gains=orders_only) == pytest.approx([1 / log2(3)])


def test_tied_rows_share_their_discounts():
    shared = (1 / log2(3) + 1 / log2(4) + 0) / 3
    assert discounts(np.array([1.0, 2.0, 1.0, 1.0]), sizes=[4], k=3) == pytest.approx([shared, 1, shared, shared])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [1, 2, 4, None])
def test_ties_give_the_mean_over_every_order(metric, k):
    scores = np.array([2.0, 1.0, 1.0, 1.0, 1.0, 0.0])
    labels = np.array([0, 1, 0, 3, 0, 2])
    options = {"sizes": [6], "k": k, "propensities": np.array([1.0, 0.8, 0.6, 0.4, 0.3, 0.2])}
    broken = [metric(scores + np.array([0, *order, 0]) / 10, labels, **options) for order in permutations(range(4))]
    assert metric(scores, labels, **options) == pytest.approx([np.mean(broken)])


@pytest.mark.parametrize("metric", METRICS)
def test_reversing_rows_with_tied_scores_changes_nothing(metric):
    rng = np.random.default_rng(0)
    sizes = np.array([1, 7, 20, 256, 257, 600])
    scores, labels = rng.integers(0, 5, sizes.sum()), rng.integers(0, 4, sizes.sum())
    propensities = rng.uniform(0.1, 1, sizes.sum())
    forward = metric(scores, labels, sizes=sizes, k=10, propensities=propensities)
    backward = metric(scores[::-1], labels[::-1], sizes=sizes[::-1], k=10, propensities=propensities[::-1])
    np.testing.assert_allclose(forward, backward[::-1], rtol=1e-12)


def test_a_long_list_is_ranked_like_a_short_one():
    scores = np.concatenate((SCORES, [0.5], np.full(300, -1.0)))
    assert discounts(scores, sizes=[305])[:5] == pytest.approx(discounts(scores[:5], sizes=[5]))


@pytest.mark.parametrize("metric", METRICS)
def test_a_list_with_no_positive_is_nan(metric):
    values = metric(np.array([2.0, 1.0, 2.0, 1.0]), np.array([0, 0, 1, 0]), sizes=[2, 0, 2])
    np.testing.assert_array_equal(values, [np.nan, np.nan, 1])


@pytest.mark.parametrize("metric", METRICS)
def test_no_lists_give_no_values(metric):
    assert metric(np.array([]), np.array([], np.int8), sizes=np.array([], np.int32), k=10).shape == (0,)


def test_auc_needs_a_negative():
    assert np.isnan(auc(np.array([2.0, 1.0]), np.array([1, 3]), sizes=[2])).all()


def test_a_nan_score_ranks_last():
    assert mrr(np.array([np.nan, -5.0, 0.0]), np.array([1, 0, 0]), sizes=[3]) == pytest.approx([1 / 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [3]}, "sizes sum to 3"),
        ({"sizes": [5, -1]}, "negative"),
        ({"sizes": [4], "k": 0}, "at least 1"),
        ({"sizes": [4], "gains": [0, 1]}, "from 0 to 1"),
        ({"sizes": [4], "propensities": np.zeros(4)}, "above 0"),
        ({"sizes": [4], "propensities": np.ones(3)}, "shape"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ndcg(SCORES, LABELS, **options)
