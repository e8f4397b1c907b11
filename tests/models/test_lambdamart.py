import multiprocessing
import socket
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache

import lightgbm as lgb
import numpy as np
import optuna
import pytest

from benchmarks.worlds import CATEGORICAL, GAINS, NAMES, WORLDS, World
from rankmill.config.model import ModelSettings
from rankmill.errors import ConfigError, InputError
from rankmill.models.lambdamart import Network, append, check_settings, fit, search_space
from rankmill.models.lambdamart_text import at_top_position
from rankmill.ranking.lists import Lists

OBJECTIVES = ["ipw", "offset", "position", "position_feature", "none"]
SHOP = {"names": NAMES, "categorical": CATEGORICAL, "gains": GAINS}
PARENT = {"trees": 120, "leaves": 6}


def settings(**values):
    # One thread, so that the tests keep their pace on a busy machine.
    return ModelSettings(**values | {"params": {"num_threads": 1} | values.get("params", {})})


def new_world():
    return World(replace(WORLDS["mild"], queries=300), seed=0, history=3000)


@cache
def shop():
    world = new_world()
    log = world.traffic(5000)
    curve = log.estimate_curve()
    return log.lists(curve), world.traffic(1000), curve


def fit_shop(lists=None, refit=True, network=None, **values):
    lists = shop()[0] if lists is None else lists
    chosen = settings(**{"trees": 20} | values)
    return fit(lists, valid_from=len(lists) * 4 // 5, **SHOP, settings=chosen, refit=refit, network=network)


@cache
def parent():
    return fit_shop(**PARENT)


def predict(fitted, features, **options):
    return lgb.Booster(model_str=fitted.model_text).predict(np.float32(features), num_threads=1, **options)


def true_ndcg(fitted, test):
    return test.true_ndcg(predict(fitted, test.matrix))


def duels(outcomes, propensities=(1, 1)):
    """Lists of item A, whose feature is 0, then item B, whose feature is 1."""
    count = len(outcomes)
    features, positions = np.float32([[0], [1]] * count), np.int32([1, 2] * count)
    return Lists(
        np.int32([2] * count), features, np.int8(outcomes).ravel(), positions, np.float32(propensities * count)
    )


def fit_all(lists, names=("is B",), **values):
    return fit(lists, valid_from=len(lists), names=names, categorical=[], gains=GAINS, settings=settings(**values))


@pytest.mark.parametrize(
    ("values", "winner"), [({}, "B"), ({"objective": "offset"}, "B"), ({"objective": "none"}, "A")]
)
def test_ten_clicks_at_a_tenth_outweigh_thirty_at_nine_tenths(values, winner):
    fitted = fit_all(duels([(1, 0)] * 30 + [(0, 1)] * 10, propensities=(0.9, 0.1)), **values)
    assert "AB"[predict(fitted, [[0], [1]]).argmax()] == winner


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(("clicks_per_order", "winner"), [(3, "B"), (5, "A")])
def test_an_order_weighs_between_three_and_five_clicks(objective, clicks_per_order, winner):
    lists = duels([(1, 0)] * 20 * clicks_per_order + [(0, 3)] * 20)
    lists = replace(lists, positions=np.ones_like(lists.positions))  # so that position explains nothing
    assert "AB"[predict(fit_all(lists, objective=objective), [[0], [1]]).argmax()] == winner


def test_each_correction_beats_none():
    reached = {name: true_ndcg(fit_shop(objective=name, trees=40, leaves=8), shop()[1]) for name in OBJECTIVES}
    uncorrected = reached.pop("none")
    assert min(reached.values()) > uncorrected + 0.005, reached


def test_the_same_data_and_seed_give_the_same_model():
    model = fit_shop(trees=10).model_text
    assert fit_shop(trees=10, params={"num_threads": 2}).model_text == model
    assert fit_shop(trees=10, seed=1).model_text.split("end of trees")[0] != model.split("end of trees")[0]


def inverted(lists, start):
    """From that list on, clicks follow the opposite of text relevance."""
    labels = lists.labels.copy()
    labels[lists.offsets[start] :] = lists.features[lists.offsets[start] :, 0] < 0
    return replace(lists, labels=labels)


@pytest.mark.parametrize("objective", ["ipw", "position", "position_feature"])
def test_only_the_refit_learns_from_validation_lists(objective):
    lists, test, _ = shop()
    changed = inverted(lists, len(lists) * 4 // 5)
    options = {"objective": objective, "trees": 3, "patience": 0, "params": {"min_hessian": 10}}
    for refit in (False, True):
        scores = [predict(fit_shop(data, refit, **options), test.matrix[:200]) for data in (lists, changed)]
        assert np.array_equal(*scores) != refit


def test_training_stops_when_validation_gets_worse():
    lists = shop()[0]
    fitted = fit_shop(inverted(lists, len(lists) * 4 // 5), refit=False, trees=200, patience=10)
    assert max(fitted.learning_curve) == fitted.trees + 10 < 100
    assert fitted.validation_score == fitted.learning_curve[fitted.trees]
    assert lgb.Booster(model_str=fitted.model_text).num_trees() == fitted.trees


def test_too_few_validation_lists_are_trained_on():
    fitted = fit_shop(shop()[0].slice(0, 300), trees=20)
    assert (fitted.trees, fitted.validation_score, fitted.learning_curve) == (20, None, {})


def test_any_text_can_name_a_feature():
    name = '价格: {"a", b} [x]\n'
    assert fit_all(duels([(1, 0)] * 40), names=[name]).importance[name] > 0


@pytest.mark.parametrize("objective", ["ipw", "position_feature"])
def test_a_monotone_feature_never_lowers_the_score(objective):
    fitted = fit_shop(objective=objective, monotone={"upstream": 1})
    rows = np.repeat(shop()[1].matrix[:50], 20, axis=0)
    rows[:, NAMES.index("upstream")] = np.tile(np.linspace(-3, 5, 20), 50)
    steps = np.diff(predict(fitted, rows).reshape(50, 20))
    assert steps.min() >= 0 < steps.max()


@pytest.mark.parametrize("leaves", [2, 15])
def test_a_baked_position_scores_as_the_top_position_does(leaves):
    lists = shop()[0].slice(0, 1000)
    rows = lgb.Dataset(
        np.column_stack((lists.features, lists.positions)), lists.labels, categorical_feature=CATEGORICAL
    )
    full = lgb.train({"num_leaves": leaves, "verbosity": -1, "num_threads": 1}, rows, 20)
    baked = lgb.Booster(model_str=at_top_position(full.model_to_string()))
    assert full.feature_importance()[-1] > 0
    at_top = np.column_stack((lists.features, np.ones(len(lists.labels))))
    np.testing.assert_array_equal(baked.predict(lists.features), full.predict(at_top))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_lists_of_ten_thousand_rows_train(objective):
    features = np.random.default_rng(0).normal(size=(20_000, 1)).astype(np.float32)
    positions = np.tile(np.arange(1, 10_001, dtype=np.int32), 2)
    lists = Lists(np.int32([10_000] * 2), features, np.int8(features[:, 0] > 2), positions, np.ones(20_000, np.float32))
    low, high = predict(fit_all(lists, objective=objective, trees=10), [[-2], [3]])
    assert -20 < low < high < 20


def test_an_hour_that_lacks_a_category_leaves_the_parent_trees_alone():
    lists, test, _ = shop()
    hour = lists.slice(0, 500)
    features = hour.features.copy()
    features[:, CATEGORICAL] = features[:, CATEGORICAL].clip(3)
    child = append(parent().model_text, replace(hour, features=features), **SHOP, settings=settings())
    assert (
        child.trees == lgb.Booster(model_str=child.model_text).num_trees() == parent().trees + settings().append_trees
    )
    old_trees = predict(child, test.matrix, num_iteration=parent().trees)
    np.testing.assert_array_equal(old_trees, predict(parent(), test.matrix))


@pytest.mark.parametrize("count", [0, 1])
def test_a_tiny_hour_adds_no_tree(count):
    child = append(parent().model_text, shop()[0].slice(0, count), **SHOP, settings=settings())
    assert (child.trees, child.model_text) == (parent().trees, parent().model_text)


@pytest.mark.parametrize(("shift", "least_gain"), [(0, -0.002), (1, 0.01)])
def test_appends_follow_a_shift_and_otherwise_do_no_harm(shift, least_gain):
    world, model = new_world(), parent()
    world.traffic(5000)  # what the parent trained on
    world.category_appeal[:2] += shift
    for _ in range(5):
        model = append(model.model_text, world.traffic(500).lists(shop()[2]), **SHOP, settings=settings())
    test = world.traffic(1000)
    assert true_ndcg(model, test) - true_ndcg(parent(), test) > least_gain


@pytest.mark.parametrize("objective", ["position", "position_feature"])
def test_models_that_learn_position_can_be_appended_to(objective):
    base = fit_shop(objective=objective, trees=10)
    child = append(base.model_text, shop()[0], **SHOP, settings=settings(objective=objective, append_trees=8))
    assert true_ndcg(child, shop()[1]) > true_ndcg(base, shop()[1])


def fit_as_worker(lists, ports, rank, peer):
    def all_sum(values):
        peer.send(values)
        assert peer.poll(60), "the other worker has stopped"
        return values + peer.recv()

    network = Network(",".join(f"127.0.0.1:{port}" for port in ports), ports[rank], 2, all_sum)
    return fit_shop(lists, network=network, **PARENT)


def test_two_workers_agree_and_match_one_machine():
    lists, test, _ = shop()
    owner = np.arange(len(lists)) % 2
    columns = (lists.features, lists.labels, lists.positions, lists.propensities)
    shares = [
        Lists(lists.sizes[owner == rank], *(column[np.repeat(owner, lists.sizes) == rank] for column in columns))
        for rank in range(2)
    ]
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [first.getsockname()[1], second.getsockname()[1]]
    context = multiprocessing.get_context("spawn")
    pipe = context.Pipe()
    with ProcessPoolExecutor(2, context) as pool:
        workers = [pool.submit(fit_as_worker, shares[rank], ports, rank, pipe[rank]) for rank in range(2)]
        one, other = (worker.result(120) for worker in workers)
    assert one == other
    assert true_ndcg(one, test) == pytest.approx(true_ndcg(parent(), test), abs=0.003)


def test_every_worker_stops_if_one_has_no_lists():
    network = Network("", 0, 2, all_sum=lambda values: values + np.array([0, 0, 0, 1]))
    with pytest.raises(InputError, match=r"lower model\.workers"):
        fit_shop(network=network)


@pytest.mark.parametrize("objective", ["ipw", "position", "position_feature"])
def test_a_worker_may_hold_no_validation_list(objective):
    def with_others(values):
        return values + ([500, 500, 0, 0] if len(values) == 4 else 500)

    lists, chosen = shop()[0].slice(0, 300), settings(objective=objective, trees=4)
    fitted = fit(lists, valid_from=300, **SHOP, settings=chosen, network=Network("", 0, 1, with_others))
    assert (fitted.trees, fitted.validation_score) == (4, 500 / 500)


def test_parameters_are_taken_under_any_alias():
    assert "[lambda_l2: 7]" in fit_all(duels([(1, 0)] * 40), params={"reg_lambda": 7}).model_text


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"params": {"lamda_l2": 1}}, "did you mean lambda_l2"),
        ({"params": {"n_estimators": 5}}, "use model.trees"),
        ({"params": {"label_gain": [0, 1]}}, "gains come from"),
        ({"params": {"boosting_type": "dart"}}, "rescales earlier trees"),
        ({"params": {"bagging_by_query": True}}, "use bagging_fraction"),
        ({"params": {"lambda_l2": 1, "reg_lambda": 2}}, "the same parameter"),
        ({"params": {"feature_fraction": 2}}, "LightGBM refused.*feature_fraction"),
        ({"params": {"max_depth": "deep"}}, "LightGBM refused.*max_depth"),
        ({"params": {"linear_tree": True}, "objective": "position_feature"}, "linear"),
        ({"monotone": {"prise": -1}}, "no feature 'prise'"),
        ({"monotone": {"category": 1}}, "has no order"),
    ],
)
def test_bad_settings_are_refused_by_name(values, message):
    with pytest.raises(ConfigError, match=message):
        check_settings(settings(**values), names=NAMES, categorical=CATEGORICAL)


def test_the_tree_budget_must_leave_room_to_append():
    with pytest.raises(ValueError, match="raise it to at least"):
        ModelSettings(trees=1000)


@pytest.mark.parametrize(
    "broken", [{"labels": np.int8([4, 0])}, {"propensities": np.float32([1, np.nan])}, {"sizes": np.int32([3])}]
)
def test_broken_arrays_never_reach_the_kernels(broken):
    with pytest.raises(ValueError, match=r"labels|propensities|rows"):
        fit_all(replace(duels([(1, 0)]), **broken))


def test_the_search_space_gives_settings_that_train():
    trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
    assert 0 < fit_shop(refit=False, trees=5, **search_space(trial)).validation_score < 1
