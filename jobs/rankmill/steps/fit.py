"""Fits a run's training set, on the driver or across Spark executors."""

import json
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rankmill.config.model import ModelSettings
from rankmill.errors import RankmillError
from rankmill.models import lambdamart
from rankmill.models.ranker import Card
from rankmill.ranking.lists import Lists
from rankmill.spark.cluster import Cluster
from rankmill.steps.training_set import TrainingSet


def arguments(card: Card, settings: ModelSettings) -> dict[str, Any]:
    gains = np.array(card.grading["gains"])
    return {"names": list(card.inputs), "categorical": card.categorical, "gains": gains, "settings": settings}


def fit_lists(
    lists: Lists, times: np.ndarray, valid_from: int, card: Card, settings: ModelSettings, **how: Any
) -> lambdamart.Fitted:
    return lambdamart.fit(lists, valid_from=int(np.searchsorted(times, valid_from)), **arguments(card, settings), **how)


def fit_on_executors(
    cluster: Cluster, folder: str, valid_from: int, card: Card, settings: ModelSettings
) -> lambdamart.Fitted:
    """Each worker loads and checks its own whole lists."""
    work = partial(_fit_share, folder, valid_from, card, settings)
    results = cluster.together("train", work, range(settings.workers))
    if failure := next((result for result in results if isinstance(result, RankmillError)), None):
        raise failure
    assert isinstance(results[0], lambdamart.Fitted)
    return results[0]


def _fit_share(
    folder: str,
    valid_from: int,
    card: Card,
    settings: ModelSettings,
    share: int,
    host: str,
    all_gather: Callable[[str], list[str]],
) -> lambdamart.Fitted | RankmillError | None:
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
        return fit_lists(lists, training.times[share :: settings.workers], valid_from, card, settings, network=network)
    except RankmillError as error:
        return error
