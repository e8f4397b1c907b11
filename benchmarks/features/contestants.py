"""`python -m benchmarks.features.contestants NAME JOB.json`: builds the features, and prints the time and the files.

All start from the same clean Parquet files. Starting the JVM is not timed.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.features import work

Job = dict[str, Any]


def definitions() -> dict[str, Any]:
    from rankmill import features as f

    sources = {"shown": f.exposures(), "click": f.events("click"), "order": f.events("order")}
    return {
        f"{key}_{count}_{hours}h": f.count(sources[count], by=by, window=f"{hours}h")
        for key, by in work.KEYS.items()
        for count in work.COUNTS
        for hours in work.HOURS
    }


def rankmill(job: Job) -> tuple[float, list[str]]:
    from rankmill.project import Project
    from rankmill.spark.cluster import Cluster
    from rankmill.steps.build import build
    from rankmill.steps.ingest import ingest

    features = definitions()
    project = Project.load(job["project"])
    cluster = Cluster(project.settings.spark)
    cluster.context.range(2).count()
    clean = ingest(project, cluster).tables
    days = job.get("days") or list(clean["exposures"].days)
    began = time.perf_counter()
    table = build(project, cluster, clean, features, days)
    return time.perf_counter() - began, [part.url for part in table.parts(days)]


def spark_session() -> Any:
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.memory": "12g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "16",
        "spark.sql.execution.arrow.pyspark.enabled": "true",
    }
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    spark.range(2).count()
    return spark


def spark_sql(job: Job) -> tuple[float, list[str]]:
    spark = spark_session()
    began = time.perf_counter()
    for name in ("exposures", "events"):
        spark.read.parquet(*job[name]).createTempView(name)
    for view in work.views_sql("CAST(unix_seconds({}) DIV 3600 AS INT)"):
        spark.sql(view)
    spark.sql(work.features_sql()).write.mode("overwrite").parquet(job["out"])
    return time.perf_counter() - began, [f"{job['out']}/*.parquet"]


def duckdb_views(job: Job) -> Any:
    import duckdb

    db = duckdb.connect(config={"preserve_insertion_order": False, "temp_directory": f"{job['out']}.spill"})
    db.sql("SET enable_progress_bar = false")
    for name in ("exposures", "events", "new_day"):
        if name in job:
            db.read_parquet(job[name], hive_partitioning=False).create_view(name)
    hour_of = "CAST(epoch_us({}) // 3600000000 AS INT)"
    for view in work.views_sql(hour_of, "new_day" if "new_day" in job else "exposures"):
        # Taking an interval from a zoned time is slow in DuckDB, and from its number is not.
        db.sql(view.replace("epoch_us(list_ts - INTERVAL 15 MINUTE)", "(epoch_us(list_ts) - 900000000)"))
    db.sql("CREATE TEMPORARY VIEW asked_hours AS SELECT min(hour) AS first_hour, max(hour) AS last_hour FROM asked")
    return db


def duckdb(job: Job) -> tuple[float, list[str]]:
    db, out = duckdb_views(job), f"{job['out']}.parquet"
    began = time.perf_counter()
    db.sql(work.features_sql(only_asked="new_day" in job)).write_parquet(out)
    return time.perf_counter() - began, [out]


def feast(job: Job) -> tuple[float, list[str]]:
    """Feast only looks values up, so the snapshots are computed beforehand, and that is not timed."""
    from datetime import timedelta

    from feast import Entity, FeatureStore, FeatureView, Field, RepoConfig, ValueType
    from feast.infra.offline_stores.contrib.spark_offline_store.spark_source import SparkSource
    from feast.types import Int32

    spark = spark_session()
    Path(job["out"] + ".repo").mkdir(exist_ok=True)
    config = RepoConfig(
        project="benchmark",
        provider="local",
        registry=f"{job['out']}.repo/registry.db",
        offline_store={"type": "spark"},
        online_store=None,
        entity_key_serialization_version=3,
    )
    store = FeatureStore(config=config)
    entities = {name: Entity(name=name, value_type=ValueType.STRING) for name in ("query", "item_id", "user_id")}
    views = [
        FeatureView(
            name=f"by_{key}",
            entities=[entities[part] for part in parts],
            ttl=timedelta(hours=1),
            schema=[Field(name=name, dtype=Int32) for name in work.NAMES if name.startswith(key)],
            online=False,
            source=SparkSource(name=key, path=job["snapshots"][key], file_format="parquet", timestamp_field="valid_at"),
        )
        for key, parts in work.KEYS.items()
    ]
    store.apply([*entities.values(), *views])
    began = time.perf_counter()
    spark.read.parquet(*job["exposures"]).createTempView("exposures")
    rows = f"SELECT {', '.join(work.IDS)}, query, user_id, list_ts AS event_timestamp FROM exposures"
    found = store.get_historical_features(rows, [f"by_{name.split('_')[0]}:{name}" for name in work.NAMES])
    found.to_spark_df().select(*work.IDS, *work.NAMES).fillna(0).write.mode("overwrite").parquet(job["out"])
    return time.perf_counter() - began, [f"{job['out']}/*.parquet"]


if __name__ == "__main__":
    contestants = {"rankmill": rankmill, "spark_sql": spark_sql, "duckdb": duckdb, "feast": feast}
    seconds, written = contestants[sys.argv[1]](json.loads(Path(sys.argv[2]).read_text()))
    print(json.dumps({"seconds": seconds, "files": written}))
