"""Sessions, the lists that they are shown and the rows that they click, as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rankmill.simulator.shop import DEVICE_SHARES, DEVICES, Shop, Stream, examination
from rankmill.simulator.world import PRICE_TASTES, World
from rankmill.times import DAY, HOUR, SECOND

_BATCH = 5_000  # sessions drawn at once, which bounds memory however busy the shop is
_SESSIONS_PER_HOUR_LIMIT = 10**7
_REACHES_QUERY = np.array([1.0, 0.4, 0.15])  # the chance that a session makes a first, second and third query
_WEEK = np.array([0.98, 0.92, 1.08, 1.17, 0.97, 0.93, 0.95])  # from Thursday, as 1970 starts


@dataclass(frozen=True)
class Traffic:
    """Whole lists one after another, in display order. Ids are indices into the world."""

    key: tuple[int, int]  # names the batch, to seed what follows from it
    # One per list.
    sizes: np.ndarray
    session: np.ndarray
    turn: np.ndarray  # which of its session's queries this is
    query: np.ndarray
    user: np.ndarray
    anonymous: np.ndarray
    device: np.ndarray
    randomized: np.ndarray
    second_version: np.ndarray
    # One per row.
    owner: np.ndarray  # the row's list
    item: np.ndarray
    position: np.ndarray
    ts: np.ndarray
    upstream_score: np.ndarray
    text_score: np.ndarray
    relevance: np.ndarray
    clicked: np.ndarray


def traffic(world: World, start: int, end: int) -> Iterator[Traffic]:
    """The sessions that begin in these whole hours. Each hour depends on nothing but the shop and its own time."""
    shop = world.shop
    for hour in range(max(start, shop.opens), end, HOUR):
        sessions = shop.random(Stream.VOLUME, hour // HOUR).poisson(_lists_expected(shop, hour) / _lists_each(shop))
        for first in range(0, sessions, _BATCH):
            yield _sessions(world, hour, first, min(_BATCH, sessions - first))


def _lists_expected(shop: Shop, hour: int) -> float:
    daily = 1 + 0.6 * np.cos(2 * np.pi * (hour % DAY - 17 * HOUR) / DAY)
    return shop.lists_per_day / 24 * daily * _WEEK[hour // DAY % 7]


def _lists_each(shop: Shop) -> float:
    return _REACHES_QUERY[: shop.queries].sum()


def _sessions(world: World, hour: int, first: int, count: int) -> Traffic:
    shop, catalogue, queries, users = world.shop, world.catalogue, world.queries, world.users
    key = (hour // HOUR, first)
    random = shop.random(Stream.SESSIONS, *key)

    asked = _distinct_queries(world, random, count)
    session, turn = np.nonzero(random.random((count, 1)) < _REACHES_QUERY[: asked.shape[1]])
    query, lists = asked[session, turn], len(session)
    user = users.activity.draw(random, count)[session]
    anonymous = (random.random(count) < shop.anonymous_share)[session]
    device = random.choice(len(DEVICES), count, p=DEVICE_SHARES)[session]
    # Queries are far enough apart that one list's clicks come before the next list.
    pauses = random.integers(150 * SECOND, 400 * SECOND, asked.shape)
    pauses[:, 0] = random.integers(HOUR, size=count)
    shown_at = hour + pauses.cumsum(axis=1)[session, turn]

    items = queries.candidates[query]
    circumstances = (
        PRICE_TASTES[users.tier[user], None] * catalogue.dearness[items]
        + 1.0 * (catalogue.brand[items] == users.favourite_brand[user, None])
        + 1.5 * (1 - catalogue.price_factor(items, shown_at[:, None]))
        + catalogue.trend(hour)[items]
    )
    upstream = queries.upstream[query] + shop.upstream_insight * circumstances
    upstream += shop.upstream_noise * random.standard_normal(items.shape)

    # Both pages are shuffled before the shopper decides to turn one, as a real ranker must do it.
    order = np.argsort(-upstream, axis=1)[:, : 2 * shop.page_size]
    randomized = random.random(lists) < shop.shuffled_share
    results, slots = queries.results[query], np.arange(order.shape[1])
    keys = random.random((randomized.sum(), len(slots))) + (slots >= results[randomized, None])
    order[randomized] = np.take_along_axis(order[randomized], np.argsort(keys, axis=1), axis=1)
    pages = 1 + (random.random(lists) < shop.second_page_share)
    sizes = np.minimum(pages * shop.page_size, results)
    owner, slot = np.nonzero(slots < sizes[:, None])
    candidate = order[owner, slot]

    log_odds = queries.log_odds[query[owner], candidate] + circumstances[owner, candidate]
    relevance = 1 / (1 + np.exp(-log_odds))
    examined = np.stack([examination(shop, name, slots + 1) for name in DEVICES])[device[owner], slot]
    clicked = random.random(len(owner)) < examined * relevance
    page_turn = random.integers(20 * SECOND, 80 * SECOND, lists)
    if shop.stop_after_click:
        stops = clicked & (random.random(len(owner)) < shop.stop_after_click)
        stops_before = np.cumsum(stops) - stops
        clicked &= stops_before == stops_before[slot == 0][owner]

    second_version = shown_at >= shop.upstream_changes_at
    score = upstream[owner, candidate]
    return Traffic(
        key=key,
        sizes=sizes.astype(np.int32),
        session=(hour - shop.opens) // HOUR * _SESSIONS_PER_HOUR_LIMIT + first + session,
        turn=turn,
        query=query,
        user=user,
        anonymous=anonymous,
        device=device,
        randomized=randomized,
        second_version=second_version,
        owner=owner,
        item=items[owner, candidate],
        position=(slot + 1).astype(np.int32),
        ts=shown_at[owner] + (slot >= shop.page_size) * page_turn[owner],
        upstream_score=np.where(second_version[owner], 50 + 10 * score, score).round(4),
        text_score=queries.text_score[query[owner], candidate],
        relevance=relevance,
        clicked=clicked,
    )


def _distinct_queries(world: World, random: np.random.Generator, sessions: int) -> np.ndarray:
    """A row of different queries for each session."""
    turns = min(len(_REACHES_QUERY), world.shop.queries)
    asked = world.queries.popularity.draw(random, (sessions, turns))
    for turn in range(1, turns):
        while (repeats := (asked[:, :turn] == asked[:, turn, None]).any(axis=1)).any():
            asked[repeats, turn] = world.queries.popularity.draw(random, int(repeats.sum()))
    return asked
