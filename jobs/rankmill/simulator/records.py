"""Traffic as log records: exposures, the events that follow a click, and the truth."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill.simulator.shop import DEVICES, Stream
from rankmill.simulator.traffic import Traffic
from rankmill.simulator.words import identifiers, timestamps
from rankmill.simulator.world import World
from rankmill.times import HOUR, MINUTE, SECOND

_LATEST_ORDER = 6 * HOUR  # after its cart
_LATEST_ARRIVAL = 3 * HOUR  # after the event
# No record becomes available later than this after its session began; the pauses within a session sum to under an hour.
LONGEST_DELAY = _LATEST_ORDER + _LATEST_ARRIVAL + HOUR


def exposures(world: World, lists: Traffic) -> pa.Table:
    per_list = {
        **_list_ids(world, lists),
        "query": world.queries.texts.take(lists.query),
        "user_id": world.users.ids.take(pa.array(lists.user, mask=lists.anonymous)),
        "device": pa.array(DEVICES).take(lists.device),
    }
    return pa.table(
        {
            **{name: column.take(lists.owner) for name, column in per_list.items()},
            "item_id": world.catalogue.ids.take(lists.item),
            "position": lists.position,
            "ts": timestamps(lists.ts),
            "randomized": lists.randomized[lists.owner],
            "upstream_score": lists.upstream_score,
            "upstream_version": pa.array(["v1", "v2"]).take(lists.second_version[lists.owner].astype(np.int8)),
            "text_score": lists.text_score,
        }
    )


def truth(shown: pa.Table, lists: Traffic) -> pa.Table:
    keys = ("session_id", "request_id", "query", "item_id", "position", "ts")
    table = shown.select([name for name in keys if name in shown.column_names])
    return table.append_column("relevance", pa.array(lists.relevance))


def events(world: World, lists: Traffic) -> pa.Table:
    """A click and a dwell for each clicked row. Relevance makes a long dwell, a cart and an order likelier."""
    random = world.shop.random(Stream.EVENTS, *lists.key)
    rows = np.flatnonzero(lists.clicked)
    count, relevance = len(rows), lists.relevance[rows]

    clicked_at = lists.ts[rows] + random.integers(SECOND, 60 * SECOND, count)
    dwell = np.clip(random.lognormal(2.2 + 1.2 * relevance, 0.8), 1, 600).round(1)
    left_at = clicked_at + (dwell * SECOND).astype(np.int64)
    carted = random.random(count) < 0.06 + 0.3 * relevance
    carted_at = left_at + random.integers(SECOND, 5 * MINUTE, count)
    ordered = carted & (random.random(count) < 0.3 + 0.3 * relevance)
    ordered_at = carted_at + np.minimum(random.lognormal(np.log(15 * MINUTE), 1.5, count), _LATEST_ORDER).astype(int)

    # A row per kind of event, a column per click.
    everyone, nothing = np.ones(count, bool), np.full(count, np.nan)
    kind, click = np.nonzero([everyone, everyone, carted, ordered])
    times = np.stack([clicked_at, left_at, carted_at, ordered_at])[kind, click]
    values = np.stack([nothing, dwell, nothing, world.catalogue.price(lists.item[rows], ordered_at)])[kind, click]
    longest = np.where(random.random(len(times)) < 0.02, _LATEST_ARRIVAL, 10 * SECOND)
    return pa.table(
        {
            **{name: column.take(lists.owner[rows[click]]) for name, column in _list_ids(world, lists).items()},
            "item_id": world.catalogue.ids.take(lists.item[rows[click]]),
            "event_type": pa.array(["click", "dwell", "cart", "order"]).take(kind),
            "ts": timestamps(times),
            "available_at": timestamps(times + random.integers(longest)),
            "value": pa.array(values, mask=np.isnan(values)),
        }
    )


def _list_ids(world: World, lists: Traffic) -> dict[str, pa.Array]:
    sessions = identifiers("s", lists.session)
    if not world.shop.request_ids:
        return {"session_id": sessions}
    return {
        "session_id": sessions,
        "request_id": pc.binary_join_element_wise(sessions, identifiers("r", lists.turn), "-"),
    }
