"""Metarank's events and OpenSearch UBI."""

import gzip
import json
from pathlib import Path

import pytest

from benchmarks import ranklens
from rankmill.project import Project
from rankmill.spark.cluster import Cluster
from rankmill.steps.ingest import ingest
from support.log_files import json_lines, labelled, plain, sampled

DATA = Path(__file__).parents[3] / "shared" / "data"
T = 1_772_359_200_000


def public(name):
    if not (DATA / name).exists():
        pytest.skip(f"the public data file {name} is not in ../shared/data")
    return DATA / name


def fields(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def test_metarank(tmp_path, cli):
    items = [{"id": "a", "fields": fields(relevancy=2.0)}, {"id": "b", "fields": fields(relevancy=1.0)}]
    ranking = {"event": "ranking", "user": "u", "session": "s", "fields": fields(query="cat"), "items": items}
    click = {"event": "interaction", "type": "click", "user": "u", "session": "s", "item": "b", "ranking": "r1"}
    records = [
        {"event": "metadata", "item": "a", "timestamp": str(T - 9000), "fields": fields(price=5, tags=["x", "y"])},
        {"event": "item", "item": "a", "timestamp": str(T - 5000), "fields": fields(price=4)},
        {"event": "user", "user": "u", "timestamp": T - 5000, "fields": fields(age=30)},
        ranking | {"id": "r1", "timestamp": "2026-03-01T10:00:00Z"},
        ranking | {"id": "r2", "timestamp": T + 1000},
        ranking | {"id": "r3", "timestamp": T + 1500, "items": []},
        ranking | {"id": "r4", "timestamp": T + 1500, "items": ["a"]},
        click | {"timestamp": str(T + 2000)},
    ]
    (tmp_path / "log.jsonl").write_text(json_lines(records))
    assert cli("init", tmp_path / "p", "--logs", tmp_path / "log.jsonl")["exit_code"] == 0
    rows = labelled(tmp_path / "p", ["request_id", "query", "item_id", "position", "upstream_score", "label"])
    assert [tuple(row.values()) for row in rows] == [
        ("r1", "cat", "a", 1, 2, 0),
        ("r1", "cat", "b", 2, 1, 1),
        ("r2", "cat", "a", 1, 2, 0),
        ("r2", "cat", "b", 2, 1, 0),
    ]
    sample, _ = sampled(tmp_path / "p")
    assert [(row["price"], row["tags"]) for row in plain(sample.logs["items"])] == [(5, ["x", "y"]), (4, ["x", "y"])]
    assert plain(sample.logs["users"]) == [{"user_id": "u", "age": 30, "ts": (T - 5000) * 1000}]
    assert sorted(log for log, _ in sample.set_aside) == ["exposures", "other"]


def ubi_event(action, item, ordinal, after):
    attributes = {"object": {"object_id": item}, "position": {"ordinal": ordinal}}
    own = {"action_name": action, "query_id": "q", "client_id": "c", "session_id": "s", "timestamp": T + after}
    return own | {"event_attributes": attributes}


@pytest.mark.parametrize("source", ["hits", "impressions from 0", "impressions from 1"])
def test_ubi(source, tmp_path, cli):
    query = {"query_id": "q", "client_id": "c", "user_query": "cat", "timestamp": "2026-03-01T10:00:00Z"}
    events = [ubi_event("click", 8, 1, 900), ubi_event("search", None, None, 0)]
    (tmp_path / "logs").mkdir()
    if source == "hits":
        (tmp_path / "logs/ubi_queries.json").write_text(json_lines([query | {"query_response_hit_ids": ["7", "8"]}]))
    else:
        events += [*(ubi_event("impression", 7 + n, n + int(source[-1]), 5) for n in (0, 1)), query]
    (tmp_path / "logs/ubi_events.json").write_text(json_lines(events))
    assert cli("init", tmp_path / "p", "--logs", tmp_path / "logs")["exit_code"] == 0
    rows = labelled(tmp_path / "p", ["query", "item_id", "position", "label"])
    assert [tuple(row.values()) for row in rows] == [("cat", "7", 1, 0), ("cat", "8", 2, 1)]


def test_every_record_of_the_ubi_sample_is_accounted_for(tmp_path, cli):
    path = public("ubi-sample.ndjson.gz")
    records = [
        record for record in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()) if "index" not in record
    ]
    assert cli("init", tmp_path, "--logs", path)["exit_code"] == 0
    project = Project.load(tmp_path)
    ingest(project, Cluster(project.settings.spark))
    found = cli("status", "--project", tmp_path)
    logs, others = found["logs"], {kind["reason"].partition(",")[0]: kind["rows"] for kind in found["other_records"]}
    assert all(n["rows"] == n["kept"] + n["duplicates"] + n["quarantined"] for n in logs.values())
    assert (logs["exposures"]["rows"], others["a query"]) == (1999, 473)
    assert logs["exposures"]["rows"] + logs["events"]["rows"] + sum(others.values()) == len(records) == 473 + 3448


def test_ranklens_with_only_the_two_commands(tmp_path):
    found = ranklens.measure(public("ranklens.jsonl.gz"), tmp_path, own_features=False)
    assert found["logged"] == pytest.approx(0.379, abs=0.002)
    assert found["model"] >= 0.60


def test_the_ranklens_example_fits_its_log(cli):
    found = cli("check", "--project", ranklens.EXAMPLE, "--set", f"logs.exposures={public('ranklens.jsonl.gz')}")
    assert (found["lists"], found["logs"]["events"]["kept"], found["warnings"]) == (9800, 46_125, [])
