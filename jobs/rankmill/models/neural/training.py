"""Trains a network on lists that need not fit in memory, and fine-tunes a trained one."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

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
_LONGEST_LIST = 5_000  # attention takes memory by its square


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


class _Stream:
    """Holds one chunk at a time, and so loads a training set of one chunk only once."""

    def __init__(self, chunks: Sequence[Chunk], card: Card, network: Network, settings: NeuralSettings) -> None:
        """Goes through them all, for the validation lists' labels. The scaling is fitted on the first."""
        self._chunks, self._card, self._network, validation, rows = chunks, card, network, [], 0
        self.training_lists = 0
        for chunk in reversed(chunks):
            lists = None  # freed before the next is loaded
            lists, valid_from = chunk()
            validation.append(_joined([_without_features(lists.slice(valid_from, len(lists)))]))
            self.training_lists, rows = self.training_lists + valid_from, rows + len(lists.labels)
        assert lists is not None
        network.scaling.fit(lists.features)
        network.to(_device(settings))
        self.validation, self.sample = _joined(validation[::-1]), _sample(lists)
        self._batch_rows = _batch_rows(rows, settings)
        self._held = {0: (_batches(lists, network, card, self._batch_rows), valid_from, len(lists))}

    def chunk(self, number: int) -> tuple[Batches, int, int]:
        """Its batches, its first validation list, and its number of lists."""
        if number not in self._held:
            self._held.clear()
            lists, valid_from = self._chunks[number]()
            self._held[number] = _batches(lists, self._network, self._card, self._batch_rows), valid_from, len(lists)
        return self._held[number]


def fit(chunks: Sequence[Chunk], card: Card, settings: NeuralSettings, *, seed: int = 0, refit: bool = True) -> Fitted:
    """Trains until validation stops improving, then, with `refit`, for one more epoch that includes those lists."""
    gains, random = np.array(card.grading["gains"]), np.random.default_rng(seed)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = new_network(card)
    stream = _Stream(chunks, card, network, settings)
    validate = len(stream.validation) >= MIN_LISTS and stream.training_lists > 0
    learner = Learner(network, card, settings.learning_rate, settings.weight_decay)

    def learn(batches: Batches, valid_from: int, count: int, everything: bool) -> None:
        for batch in batches.of(0, count if everything else valid_from, random):
            learner.learn(batch)

    def validation_scores(batches: Batches, valid_from: int, count: int) -> np.ndarray:
        return batches.scores(learner.averaged, valid_from, count)

    def epoch(*, everything: bool) -> None:
        for number in random.permutation(len(chunks)).tolist():
            learn(*stream.chunk(number), everything)

    stopping = EarlyStopping(stream.validation, gains, settings.patience) if validate else None
    best: dict[str, torch.Tensor] = {}
    for done in range(1, settings.epochs + 1):
        epoch(everything=not validate)
        if stopping:
            scores = [validation_scores(*stream.chunk(number)) for number in range(len(chunks))]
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
    return _fitted(learner.averaged, card, stream.sample, stopping)


def fine_tune(parent: Ranker, lists: Lists, settings: NeuralSettings, *, seed: int = 0) -> Fitted:
    """One pass at a low rate, with the parent's scaling and loss, and no decay of what it has learned."""
    network = restored(parent.card, parent.parts).to(_device(settings))
    learner = Learner(network, parent.card, settings.append_learning_rate, weight_decay=0)
    batches = _batches(lists, network, parent.card, _batch_rows(len(lists.labels), settings))
    for batch in batches.of(0, len(lists), np.random.default_rng(seed)):
        learner.learn(batch)
    return _fitted(learner.averaged, parent.card, _sample(lists), None)


def _batch_rows(rows: int, settings: NeuralSettings) -> int:
    """A small log still gets enough steps in an epoch to learn from."""
    return min(settings.batch_rows, rows // _FEWEST_STEPS + 1)


def _batches(lists: Lists, network: Network, card: Card, batch_rows: int) -> Batches:
    assert card.network
    if card.kind == "transformer" and (longest := lists.sizes.max()) > _LONGEST_LIST:
        raise InputError(f"a Transformer takes lists of {_LONGEST_LIST:,} rows, and one has {longest:,}; try a cascade")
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
