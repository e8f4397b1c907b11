from itertools import product

import numpy as np
import pytest
from scipy.special import expit, log_softmax

from rankmill.ranking.lists import Lists
from rankmill.ranking.objectives import FLAT, SWAP, gradients

GAINS = np.array([0.0, 1.0, 2.0, 4.0])


def make_lists(sizes, labels, propensities):
    positions = np.concatenate([np.arange(1, size + 1, dtype=np.int32) for size in sizes])
    features = np.zeros((len(positions), 0), np.float32)
    return Lists(np.int32(sizes), features, np.int8(labels), positions, np.float32(propensities))


def random_lists(sizes):
    rng, rows = np.random.default_rng(0), sum(sizes)
    labels = rng.choice(4, rows, p=[0.7, 0.1, 0.1, 0.1])
    return make_lists(sizes, labels, rng.uniform(0.02, 1, rows)), rng.normal(size=rows).round(1)


def computed(objective, scores, lists, threads=1):
    gradient, hessian = np.array(scores, np.float32), np.full(len(scores), np.nan, np.float32)
    gradients(objective, gradient, hessian, lists, GAINS, threads)
    return gradient, hessian


def naive_pairs(scores, gain, p):
    discount = [1 / np.log2(2 + (scores > score).sum()) for score in scores]
    gradient, hessian = np.zeros((2, len(scores)))
    for i, j in product(np.flatnonzero(gain), range(len(scores))):
        if i == j:
            continue
        stabiliser = p[i] * p[j] * (np.exp(scores[i]) + np.exp(scores[j])) / (p @ np.exp(scores))
        swap = FLAT + SWAP * abs(discount[i] - discount[j])
        push = gain[i] / p[i] * expit(scores[j] - scores[i]) * swap * stabiliser
        gradient[[i, j]] += -push, push
        hessian[[i, j]] += push * expit(scores[i] + np.log(p[i]) - scores[j] - np.log(p[j]))
    return gradient, hessian


@pytest.mark.parametrize("objective", ["ipw", "none"])
def test_pair_gradients_match_a_naive_version(objective):
    lists, scores = random_lists([1, 2, 9, 0, 20, 260])
    used = lists.propensities if objective == "ipw" else np.ones(len(scores))
    by_list = (np.split(column, lists.offsets[1:-1]) for column in (scores, GAINS[lists.labels], used))
    expected = np.concatenate([naive_pairs(*columns) for columns in zip(*by_list, strict=True)], axis=1)
    np.testing.assert_allclose(computed(objective, scores, lists), expected, rtol=1e-4, atol=1e-5)


def test_offset_gradients_match_finite_differences():
    lists, scores = random_lists([12])

    def loss(at):
        return -GAINS[lists.labels] @ log_softmax(at + np.log(lists.propensities))

    up, down = (np.array([loss(scores + step) for step in sign * 1e-3 * np.eye(12)]) for sign in (1, -1))
    expected = (up - down) / 2e-3, (up - 2 * loss(scores) + down) / 1e-6
    np.testing.assert_allclose(computed("offset", scores, lists), expected, atol=1e-4)


@pytest.mark.parametrize(("objective", "at_rest"), [("ipw", True), ("offset", True), ("none", False)])
def test_the_expected_gradient_is_zero_at_true_relevance(objective, at_rest):
    relevance, propensities = np.array([0.2, 0.6, 0.1, 0.9]), np.array([1.0, 0.5, 0.3, 0.1])
    outcomes = np.array(list(product([0, 1], repeat=4)))
    chances = np.where(outcomes, relevance * propensities, 1 - relevance * propensities).prod(axis=1)
    lists = make_lists([4] * 16, outcomes.ravel(), np.tile(propensities, 16))
    gradient, _ = computed(objective, np.tile(np.log(relevance), 16), lists)
    assert np.allclose(chances @ gradient.reshape(16, 4), 0, atol=1e-6) == at_rest


@pytest.mark.parametrize("objective", ["ipw", "offset", "none"])
def test_an_order_pulls_four_times_as_hard_as_a_click(objective):
    lists = make_lists([3, 3], [0, 1, 0, 0, 3, 0], [1, 0.5, 0.3] * 2)
    gradient, _ = computed(objective, [0.3, 0.1, 0.2] * 2, lists)
    assert gradient[1] < 0
    np.testing.assert_allclose(gradient[3:], 4 * gradient[:3], rtol=1e-6)


@pytest.mark.parametrize("objective", ["ipw", "offset"])
def test_a_huge_list_with_extreme_scores_stays_bounded(objective):
    lists, scores = random_lists([10_000])
    gradient, hessian = computed(objective, 500 * scores, lists)
    bound = (FLAT + SWAP) * GAINS[lists.labels].sum()
    assert np.abs(gradient).max() <= bound
    assert 0 <= hessian.min() <= hessian.max() <= bound


def test_threads_change_nothing():
    lists, scores = random_lists([3] * 10_000)
    np.testing.assert_array_equal(computed("ipw", scores, lists, threads=3), computed("ipw", scores, lists))
