"""The ways to train that regret.py compares.

All get the same lists, features, number of trees and leaves, and rankmill's early stopping. A peer's other settings
are its library's defaults, with a learning rate of 0.1. Nobody refits on the validation lists.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import catboost
import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb

from benchmarks.worlds import CATEGORICAL, CATEGORIES, GAINS, NAMES
from rankmill.config.model import ModelSettings
from rankmill.models import lambdamart
from rankmill.models.lambdamart_params import booster_params
from rankmill.models.stopping import CHECK_EVERY, EarlyStopping
from rankmill.ranking.lists import Lists

DEFAULTS = ModelSettings()
PEER_LEARNING_RATE = 0.1


@dataclass(frozen=True)
class Trained:
    predict: Callable[[np.ndarray, int], np.ndarray]  # with the first so many trees
    trees: tuple[int, ...]  # the stopping points that it may be judged at


class Task:
    def __init__(self, lists: Lists) -> None:
        self.lists, self.valid_from = lists, len(lists) * 30 // 37
        self.train, self.valid = lists.slice(0, self.valid_from), lists.slice(self.valid_from, len(lists))
        self.list_of_row = np.repeat(np.arange(self.valid_from), self.train.sizes)

    def stopping(self) -> EarlyStopping:
        return EarlyStopping(self.valid, GAINS, DEFAULTS.patience)


def rankmill(task: Task, **settings: Any) -> Trained:
    fitted = lambdamart.fit(
        task.lists,
        valid_from=task.valid_from,
        names=NAMES,
        categorical=CATEGORICAL,
        gains=GAINS,
        settings=ModelSettings(**settings),
        refit=False,
    )
    return Trained(_lightgbm_predictor(lgb.Booster(model_str=fitted.model_text)), (fitted.trees,))


def ceiling(task: Task, truth: np.ndarray) -> Trained:
    """The whole budget of trees, fitted by least squares to each training row's true relevance."""
    rows = lgb.Dataset(task.train.features, truth[: len(task.train.labels)], categorical_feature=CATEGORICAL)
    booster = lgb.train(_lightgbm_params(objective="l2"), rows, DEFAULTS.trees)
    return Trained(_lightgbm_predictor(booster), (DEFAULTS.trees,))


def lambdarank(task: Task, correction: str = "", trees: int = DEFAULTS.trees, **params: Any) -> Trained:
    train, stopping = task.train, task.stopping()
    fields = {"": {}, "weight": {"weight": 1 / train.propensities}, "position": {"position": train.positions}}
    rows = lgb.Dataset(
        train.features, train.labels, group=train.sizes, categorical_feature=CATEGORICAL, **fields[correction]
    )
    booster = lgb.Booster(_lightgbm_params(objective="lambdarank", label_gain=GAINS.tolist(), **params), rows)
    booster.add_valid(rows.create_valid(task.valid.features, task.valid.labels, group=task.valid.sizes), "valid")
    for tree in range(1, trees + 1):
        booster.update()
        if tree % CHECK_EVERY == 0:
            [result] = booster.eval_valid(lambda scores, _: ("stop", stopping.should_stop(tree, scores), True))  # noqa: B023
            if result[2]:
                break
    return Trained(_lightgbm_predictor(booster), _stopping_points(stopping))


def regularised_position(task: Task) -> Trained:
    """Not a peer's defaults: shows how much of rankmill's lead is its tree settings, and how much its objective."""
    ours = booster_params(DEFAULTS, NAMES, CATEGORICAL, GAINS[task.lists.labels].sum())
    borrowed = ("extra_trees", "feature_fraction", "lambda_l2", "min_sum_hessian_in_leaf", "learning_rate")
    return lambdarank(task, "position", **{name: ours[name] for name in borrowed})


def xgboost_unbiased(task: Task) -> Trained:
    kinds = ["c" if column in CATEGORICAL else "q" for column in range(len(NAMES))]
    matrix = partial(xgb.DMatrix, feature_types=kinds, enable_categorical=True, nthread=1)
    rows = matrix(task.train.features, GAINS[task.train.labels], qid=task.list_of_row)
    valid, stopping = matrix(task.valid.features), task.stopping()
    params = {
        "objective": "rank:ndcg",
        "lambdarank_unbiased": True,
        "ndcg_exp_gain": False,
        "grow_policy": "lossguide",
        "max_leaves": DEFAULTS.leaves,
        "max_depth": 0,
        "eta": PEER_LEARNING_RATE,
        "nthread": 1,
    }
    booster = xgb.Booster(params, [rows, valid])
    for tree in range(1, DEFAULTS.trees + 1):
        booster.update(rows, tree - 1)
        if tree % CHECK_EVERY == 0 and stopping.should_stop(tree, booster.predict(valid)):
            break
    return Trained(
        lambda features, trees: booster.predict(matrix(features), iteration_range=(0, trees)),
        _stopping_points(stopping),
    )


class _CatBoostStopper:
    """CatBoost shows validation scores only to a metric, and lets only a callback stop it."""

    def __init__(self, task: Task) -> None:
        self.stopping, self.rows = task.stopping(), len(task.valid.labels)

    def __deepcopy__(self, _: Any) -> "_CatBoostStopper":
        return self

    def evaluate(self, approxes: Any, target: Any, weight: Any) -> tuple[float, float]:
        if len(target) == self.rows:
            self.scores = np.array(approxes[0])
        return 0.0, 1.0

    def is_max_optimal(self) -> bool:
        return True

    def get_final_error(self, error: float, weight: float) -> float:
        return error

    def after_iteration(self, info: Any) -> bool:
        return bool(info.iteration % CHECK_EVERY) or not self.stopping.should_stop(info.iteration, self.scores)


def catboost_yetirank(task: Task) -> Trained:
    def pool(features: np.ndarray, *labels: np.ndarray, **options: Any) -> catboost.Pool:
        frame = pd.DataFrame(features).astype(dict.fromkeys(CATEGORICAL, int))
        return catboost.Pool(frame, *labels, cat_features=CATEGORICAL, thread_count=1, **options)

    model = catboost.CatBoost(
        {
            "loss_function": "YetiRank",
            "iterations": DEFAULTS.trees,
            "depth": DEFAULTS.leaves.bit_length(),  # 32 leaves
            "learning_rate": PEER_LEARNING_RATE,
            "one_hot_max_size": CATEGORIES,
            "eval_metric": (stopper := _CatBoostStopper(task)),
            "use_best_model": False,
            "thread_count": 1,
            "allow_writing_files": False,
            "verbose": False,
        }
    )
    valid_list = np.repeat(np.arange(len(task.valid)), task.valid.sizes)
    with warnings.catch_warnings(action="ignore"):  # that it can't compile the metric
        model.fit(
            pool(task.train.features, GAINS[task.train.labels], group_id=task.list_of_row),
            eval_set=pool(task.valid.features, GAINS[task.valid.labels], group_id=valid_list),
            callbacks=[stopper],
        )
    return Trained(
        lambda features, trees: model.predict(pool(features), ntree_end=trees, thread_count=1),
        _stopping_points(stopper.stopping),
    )


def _stopping_points(stopping: EarlyStopping) -> tuple[int, ...]:
    """A peer is also judged at its validation peak, in case rankmill's rule suits it less, and keeps the better."""
    return tuple({stopping.chosen, max(stopping.curve, key=stopping.curve.__getitem__)})


def _lightgbm_params(**params: Any) -> dict[str, Any]:
    shared = {"num_leaves": DEFAULTS.leaves, "learning_rate": PEER_LEARNING_RATE, "metric": "none", "verbosity": -1}
    return shared | {"force_col_wise": True, "deterministic": True} | params


def _lightgbm_predictor(booster: lgb.Booster) -> Callable[[np.ndarray, int], np.ndarray]:
    return lambda features, trees: np.asarray(booster.predict(features, num_iteration=trees))


POSITION, PLAIN = "LightGBM position", "plain lambdarank"
PEERS: dict[str, Callable[[Task], Trained]] = {
    PLAIN: lambdarank,
    "row weights": partial(lambdarank, correction="weight"),
    POSITION: partial(lambdarank, correction="position"),
    "XGBoost unbiased": xgboost_unbiased,
    "CatBoost YetiRank": catboost_yetirank,
}
METHODS = {"rankmill": rankmill, **PEERS, "position, rankmill's trees": regularised_position}
