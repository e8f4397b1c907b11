"""Small, awkward logs: equal times, late records, nulls, pages, candidates, and lists across midnight."""

import random

from rankmill.times import DAY, HOUR, MINUTE
from support.projects import at

START = at("00:00")
ITEMS = [f"i{number}" for number in range(9)]
WORDS = ["red", "Shoe", "blue", "hat", "运动鞋", "红色", "run"]
QUERIES = ["red shoe", "blue hat", "红色运动鞋", "run run", None]


def random_logs(seed, sessions=70, days=4):
    rng = random.Random(seed)

    def moment():
        """On a coarse grid, so that many records fall exactly on cutoffs."""
        return START + rng.randrange(days * DAY // (15 * MINUTE)) * 15 * MINUTE

    def lateness():
        return rng.choice([0, 0, 0, 15 * MINUTE, 2 * HOUR, 30 * HOUR])

    def maybe(value):
        return value if rng.random() > 0.15 else None

    def attributes(item, ts):
        return {
            "item_id": item,
            "ts": ts,
            "available_at": ts + lateness(),
            "price": maybe(rng.choice([0.1, 9.99, 25.0, -3.5, 1200.75])),
            "brand": maybe(rng.choice(["acme", "a|b", "zeta"])),
            "title": maybe(" ".join(rng.choices(WORDS, k=rng.randint(1, 4)))),
            "tags": maybe(rng.choices(["new", "sale", "eco", "red"], k=rng.randint(0, 3))),
            "vector": maybe([rng.choice([0.0, 1.0, -0.5]) for _ in range(3)]),
            "listed_at": maybe(START - rng.randrange(100) * HOUR),
        }

    changes = {(item, START - DAY) for item in ITEMS[:-1]} | {(rng.choice(ITEMS), moment()) for _ in range(25)}
    items = [attributes(item, ts) for item, ts in sorted(changes)]
    users = [
        {"user_id": user, "ts": ts, "age": float(rng.randint(18, 80)), "vector": [rng.random() for _ in range(3)]}
        for user, ts in sorted({(f"u{rng.randrange(4)}", moment()) for _ in range(8)})
    ]
    exposures, events = [], []
    for number in range(sessions):
        session, user, ts = f"s{number}", maybe(f"u{rng.randrange(4)}"), moment()
        device = rng.choice(["mobile", "desktop"])
        for query in rng.sample(QUERIES, rng.randint(1, 3)):
            candidates = rng.sample(ITEMS, rng.randint(1, 7))
            page_size, visible = rng.randint(2, 4), rng.randint(1, len(candidates))
            for index, item in enumerate(candidates):
                is_shown = index < visible
                row_ts = ts + (index // page_size * 15 * MINUTE if is_shown else 0)
                exposures.append(
                    {
                        "session_id": session,
                        "user_id": user,
                        "query": query,
                        "device": device,
                        "item_id": item,
                        "position": index + 1 if is_shown else None,
                        "shown": is_shown,
                        "ts": row_ts,
                        "upstream_score": maybe(rng.choice([0.1, 0.2, 0.3, 0.7])),
                    }
                )
                for kind, chance in {"click": 0.4, "dwell": 0.15, "cart": 0.1, "order": 0.1}.items():
                    if rng.random() < chance:
                        event_ts = row_ts + rng.choice([0, 0, 1, 2, 3, 40, 96, 97]) * 15 * MINUTE
                        value = maybe(rng.choice([5.0, 30.0, 99.99])) if kind in ("dwell", "order") else None
                        event = {"session_id": session, "item_id": item, "event_type": kind, "ts": event_ts}
                        events.append(event | {"available_at": event_ts + lateness(), "value": value})
            ts += rng.choice([1, 2, 8]) * 15 * MINUTE
    events = list({(e["session_id"], e["item_id"], e["event_type"], e["ts"]): e for e in events}.values())
    return {"exposures": exposures, "events": events, "items": items, "users": users}
