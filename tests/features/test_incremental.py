import json
import os
import random

import pytest

from rankmill import features as f
from rankmill.errors import StoreError
from rankmill.steps.build import build
from rankmill.steps.ingest import ingest
from rankmill.store import Table
from rankmill.times import DAY, HOUR
from support import naive
from support.catalogue import FEATURES
from support.projects import Sandbox, at, event, rows_of, shown
from support.random_logs import START, random_logs

NAMES = ("price", "clicks_1h", "shown_live", "session_brand", "ctr", "encoded", "since_click", "bm25", "price_z")
SOME = {name: FEATURES[name] for name in (*NAMES, "click_entropy", "popularity_clicked")}


def contents(sandbox):
    def canonical(rows):
        return sorted(json.dumps(row, sort_keys=True) for row in rows)

    clean = {name: canonical(rows_of(table.read())) for name, table in sandbox.ingest().items()}
    return clean | {"features": canonical(sandbox.features(SOME))}


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_runs_late_files_and_backfills_gives_one_clean_build(tmp_path, seed):
    rng, logs = random.Random(seed), random_logs(seed + 10, sessions=90, days=9)
    logs["exposures"] += [row | {"position": -1, "shown": True} for row in rng.sample(logs["exposures"], 3)]
    batches = [{log: [] for log in logs} for _ in range(7)]
    for log, rows in logs.items():
        for row in rows:
            on_time = min(max(naive.known(row) - START, 0) * 7 // (9 * DAY), 6)
            for _ in range(rng.choice([1] * 9 + [2])):  # some are delivered twice
                batches[rng.choice([on_time] * 5 + [rng.randrange(7)])][log].append(row)

    clean, stepwise = Sandbox(tmp_path / "clean"), Sandbox(tmp_path / "stepwise")
    for number, batch in enumerate(batches):
        clean.add(str(number), **batch)
    order = [0, *rng.sample(range(1, 7), 6)]
    wrong = {
        log: [row | {"item_id": "i0"} for row in rows] for log, rows in batches[order[2]].items() if log != "users"
    }
    stepwise.add(str(order[2]), **wrong)  # a file that is later corrected
    stepwise.add("withdrawn", events=[event("s1", "i1", START + 5 * DAY)])
    stepwise.add("first", items=logs["items"][:8], users=logs["users"][:1])
    clean.add("first", items=logs["items"][:8], users=logs["users"][:1])
    for number in order:
        stepwise.add(str(number), **batches[number])
        stepwise.overrides = [f"spark.task_rows={rng.choice([300, 10**6])}"]
        days = rng.sample(range(START // DAY, START // DAY + 10), rng.choice([2, 10]))
        force = rng.random() < 0.3
        tables = ingest(stepwise.project, stepwise.cluster, force=days if force else ()).tables
        build(stepwise.project, stepwise.cluster, tables, SOME, days, force=force)
    (stepwise.root / "logs/events/withdrawn.parquet").unlink()

    expected = contents(clean)
    assert all(expected.values())
    assert contents(stepwise) == expected


@pytest.fixture
def month(tmp_path):
    rows = [row for day in range(1, 21) for row in shown(f"s{day}", "AB", at("10:00", day))]
    return Sandbox(tmp_path, exposures=rows, events=[event("s1", "A", at("10:01"))])


def days_rewritten(before, after):
    return [day - START // DAY + 1 for day in after.days if after.days[day] != before.days.get(day)]


def test_a_run_reads_no_file_twice_and_rewrites_nothing_unchanged(month):
    features = {"x": f.count(f.events("click"), by="item_id", window="2d")}
    before = month.build(features)
    for path in month.root.glob("logs/*/*.parquet"):  # unreadable now, but of the same size and age
        stat = path.stat()
        path.write_bytes(bytes(stat.st_size))
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert month.build(features).version == before.version
    month.add(exposures=shown("new", "AB", at("10:00", 21)))
    assert days_rewritten(before, month.build(features)) == [21]


def test_a_late_event_repairs_the_labels_and_features_that_it_touches(month):
    features = {"x": f.count(f.events("click"), by="item_id", window="2d")}
    before = month.build(features)
    month.add(events=[event("s8", "B", at("10:01", 8))])
    assert days_rewritten(before, month.build(features)) == [8, 9, 10, 11]
    rows = [row for row in month.features(features) if row["item_id"] == "B"]
    assert [row["session_id"] for row in rows if row["label"]] == ["s8"]
    assert [row["session_id"] for row in rows if row["x"]] == ["s9", "s10"]


def test_a_changed_definition_rebuilds_only_what_depends_on_it(month):
    kept, changed = f.count(f.events("click"), by="item_id", window="2d"), f.count(f.exposures(), window="1d")
    expected = [row["kept"] for row in month.features({"kept": kept, "other": changed})]
    for segment in month.root.glob(".rankmill/store/indexes/*/*"):  # computing `kept` again would now fail
        segment.write_bytes(b"broken")
    rows = month.features({"renamed": kept, "other": f.count(f.exposures(), by="item_id", window="3d")})
    assert [row["renamed"] for row in rows] == expected
    assert [row["other"] for row in rows[::2]][:6] == [0, 1, 2, 3, 3, 3]


def test_a_backfill_repairs_a_damaged_file(month):
    features = {"x": f.count(f.exposures(), by="item_id", window="2d")}
    expected, day = month.features(features), at("00:00", 5) // DAY
    for folder in ("exposures/day=2026-03-05", "features/*/day=2026-03-05"):
        for path in month.root.glob(f".rankmill/store/{folder}/*"):
            path.write_bytes(b"broken")
    tables = ingest(month.project, month.cluster, force=[day]).tables
    build(month.project, month.cluster, tables, features, [day], force=True)
    assert month.features(features) == expected


def test_tables_are_delta_with_time_travel_and_refuse_a_stale_writer(month):
    from deltalake import DeltaTable

    stale = month.ingest()["exposures"]
    month.add(exposures=shown("new", "C", at("10:00", 20) + HOUR, score=0.5))
    now = month.ingest()["exposures"]
    read_by_delta = DeltaTable(now.url).to_pyarrow_table(engine="datafusion")
    assert (len(read_by_delta), read_by_delta["score"].drop_null().to_pylist()) == (41, [0.5])
    assert len(Table(now.url, stale.version).read()) == 40
    with pytest.raises(StoreError, match="changed by another run"):
        stale.replace([max(stale.days)], [], stale.schema)


def test_spark_sql_reads_the_tables(month):
    from pyspark.sql import SparkSession

    table = month.build({"x": f.list_length()})
    frame = SparkSession(month.cluster.context).read.parquet(*(part.url for part in table.parts()))
    assert frame.where("ts >= '2026-03-11'").groupBy("item_id").sum("x").sort("item_id").collect() == [
        ("A", 20),
        ("B", 20),
    ]
