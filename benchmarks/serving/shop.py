"""The project that is served, with 5M logged rows, 50 features, MMR and every kind of rule, and its requests."""

import shutil
from dataclasses import replace

import numpy as np

from benchmarks.harness import WORK, shop_of
from rankmill.project import Project
from rankmill.simulator import DEVICES, simulate
from rankmill.simulator.world import World
from rankmill.steps.pipeline import run_all
from rankmill.steps.promote import promote_version
from rankmill.steps.run import Workspace
from rankmill.steps.scaffold import write_project
from rankmill.times import DAY, HOUR, MINUTE, format_time

ROOT = WORK / "serving"
SHOP = replace(shop_of(5_000_000, 37), page_size=40, lists_per_day=2_750)
NOW = SHOP.opens + 37 * DAY + 14 * HOUR
SETTINGS = [f"mlflow.tracking_uri=sqlite:///{ROOT}/mlflow.db", 'diversity.by=["brand", "tags"]']

# Beside the template's 16.
MORE_FEATURES = """
from rankmill import features as f

shown, clicks, carts, orders = f.exposures(), f.events("click"), f.events("cart"), f.events("order")
price, brand, category = f.item("price"), f.item("brand"), f.item("category")

FEATURES = {
    f"{key}_{name}_over_{window}": f.count(records, by=by, window=window)
    for key, by in {"item": "item_id", "pair": ("query", "item_id")}.items()
    for name, records in {"shown": shown, "clicks": clicks, "orders": orders}.items()
    for window in ("1h", "3d", "30d")
} | {
    "brand": brand,
    "device": f.logged("device"),
    "tier": f.user("tier"),
    "age": f.user("age"),
    "hour": f.hour_of_day(),
    "log_price": f.log(price),
    "item_cart_rate_30d": f.rate(carts, per=clicks, by="item_id", window="30d"),
    "item_revenue_30d": f.sum(orders, by="item_id", window="30d"),
    "brand_ctr_7d": f.rate(clicks, per=shown, by=brand, window="7d"),
    "query_searches_7d": f.count(shown, by="query", window="7d"),
    "user_clicks_30d": f.count(clicks, by="user_id", window="30d"),
    "user_category_clicks_30d": f.count(clicks, by=("user_id", category), window="30d"),
    "session_brand_carts": f.count(carts, by=("session_id", brand), window="1h", refresh="live"),
    "session_item_clicks": f.count(clicks, by=("session_id", "item_id"), window="1h", refresh="live"),
    "text_score_z": f.list_zscore("text_score"),
    "price_from_median": f.list_median_diff(price),
}
"""
RULES = """
[[block]]
items = [{blocked}]

[[block]]
where = {{ rating = {{ below = 2.8 }} }}

[[pin]]
item = "i7"
position = 1

[[ads]]
positions = [4, 12]
where = {{ tags = "sponsored" }}

[[cap]]
by = "brand"
at_most = 3

[[min_share]]
where = {{ price = {{ below = 40 }} }}
at_least = 0.2

[[longest_run]]
by = "brand"
at_most = 2
top = 40

[[decay]]
by = "listed_at"
half_life = "365d"
floor = 0.5
"""


def prepare() -> None:
    """Versions 1 to 3 have 200 trees, 500 trees and a Transformer."""
    shutil.rmtree(ROOT, ignore_errors=True)
    write_project(ROOT)
    (ROOT / "feature_defs/more.py").write_text(MORE_FEATURES)
    (ROOT / "rules.toml").write_text(RULES.format(blocked=", ".join(f'"i{n}"' for n in range(100, 50_000, 100))))
    simulate(SHOP, ROOT / "logs", ROOT / "truth", SHOP.opens, NOW)
    trees = ["model.patience=0", "model.tree_budget=600"]
    for size, own in {
        200: trees,
        500: [*trees, "model.trees=500"],
        0: ["model.kind=transformer", "neural.epochs=1"],
    }.items():
        space = Workspace(Project.load(ROOT, [*SETTINGS, *own]))
        run = run_all(space, "daily", NOW)
        assert (run.trees, len(space.features)) == (size, 50), run.reason
    promote_version(space.project, 1)


def requests(count: int, candidates: int = 100, events: int = 5, seed: int = 0) -> list[dict]:
    """With the shop's own skew of queries and users, half an hour after the snapshot."""
    world, random, found = World(SHOP), np.random.default_rng(seed), []
    ids, queries, now = np.array(world.catalogue.ids.to_pylist()), world.queries, NOW + 30 * MINUTE
    for number, (query, user) in enumerate(
        zip(queries.popularity.draw(random, count), world.users.activity.draw(random, count), strict=True)
    ):
        items = np.append(queries.candidates[query], random.choice(len(ids), candidates, replace=False))
        items = ids[list(dict.fromkeys(items))[:candidates]].tolist()
        scores = zip(items, -np.sort(random.normal(size=candidates)), random.normal(8, 2, candidates), strict=True)
        found.append(
            {
                "session_id": f"served-{number}",
                "user_id": world.users.ids[user].as_py(),
                "query": queries.texts[query].as_py(),
                "device": DEVICES[number % 3],
                "ts": format_time(now),
                "shown": 40,
                "candidates": [
                    {"item_id": i, "upstream_score": float(u), "text_score": float(t)} for i, u, t in scores
                ],
                "events": [
                    {"item_id": item, "event_type": "cart" if n == 3 else "click", "ts": format_time(now - n * MINUTE)}
                    for n, item in enumerate(random.choice(items, events).tolist(), 1)
                ],
            }
        )
    return found
