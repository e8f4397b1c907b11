"""A simulated shop's lists as requests to the reranker, and shoppers who respond to what it serves."""

import uuid
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rankmill.simulator import DEVICES, examination, records
from rankmill.simulator.traffic import traffic
from rankmill.simulator.world import World
from rankmill.times import HOUR, SECOND, format_time
from support.projects import table_of


def requests_of(shop, start, end):
    """In order of time: each request, its time, and the true relevance and price of each candidate."""
    world, found = World(shop), []
    for lists in traffic(world, start, end):
        rows = records.exposures(world, lists).drop_columns(["ts", "position", "randomized"]).to_pylist()
        prices, first = world.catalogue.price(lists.item, lists.ts), 0
        for size in lists.sizes.tolist():
            own, time = slice(first, first := first + size), int(lists.ts[first - size])
            request = {name: rows[own][0][name] for name in ("session_id", "query", "user_id", "device")}
            request |= {"ts": format_time(time), "upstream_version": "v1"}
            request["candidates"] = [
                {n: row[n] for n in ("item_id", "upstream_score", "text_score")} for row in rows[own]
            ]
            items = [row["item_id"] for row in rows[own]]
            found.append(
                (request, time, dict(zip(items, zip(lists.relevance[own], prices[own], strict=True), strict=True)))
            )
    return sorted((one for one in found if one[1] < end), key=lambda one: one[1])


def play(reranker, shop, logs, start, end, *, appeal=lambda relevance, price: relevance, ordering=0.09, seed=0):
    """Serves these hours' lists, and logs shoppers' clicks and orders, and the changes of price. Gives the replies."""
    random, by_session, replies = np.random.default_rng([seed, start // HOUR]), defaultdict(list), []
    for request, time, truth in requests_of(shop, start, end):
        session = by_session[request["session_id"]]
        reply = reranker.rerank(request | {"events": [event | {"ts": format_time(event["ts"])} for event in session]})
        replies.append(reply)
        looks = examination(shop, request["device"] or DEVICES[0], np.arange(1, len(reply["items"]) + 1))
        for item, look, draw in zip(reply["items"], looks, random.random(len(looks)), strict=True):
            relevance, price = truth.get(item["item_id"], (0.3, 20.0))
            if draw < look * appeal(relevance, price) and time + 9 * SECOND < end:
                event = {"session_id": request["session_id"], "item_id": item["item_id"]}
                session.append(event | {"event_type": "click", "ts": time + 4 * SECOND})
                dwell = round(random.lognormal(2.2 + 1.2 * relevance, 0.8), 1)
                session.append(event | {"event_type": "dwell", "ts": time + 6 * SECOND, "value": dwell})
                if (depth := random.random()) < 2 * ordering:
                    session.append(event | {"event_type": "cart", "ts": time + 7 * SECOND})
                if depth < ordering:
                    session.append(event | {"event_type": "order", "ts": time + 9 * SECOND, "value": float(price)})
    reranker.flush()
    events = [event for session in by_session.values() for event in session]
    changes = pa.concat_tables(
        World(shop).catalogue.price_changes(hour, hour + HOUR) for hour in range(start, end, HOUR)
    )
    for log, rows in {"events": table_of(events), "items": changes}.items():
        if len(rows):
            pq.write_table(rows, logs / log / f"played-{uuid.uuid4().hex}.parquet")
    return replies
