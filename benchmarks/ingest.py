"""Ingest from CSV and JSON lines, beside Spark merely converting the same files to Parquet.

    python -m benchmarks.ingest [--rows 5000000] [--formats csv json]

Each contestant runs in a process of its own, and is timed from when its Spark is up and has run a first job. Spark is
given the schema, so it reads the files once; it checks nothing, drops no duplicate and builds no list.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds

from benchmarks.harness import WORK, measure, module, report, shop_of
from rankmill.simulator import simulate
from rankmill.times import DAY

_DAYS = 10
_LOGS = ("exposures", "events")


def prepare(folder: Path, rows: int, form: str) -> int:
    """One large file for each log, which is the hardest case to share out. Gives the number of exposures."""
    import duckdb

    if not (folder / "parquet").exists():
        shop = shop_of(rows, _DAYS)
        simulate(shop, folder / "parquet", folder / "truth", shop.opens, shop.opens + _DAYS * DAY)
    for log in _LOGS:
        if not (path := folder / f"{log}.{form}").exists():
            times = "strftime(COLUMNS('^(ts|available_at)$'), '%Y-%m-%dT%H:%M:%S.%fZ')"
            duckdb.sql(
                f"SET TimeZone = 'UTC'; COPY (SELECT COLUMNS(lambda c: c NOT IN ('ts', 'available_at')), {times} "
                f"FROM '{folder}/parquet/{log}/*.parquet') TO '{path}'"
            )
    return ds.dataset(folder / "parquet/exposures").count_rows()


def with_rankmill(folder: Path, form: str) -> dict[str, float]:
    from rankmill.project import Project
    from rankmill.spark.cluster import Cluster
    from rankmill.steps.ingest import ingest

    (folder / "out/rankmill.toml").write_text("[logs]\n" + "".join(f'{log} = "../{log}.{form}"\n' for log in _LOGS))
    project = Project.load(folder / "out")
    cluster = Cluster(project.settings.spark)
    cluster.context.range(2).count()
    began = time.perf_counter()
    exposures = ingest(project, cluster).tables["exposures"]
    return {"seconds": time.perf_counter() - began, "rows": sum(part.rows for part in exposures.parts())}


def with_spark(folder: Path, form: str) -> dict[str, float]:
    from pyspark.sql import SparkSession
    from pyspark.sql.pandas.types import from_arrow_schema

    builder = SparkSession.builder.master("local[*]").config("spark.driver.memory", "4g")
    spark = builder.config("spark.ui.enabled", "false").config("spark.driver.host", "127.0.0.1").getOrCreate()
    spark.range(2).count()
    schemas = {log: ds.dataset(folder / "parquet" / log).schema for log in _LOGS}
    began = time.perf_counter()
    for log, schema in schemas.items():
        in_order = pa.schema(sorted(schema, key=lambda field: pa.types.is_timestamp(field.type)))
        reader = spark.read.format(form).schema(from_arrow_schema(in_order)).option("header", "true")
        reader.load(str(folder / f"{log}.{form}")).write.parquet(str(folder / "out" / log))
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "rows": len(ds.dataset(folder / "out/exposures").to_table(["ts"]).drop_null())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--formats", nargs="*", default=["csv", "json"], choices=["csv", "json"])
    parser.add_argument("--contestant", choices=["rankmill", "spark"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    folder = WORK / f"ingest-{args.rows}"
    if args.contestant:
        shutil.rmtree(folder / "out", ignore_errors=True)
        (folder / "out").mkdir()
        print(json.dumps({"rankmill": with_rankmill, "spark": with_spark}[args.contestant](folder, args.formats[0])))
        return
    for form in args.formats:
        rows = prepare(folder, args.rows, form)
        command = module("benchmarks.ingest", "--rows", args.rows, "--formats", form, "--contestant")
        ours, theirs = (measure([*command, name]) for name in ("rankmill", "spark"))
        assert ours
        assert theirs
        assert ours.reply["rows"] == theirs.reply["rows"] == rows, (ours.reply, theirs.reply, rows)
        megabytes = sum((folder / f"{log}.{form}").stat().st_size for log in _LOGS) / 1e6
        print(f"{form}: {rows:,} exposures, {megabytes:,.0f} MB; rankmill takes {rows / ours.seconds:,.0f} a second")
        report("rankmill ingest", ours)
        report("Spark converting to Parquet", theirs, ours)


if __name__ == "__main__":
    main()
