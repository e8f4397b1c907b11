"""The contracts, computed the slow and obvious way from raw rows. Shares no code with the engine."""

import math
import statistics
from collections import Counter, defaultdict

from rankmill.times import DAY, HOUR, MINUTE

FOREVER = 10**18


def known(record):
    return max(record["ts"], record.get("available_at") or 0)


class Naive:
    """For logs with no duplicates, in which a session shows each query once."""

    def __init__(self, logs):
        self.logs, self.lists = logs, defaultdict(list)
        for row in map(dict, logs["exposures"]):
            self.lists[row["session_id"], row.get("query")].append(row)
        for rows in self.lists.values():
            for row in rows:
                row.update(list=rows, time=min(other["ts"] for other in rows), grades=[])
        self.shown = [row for rows in self.lists.values() for row in rows if row.get("shown", True)]
        self.events = [self._credit(dict(event, time=event["ts"])) for event in logs["events"]]

    def _credit(self, event):
        window = 30 * MINUTE if event["event_type"] == "click" else DAY
        earlier = [
            row
            for row in self.shown
            if (row["session_id"], row["item_id"]) == (event["session_id"], event["item_id"])
            and event["ts"] - window <= row["ts"] <= event["ts"]
        ]
        if not earlier:
            return event
        row = max(earlier, key=lambda row: (row["ts"], -row["position"]))
        long_dwell = 2 if (event.get("value") or 0) >= 30 else 0
        grade = {"click": 1, "dwell": long_dwell, "cart": 2, "order": 3}[event["event_type"]]
        row["grades"].append((known(event), grade))
        return {name: row.get(name) for name in ("query", "user_id", "device")} | event

    def of_type(self, *kinds):
        return [event for event in self.events if event["event_type"] in kinds]

    def window(self, records, row, window, by=(), refresh=HOUR, delay=15 * MINUTE):
        """`by` holds column names, or functions of a row."""
        cutoff = cutoff_of(row, refresh, delay)
        key = key_of(row, by)
        return [
            record
            for record in records
            if cutoff - window <= record["ts"] < cutoff and known(record) < cutoff
            if None not in key and key_of(record, by) == key
        ]

    def attribute(self, log, name, row, refresh=None, delay=15 * MINUTE):
        found = self.window(self.logs[log], row, FOREVER, [f"{log[:-1]}_id"], refresh, delay)
        return max(found, key=lambda record: (record["ts"], known(record))).get(name) if found else None

    def catalogue(self, row):
        ids = {record["item_id"] for record in self.logs["items"]}
        return [{"item_id": item, "time": cutoff_of(row)} for item in ids]


def cutoff_of(row, refresh=HOUR, delay=15 * MINUTE):
    return row["time"] if refresh is None else (row["time"] - delay) // refresh * refresh


def key_of(row, by):
    return [row.get(part) if isinstance(part, str) else part(row) for part in by]


def label(row, time=FOREVER):
    return max((grade for known_at, grade in row["grades"] if known_at < time), default=0)


def present(values):
    return [value for value in values if value is not None]


def smoothed(hits, tries, all_hits, all_tries, smoothing):
    if smoothing and not all_tries:
        return None
    prior = all_hits / all_tries if smoothing else 0
    return (hits + smoothing * prior) / (tries + smoothing) if tries + smoothing else None


def entropy(values):
    counts = Counter(present(values))
    total = sum(counts.values())
    return -sum(count / total * math.log2(count / total) for count in counts.values()) if total else None


def zscore(value, values):
    values = present(values)
    if value is None or not values:
        return None
    return (value - statistics.mean(values)) / statistics.pstdev(values) if len(set(values)) > 1 else 0


def cosine(left, right):
    if not left or not right:
        return None
    if isinstance(left[0], str):
        return len(set(left) & set(right)) / math.sqrt(len(set(left)) * len(set(right)))
    norms = math.hypot(*left) * math.hypot(*right)
    return sum(a * b for a, b in zip(left, right, strict=True)) / norms if norms else None


def words(text, pairs=True):
    found = []
    for word in (" ".join(text) if isinstance(text, list) else text or "").lower().split():
        found += [word] if word.isascii() else [*word, *(word[i : i + 2] for i in range(len(word) - 1) if pairs)]
    return found
