"""Train LambdaMART on lists, and append trees to a trained model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import lightgbm as lgb
import numpy as np

from rankmill.config.model import ModelSettings
from rankmill.errors import ConfigError, InputError
from rankmill.models.lambdamart_params import append_stages, booster_params, search_space
from rankmill.models.lambdamart_text import without_host_details
from rankmill.models.lambdamart_trainers import TRAINERS, Trainer, dataset, gradients_in_place
from rankmill.models.ranker import Fitted
from rankmill.models.stopping import CHECK_EVERY, MIN_LISTS, AllSum, EarlyStopping
from rankmill.ranking.lists import Lists

__all__ = ["Network", "append", "check_settings", "fit", "search_space"]

_REFIT_TREES = 40  # at least this many of the last trees see the validation lists too


@dataclass(frozen=True)
class Network:
    """One worker's place in data-parallel training."""

    machines: str  # "host:port,host:port", the same on every worker
    port: int  # this worker's own
    size: int  # the number of workers
    all_sum: AllSum  # waits for every worker's float64 array, and gives each the same sum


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
    gains = _in_clicks(gains)
    all_sum: AllSum = network.all_sum if network else np.asarray
    _check_lists(lists, names, gains)
    if not 0 <= valid_from <= len(lists):
        raise ValueError(f"valid_from is {valid_from}, and there are {len(lists)} lists")
    own = [valid_from, len(lists) - valid_from, _total_gain(lists, gains), len(lists) == 0]
    training, validation, total_gain, idle = all_sum(np.array(own, np.float64))
    if idle:
        raise InputError("a worker has no list to train on; lower model.workers" if network else "no list to train on")
    validate = validation >= MIN_LISTS and training > 0
    params = booster_params(settings, names, categorical, total_gain) | _network_params(network)
    with _blaming_params(settings):
        trainer = TRAINERS.get(settings.objective, Trainer)(
            lists, valid_from if validate else len(lists), categorical, gains, settings.objective, params
        )
        try:
            if not validate:
                return fitted_from(trainer.model_text(trainer.grow(settings.trees)), names)
            stopping = EarlyStopping(trainer.validation, gains, settings.patience, all_sum)
            # More lists bear more trees. The refit's trees come out of the same budget, so it costs next to nothing.
            share = training / (training + validation) if refit else 1
            _grow_until_stopped(trainer, stopping, math.ceil(settings.trees * share))
            trees = stopping.chosen
            if refit:
                target = min(math.ceil(trees / share), settings.trees)
                kept = trainer.roll_back(min(trees, max(target - _REFIT_TREES, 0)))
                trainer.release_validation()
                trees = trainer.grow(target - kept)
            return fitted_from(trainer.model_text(trees), names, stopping)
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
    gains = _in_clicks(gains)
    _check_lists(lists, names, gains)
    parent = lgb.Booster(model_str=parent_text)
    if parent.num_feature() != len(names):
        raise ValueError(f"the parent takes {parent.num_feature()} features, not {len(names)}")
    total_gain = _total_gain(lists, gains)
    if not total_gain:
        return fitted_from(parent_text, names)
    # What these two learn about position is not in the saved model, and an hour is too little to learn it again.
    objective = "offset" if settings.objective in TRAINERS else settings.objective
    stages = append_stages(settings, names, categorical, dispersion=_total_gain(lists, gains**2) / total_gain)
    booster, limit = parent, parent.num_trees() + settings.append_trees

    def loss(scores: np.ndarray, _: lgb.Dataset) -> tuple[np.ndarray, np.ndarray]:
        return gradients_in_place(scores, objective, lists, gains, params)

    for params in stages:
        if room := limit - booster.num_trees():
            rows = dataset(lists.features, lists, categorical, params)
            with _blaming_params(settings):
                booster = lgb.train(params | {"objective": loss}, rows, room, init_model=booster)
    grew = booster.num_trees() > parent.num_trees()
    return fitted_from(without_host_details(booster.model_to_string()) if grew else parent_text, names)


def check_settings(settings: ModelSettings, *, names: Sequence[str], categorical: Sequence[int] = ()) -> None:
    """Raise `ConfigError` now for anything in `params` or `monotone` that training would refuse."""
    params = booster_params(settings, names, categorical, total_gain=0)
    with _blaming_params(settings):
        features = np.tile(np.arange(8.0)[:, None], len(names))
        lgb.Booster(params, lgb.Dataset(features, np.zeros(8), group=[8], params=params))


def _grow_until_stopped(trainer: Trainer, stopping: EarlyStopping, limit: int) -> None:
    for grown in range(0, limit, CHECK_EVERY):
        trees = trainer.grow(min(CHECK_EVERY, limit - grown))
        if stopping.should_stop(trees, trainer.validation_scores()):
            break


def fitted_from(model_text: str, names: Sequence[str], stopping: EarlyStopping | None = None) -> Fitted:
    model = lgb.Booster(model_str=model_text)
    importance = dict(zip(names, model.feature_importance("gain").tolist(), strict=True))
    curve, score = stopping.result if stopping else ({}, None)
    return Fitted({"trees": model_text.encode()}, model.num_trees(), importance, curve, score)


def _in_clicks(gains: np.ndarray) -> np.ndarray:
    """Scaled so that the least response is 1, which is the unit of the regularisation."""
    gains = np.asarray(gains, dtype=np.float64)
    return gains / gains[gains > 0].min(initial=gains.max() or 1)


def _total_gain(lists: Lists, gains: np.ndarray) -> float:
    return sum(gain * np.count_nonzero(lists.labels == label) for label, gain in enumerate(gains))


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
