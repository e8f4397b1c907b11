"""The simulated shop's knobs, and its true position bias."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from rankmill.times import HOUR, NEVER, parse_time

DEVICES = ("mobile", "desktop", "tablet")
DEVICE_SHARES = (0.55, 0.35, 0.10)
_STEEPNESS = {"mobile": 1.0, "desktop": 0.7, "tablet": 0.85}


class Stream(IntEnum):
    """Independent sources of randomness, so that no part's draws depend on what else was simulated."""

    ITEMS = 1
    QUERIES = 2
    USERS = 3
    TRENDS = 4
    VOLUME = 5
    SESSIONS = 6
    EVENTS = 7


@dataclass(frozen=True)
class Shop:
    seed: int = 0
    opens: int = parse_time("2026-01-01T00:00:00Z")
    lists_per_day: int = 5_000  # the mean over a week
    items: int = 5_000
    queries: int = 1_000
    users: int = 20_000
    anonymous_share: float = 0.25
    page_size: int = 16
    second_page_share: float = 0.27
    shuffled_share: float = 0.03
    bias: float = 1.0  # the exponent of the examination curve: 0 is no position bias
    stop_after_click: float = 0.0  # the chance that a click ends the reading of a list
    trend_strength: float = 2.5  # log-odds of a click that an item gains for a day
    trending_share: float = 0.02  # of the items, each day
    upstream_noise: float = 0.35  # how much the upstream order varies between lists: at 0 no item ever moves
    upstream_insight: float = 0.0  # how far it follows tastes, sales and trends, which confounds its moves
    upstream_changes_at: int = NEVER  # from then on it is "v2", and scores on another scale
    request_ids: bool = False

    def __post_init__(self) -> None:
        for name in ("lists_per_day", "items", "queries", "users", "page_size"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}")
        for name in ("anonymous_share", "second_page_share", "shuffled_share", "stop_after_click", "trending_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be between 0 and 1, not {getattr(self, name)}")
        for name in ("seed", "opens", "bias", "upstream_noise"):
            if not getattr(self, name) >= 0:
                raise ValueError(f"{name} must not be negative, but is {getattr(self, name)}")
        if self.opens % HOUR:
            raise ValueError("the shop must open on a whole hour")

    def random(self, stream: Stream, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, *keys])


def examination(shop: Shop, device: str, positions: ArrayLike) -> np.ndarray:
    """The true chance that a shown row is looked at, which is 1 at position 1.

        (depth ** -steepness[device] * (1.25 on a page's last row)) ** bias

    `depth` is the position, less half a page for each page turned: attention partly returns on a new page.
    """
    page, row = np.divmod(np.asarray(positions) - 1, shop.page_size)
    depth = 1 + row + page * shop.page_size / 2
    page_end = np.where((row == shop.page_size - 1) & (row > 0), 1.25, 1.0)
    return (depth ** -_STEEPNESS[device] * page_end) ** shop.bias
