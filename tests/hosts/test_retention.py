import json
import os
import time
import uuid
from dataclasses import replace

import pyarrow as pa
import pytest

from rankmill import files
from rankmill.registry import Registry
from rankmill.steps.promote import promote_version, roll_back
from rankmill.store import Table, write_part
from rankmill.times import format_time


def age(folder, days=40):
    for path in folder.rglob("*"):
        if path.is_file():
            then = path.stat().st_mtime - days * 86_400
            os.utime(path, (then, then))


def leave(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("left over")
    return path


def stored(shop):
    return {path for path in (shop.root / ".rankmill/store").rglob("*") if path.is_file()}


def lineage(registry, number):
    return registry.load(registry.get(number), lambda path: json.loads(path.read_bytes()), "lineage.json")


def test_only_what_is_old_and_unneeded_goes(shop, tmp_path):
    project, store = shop.project(), shop.root / ".rankmill/store"
    whole = ("--from", format_time(shop.shop.opens), "--to", format_time(shop.now))
    named = lineage(Registry(project), 1)["table_version"]
    champions_rows = {name: len(Table(project.stored(name), version).read()) for name, version in named.items()}
    before = stored(shop)
    withdrawn = shop.advance()
    shop("backfill", *whole)
    replaced = {path for path in stored(shop) - before if path.is_relative_to(store / "exposures/day=2026-01-04")}
    for path in withdrawn.values():
        path.unlink()
    shop("dataset", *whole, "--out", tmp_path / "before.parquet")
    junk = ["exposures/day=2026-01-01/uncommitted.parquet", "landed/events/.a.tmp", "runs/dead/scratch/rows.arrow"]
    junk = {leave(store / name) for name in (*junk, "indexes/unused/2026-01-01-a.arrow")}
    unused = Table(project.stored("features/unused"))
    rows = pa.table({"x": [1]})
    unused.replace([0], [write_part(unused.url, 0, rows, "stamp")], rows.schema)
    assert shop("prune")["files"] == {}

    age(store)
    young, before = leave(store / "events/day=2026-01-01/young.parquet"), stored(shop)
    planned = shop("prune", "--dry-run")
    assert stored(shop) == before
    assert shop("prune") == planned
    gone = before - stored(shop)
    assert len(gone) == sum(planned["files"].values())
    assert replaced
    assert junk | replaced <= gone
    assert young.exists()
    assert planned["files"]["landed pieces"] > 1
    assert planned["files"]["unused indexes"] == 1
    assert not (store / "features/unused").exists()
    assert shop("prune")["files"] == {}

    assert {name: len(Table(project.stored(name), version).read()) for name, version in named.items()} == champions_rows
    shop("backfill", *whole)  # from the landed pieces that are left
    shop("dataset", *whole, "--out", tmp_path / "after.parquet")
    assert (tmp_path / "after.parquet").read_bytes() == (tmp_path / "before.parquet").read_bytes()


def test_a_run_under_way_keeps_its_table_versions(shop):
    eager = ["retention.tables=1s", "retention.features=1s"]
    shop.advance()
    run = ("--kind", "hourly", "--run-id", "slow", "--at", format_time(shop.now))
    shop("step", "ingest", *run)
    shop.advance()
    shop("backfill", "--from", format_time(shop.now - 1), "--to", format_time(shop.now))
    for step in ("check_logs", "build", "assemble", "train"):
        time.sleep(1)
        assert shop("prune", settings=eager)["exit_code"] == 0
        reply = shop("step", step, *run)
        assert reply["exit_code"] == 0, reply
    assert shop("step", "promote", *run)["version"] == 2
    time.sleep(1)
    assert shop("prune", settings=eager)["files"]["old table versions"]


@pytest.fixture
def append(shop, tmp_path):
    """Registers the champion's files again, as an hourly version."""
    registry = Registry(shop.project())
    first = registry.get(1)
    artifacts = registry.client.download_artifacts(first.run_id, "", str(tmp_path))

    def append(parent, status="rejected"):
        key = uuid.uuid4().hex
        version = replace(first, kind="hourly", parent=parent, base=1, key=key, status=status)
        return registry.register(version, artifacts, {}, {}).number

    return append


def test_old_hourly_models_go_but_none_that_is_needed(shop, append):
    project = shop.project()
    registry = Registry(project)
    superseded = append(1)
    targets_parent = append(1)
    target = append(targets_parent)
    champions_parent = append(1)
    champion = append(champions_parent)
    withdrawn = append(1)
    for number in (superseded, target, champion, withdrawn):
        promote_version(project, number)
    roll_back(project)
    append(1, "awaiting_review")
    registry.client.set_registered_model_alias(registry.name, "shadow", str(append(1)))
    rejected = append(champion)
    folder = registry.client.get_run(registry.get(rejected).run_id).info.artifact_uri
    assert shop("prune")["versions"] == []

    time.sleep(1)
    assert shop("prune", settings=["retention.hourly_models=1s"])["versions"] == [superseded, rejected]
    assert {version.number for version in registry.versions()} == set(range(1, rejected)) - {superseded}
    assert not files.listing(folder)
    assert append(1) == rejected + 1  # a number is never used twice
    assert shop("rollback")["champion"] == target


def test_a_long_log_is_cut_at_a_checkpoint_that_the_champion_can_still_use(shop):
    project, rows = shop.project(), pa.table({"x": [1]})
    name, named = next(item for item in lineage(Registry(project), 1)["table_version"].items() if "features" in item[0])
    champions, other = Table(project.stored(name)), Table(project.stored("features/other"))
    count = len(champions.read())
    for _ in range(105):
        other.replace([0], [write_part(other.url, 0, rows, "stamp")], rows.schema)
        champions.replace([0], [], champions.schema)
    age(shop.root / ".rankmill/store", days=5)
    shop("prune")
    assert len(Table(champions.url, named).read()) == count
    assert len(files.listing(f"{other.url}/_delta_log")) < 10
    assert len(files.listing(f"{other.url}/day=1970-01-01")) == 1
    assert Table(other.url).read()["x"].to_pylist() == [1]
