"""What stays the same all through a simulation: the items, the queries with their results, and the shoppers."""

import numpy as np
import pyarrow as pa

from rankmill.simulator.catalogue import Catalogue
from rankmill.simulator.shop import Shop, Stream
from rankmill.simulator.words import ADJECTIVES, BRANDS, CATEGORIES, identifiers, timestamps

TIERS = ("budget", "regular", "premium")
PRICE_TASTES = np.array([-0.5, -0.15, 0.3])  # by tier: log-odds for each standard deviation of price
REGIONS = ("north", "east", "south", "west")


class Skew:
    """Draws from 0 to count − 1, with chances in proportion to (rank + 3) ** -exponent."""

    def __init__(self, count: int, exponent: float) -> None:
        weights = (np.arange(count) + 3.0) ** -exponent
        self._bounds = np.cumsum(weights)[:-1] / weights.sum()

    def draw(self, random: np.random.Generator, shape: int | tuple[int, int]) -> np.ndarray:
        return np.searchsorted(self._bounds, random.random(shape))


class Queries:
    """Each query retrieves a fixed set of candidates; the matrices have a row per query and a column per candidate."""

    def __init__(self, shop: Shop, catalogue: Catalogue) -> None:
        random = shop.random(Stream.QUERIES)
        self.popularity = Skew(shop.queries, 1.0)
        rest, category = np.divmod(np.arange(shop.queries), catalogue.categories)
        variant, adjective = np.divmod(rest, len(ADJECTIVES))
        adjective = (adjective + category) % len(ADJECTIVES)
        self.texts = pa.array(
            f"{ADJECTIVES[a]} {CATEGORIES[c]}" + (f" {v + 1}" if v else "")
            for a, c, v in zip(adjective, category, variant, strict=True)
        )

        width = min(5 * shop.page_size // 2 + 1, shop.items // catalogue.categories)
        members = [np.flatnonzero(catalogue.category == c) for c in range(catalogue.categories)]
        self.candidates = np.empty((shop.queries, width), np.int64)
        for query in range(shop.queries):
            pool = members[category[query]]
            if len(pool) > 50 * width:
                pool = random.choice(pool, 50 * width, replace=False)
            named = catalogue.adjective[pool] == adjective[query]
            retrieval = catalogue.exposure[pool] + 2 * named + random.gumbel(size=len(pool))
            self.candidates[query] = pool[np.argpartition(-retrieval, width - 1)[:width]]
        narrow = random.random(shop.queries) < 0.05
        self.results = np.where(narrow, random.integers(min(3, width), width + 1, shop.queries), width)

        shape = self.candidates.shape
        match = 0.9 * random.normal(size=shape) + (catalogue.adjective[self.candidates] == adjective[:, None])
        text = 0.6 * match + 0.7 * random.normal(size=shape)
        appeal = catalogue.appeal[self.candidates]
        self.text_score = (8 + 2 * text).round(3)
        self.log_odds = -2.6 + 0.85 * match + appeal + 0.25 * random.normal(size=(shop.queries, 1))
        self.upstream = (
            0.45 * text + 0.25 * appeal + 0.7 * catalogue.promotion[self.candidates] + 0.3 * random.normal(size=shape)
        )
        self.upstream[np.arange(width) >= self.results[:, None]] = -np.inf


class Users:
    def __init__(self, shop: Shop) -> None:
        random = shop.random(Stream.USERS)
        self._opens = shop.opens
        self.ids = identifiers("u", np.arange(shop.users))
        self.activity = Skew(shop.users, 0.5)
        self.tier = random.choice(len(TIERS), shop.users, p=(0.35, 0.45, 0.2))
        self.favourite_brand = random.integers(len(BRANDS), size=shop.users)  # only their clicks reveal it
        self._region = random.integers(len(REGIONS), size=shop.users)
        self._age = random.integers(18, 75, shop.users)

    def first_dump(self) -> pa.Table:
        return pa.table(
            {
                "user_id": self.ids,
                "ts": timestamps(np.full(len(self.ids), self._opens)),
                "tier": pa.array(TIERS).take(self.tier),
                "region": pa.array(REGIONS).take(self._region),
                "age": self._age,
            }
        )


class World:
    def __init__(self, shop: Shop) -> None:
        self.shop = shop
        self.catalogue = Catalogue(shop)
        self.queries = Queries(shop, self.catalogue)
        self.users = Users(shop)
