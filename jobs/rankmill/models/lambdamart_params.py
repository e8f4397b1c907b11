"""From `[model]` settings to LightGBM's parameters."""

import difflib
from collections.abc import Sequence
from typing import Any

from lightgbm.basic import _ConfigAliases

from rankmill.config.model import ModelSettings
from rankmill.errors import ConfigError

_SETTING_FOR = {
    "objective": "objective",
    "num_iterations": "trees",
    "num_leaves": "leaves",
    "learning_rate": "learning_rate",
    "early_stopping_round": "patience",
    "seed": "seed",
    "monotone_constraints": "monotone",
}
_REFUSED = {
    "model.workers sets up training across machines": (
        "tree_learner num_machines machines machine_list_filename local_listen_port pre_partition"
    ),
    "the labels' gains come from rankmill.toml": "label_gain",
    "rankmill builds the dataset, and checks its groups": (
        "task config data valid input_model output_model header label_column weight_column group_column "
        "ignore_column categorical_feature parser_config_file two_round save_binary snapshot_freq"
    ),
    "early stopping uses propensity-weighted NDCG": "metric eval_at first_metric_only early_stopping_min_delta",
    "it stops a custom objective from training; use bagging_fraction alone": "bagging_by_query",
    "a ranker gives one score for each row": "num_class",
}
_DEFAULTS = {
    "verbosity": -1,
    "deterministic": True,
    "force_col_wise": True,  # row-wise histograms keep a second copy of the bins
    "feature_pre_filter": False,
    "bin_construct_sample_cnt": 50_000,
    "feature_fraction": 0.5,
    "lambda_l2": 20.0,
}
_MIN_LEAF_HESSIAN = 50.0  # about that many expected clicks
_PLENTY = 100_000  # of gain; with less, a search for the very best threshold mostly fits noise


def booster_params(
    settings: ModelSettings, names: Sequence[str], categorical: Sequence[int], total_gain: float
) -> dict[str, Any]:
    sized = {
        "extra_trees": bool(total_gain < _PLENTY),
        "min_sum_hessian_in_leaf": min(_MIN_LEAF_HESSIAN, total_gain / 200),  # a small log must still train
    }
    return _params(settings, names, categorical, sized)


def _params(
    settings: ModelSettings, names: Sequence[str], categorical: Sequence[int], defaults: dict[str, Any]
) -> dict[str, Any]:
    chosen = _canonical(settings.params)
    if chosen.get("linear_tree") and settings.objective == "position_feature":
        raise ConfigError("model.params: linear trees can't have their position fixed; choose another model.objective")
    params = _DEFAULTS | defaults | {"force_col_wise": not chosen.get("force_row_wise")} | chosen
    params |= {
        "objective": "none",
        "metric": "none",
        "num_leaves": settings.leaves,
        "learning_rate": settings.learning_rate,
        "seed": settings.seed,
    }
    if settings.monotone:
        params["monotone_constraints"] = _monotone(settings, names, categorical)
    return params


def append_stages(
    settings: ModelSettings, names: Sequence[str], categorical: Sequence[int], dispersion: float
) -> list[dict[str, Any]]:
    """Parameters for the two stages of an append. The second adds the trees that the first leaves over.

    An hour holds little but noise. So the first stage takes real steps, but only on splits that chance would hardly
    give, and the second takes tiny ones, which add up only if the same small shift shows hour after hour.
    `dispersion` is a gradient's variance per unit of hessian, which makes a split's gain a chi-squared statistic.
    """
    params = _params(settings, names, categorical, {}) | {
        "learning_rate": settings.append_learning_rate,
        "num_leaves": min(settings.leaves, 8),
        # One category against the rest: the best of all their subsets would pass the test by chance.
        "max_cat_to_onehot": 256,
        "feature_fraction": 1.0,
        "min_sum_hessian_in_leaf": 1.0,
    }
    return [
        params | {"min_gain_to_split": 12 * dispersion, "lambda_l2": 100 * dispersion, "extra_trees": False},
        params | {"min_gain_to_split": 0, "lambda_l2": 3000 * dispersion, "extra_trees": True},
    ]


def student_params(settings: ModelSettings, names: Sequence[str], categorical: Sequence[int]) -> dict[str, Any]:
    """A teacher's scores have no noise to guard against, so a student takes every feature and long steps."""
    rate = float(min(max(16 / settings.student_trees, 0.1), 0.6))
    return _params(settings, names, categorical, {"feature_fraction": 1.0}) | {"learning_rate": rate}


def search_space(trial: Any) -> dict[str, Any]:
    """Overrides of `ModelSettings` drawn from an Optuna trial. Merge its `params` into the user's own."""
    return {
        "leaves": trial.suggest_int("leaves", 7, 127, log=True),
        "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
        "params": {
            "lambda_l2": trial.suggest_float("lambda_l2", 1, 300, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.3, 1),
            "min_sum_hessian_in_leaf": trial.suggest_float("min_sum_hessian_in_leaf", 2, 200, log=True),
            "extra_trees": trial.suggest_categorical("extra_trees", [True, False]),
        },
    }


def _canonical(params: dict[str, Any]) -> dict[str, Any]:
    """The user's parameters under LightGBM's main names. LightGBM itself ignores a name that it doesn't know."""
    main_name = {alias: main for main, aliases in _ConfigAliases._get_all_param_aliases().items() for alias in aliases}
    written: dict[str, str] = {}
    for key, value in params.items():
        main = main_name.get(key)
        if main is None:
            close = difflib.get_close_matches(key, main_name, n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise ConfigError(f"model.params.{key} is not a LightGBM parameter{hint}")
        if main in written:
            raise ConfigError(f"model.params: {written[main]} and {key} are the same parameter; keep one")
        if reason := _refusal(main, value):
            raise ConfigError(f"model.params.{key} can't be set: {reason}")
        written[main] = key
    return {main: params[key] for main, key in written.items()}


def _refusal(main: str, value: Any) -> str | None:
    if main in _SETTING_FOR:
        return f"use model.{_SETTING_FOR[main]}"
    if main == "boosting" and value not in ("gbdt", "gbrt", "goss"):
        return f"{value!r} rescales earlier trees, which early stopping and appends rely on staying as they are"
    if isinstance(value, dict):
        return "its value must be a number, text, a boolean or a list"
    return next((reason for reason, refused in _REFUSED.items() if main in refused.split()), None)


def _monotone(settings: ModelSettings, names: Sequence[str], categorical: Sequence[int]) -> list[int]:
    for name in settings.monotone:
        if name not in names:
            raise ConfigError(f"model.monotone: there is no feature {name!r}; the features are {', '.join(names)}")
        if names.index(name) in categorical:
            raise ConfigError(f"model.monotone: {name!r} is a category, which has no order")
    return [settings.monotone.get(name, 0) for name in names]
