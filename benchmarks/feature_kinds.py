"""Times each kind of feature by itself, indexes included, on a simulated shop's month."""

import argparse
import shutil
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import WORK, shop_of
from rankmill import features as f
from rankmill.project import Project
from rankmill.simulator import simulate
from rankmill.spark.cluster import Cluster
from rankmill.steps.build import build
from rankmill.steps.ingest import ingest
from rankmill.steps.scaffold import write_project
from rankmill.times import DAY

shown, clicks = f.exposures(), f.events("click")
price, brand, tags = f.item("price"), f.item("brand"), f.item("tags")
KINDS = {
    "logged column": f.logged("text_score"),
    "attribute": price,
    "count": f.count(clicks, by="item_id", window="7d"),
    "count, live": f.count(shown, by="item_id", window="7d", refresh="live"),
    "count by session and attribute": f.count(clicks, by=("session_id", brand), window="1h", refresh="live"),
    "count by user and tags": f.count(clicks, by=("user_id", tags), window="7d"),
    "mean": f.mean(clicks, price, by="user_id", window="7d"),
    "rate": f.rate(clicks, per=shown, by=("query", "item_id"), window="7d"),
    "rate per examination": f.rate(clicks, per=f.examinations([1, 0.5, 0.3]), by="item_id", window="7d"),
    "time since last": f.time_since_last(clicks, by="item_id", window="7d"),
    "entropy": f.entropy(clicks, window="7d"),
    "target encoding": f.target_encode(brand, window="7d"),
    "quantile": f.quantile(price, by=f.item("category"), window="7d"),
    "standardize": f.standardize(price, by=f.item("category"), window="7d"),
    "cross": f.cross(f.bucket(f.query_length(), [2]), f.item("category")),
    "bm25": f.bm25({"title": 3, "tags": 1}),
    "cosine of 32 numbers": f.cosine(f.user("vector"), f.item("vector")),
    "list z-score": f.list_zscore("text_score"),
    "list percentile": f.upstream(),
    "list entropy": f.list_entropy(brand),
    "list similarity of tags": f.list_similarity(tags),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    args = parser.parse_args()
    root, shop = WORK / f"kinds-{args.rows}", shop_of(args.rows, 30)
    if not root.exists():
        write_project(root)
        simulate(shop, root / "logs", root / "truth", shop.opens, shop.opens + 30 * DAY)
        for path in [*root.glob("logs/items/*"), *root.glob("logs/users/*")]:
            rows = pq.read_table(path)
            vectors = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(len(rows) * 32), 32)
            pq.write_table(rows.append_column("vector", vectors), path)
    project = Project.load(root)
    cluster = Cluster(project.settings.spark)
    clean = ingest(project, cluster).tables
    days = list(clean["exposures"].days)
    build(project, cluster, clean, KINDS, days[:1], force=True)  # loads every kernel
    for name in args.kinds:
        for derived in ("features", "indexes"):
            shutil.rmtree(project.stored(derived), ignore_errors=True)
        began = time.perf_counter()
        build(project, cluster, clean, {"x": KINDS[name]}, days)
        print(f"{name:<32} {time.perf_counter() - began:5.1f} s", flush=True)


if __name__ == "__main__":
    main()
