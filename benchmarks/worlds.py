"""Small shops held as arrays, with known relevance, for comparing ways to train.

Each query has a pool of items. An upstream ranker, which overrates popular and sponsored items, picks and orders
each list. Users examine some rows, click by relevance, and sometimes go on to a cart or an order. The features are
noisy views of relevance, the upstream score, and rates per exposure from earlier traffic, which carry position bias.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from rankmill.config.debias import DebiasSettings
from rankmill.ranking.lists import Lists
from rankmill.ranking.metrics import DEFAULT_GAINS
from rankmill.ranking.propensity import ClickCounts, Curve, estimate_propensity

GAINS = np.array(DEFAULT_GAINS)
DEVICES = ("desktop", "mobile")
NAMES = [
    *("text", "semantic", "rating", "price", "popularity", "age", "taste", "sponsored", "category", "device"),
    *("price_z", "upstream", "pair_ctr", "pair_shown", "item_ctr", "item_order_rate", "noise_a", "noise_b"),
]
CATEGORICAL = [NAMES.index("category")]
CATEGORIES = 12

Relevance = Callable[[np.ndarray], np.ndarray]  # from the columns match, quality, price, popularity, age and taste


def formula(rng: np.random.Generator) -> Relevance:
    """Mostly additive, with a few interactions."""
    weights = np.array([1.0, 0.6, -0.4, 0.15, -0.15, 0.5]) * rng.uniform(0.7, 1.3, 6)

    def relevance(traits: np.ndarray) -> np.ndarray:
        match, quality, price, _, _, taste = traits.T
        return traits @ weights + 0.3 * match * quality - 0.2 * price**2 + 0.4 * taste * (match > 0)

    return relevance


def rules(rng: np.random.Generator) -> Relevance:
    """A sum of sharp rules, each on two traits."""
    columns, cuts = rng.integers(0, 6, (30, 2)), rng.normal(0, 0.7, (30, 2))
    effects = rng.normal(0, 0.5, 30)
    return lambda traits: (
        0.8 * traits[:, 0]
        + sum(
            effect * (traits[:, pair] > cut).all(axis=1)
            for pair, cut, effect in zip(columns, cuts, effects, strict=True)
        )
    )


def network(rng: np.random.Generator) -> Relevance:
    """A random neural network, in which every trait interacts."""
    hidden, bias, output = rng.normal(0, 0.6, (6, 16)), rng.normal(0, 1, 16), rng.normal(0, 0.4, 16)
    return lambda traits: 0.8 * traits[:, 0] + np.tanh(traits @ hidden + bias) @ output


@dataclass(frozen=True)
class Design:
    relevance: Callable[[np.random.Generator], Relevance]
    examination: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of the position, and whether on mobile
    shuffled: float = 0.03  # share of the lists
    stop_after_click: float = 0.0
    length: int = 20
    queries: int = 1500
    upstream_noise: float = 1.0  # against relevance, whose spread is 1
    rivalry: float = 0.0  # appeal lost for each other item of one's category in the list; twice that if it is cheaper
    in_stock: float = 1.0  # the share of a query's pool that any one list can draw on


WORLDS = {
    "mild": Design(formula, lambda position, mobile: position ** -(0.5 + 0.1 * mobile), length=16),
    "steep": Design(network, lambda position, mobile: position ** -(1.2 + 0.4 * mobile), upstream_noise=1.3),
    "unshuffled": Design(rules, lambda position, mobile: position ** -(0.9 + 0.2 * mobile), shuffled=0, queries=800),
    "cascade": Design(formula, lambda position, mobile: (0.93 - 0.03 * mobile) ** (position - 1), stop_after_click=0.7),
    "unbiased": Design(rules, lambda position, mobile: np.full(np.broadcast(position, mobile).shape, 0.5), length=16),
}


@dataclass(frozen=True)
class Traffic:
    """Lists of one length: arrays are (lists, length), or (lists, 1) for what a list's rows share."""

    features: np.ndarray  # (lists, length, features)
    labels: np.ndarray
    truth: np.ndarray  # the expected gain of a row that is examined
    pair: np.ndarray
    device: np.ndarray
    shuffled: np.ndarray

    @property
    def matrix(self) -> np.ndarray:
        return self.features.reshape(-1, len(NAMES))

    @property
    def positions(self) -> np.ndarray:
        return np.broadcast_to(np.arange(1, self.labels.shape[1] + 1, dtype=np.int32), self.labels.shape)

    @property
    def clicked(self) -> np.ndarray:
        return self.labels.any(axis=1)

    def estimate_curve(self) -> Curve:
        """rankmill's estimate, from what a log would hold."""
        columns = np.broadcast_arrays(self.pair, self.device, self.positions, self.shuffled)
        shape = [int(column.max()) + 1 for column in columns]
        cells, cell = np.unique(np.ravel_multi_index(columns, shape).ravel(), return_inverse=True)
        pair, device, position, shuffled = np.unravel_index(cells, shape)
        shown, clicked = np.bincount(cell), np.bincount(cell, self.labels.ravel() > 0).astype(np.int64)
        counts = ClickCounts(pair, device, position, shuffled.astype(bool), shown, clicked, DEVICES)
        return estimate_propensity(counts, DebiasSettings())

    def lists(self, curve: Curve) -> Lists:
        """The lists that have a click."""
        keep, length = self.clicked, self.labels.shape[1]
        positions = self.positions[keep].ravel()
        return Lists(
            np.full(keep.sum(), length, np.int32),
            self.features[keep].reshape(-1, len(NAMES)),
            self.labels[keep].ravel(),
            positions,
            curve.lookup(DEVICES, np.repeat(self.device[keep], length), positions),
        )

    def true_ndcg(self, scores: np.ndarray) -> float:
        """Mean NDCG@10 on true relevance. Ties go to a fixed random order, never to the logged one."""
        tie_break = np.random.default_rng(0).random(self.truth.shape)
        ranked = np.take_along_axis(self.truth, np.lexsort((tie_break, -scores.reshape(self.truth.shape))), axis=1)
        discount = 1 / np.log2(np.arange(2, 12))
        return float(np.mean(ranked[:, :10] @ discount / (-np.sort(-self.truth)[:, :10] @ discount)))


class World:
    """Worlds of one seed share what users want. Each `catalogue` has its own queries and items."""

    def __init__(self, design: Design, seed: int, catalogue: int = 0, history: int = 40_000) -> None:
        wants = np.random.default_rng(seed)
        self.relevance = design.relevance(wants)
        self.category_appeal, self.price_aversion = wants.normal(0, 0.25, CATEGORIES), 0.0
        sample = self.relevance(wants.normal(size=(20_000, 6)))
        self.centre, self.spread = sample.mean(), sample.std()

        self.design, self.rng = design, np.random.default_rng([seed, catalogue, 1])
        rng, items = self.rng, 4 * design.queries
        self.demand = 1 / np.arange(10, design.queries + 10)
        self.category = rng.integers(0, CATEGORIES, items)
        self.sponsored = rng.random(items) < 0.1
        self.item_traits = rng.normal(size=(items, 4))  # quality, price, popularity, age
        self.item_traits[:, 2] = 0.4 * self.item_traits[:, 0] + 0.9 * self.item_traits[:, 2]
        self.rating = np.where(rng.random(items) < 0.15, np.nan, self.item_traits[:, 0] + rng.normal(0, 0.5, items))

        self.pool = int(design.length * 3 // 2 / design.in_stock)
        self.item = np.concatenate([rng.choice(items, self.pool, replace=False) for _ in range(design.queries)])
        pairs = len(self.item)
        self.match = rng.normal(size=pairs)
        self.text, self.semantic = (self.match + rng.normal(0, noise, pairs) for noise in (0.5, 0.7))
        self.unseen = rng.normal(0, 0.35, pairs) + rng.normal(0, 0.25, items)[self.item]  # only behaviour shows it

        error = 0.6 * self.item_traits[self.item, 2] + 1.2 * self.sponsored[self.item] + rng.normal(0, 0.7, pairs)
        self.upstream = self._appeal(np.arange(pairs), np.zeros(pairs)) + design.upstream_noise * error
        self.rates = np.zeros((pairs, 4))
        self.rates = self._rates(self.traffic(history))

    def traffic(self, lists: int) -> Traffic:
        design, rng = self.design, self.rng
        query = rng.choice(design.queries, (lists, 1), p=self.demand / self.demand.sum())
        candidates = query * self.pool + np.arange(self.pool)
        upstream = self.upstream[candidates] + rng.normal(0, 0.3, candidates.shape)
        if design.in_stock < 1:
            stocked = rng.random(candidates.shape).argsort()[:, : design.length * 3 // 2]
            candidates, upstream = (np.take_along_axis(values, stocked, axis=1) for values in (candidates, upstream))
        order = np.argsort(-upstream)[:, : design.length]
        shuffled, device = rng.random((lists, 1)) < design.shuffled, rng.integers(0, 2, (lists, 1))
        order = np.where(shuffled, rng.permuted(order, axis=1), order)
        pair, upstream = np.take_along_axis(candidates, order, axis=1), np.take_along_axis(upstream, order, axis=1)
        item, shape = self.item[pair], pair.shape
        quality, price, popularity, age = np.moveaxis(self.item_traits[item], -1, 0)

        taste = rng.normal(size=shape)
        category = self.category[item]
        rivals = ((category[:, :, None] == category[:, None]) * (1 + (price[:, None] < price[:, :, None]))).sum(axis=2)
        appeal = self._appeal(pair.ravel(), taste.ravel()).reshape(shape) - design.rivalry * (rivals - rivals.mean())
        click = expit(1.1 * appeal - 2.2)
        cart, order_after_cart = expit(0.5 * quality - 0.4 * price - 1.2), 0.45
        examined = rng.random(shape) < design.examination(np.arange(1.0, design.length + 1), device)
        clicked = examined & (rng.random(shape) < click)
        leaves = clicked & (rng.random(shape) < design.stop_after_click)
        clicked &= np.cumsum(leaves, axis=1) - leaves == 0
        depth = rng.random(shape)
        labels = clicked * (1 + (depth < cart) + (depth < cart * order_after_cart))
        truth = click * (GAINS[1] + cart * (GAINS[2] - GAINS[1] + order_after_cart * (GAINS[3] - GAINS[2])))

        price_z = (price - price.mean(axis=1, keepdims=True)) / price.std(axis=1, keepdims=True)
        columns = (
            *(self.text[pair], self.semantic[pair], self.rating[item], np.exp(3 + price), np.exp(popularity), age),
            *(taste + rng.normal(0, 0.5, shape), self.sponsored[item], self.category[item], device, price_z, upstream),
            *np.moveaxis(self.rates[pair], -1, 0),
            *rng.normal(size=(2, *shape)),
        )
        features = np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32)
        return Traffic(features, labels.astype(np.int8), truth, pair, device, shuffled)

    def _appeal(self, pair: np.ndarray, taste: np.ndarray) -> np.ndarray:
        item = self.item[pair]
        traits = np.column_stack((self.match[pair], self.item_traits[item], taste))
        shared = self.category_appeal[self.category[item]] - self.price_aversion * traits[:, 2]
        return (self.relevance(traits) - self.centre) / self.spread + shared + self.unseen[pair]

    def _rates(self, earlier: Traffic) -> np.ndarray:
        pair, labels = earlier.pair.ravel(), earlier.labels.ravel()

        def rate(key: np.ndarray, events: np.ndarray, size: int) -> np.ndarray:
            return (np.bincount(key, events, size) + 20 * events.mean()) / (np.bincount(key, minlength=size) + 20)

        pairs, items = len(self.item), len(self.category)
        by_item = (rate(self.item[pair], events, items)[self.item] for events in (labels > 0, labels == 3))
        return np.column_stack((rate(pair, labels > 0, pairs), np.bincount(pair, minlength=pairs), *by_item))
