"""Every kind of feature, each beside its naive meaning."""

import math
import statistics
from datetime import datetime
from zoneinfo import ZoneInfo

from rankmill import features as f
from rankmill.times import DAY, HOUR, MINUTE, SECOND
from support import naive
from support.naive import FOREVER, cosine, entropy, present, smoothed, zscore

CURVE = [1.0, 0.6, 0.35]
shown, clicks, orders = f.exposures(), f.events("click"), f.events("order")
price, brand, tags, vector = (f.item(name) for name in ("price", "brand", "tags", "vector"))


def catalogue(logs):
    """name -> (definition, function of an exposure row)"""
    n = naive.Naive(logs)
    clicked, ordered = n.of_type("click"), n.of_type("order")

    def item(name):
        def value(row):
            if ("item", name) not in row:
                row["item", name] = n.attribute("items", name, row)
            return row["item", name]

        return value

    cost, maker, labels = item("price"), item("brand"), item("tags")

    def rate(hits, tries, row, window, by, smoothing, hit=lambda r: 1, attempt=lambda r: 1):
        totals = [
            sum(map(weigh, n.window(records, row, window, key)))
            for key in (by, ())
            for records, weigh in ((hits, hit), (tries, attempt))
        ]
        return smoothed(*totals, smoothing)

    def per_tag(records, row, window):
        found = n.window(records, row, window, ["user_id"])
        return [[record for record in found if tag in (labels(record) or [])] for tag in set(labels(row) or [])]

    def tag_counts(row):
        return [len(found) for found in per_tag(clicked, row, 2 * DAY)]

    def since(row, found):
        return (row["time"] - max(record["ts"] for record in found)) / SECOND if found else None

    def last_type(row):
        found = n.window(n.events, row, DAY, ["session_id"], None)
        newest = max(((record["ts"], naive.known(record)) for record in found), default=None)
        return {record["event_type"] for record in found if (record["ts"], naive.known(record)) == newest} or None

    def quantile(row):
        values, own = present(map(cost, n.window(n.shown, row, DAY, [maker]))), cost(row)
        if own is None or not values:
            return None
        return (sum(value < own for value in values) + values.count(own) / 2) / len(values)

    def percentile(row):
        values, own = present(other["upstream_score"] for other in row["list"]), row["upstream_score"]
        if own is None or len(values) == 1:
            return own and 0.5
        return (sum(value < own for value in values) + (values.count(own) - 1) / 2) / (len(values) - 1)

    def over_list(summary, value=cost):
        return lambda row: summary(values) if (values := present(map(value, row["list"]))) else None

    def similarity(value):
        def mean_cosine(row):
            found = present(cosine(value(row), value(other)) for other in row["list"] if other is not row)
            return statistics.mean(found) if found else None

        return mean_cosine

    def bm25(row):
        if row["query"] is None:
            return None
        weights, score = {"title": 3, "tags": 1}, 0
        documents = [{name: naive.words(item(name)(entry)) for name in weights} for entry in n.catalogue(row)]
        documents = [document for document in documents if any(document.values())]
        for word in set(naive.words(row["query"])):
            frequency = 0
            for name, weight in weights.items():
                own, total = naive.words(item(name)(row)), sum(len(document[name]) for document in documents)
                relative = len(own) * len(documents) / total if total else 1
                frequency += weight * own.count(word) / (0.25 + 0.75 * relative)
            having = sum(any(word in field for field in document.values()) for document in documents)
            score += (
                math.log(1 + (len(documents) - having + 0.5) / (having + 0.5)) * frequency * 2.2 / (frequency + 1.2)
            )
        return score

    def given(*values):
        """Null if any input is."""
        return lambda compute: lambda row: None if None in (got := [v(row) for v in values]) else compute(*got)

    def logged(name):
        return lambda row: row.get(name)

    def local(row):
        return datetime.fromtimestamp(row["time"] / SECOND, ZoneInfo("Asia/Shanghai"))

    score = logged("upstream_score")
    return n, {
        "price": (price, cost),
        "brand": (brand, maker),
        "price_hourly": (f.item("price", refresh="1h"), lambda r: n.attribute("items", "price", r, HOUR)),
        "user_age": (f.user("age"), lambda r: n.attribute("users", "age", r)),
        "device": (f.logged("device"), logged("device")),
        "age": (f.age(f.item("listed_at")), given(logged("time"), item("listed_at"))(lambda a, b: (a - b) / DAY)),
        "clicks_1h": (
            f.count(clicks, by="item_id", window="1h"),
            lambda r: len(n.window(clicked, r, HOUR, ["item_id"])),
        ),
        "clicks_all": (
            f.count(clicks, by="item_id", window="all"),
            lambda r: len(n.window(clicked, r, FOREVER, ["item_id"])),
        ),
        "clicks_90m_daily": (
            f.count(clicks, by="item_id", window="90m", refresh="1d", delay="0s"),
            lambda r: len(n.window(clicked, r, 90 * MINUTE, ["item_id"], DAY, 0)),
        ),
        "shown_live": (
            f.count(shown, by=("query", "item_id"), window="2d", refresh="live"),
            lambda r: len(n.window(n.shown, r, 2 * DAY, ["query", "item_id"], None)),
        ),
        "session_brand": (
            f.count(clicks, by=("session_id", brand), window="3h", refresh="live"),
            lambda r: len(n.window(clicked, r, 3 * HOUR, ["session_id", maker], None)),
        ),
        "long_dwells": (
            f.count(f.events("dwell", min_value=30), by="user_id", window="2d"),
            lambda r: sum((e["value"] or 0) >= 30 for e in n.window(n.of_type("dwell"), r, 2 * DAY, ["user_id"])),
        ),
        "tag_clicks": (f.count(clicks, by=("user_id", tags), window="2d"), lambda r: sum(tag_counts(r))),
        "tag_clicks_max": (
            f.count(clicks, by=("user_id", tags), window="2d", combine="max"),
            lambda r: max(tag_counts(r), default=0),
        ),
        "tag_clicks_mean": (
            f.count(clicks, by=("user_id", tags), window="2d", combine="mean"),
            lambda r: statistics.mean(tag_counts(r) or [0]),
        ),
        "revenue": (
            f.sum(orders, by="item_id", window="2d"),
            lambda r: sum(present(e["value"] for e in n.window(ordered, r, 2 * DAY, ["item_id"]))),
        ),
        "clicked_price": (
            f.mean(clicks, price, by="user_id", window="1d"),
            lambda r: statistics.mean(v) if (v := present(map(cost, n.window(clicked, r, DAY, ["user_id"])))) else None,
        ),
        "ctr": (
            f.rate(clicks, per=shown, by=("query", "item_id"), window="2d", smoothing=5),
            lambda r: rate(clicked, n.shown, r, 2 * DAY, ["query", "item_id"], 5),
        ),
        "conversion": (
            f.rate(orders, per=clicks, by=brand, window="1d", smoothing=0),
            lambda r: rate(ordered, clicked, r, DAY, [maker], 0),
        ),
        "per_examination": (
            f.rate(clicks, per=f.examinations(CURVE), by="item_id", window="1d"),
            lambda r: rate(
                clicked, n.shown, r, DAY, ["item_id"], 20, attempt=lambda e: CURVE[min(e["position"], 3) - 1]
            ),
        ),
        "encoded": (
            f.target_encode(brand, window="2d", smoothing=3),
            lambda r: rate(n.shown, n.shown, r, 2 * DAY, [maker], 3, hit=lambda e: naive.label(e, naive.cutoff_of(r))),
        ),
        "popularity_clicked": (
            f.sum(clicks, f.count(shown, by="item_id", window="1d"), by="user_id", window="1d"),
            lambda r: sum(len(n.window(n.shown, e, DAY, ["item_id"])) for e in n.window(clicked, r, DAY, ["user_id"])),
        ),
        "since_click": (
            f.time_since_last(clicks, by="item_id", window="1d"),
            lambda r: since(r, n.window(clicked, r, DAY, ["item_id"])),
        ),
        "since_tag": (
            f.time_since_last(clicks, by=("user_id", tags), window="2d"),
            lambda r: since(r, [record for found in per_tag(clicked, r, 2 * DAY) for record in found]),
        ),
        "last_type": (f.last(f.events(), "event_type", by="session_id", window="1d", refresh="live"), last_type),
        "click_entropy": (
            f.entropy(clicks, window="1d"),
            lambda r: entropy(e["item_id"] for e in n.window(clicked, r, DAY, ["query"])),
        ),
        "price_quantile": (f.quantile(price, by=brand, window="1d"), quantile),
        "price_in_brand": (
            f.standardize(price, by=brand, window="1d"),
            lambda r: zscore(cost(r), map(cost, n.window(n.shown, r, DAY, [maker]))),
        ),
        "log_price": (f.log(price), given(cost)(lambda p: math.copysign(math.log1p(abs(p)), p))),
        "arithmetic": (
            (2 * price - 1) / (f.logged("upstream_score") - 0.1),
            given(cost, score)(lambda p, s: (2 * p - 1) / (s - 0.1) if s != 0.1 else None),
        ),
        "is_dear": (price >= 25, given(cost)(lambda p: p >= 25)),
        "clipped": (f.minimum(f.maximum(price, 0), 100), given(cost)(lambda p: min(max(p, 0), 100))),
        "filled": (f.fill(price, -1) + f.present(brand), lambda r: (cost(r) or -1) + (maker(r) is not None)),
        "price_class": (f.category(price), given(cost)(lambda p: f"{p}".removesuffix(".0"))),
        "band": (f.bucket(price, [1, 25]), given(cost)(lambda p: "<1" if p < 1 else "1..25" if p < 25 else ">=25")),
        "crossed": (
            f.cross("device", brand),
            given(logged("device"), maker)(lambda device, name: device + "|" + name.replace("|", "\\|")),
        ),
        "same_brand": (
            f.same(brand, f.item("brand", refresh="1d")),
            given(maker, lambda r: n.attribute("items", "brand", r, DAY))(lambda a, b: a == b),
        ),
        "hour": (f.hour_of_day("Asia/Shanghai"), lambda r: local(r).hour),
        "weekday": (f.day_of_week("Asia/Shanghai"), lambda r: local(r).weekday()),
        "query_length": (f.query_length(), given(logged("query"))(lambda q: len(naive.words(q, pairs=False)))),
        "tag_count": (f.length(tags), given(labels)(len)),
        "bm25": (f.bm25({"title": 3, "tags": 1}), bm25),
        "taste": (
            f.cosine(f.user("vector"), vector),
            lambda r: cosine(n.attribute("users", "vector", r), item("vector")(r)),
        ),
        "overlap": (
            f.cosine(f.words("query"), f.words(f.item("title"))),
            lambda r: cosine(naive.words(r["query"]), naive.words(item("title")(r))),
        ),
        "price_z": (f.list_zscore(price), lambda r: zscore(cost(r), map(cost, r["list"]))),
        "upstream": (f.upstream(), percentile),
        "from_median": (f.list_median_diff(price), given(cost, over_list(statistics.median))(lambda p, m: p - m)),
        "price_variance": (f.list_variance(price), over_list(statistics.pvariance)),
        "top_scores": (
            f.list_mean("upstream_score", top=2),
            over_list(lambda v: statistics.mean(sorted(v)[-2:]), score),
        ),
        "length": (f.list_length(), lambda r: len(r["list"])),
        "brand_share": (
            f.list_share(brand),
            lambda r: maker(r) and sum(maker(other) == maker(r) for other in r["list"]) / len(r["list"]),
        ),
        "brand_entropy": (f.list_entropy(brand), over_list(entropy, maker)),
        "like_the_rest": (f.list_similarity(vector), similarity(item("vector"))),
        "tags_like_the_rest": (f.list_similarity(tags), similarity(labels)),
    }


FEATURES = {name: pair[0] for name, pair in catalogue({"exposures": [], "events": []})[1].items()}
