import json
import re
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from rankmill.config.promotion import PromotionSettings
from rankmill.ranking import metrics
from rankmill.ranking.evaluation import Evaluation, evaluate, judge
from rankmill.ranking.lists import Lists
from rankmill.simulator import DEVICES, Shop, examination
from rankmill.simulator.traffic import traffic
from rankmill.simulator.world import World
from rankmill.times import HOUR

GAINS = np.array([0.0, 1.0, 2.0, 4.0])
DEFAULTS = PromotionSettings()


def make_lists(sizes, labels, propensities=None):
    positions = np.concatenate([np.arange(1, size + 1) for size in [0, *sizes]]).astype(np.int32)
    propensities = 1 / positions if propensities is None else np.asarray(propensities)
    features = np.empty((len(positions), 0), np.float32)
    return Lists(np.array(sizes, np.int32), features, np.array(labels, np.int8), positions, np.float32(propensities))


def run(lists, challenger, champion=None, **options):
    scores = {"challenger": challenger} | ({} if champion is None else {"champion": champion})
    defaults = {"order_values": np.zeros(len(lists.labels)), "randomized": np.zeros(len(lists), bool), "segments": {}}
    scores = {name: np.asarray(values, float) for name, values in scores.items()}
    return evaluate(lists, scores, gains=GAINS, order_grade=3, **(defaults | options))


def values(evaluation, ranker="challenger"):
    return {name: interval.value for name, interval in evaluation.overall.metrics[ranker].items()}


def repeated(*kinds):
    """Lists and two models' scores, from (how many, labels, challenger's scores, champion's scores)."""
    rows = [kind[1:] for kind in kinds for _ in range(kind[0])]
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    labels, challenger, champion = map(np.concatenate, zip(*rows, strict=True))
    lists = make_lists([len(row[0]) for row in rows], labels)
    return replace(lists, propensities=np.float32(0.99**lists.positions)), challenger, champion


class Simulated:
    def __init__(self, lists_per_day):
        shop = Shop(seed=7, lists_per_day=lists_per_day)
        batches = list(traffic(World(shop), shop.opens, shop.opens + 24 * HOUR))
        sizes, device, position, clicked, self.relevance, self.upstream = (
            np.concatenate([getattr(batch, name) for batch in batches])
            for name in ("sizes", "device", "position", "clicked", "relevance", "upstream_score")
        )
        curves = np.stack([examination(shop, name, np.arange(1, 33)) for name in DEVICES])
        self.lists = make_lists(sizes, clicked, curves[np.repeat(device, sizes), position - 1])

    def ranker(self, noise, seed=0):
        return np.log(self.relevance) + noise * np.random.default_rng(seed).normal(size=len(self.relevance))

    def true_dcg(self, scores):
        return self.relevance @ metrics.discounts(scores, sizes=self.lists.sizes, k=10)


@pytest.fixture(scope="module")
def shop():
    return Simulated(20_000)


def test_a_worked_example():
    # A click at position 1 and an order at position 3; a list with nothing; a cart at position 2.
    lists = make_lists([3, 2, 2], [1, 0, 3, 0, 0, 0, 2])
    found = run(lists, [2, 1, 3, 0, 0, 1, 0], order_values=np.array([np.nan, np.nan, 50, 0, 0, 0, 9]))
    second = 1 / np.log2(3)
    ours = values(found)
    assert ours["ndcg_at_1"] == pytest.approx(3 * 4 / (3 * 4 + 2 * 2))
    assert ours["ndcg_at_10"] == pytest.approx((3 * 4 + second + 2 * 2 * second) / (3 * 4 + second + 2 * 2))
    assert ours["recall_at_1"] == pytest.approx(3 / (1 + 3 + 2))
    assert ours["mrr"] == pytest.approx((1 / 2 + 3 / 1 + 2 / 2) / (1 + 3 + 2))
    assert ours["auc"] == pytest.approx((1 + 3) / (1 + 3 + 2))
    assert ours["clicks"] == pytest.approx((1 / 2 + 3 + 1) / 3)
    assert (ours["orders"], ours["order_value"]) == pytest.approx((3 / 3, 3 * 50 / 3))
    logged = values(found, "logged")
    assert (logged["clicks"], logged["orders"], logged["order_value"]) == pytest.approx((3 / 3, 1 / 3, 50 / 3))
    assert (found.overall.lists, found.overall.without_positive) == (3, 1)


def test_it_agrees_with_the_per_list_metrics():
    random = np.random.default_rng(1)
    sizes = random.integers(1, 90, 200)
    lists = make_lists(sizes, random.choice(4, sizes.sum(), p=[0.9, 0.06, 0.03, 0.01]))
    scores = random.choice([np.nan, -np.inf, np.inf, *range(12)], sizes.sum())
    ours, shared = values(run(lists, scores)), {"sizes": sizes, "propensities": lists.propensities}
    weight = metrics.positive_weight(lists.labels, **shared)

    def weighted(per_list):
        return np.nansum(per_list * weight) / weight[~np.isnan(per_list)].sum()

    for k in (1, 3, 5, 10):
        reached, ideal = (
            metrics.dcg(scores, lists.labels, k=k, **shared),
            metrics.ideal_dcg(lists.labels, k=k, **shared),
        )
        assert ours[f"ndcg_at_{k}"] == pytest.approx(np.nansum(reached) / np.nansum(ideal))
        assert ours[f"recall_at_{k}"] == pytest.approx(weighted(metrics.recall(scores, lists.labels, k=k, **shared)))
    assert ours["auc"] == pytest.approx(weighted(metrics.auc(scores, lists.labels, **shared)))


def test_tied_scores_earn_the_mean_over_their_orders():
    lists, money = make_lists([4], [0, 3, 0, 1]), {"order_values": np.full(4, 10.0)}
    orders = [values(run(lists, [9, *order], **money)) for order in permutations([1, 2, 3])]
    for name, value in values(run(lists, [9, 1, 1, 1], **money)).items():
        assert value == pytest.approx(np.mean([order[name] for order in orders]))


def test_rankers_are_compared_as_the_truth_compares_them(shop):
    logged = shop.true_dcg(-shop.lists.positions)
    for scores in (shop.ranker(0), shop.ranker(1), shop.ranker(4), shop.ranker(100), shop.upstream, -shop.upstream):
        found = run(shop.lists, scores)
        ratio = values(found)["ndcg_at_10"] / values(found, "logged")["ndcg_at_10"]
        assert ratio == pytest.approx(shop.true_dcg(scores) / logged, rel=0.025)


def test_the_logged_order_gets_no_favour_though_ndcg_per_list_gives_it_one(shop):
    lists, scores = shop.lists, shop.ranker(2)
    assert shop.true_dcg(scores) > shop.true_dcg(-lists.positions)
    assert run(lists, scores).overall.lifts["logged"]["ndcg_at_10"].low > 0
    shared = {"sizes": lists.sizes, "k": 10, "propensities": lists.propensities}
    ours, logged = (np.nanmean(metrics.ndcg(s, lists.labels, **shared)) for s in (scores, -lists.positions))
    assert ours < logged


def test_estimated_clicks_are_what_the_new_order_would_draw(shop):
    lists, scores = shop.lists, shop.ranker(0.5)
    order = np.lexsort((-scores, np.repeat(np.arange(len(lists)), lists.sizes)))
    expected = shop.relevance[order] @ lists.propensities / len(lists)
    assert values(run(lists, scores))["clicks"] == pytest.approx(expected, rel=0.03)


def test_intervals_cover_and_equal_models_normally_pass_while_worse_ones_do_not(shop):
    first, second, worse = shop.ranker(0.5, seed=1), shop.ranker(0.5, seed=2), shop.ranker(2, seed=3)
    covered, equal_passed, worse_passed = [], [], []
    for start in range(0, len(shop.lists) - 500, 500):
        lists, rows = shop.lists.slice(start, start + 500), slice(*shop.lists.offsets[[start, start + 500]])
        equal = run(lists, first[rows], second[rows])
        lift = equal.overall.lifts["champion"]["ndcg_at_10"]
        covered.append(lift.low <= 0 <= lift.high)
        equal_passed.append(judge(equal, DEFAULTS).accepted)
        worse_passed.append(judge(run(lists, worse[rows], second[rows]), DEFAULTS).accepted)
    assert np.mean(covered) > 0.85
    assert np.mean(equal_passed) > 0.75
    assert np.mean(worse_passed) < 0.1


def test_a_segment_and_the_shuffled_lists_are_measured_as_if_alone(shop):
    lists, scores = shop.lists.slice(0, 900), shop.ranker(1)[: shop.lists.offsets[900]]
    early = np.arange(900) < 300
    found = run(lists, scores, segments={"device=mobile": early, "none": early & False}, randomized=~early)
    assert found.segments["device=mobile"] == run(lists.slice(0, 300), scores[: lists.offsets[300]]).overall
    assert found.shuffled.lists == 600
    assert found.segments["none"].metrics["challenger"] == {}


def test_following_ignores_shuffled_lists():
    lists = make_lists([3, 3, 1, 3], [0] * 10)
    found = run(lists, [3, 2, 1, 2, 3, 1, 5, 1, 2, 3], np.zeros(10), randomized=np.array([0, 0, 0, 1], bool)).following
    assert (found["challenger"].kendall_tau, found["challenger"].same_top) == pytest.approx(((1 + 1 / 3) / 2, 1 / 2))
    assert (found["champion"].kendall_tau, found["champion"].same_top) == pytest.approx((0, 1 / 3))


@pytest.mark.parametrize(("sizes", "labels"), [([], []), ([2], [0, 0]), ([1], [3]), ([2, 2], [0, 1, 0, 0])])
def test_results_are_plain_json_and_fit_mlflow_however_little_there_is(sizes, labels):
    scores, everything = np.arange(len(labels)), np.ones(len(sizes), bool)
    found = run(make_lists(sizes, labels), scores, -scores, segments={"device=a/b @c": everything})
    assert Evaluation.from_json(json.loads(json.dumps(found.to_json(), allow_nan=False))) == found
    flat = found.flat()
    assert all(re.fullmatch(r"\w+", name) and np.isfinite(value) for name, value in flat.items())
    names = {"ndcg_at_10", "champion_ndcg_at_10", "logged_ndcg_at_10", "segment_device_a_b_c_ndcg_at_10"}
    assert names & set(flat) == (names if any(labels) else set())
    assert not judge(found, DEFAULTS).accepted


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": np.int8([0, 4])}, "labels must be from 0 to 3"),
        ({"propensities": np.float32([1, 0])}, "finite propensity"),
        ({"sizes": np.int32([3])}, r"challenger has shape \(2,\), for 3 rows"),
    ],
)
def test_inconsistent_arrays_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        run(replace(make_lists([2], [0, 1]), **change), [1, 2])


WIN, LOSS, DRAW = ([0, 1], [0, 1], [1, 0]), ([0, 1], [1, 0], [0, 1]), ([0, 1], [0, 1], [0, 1])


@pytest.mark.parametrize(
    ("wins", "losses", "draws", "accepted", "words"),
    [
        (0, 0, 50, True, "Within noise of the champion: NDCG@10 is 1.0000 against the champion's 1.0000"),
        (40, 10, 0, True, "Better than the champion"),
        (49, 51, 0, True, "Within noise"),
        (10, 40, 2000, False, "Worse than the champion in 100% of resamples"),
        (8, 12, 0, False, "may be noise but is past the limit of 5.0%"),
        (19, 0, 0, False, "only 19 held-out lists have a positive, and a comparison needs 20"),
    ],
)
def test_verdicts_against_a_champion(wins, losses, draws, accepted, words):
    verdict = judge(run(*repeated((wins, *WIN), (losses, *LOSS), (draws, *DRAW))), DEFAULTS)
    assert verdict.accepted == accepted
    assert words in verdict.reason


def test_an_accepted_loss_is_not_called_noise():
    found = run(*repeated((10, *WIN), (24, *LOSS), (2000, *DRAW)))
    verdict = judge(found, DEFAULTS.model_copy(update={"confidence": 1}))
    assert verdict.accepted
    assert verdict.reason.startswith("A little worse than the champion")


def test_a_model_whose_auc_rises_while_ndcg_falls_is_rejected():
    labels, order = np.eye(30, dtype=int)[0], -np.arange(30.0)

    def at(rank):
        return np.where(labels, 1.5 - rank, order - (order > -1))

    found = run(*repeated((100, labels, at(12), at(30)), (11, labels, at(3), at(1)), (10, labels, at(1), at(3))))
    assert found.overall.lifts["champion"]["ndcg_at_10"].chance_lower < DEFAULTS.confidence
    verdict = judge(found, DEFAULTS)
    assert not verdict.accepted
    assert verdict.reason.startswith("AUC rises")


@pytest.mark.parametrize(
    ("lost", "won", "guardrail", "accepted"), [(20, 0, 0.02, False), (20, 0, 0.6, True), (3, 1, 0.02, True)]
)
def test_clicks_may_not_clearly_cost_order_value(lost, won, guardrail, accepted):
    lists, *scores = repeated((300, *WIN), (lost, [0, 3], *LOSS[1:]), (won, [0, 3], *WIN[1:]))
    found = run(replace(lists, propensities=np.float32(1 / lists.positions)), *scores, order_values=80.0 * lists.labels)
    assert found.overall.lifts["champion"]["order_value"].value < 0
    verdict = judge(found, PromotionSettings(max_order_value_drop=guardrail))
    assert verdict.accepted == accepted
    assert accepted or "order value falls 50.0%, past the guardrail of 2.0%, while clicks rise" in verdict.reason


def test_a_first_model_passes_unless_clearly_worse_than_the_logged_order(shop):
    assert judge(run(shop.lists, shop.upstream), DEFAULTS).accepted
    inverted = judge(run(shop.lists, -shop.relevance), DEFAULTS)
    assert not inverted.accepted
    assert inverted.reason.startswith("Clearly worse than the logged order")
    assert "untested" in judge(run(make_lists([2], [1, 0]), [0, 1]), DEFAULTS).reason


def test_uncorrected_clicks_do_not_keep_out_a_good_first_model(shop):
    found = run(replace(shop.lists, propensities=np.ones_like(shop.lists.propensities)), shop.ranker(1))
    assert found.overall.lifts["logged"]["ndcg_at_10"].high < 0
    assert judge(found, DEFAULTS).accepted
