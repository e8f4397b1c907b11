"""Trains a network on lists that need not fit in memory, and fine-tunes a trained one."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from rankmill import grouping
from rankmill.config.model import NeuralSettings
from rankmill.errors import ConfigError, InputError
from rankmill.models.neural.batches import Batch, Batches
from rankmill.models.neural.losses import loss_function
from rankmill.models.neural.networks import Network
from rankmill.models.neural.storage import new_network, restored, stored
from rankmill.models.ranker import Card, Fitted, Ranker
from rankmill.models.scorer import NetworkScorer
from rankmill.models.stopping import MIN_LISTS, EarlyStopping
from rankmill.ranking.lists import Lists

log = logging.getLogger(__name__)

# Loads a share of the lists that is spread over the whole window, and says where its validation lists begin.
Chunk = Callable[[], tuple[Lists, int]]

_WARM_UP_STEPS, _FEWEST_STEPS = 20, 30
_AVERAGING = 0.01  # how far the kept weights follow each step, once there have been enough steps
_SAMPLE_ROWS = 2_000


class Learner:
    """Steps a network through batches. `averaged` follows its weights, and is what is judged and kept."""

    def __init__(self, network: Network, card: Card, learning_rate: float, weight_decay: float) -> None:
        assert card.network
        self.network, self.averaged = network, copy.deepcopy(network).requires_grad_(False)
        self._loss, self._rate = loss_function(card.network["loss"], card.network["temperature"]), learning_rate
        self._weights, self._kept = list(network.parameters()), list(self.averaged.parameters())
        trained = [weight for weight in self._weights if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(trained, learning_rate, weight_decay=weight_decay, fused=True)
        self._steps = 0

    def learn(self, batch: Batch) -> None:
        self._steps += 1
        self._optimizer.param_groups[0]["lr"] = self._rate * min(self._steps / _WARM_UP_STEPS, 1)
        whole = torch.ones_like(batch.gains, dtype=torch.bool)
        losses = [
            self._loss(scores, batch.gains, propensities=batch.propensities, mask=whole if mask is None else mask)
            for scores, mask in self.network.stages(batch.rows, batch.mask)
        ]
        self._optimizer.zero_grad()
        sum(losses[1:], losses[0]).backward()
        self._optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(self._kept, self._weights, max(_AVERAGING, 4 / (self._steps + 3)))


def fit(chunks: Sequence[Chunk], card: Card, settings: NeuralSettings, *, seed: int = 0, refit: bool = True) -> Fitted:
    """Trains until validation stops improving, then, with `refit`, for one more epoch that includes those lists."""
    gains, random = np.array(card.grading["gains"]), np.random.default_rng(seed)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = new_network(card)
    validation, training_lists, training_rows = [], 0, 0
    load = lru_cache(1)(lambda number: chunks[number]())
    for number in reversed(range(len(chunks))):
        load.cache_clear()
        lists, valid_from = load(number)
        validation.append(_without_features(lists.slice(valid_from, len(lists))))
        training_lists, training_rows = training_lists + valid_from, training_rows + len(lists.labels)
    network.scaling.fit(lists.features)
    sample, held = _sample(lists), _joined(validation[::-1])
    validate = len(held) >= MIN_LISTS and training_lists > 0
    learner = Learner(network.to(_device(settings)), card, settings.learning_rate, settings.weight_decay)
    # A small log still gets enough steps in an epoch to learn from.
    batch_rows = min(settings.batch_rows, training_rows // _FEWEST_STEPS + 1)
    del lists

    loaded: dict[int, tuple[Batches, int, int]] = {}

    def each(order: Sequence[int] | np.ndarray) -> Iterator[tuple[Batches, int, int]]:
        for number in order:
            if number not in loaded:
                loaded.clear()
                lists, valid_from = load(number)
                loaded[number] = _batches(lists, network, card, batch_rows), valid_from, len(lists)
                del lists
                load.cache_clear()
            yield loaded[number]

    def epoch(*, everything: bool) -> None:
        for batches, valid_from, count in each(random.permutation(len(chunks))):
            for batch in batches.of(0, count if everything else valid_from, random):
                learner.learn(batch)
            del batches

    stopping = EarlyStopping(held, gains, settings.patience) if validate else None
    best: dict[str, torch.Tensor] = {}
    for done in range(1, settings.epochs + 1):
        epoch(everything=not validate)
        if stopping:
            scores = [
                batches.scores(learner.averaged, first, count) for batches, first, count in each(range(len(chunks)))
            ]
            is_over = stopping.should_stop(done, _finite(np.concatenate(scores)))
            log.info("epoch %d: validation NDCG@10 %.4f", done, stopping.curve[done])
            best = copy.deepcopy(learner.averaged.state_dict()) if stopping.chosen == done else best
            if is_over:
                break
    if stopping:
        learner.averaged.load_state_dict(best)
        if refit:
            network.load_state_dict(best)
            epoch(everything=True)
    return _fitted(learner.averaged, card, sample, stopping)


def fine_tune(parent: Ranker, chunks: Sequence[Chunk], settings: NeuralSettings, *, seed: int = 0) -> Fitted:
    """One pass at a low rate, with the parent's scaling and loss. Nothing decays, so no lists means no change."""
    network, random = restored(parent.card, parent.parts).to(_device(settings)), np.random.default_rng(seed)
    learner = Learner(network, parent.card, settings.append_learning_rate, weight_decay=0)
    for chunk in chunks:
        lists, _ = chunk()
        batch_rows = min(settings.batch_rows, len(chunks) * len(lists.labels) // _FEWEST_STEPS + 1)
        for batch in _batches(lists, network, parent.card, batch_rows).of(0, len(lists), random):
            learner.learn(batch)
    return _fitted(learner.averaged, parent.card, _sample(lists), None)


def _batches(lists: Lists, network: Network, card: Card, batch_rows: int) -> Batches:
    assert card.network
    return Batches(
        lists, network.scaling, np.array(card.grading["gains"]), batch_rows, corrected=card.network["corrected"]
    )


def _device(settings: NeuralSettings) -> torch.device:
    try:
        device = torch.device(
            settings.device if settings.device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
        )
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ConfigError(f"neural.device: {settings.device!r} cannot be used: {error}") from None
    return device


def _finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError("training diverged: the network's scores are not numbers. Lower neural.learning_rate")
    return values


def _without_features(lists: Lists) -> Lists:
    return replace(lists, features=np.empty((len(lists.labels), 0), np.float32))


def _joined(parts: list[Lists]) -> Lists:
    fields = ("sizes", "features", "labels", "positions", "propensities")
    return Lists(*(np.concatenate([getattr(part, name) for part in parts]) for name in fields))


def _sample(lists: Lists) -> Lists:
    """A copy of the newest few."""
    first = int(np.searchsorted(lists.offsets, lists.offsets[-1] - _SAMPLE_ROWS))
    return _joined([lists.slice(min(first, len(lists) - 1), len(lists))])


def _fitted(network: Network, card: Card, sample: Lists, stopping: EarlyStopping | None) -> Fitted:
    _finite(torch.nn.utils.parameters_to_vector(network.parameters()).cpu().numpy())
    parts, owners = stored(network, sample.features[:80]), grouping.owners_of(sample.sizes)
    scorer, random, importance = NetworkScorer(parts["network"]), np.random.default_rng(0), {}
    scores = _finite(scorer.score(sample.features, owners))
    for column, name in enumerate(card.inputs):
        shuffled = sample.features.copy()
        random.shuffle(shuffled[:, column])
        moved = scorer.score(shuffled, owners) - scores
        importance[name] = float(np.square(moved - (np.bincount(owners, moved) / sample.sizes)[owners]).mean())
    return Fitted(parts, 0, importance, *(stopping.result if stopping else ({}, None)))
