"""The items: their attributes, their hidden appeal, and how prices and trends move with time."""

import numpy as np
import pyarrow as pa

from rankmill.simulator.shop import Shop, Stream
from rankmill.simulator.words import ADJECTIVES, BRANDS, CATEGORIES, identifiers, timestamps
from rankmill.times import DAY, HOUR, MINUTE, SECOND

_PRICE_FACTORS = np.array([1.0, 1.0, 1.0, 1.1, 0.9, 0.8, 0.65])
_LATEST_PRICE = 2 * HOUR  # the longest that a price change takes to become available
_ITEMS_PER_CATEGORY = 150


class Catalogue:
    def __init__(self, shop: Shop) -> None:
        self.shop = shop
        random, count = shop.random(Stream.ITEMS), shop.items
        self.categories = int(np.clip(count // _ITEMS_PER_CATEGORY, 1, len(CATEGORIES)))
        self.ids = identifiers("i", np.arange(count))
        self.category = random.permutation(count) % self.categories
        self.brand = (len(BRANDS) * random.random(count) ** 1.5).astype(np.int64)
        self.adjective = random.integers(len(ADJECTIVES), size=count)
        self.exposure = random.gumbel(size=count)  # how readily queries retrieve the item
        self.promotion = random.normal(size=count)  # the upstream ranker favours it; no shopper cares

        self.dearness = random.normal(size=count)  # log price within the category, in standard deviations
        self.list_price = np.exp(random.uniform(2.5, 5, self.categories)[self.category] + 0.4 * self.dearness)
        # A price holds for a period of the item's own, so it can be found for any time without its history.
        self._period = random.integers(3 * DAY // SECOND, 14 * DAY // SECOND, count) * SECOND
        self._phase = random.integers(0, self._period // SECOND) * SECOND
        self._salt = random.integers(2**63, size=count, dtype=np.uint64)

        quality = random.normal(size=count)
        age_days = random.exponential(200, count) + 1
        self.listed_at = shop.opens - (age_days * DAY).astype(np.int64) // SECOND * SECOND
        self.rating = np.clip(3.9 + 0.4 * quality + 0.3 * random.normal(size=count), 1, 5).round(1)
        self.unrated = random.random(count) < 0.05
        self.tags = {"free-shipping": random.random(count) < 0.4, "eco": random.random(count) < 0.15}
        self.tags["sponsored"] = self.promotion > 1
        self.appeal = (
            0.55 * quality
            + 0.3 * random.normal(size=len(BRANDS))[self.brand]
            + 0.3 * self.tags["free-shipping"]
            + 0.4 * np.exp(-age_days / 60)
        )

    def price_factor(self, items: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The price at each time, as a share of the list price."""
        return _PRICE_FACTORS[self._draw(items, times) % len(_PRICE_FACTORS)]

    def price(self, items: np.ndarray, times: np.ndarray) -> np.ndarray:
        return (self.list_price[items] * self.price_factor(items, times)).round(2)

    def trend(self, hour: int) -> np.ndarray:
        """Each item's extra log-odds of a click in the hour that starts then. A trend starts at any hour."""
        boost = np.zeros(self.shop.items)
        for day in range(max(hour // DAY - 1, 0), hour // DAY + 1):
            random = self.shop.random(Stream.TRENDS, day)
            items = random.integers(self.shop.items, size=round(self.shop.trending_share * self.shop.items))
            starts = day * DAY + random.integers(24, size=len(items)) * HOUR
            boost[items[(starts <= hour) & (hour < starts + DAY)]] = self.shop.trend_strength
        return boost

    def first_dump(self) -> pa.Table:
        opens = np.full(self.shop.items, self.shop.opens)
        return self._rows(np.arange(self.shop.items), opens, opens)

    def price_changes(self, start: int, end: int) -> pa.Table:
        """The changes that became available in the range, which is a day at most: shorter than any period."""
        items = np.arange(self.shop.items)
        times = start - _LATEST_PRICE + (self._phase - start + _LATEST_PRICE) % self._period
        draw = self._draw(items, times) // len(_PRICE_FACTORS)
        longest = np.where(draw % 10 == 0, _LATEST_PRICE, 2 * MINUTE)
        available = times + draw // 10 % longest
        changed = self.price(items, times) != self.price(items, times - 1)
        keep = changed & (times > self.shop.opens) & (start <= available) & (available < end)
        return self._rows(items[keep], times[keep], available[keep])

    def _draw(self, items: np.ndarray, times: np.ndarray) -> np.ndarray:
        """A random whole number for each item's price period: SplitMix64's finaliser."""
        period = ((times - self._phase[items]) // self._period[items]).astype(np.uint64)
        bits = self._salt[items] + period * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
        return ((bits ^ (bits >> 31)) >> 1).astype(np.int64)

    def _rows(self, items: np.ndarray, times: np.ndarray, available: np.ndarray) -> pa.Table:
        titles = [
            f"{BRANDS[self.brand[i]]} {ADJECTIVES[self.adjective[i]]} {CATEGORIES[self.category[i]]}" for i in items
        ]
        tags = [[tag for tag, tagged in self.tags.items() if tagged[i]] for i in items]
        return pa.table(
            {
                "item_id": self.ids.take(items),
                "ts": timestamps(times),
                "available_at": timestamps(available),
                "title": pa.array(titles, pa.string()),
                "category": pa.array(CATEGORIES).take(self.category[items]),
                "brand": pa.array(BRANDS).take(self.brand[items]),
                "price": self.price(items, times),
                "tags": pa.array(tags, pa.list_(pa.string())),
                "listed_at": timestamps(self.listed_at[items]),
                "rating": pa.array(self.rating[items], mask=self.unrated[items]),
            }
        )
