"""Train LambdaMART on lists, and append trees to a trained model."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import lightgbm as lgb
import numpy as np

from rankmill.config.model import ModelSettings
from rankmill.errors import ConfigError, InputError
from rankmill.models.lambdamart_params import append_params, booster_params, search_space
from rankmill.models.lambdamart_text import without_host_details
from rankmill.models.lambdamart_trainers import TRAINERS, Trainer, dataset, gradients_in_place
from rankmill.ranking import metrics
from rankmill.ranking.lists import Lists

__all__ = ["Fitted", "Network", "append", "check_settings", "fit", "search_space"]

MIN_VALIDATION_LISTS = 200  # fewer would stop training at random
VALIDATE_EVERY = 5  # trees
VALIDATION_DEPTH = 10

AllSum = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Network:
    """One worker's place in data-parallel training."""

    machines: str  # "host:port,host:port", the same on every worker
    port: int  # this worker's own
    size: int  # the number of workers
    all_sum: AllSum  # waits for every worker's float64 array, and gives each the same sum


@dataclass(frozen=True)
class Fitted:
    model_text: str  # a plain LightGBM model: the `names` columns, in order, give the serving score
    trees: int
    importance: dict[str, float]  # each feature's total split gain
    learning_curve: dict[int, float]  # trees: propensity-weighted NDCG@10 on the validation lists, before the refit
    validation_score: float | None  # that NDCG where training stopped; None with too few validation lists


def fit(
    lists: Lists,
    *,
    valid_from: int,
    names: Sequence[str],
    categorical: Sequence[int],
    gains: np.ndarray,
    settings: ModelSettings,
    network: Network | None = None,
    refit: bool = True,
) -> Fitted:
    """Train on `lists[:valid_from]`, stop early on the rest, then, with `refit`, finish on all of them.

    With a `network`, every worker calls this with its own whole lists and gets the same model.
    """
    gains = np.asarray(gains, dtype=np.float64)
    params = booster_params(settings, names, categorical) | _network_params(network)
    all_sum: AllSum = network.all_sum if network else np.asarray
    _check_lists(lists, names, gains)
    if not 0 <= valid_from <= len(lists):
        raise ValueError(f"valid_from is {valid_from}, and there are {len(lists)} lists")
    training, validation, idle = all_sum(np.array([valid_from, len(lists) - valid_from, len(lists) == 0], np.float64))
    if idle:
        raise InputError("a worker has no list to train on; lower model.workers" if network else "no list to train on")
    validate = validation >= MIN_VALIDATION_LISTS and training > 0
    trainer_class = TRAINERS.get(settings.objective, Trainer)
    with _blaming_params(settings):
        trainer = trainer_class(
            lists, valid_from if validate else len(lists), categorical, gains, settings.objective, params
        )
        try:
            curve: dict[int, float] = {}
            if not validate:
                trees = _grow(trainer, settings.trees)
            elif not refit:
                trees, curve = _stop_early(trainer, settings.trees, settings.patience, all_sum)
            else:
                share = training / (training + validation)
                stopped, curve = _stop_early(trainer, math.ceil(settings.trees * share), settings.patience, all_sum)
                trainer.roll_back(stopped)
                trainer.release_validation()
                trees = _grow(trainer, min(math.ceil(stopped / share), settings.trees) - stopped)
            return _fitted(trainer.model_text(trees), names, curve)
        finally:
            if network:
                trainer.booster.free_network()


def append(
    parent_text: str,
    lists: Lists,
    *,
    names: Sequence[str],
    categorical: Sequence[int],
    gains: np.ndarray,
    settings: ModelSettings,
) -> Fitted:
    """The parent's trees, untouched, and up to `settings.append_trees` more fitted to what they miss on `lists`."""
    gains = np.asarray(gains, dtype=np.float64)
    _check_lists(lists, names, gains)
    parent = lgb.Booster(model_str=parent_text)
    if parent.num_feature() != len(names):
        raise ValueError(f"the parent takes {parent.num_feature()} features, not {len(names)}")
    if not len(lists):
        return _fitted(parent_text, names, {})
    # What these two learn about position is not in the saved model, and an hour is too little to learn it again.
    objective = "offset" if settings.objective in TRAINERS else settings.objective
    params = append_params(settings, names, categorical)
    with _blaming_params(settings):
        booster = lgb.train(
            params | {"objective": lambda scores, _: gradients_in_place(scores, objective, lists, gains)},
            dataset(lists.features, lists, categorical, params),
            num_boost_round=settings.append_trees,
            init_model=parent,
            keep_training_booster=True,
        )
    grew = booster.num_trees() > parent.num_trees()
    return _fitted(without_host_details(booster.model_to_string()) if grew else parent_text, names, {})


def check_settings(settings: ModelSettings, *, names: Sequence[str], categorical: Sequence[int] = ()) -> None:
    """Raise `ConfigError` now for anything in `params` or `monotone` that training would refuse."""
    params = booster_params(settings, names, categorical)
    with _blaming_params(settings):
        features = np.tile(np.arange(8.0)[:, None], len(names))
        lgb.Booster(params, lgb.Dataset(features, np.zeros(8), group=[8], params=params))


def _grow(trainer: Trainer, trees: int) -> int:
    for _ in range(trees):
        trainer.grow()
    return trainer.booster.num_trees()


def _stop_early(trainer: Trainer, limit: int, patience: int, all_sum: AllSum) -> tuple[int, dict[int, float]]:
    """The best number of trees, and the learning curve."""
    lists = trainer.validation
    options: dict[str, Any] = {
        "sizes": lists.sizes,
        "k": VALIDATION_DEPTH,
        "gains": trainer.gains,
        "propensities": lists.propensities,
    }
    ideal = np.nansum(metrics.ideal_dcg(lists.labels, **options))
    curve: dict[int, float] = {}
    best = 0
    for grown in range(0, limit, VALIDATE_EVERY):
        trees = _grow(trainer, min(VALIDATE_EVERY, limit - grown))
        reached = np.nansum(metrics.dcg(trainer.validation_scores(), lists.labels, **options)) if len(lists) else 0.0
        total_reached, total_ideal = all_sum(np.array([reached, ideal]))
        curve[trees] = float(total_reached / total_ideal)
        if not patience or curve[trees] >= max(curve.values()):
            best = trees
        elif trees - best >= patience:
            break
    return best, curve


def _fitted(model_text: str, names: Sequence[str], curve: dict[int, float]) -> Fitted:
    model = lgb.Booster(model_str=model_text)
    importance = dict(zip(names, model.feature_importance("gain").tolist(), strict=True))
    return Fitted(model_text, model.num_trees(), importance, curve, max(curve.values(), default=None))


def _network_params(network: Network | None) -> dict[str, Any]:
    if network is None or network.size == 1:
        return {}
    return {
        "tree_learner": "data",
        "pre_partition": True,
        "machines": network.machines,
        "local_listen_port": network.port,
        "num_machines": network.size,
    }


def _check_lists(lists: Lists, names: Sequence[str], gains: np.ndarray) -> None:
    """The gradient kernels check no bounds."""
    rows = int(lists.offsets[-1])
    if lists.features.shape != (rows, len(names)):
        raise ValueError(f"expected {rows} rows of {len(names)} features, not {lists.features.shape}")
    if not len(lists.labels) == len(lists.positions) == len(lists.propensities) == rows:
        raise ValueError(f"labels, positions and propensities must each have {rows} rows")
    if rows and not 0 <= lists.labels.min() <= lists.labels.max() < len(gains):
        raise ValueError(f"labels must be from 0 to {len(gains) - 1}, one for each gain")
    if rows and not 0 < lists.propensities.min() <= lists.propensities.max() < np.inf:
        raise ValueError("propensities must be finite and above 0")


@contextmanager
def _blaming_params(settings: ModelSettings) -> Iterator[None]:
    """LightGBM checks values only as it uses them."""
    try:
        yield
    except lgb.basic.LightGBMError as error:
        if not settings.params:
            raise
        raise ConfigError(f"LightGBM refused model.params {settings.params}: {str(error).strip()}") from error
