import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from rankmill import files
from rankmill.models.ranker import Ranker
from rankmill.registry import Registry
from rankmill.simulator import examination
from rankmill.steps.pipeline import run_step
from rankmill.steps.run import Workspace
from rankmill.times import DAY, HOUR, format_time

PLAIN_MLFLOW = """
import sys
sys.modules["rankmill"] = None
import mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
rows = pandas.read_parquet(sys.argv[2])
model = mlflow.pyfunc.load_model("models:/rankmill@champion")
rows["item_clicks_24h"] = rows["item_clicks_24h"].astype("int64")
print(model.predict(rows[rows.columns[::-1]]).tolist())
try:
    model.predict(rows.drop(columns="price"))
except Exception as error:
    print(error)
"""


def export(shop, command, *more, hours=2, settings=()):
    out = shop.root / f"{command}.parquet"
    span = "--from", format_time(shop.now - hours * HOUR), "--to", format_time(shop.now)
    reply = shop(command, *span, "--out", out, *more, settings=settings)
    assert reply["exit_code"] == 0, reply
    return pd.read_parquet(out)


def trees(shop, number):
    registry = Registry(shop.project())
    return registry.load(registry.get(number), Ranker.load).model_text


def test_the_champion_is_registered_with_its_lineage(shop):
    status, registry = shop("status"), Registry(shop.project())
    assert (status["champion"], [version["version"] for version in status["versions"]]) == (1, [1])
    assert all(n["rows"] == n["kept"] + n["duplicates"] + n["quarantined"] > 0 for n in status["logs"].values())
    version = registry.champion()
    stored = registry.client.get_run(version.run_id).data
    assert stored.metrics["ndcg_at_10"] > stored.metrics["logged_ndcg_at_10"]
    assert {"ndcg_at_1", "ndcg_at_3", "ndcg_at_5", "mrr", "recall_at_10", "auc"} <= set(stored.metrics)
    assert stored.params["table_version.exposures"] == "0"
    listed = {feature["name"]: feature["fingerprint"] for feature in shop("features")["features"]}
    assert {name: stored.params[f"fingerprint.{name}"] for name in listed} == listed
    gates = registry.load(version, lambda path: json.loads(path.read_text()), "gates.json")
    assert {"group_order"} < {gate["name"] for gate in gates if gate["passed"]}
    assert version.trees == trees(shop, 1).count("\nTree=")


def test_plain_mlflow_scores_the_dataset_by_column_name_as_the_score_command_does(shop):
    dataset, scores = export(shop, "dataset"), export(shop, "score")
    assert list(dataset.columns[:7]) == ["list_id", "session_id", "item_id", "position", "ts", "label", "propensity"]
    assert list(scores.columns) == ["list_id", "session_id", "item_id", "score"]
    mobile = pq.read_table(shop.root / "logs/exposures", filters=pc.field("device") == "mobile")["session_id"]
    first_page = dataset[dataset.session_id.isin(mobile.to_pylist()) & (dataset.position <= 5)]
    assert first_page.propensity.to_numpy() == pytest.approx(
        examination(shop.shop, "mobile", first_page.position), rel=0.25
    )
    command = [sys.executable, "-c", PLAIN_MLFLOW, shop("status")["tracking_uri"], shop.root / "dataset.parquet"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert json.loads(printed[0]) == scores.score.tolist()
    assert "lacks: price" in printed[1]


def test_a_rerun_with_nothing_new_registers_nothing(shop):
    again = shop.run("daily")
    assert (again["outcome"], again["version"], again["exit_code"]) == ("skipped", 1, 0)
    assert len(shop("status")["versions"]) == 1


def test_later_logs_and_task_sizes_change_no_bit_of_an_as_of_model(shop):
    at = format_time(shop.now)
    shop.advance(30)
    again = shop("daily", "--at", at, settings=["spark.task_rows=40000", "store.url=other", "promotion.min_lists=21"])
    assert again["version"] == 2
    assert trees(shop, 2) == trees(shop, 1)


def test_an_empty_day_is_blocked(shop):
    reply = shop("daily", "--at", format_time(shop.now + DAY + HOUR))
    assert (reply["outcome"], reply["exit_code"], reply["version"]) == ("blocked", 3, None)
    assert len(shop("status")["versions"]) == 1


def test_a_run_with_no_time_counts_back_from_the_newest_list(shop):
    path = shop.advance(2)["exposures"]
    rows = pq.read_table(path)
    stray = rows.slice(0, 1).set_column(
        rows.schema.get_field_index("ts"), rows.field("ts"), [[pd.Timestamp("2099", tz="UTC")]]
    )
    pq.write_table(stray, path.with_name("stray.parquet"))
    reply = shop("daily")
    assert reply["version"] == 2
    assert format_time(shop.now - HOUR) < reply["cutoff"] < format_time(shop.now)


def test_a_changed_feature_set_is_judged_against_the_champion_on_its_own_features(shop):
    before = export(shop, "score")
    (shop.root / "feature_defs/shop.py").write_text(
        'from rankmill import features as f\nFEATURES = {"price": f.user("age")}'
    )
    reply = shop.run("daily")
    assert (reply["outcome"], reply["version"], shop("status")["champion"]) == ("rejected", 2, 1)
    registry = Registry(shop.project())
    assert reply["metrics"]["champion_ndcg_at_10"] == pytest.approx(registry.metrics(registry.get(1))["ndcg_at_10"])
    assert export(shop, "score").equals(before)
    assert not export(shop, "score", "--model", "2").equals(before)


def test_labels_that_slip_between_spark_and_lightgbm_block_the_run(shop):
    shop.advance()
    space = Workspace(shop.project())
    for name in ("ingest", "check_logs", "build", "assemble"):
        run = run_step(space, name, "slip", "daily", shop.now)
    url = f"{space.scratch(run)}/rows/{next(iter(files.listing(f'{space.scratch(run)}/rows')))}"
    rows = files.read_arrow(url)
    files.write_arrow(url, rows.set_column(0, "labels", pa.array(np.roll(rows["labels"], 1))))
    run = run_step(space, "train", "slip", "daily", shop.now)
    assert (run.outcome, run.version) == ("blocked", None)
    assert "group-order check failed: list s" in run.reason


def test_training_across_two_spark_tasks_matches_one_machine(shop):
    reply = shop.run("daily", "model.workers=2")
    assert reply["version"] == 2
    assert trees(shop, 2) != trees(shop, 1)
    assert reply["metrics"]["ndcg_at_10"] == pytest.approx(reply["metrics"]["champion_ndcg_at_10"], abs=0.02)


def test_tuning_logs_nested_runs_and_registers_nothing(shop):
    reply, registry = shop("tune", "--trials", "3"), Registry(shop.project())
    experiment = registry.client.get_run(reply["run_id"]).info.experiment_id
    trials = registry.client.search_runs([experiment], f"tags.mlflow.parentRunId = '{reply['run_id']}'")
    scores = [trial.data.metrics["valid_ndcg_at_10"] for trial in trials]
    assert len(set(scores)) == 3
    assert reply["best_score"] == max(*scores, reply["current_score"])
    assert len(registry.versions()) == 1


def test_explain_finds_the_records_behind_each_value(shop):
    row = export(shop, "dataset").sort_values(["session_brand_clicks", "item_clicks_24h"]).iloc[-1]
    reply = shop("explain", "--list", row.list_id, "--item", row.item_id, "--records", "2")
    found = {feature["name"]: feature for feature in reply["features"]}
    assert {name: f["value"] for name, f in found.items()} == {n: None if pd.isna(row[n]) else row[n] for n in found}
    for name in ("item_clicks_24h", "session_brand_clicks"):
        window = found[name]["windows"][-1]
        assert window["count"] == row[name] > 1
        assert [window["from"] <= record["ts"] < window["cutoff"] for record in window["records"]] == [True, True]
    assert found["price"]["windows"][0]["records"][0]["value"] == pytest.approx(row.price)
    assert "has no item nothing" in shop("explain", "--list", row.list_id, "--item", "nothing")["error"]
