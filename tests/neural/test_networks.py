import weakref
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch

from rankmill import features as f
from rankmill import grouping
from rankmill.config.model import NeuralSettings
from rankmill.errors import ConfigError, InputError
from rankmill.models.neural.batches import Batches
from rankmill.models.neural.storage import restored
from rankmill.models.neural.training import fine_tune, fit
from rankmill.models.ranker import Ranker
from rankmill.ranking.lists import Lists
from support.models import card_of

KINDS = ("mlp", "cross", "transformer", "cascade")
SETTINGS = NeuralSettings(width=16, heads=2, keep=20, epochs=4, learning_rate=0.01)


def rows(count, seed=0):
    """Appeal, a price with a long tail and nulls, a category, a constant, and what is never there."""
    random = np.random.default_rng(seed)
    price = np.where(random.random(count) < 0.1, np.nan, random.lognormal(8, 3, count))
    found = random.normal(size=count), price, random.integers(0, 3, count), np.full(count, 7), np.full(count, np.nan)
    return np.column_stack(found).astype(np.float32)


def lists_of(sizes, seed=0):
    features, random = rows(sum(sizes), seed), np.random.default_rng(seed + 1)
    positions = (1 + grouping.ranges(np.zeros(len(sizes), int), np.array(sizes))).astype(np.int32)
    looks = (positions**-0.7).astype(np.float32)
    labels = random.random(len(looks)) < looks / (1 + np.exp(1 - 2 * features[:, 0]))
    return Lists(np.array(sizes, np.int32), features, labels.astype(np.int8), positions, looks)


def card_for(kind, loss="listnet", names="abcde"):
    network = SETTINGS.shape(kind, corrected=True) | {"loss": loss}
    return card_of({name: f.logged(name) for name in names}, {"c": ["x", "y", "z"]}, network=network)


def train(kind, lists, valid_from, settings=SETTINGS, **card):
    fitted = fit([lambda: (lists, valid_from)], card := card_for(kind, **card), settings)
    return Ranker(card, fitted.parts), fitted


@cache
def trained(kind):
    return train(kind, lists_of([50] * 600), 400)


def quality(ranker):
    test = lists_of([15] * 100, seed=9)
    scores = ranker.scorer.score(test.features, grouping.owners_of(test.sizes)).reshape(100, 15)
    return test.features[:, 0].reshape(100, 15)[np.arange(100), scores.argmax(axis=1)].mean()  # the best is about 1.7


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_and_says_from_what(kind):
    ranker, fitted = trained(kind)
    assert quality(ranker) > 1.3
    assert max(fitted.importance, key=fitted.importance.get) == "a"
    assert fitted.validation_score in fitted.learning_curve.values()


@pytest.mark.parametrize("loss", ["pointwise", "ranknet", "lambdarank", "listmle", "approxndcg"])
def test_every_loss_learns_on_lists_of_mixed_lengths(loss):
    assert quality(train("mlp", lists_of([1, 2, 9, 30, 17] * 100), 500, loss=loss)[0]) > 1.3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [1, 30, 80, 200])
def test_onnx_is_pytorch_at_any_length_in_any_order_with_any_padding(kind, size):
    ranker, features = trained(kind)[0], rows(size, seed=size)
    features[size // 2] = [np.inf, -1e38, 5, np.nan, 3]  # all beyond what training saw
    features[size // 3 : size // 2 : 2] = features[0]  # ties, which a cascade's cut may fall among
    network, scores = restored(ranker.card, ranker.parts).requires_grad_(False), ranker.scorer.score(features)
    assert np.isfinite(scores).all()
    assert network(torch.from_numpy(features[None]))[0].numpy() == pytest.approx(scores, abs=1e-4)

    order = np.random.default_rng(0).permutation(size)
    assert ranker.scorer.score(features[order]) == pytest.approx(scores[order], abs=1e-4)
    padded, real = (
        np.stack([np.vstack([features, 50 * rows(33)]), rows(size + 33)]),
        np.arange(size + 33) < [[size], [999]],
    )
    assert network(torch.from_numpy(padded), torch.from_numpy(real))[0, :size].numpy() == pytest.approx(
        scores, abs=1e-4
    )
    # Among other lists, whose rows are mixed in with its own.
    mixed, owners = np.vstack([features, rows(size + 5, 7)]), np.repeat([2, 0, 1], [size, size, 5])
    order = np.random.default_rng(1).permutation(len(mixed))
    assert ranker.scorer.score(mixed[order], owners[order])[np.argsort(order)][:size] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_score_depends_on_the_rest_of_the_list(kind):
    scorer, features = trained(kind)[0].scorer, rows(12)
    assert np.ptp(scorer.score(features)[:6] - scorer.score(features[:6])) > 1e-3


def test_a_cascades_transformer_ranks_the_light_models_best_and_the_rest_follow():
    ranker, features = trained("cascade")[0], rows(200)
    network, scores = restored(ranker.card, ranker.parts).requires_grad_(False), ranker.scorer.score(features)
    scaled = network.scaling(torch.from_numpy(features[None]))
    light = network.light(scaled, None)[0].argsort(descending=True).numpy()
    assert scores[light[:20]] == pytest.approx(network.main(scaled[:, light[:20]], None)[0].numpy(), abs=1e-4)
    assert scores[light[:20]].min() > scores[light[20]]
    assert (np.diff(scores[light[20:]]) <= 1e-5).all()


def test_batches_hold_each_list_once_and_no_position():
    lists, ranker = lists_of([3, 40, 1, 3, 200, 7] * 20), trained("mlp")[0]
    scaling, random = restored(ranker.card, ranker.parts).scaling, np.random.default_rng(0)
    own, moved = (
        list(Batches(given, scaling, np.arange(4.0), 150, corrected=True).of(5, 120, np.random.default_rng(0)))
        for given in (
            lists,
            replace(lists, positions=random.permutation(lists.positions), propensities=lists.propensities[::-1]),
        )
    )
    seen = torch.cat([batch.source[... if batch.mask is None else batch.mask].ravel() for batch in own])
    assert sorted(seen.tolist()) == list(range(lists.offsets[5], lists.offsets[-1]))
    assert all(batch.source.numel() <= 150 or len(batch.source) == 1 for batch in own)
    assert all(torch.equal(one.rows, other.rows) for one, other in zip(own, moved, strict=True))


def test_streaming_holds_one_chunk_at_a_time():
    alive = []

    def load(seed):
        assert not any(matrix() is not None for matrix in alive)
        lists = lists_of([20] * 200, seed)
        alive.append(weakref.ref(lists.features))
        return lists, 140

    fitted = fit([partial(load, 10 * number) for number in range(4)], card := card_for("mlp"), SETTINGS)
    assert len(alive) > 4 * SETTINGS.epochs
    assert fitted.validation_score
    assert quality(Ranker(card, fitted.parts)) > 1.3


def test_the_same_seed_gives_the_same_model():
    assert train("cross", lists_of([50] * 600), 400)[0].parts["network"] == trained("cross")[0].parts["network"]


def test_fine_tuning_moves_gently_towards_new_lists():
    parent, lists = trained("transformer")[0], lists_of([20] * 400, seed=3)
    lists = replace(lists, labels=(lists.features[:, 2] == 1).astype(np.int8))
    child = Ranker(parent.card, fine_tune(parent, lists, SETTINGS).parts)
    moved = child.scorer.score(features := rows(90)) - parent.scorer.score(features)
    assert moved[features[:, 2] == 1].mean() > moved[features[:, 2] != 1].mean()
    assert np.ptp(moved) < 0.2 * np.ptp(parent.scorer.score(features))


@pytest.mark.parametrize("names", ["ab", "c"])
def test_features_may_be_all_numbers_or_all_categories(names):
    lists, chosen = lists_of([8] * 30), ["abcde".index(name) for name in names]
    ranker, _ = train("cascade", replace(lists, features=lists.features[:, chosen].copy()), 30, names=names)
    assert np.isfinite(ranker.scorer.score(rows(60)[:, chosen])).all()


def test_an_unusable_device_and_divergence_are_clear_errors():
    lists = lists_of([8] * 30)
    with pytest.raises(ConfigError, match=r"neural\.device"):
        train("mlp", lists, 30, SETTINGS.model_copy(update={"device": "cuda:99"}))
    with pytest.raises(InputError, match="diverged"):
        train("cross", lists, 30, SETTINGS.model_copy(update={"learning_rate": 1e12}))
