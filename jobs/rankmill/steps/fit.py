"""Fits a run's training set: on the driver, or for trees across Spark executors."""

import importlib.util
import json
import socket
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from rankmill import grouping
from rankmill.config.model import ModelSettings
from rankmill.config.settings import Settings
from rankmill.errors import ConfigError, RankmillError
from rankmill.models import lambdamart
from rankmill.models.distillation import distill
from rankmill.models.ranker import Card, Fitted, Ranker
from rankmill.ranking.lists import Lists
from rankmill.spark.cluster import Cluster
from rankmill.steps.training_set import TrainingSet

_COPIES_HELD = 4  # of a chunk's matrix while a network takes it in: as loaded, and scaled beside its flags


def check_model(settings: Settings, names: list[str]) -> None:
    """Refuses now what training would refuse."""
    if settings.model.kind == "lambdamart":
        return lambdamart.check_settings(settings.model, names=names)
    for name in ("monotone", "params", "workers"):
        if getattr(settings.model, name) != getattr(ModelSettings(), name):
            raise ConfigError(f"model.{name} is for trees, and model.kind is {settings.model.kind}")
    if settings.model.objective not in ("ipw", "none"):
        raise ConfigError('a network takes model.objective = "ipw" or "none"; neural.loss chooses its loss')
    return _require_torch(settings.model.kind)


def retrain(
    cluster: Cluster, training: TrainingSet, valid_from: int, card: Card, settings: Settings, *, refit: bool = True
) -> tuple[Ranker, Fitted]:
    """A model of the kind that the settings name."""
    model = settings.model
    if model.kind != "lambdamart":
        card = card.model_copy(
            update={"network": settings.neural.shape(model.kind, corrected=model.objective != "none")}
        )
        chunks = _chunks(training, valid_from, card, settings)
        fitted = import_trainer(card.kind).fit(chunks, card, settings.neural, seed=model.seed, refit=refit)
    elif model.workers > 1 and refit:
        fitted = _fit_on_executors(cluster, training.folder, valid_from, card, model)
    else:
        fitted = _fit_trees(training.load(), training.times, valid_from, card, model, refit=refit)
    return Ranker(card, fitted.parts), fitted


def append(parent: Ranker, lists: Lists, settings: Settings) -> Fitted:
    """Whatever `model.kind` says now, an append is of its parent's kind."""
    if parent.card.network:
        return import_trainer(parent.card.kind).fine_tune(parent, lists, settings.neural, seed=settings.model.seed)
    return lambdamart.append(parent.model_text, lists, **_arguments(parent.card, settings.model))


def student_of(teacher: Ranker, card: Card, lists: Lists, settings: Settings) -> Fitted:
    """The student's features begin with its teacher's."""
    scores = teacher.scorer.score(lists.features[:, : len(teacher.card.inputs)], grouping.owners_of(lists.sizes))
    return distill(lists, scores, names=list(card.inputs), categorical=card.categorical, settings=settings.model)


def _require_torch(kind: str) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "onnx"))):
        raise ConfigError(f'training a {kind} model needs PyTorch: in a clone of rankmill, run pip install ".[neural]"')


def import_trainer(kind: str) -> ModuleType:
    _require_torch(kind)
    return importlib.import_module("rankmill.models.neural.training")


def _chunks(training: TrainingSet, valid_from: int, card: Card, settings: Settings) -> list[Callable[[], Any]]:
    """As few as keep each within `neural.memory`. Each passes the group-order check whenever it is loaded."""
    count = min(-(-4 * _COPIES_HELD * training.rows * len(card.inputs) // settings.neural.memory), len(training))

    def load(share: int) -> tuple[Lists, int]:
        return training.load(share, count), int(np.searchsorted(training.times[share::count], valid_from))

    return [partial(load, share) for share in range(count)]


def _arguments(card: Card, settings: ModelSettings) -> dict[str, Any]:
    gains = np.array(card.grading["gains"])
    return {"names": list(card.inputs), "categorical": card.categorical, "gains": gains, "settings": settings}


def _fit_trees(
    lists: Lists, times: np.ndarray, valid_from: int, card: Card, settings: ModelSettings, **how: Any
) -> Fitted:
    return lambdamart.fit(
        lists, valid_from=int(np.searchsorted(times, valid_from)), **_arguments(card, settings), **how
    )


def _fit_on_executors(cluster: Cluster, folder: str, valid_from: int, card: Card, settings: ModelSettings) -> Fitted:
    """Each worker loads and checks its own whole lists."""
    work = partial(_fit_share, folder, valid_from, card, settings)
    results = cluster.together("train", work, range(settings.workers))
    if failure := next((result for result in results if isinstance(result, RankmillError)), None):
        raise failure
    assert isinstance(results[0], Fitted)
    return results[0]


def _fit_share(
    folder: str,
    valid_from: int,
    card: Card,
    settings: ModelSettings,
    share: int,
    host: str,
    all_gather: Callable[[str], list[str]],
) -> Fitted | RankmillError | None:
    def all_sum(values: np.ndarray) -> np.ndarray:
        return np.sum([json.loads(text) for text in all_gather(json.dumps(np.asarray(values).tolist()))], axis=0)

    training, failure = TrainingSet(folder), None
    try:
        lists = training.load(share, settings.workers)
    except RankmillError as error:
        failure = error
    if all_sum(np.array([failure is not None])):  # the others would wait for this worker for ever
        return failure
    with socket.socket() as probe:
        probe.bind((host, 0))
        address, port = probe.getsockname()
        machines = all_gather(f"{address}:{port}")
    network = lambdamart.Network(",".join(machines), port, settings.workers, all_sum)
    try:
        return _fit_trees(lists, training.times[share :: settings.workers], valid_from, card, settings, network=network)
    except RankmillError as error:
        return error
