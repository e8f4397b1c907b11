import importlib.util
import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from rankmill import Reranker
from rankmill.models.ranker import Ranker
from rankmill.registry import Registry
from rankmill.steps import training_set
from rankmill.times import HOUR, format_time
from support.requests import requests_of

LENIENT = ("promotion.confidence=1", "promotion.max_ndcg_drop=1", "promotion.max_order_value_drop=1")
SMALL = ("neural.width=16", "neural.epochs=3", "neural.learning_rate=0.01", "neural.keep=12")


def source_of(shop, number):
    return Registry(shop.project()).client.get_model_version("rankmill", number).source


def test_a_network_is_trained_served_fine_tuned_and_distilled(shop, tmp_path):
    daily = shop.run("daily", *LENIENT, *SMALL, "model.kind=cascade", "neural.memory=20MB")
    assert (daily["outcome"], daily["version"]) == ("promoted", 2), daily["reason"]
    assert daily["metrics"]["ndcg_at_10"] > daily["metrics"]["logged_ndcg_at_10"] + 0.1
    assert [gate["passed"] for gate in daily["gates"] if gate["name"] == "group_order"] == [True]

    span = "--from", format_time(shop.now - 3 * HOUR), "--to", format_time(shop.now - 2 * HOUR)
    for command in ("dataset", "score"):
        shop(command, *span, "--out", tmp_path / command)
    rows = pd.read_parquet(tmp_path / "dataset").assign(score=pd.read_parquet(tmp_path / "score")["score"])
    mixed = rows.sample(frac=1, random_state=0)
    model = mlflow.pyfunc.load_model(source_of(shop, 2))
    assert model.predict(mixed.assign(position=1)) == pytest.approx(mixed["score"].to_numpy(), abs=1e-4)
    requirements = Path(source_of(shop, 2).removeprefix("file://"), "requirements.txt").read_text()
    assert ("onnxruntime" in requirements, "torch" in requirements) == (True, False)
    expected = rows.set_index(["list_id", "item_id"])["score"]
    with Reranker(shop.root, log=False) as reranker:
        for request, time, _ in requests_of(shop.shop, shop.now - 3 * HOUR, shop.now - 2 * HOUR)[:40]:
            served = {item["item_id"]: item["score"] for item in reranker.rerank(request)["items"]}
            assert served == pytest.approx(expected[f"{request['session_id']}@{time}"].to_dict(), abs=1e-4)

    shop.advance()
    hourly = shop.run("hourly", *LENIENT)  # of the champion's kind, whatever the settings say
    assert (hourly["outcome"], hourly["parent"]) == ("promoted", 2)
    assert 0 < abs(hourly["metrics"]["ndcg_at_10_over_champion"]) < 0.03

    student = shop("distill", "--at", format_time(shop.now), settings=LENIENT)
    assert (student["outcome"], student["teacher"], student["trees"]) == ("promoted", 3, 40)
    logged, taught, learned = (student["metrics"][f"{name}ndcg_at_10"] for name in ("logged_", "teacher_", ""))
    assert learned - logged > 0.9 * (taught - logged)
    assert shop("distill", "--teacher", 3, "--at", format_time(shop.now), settings=LENIENT)["outcome"] == "skipped"
    assert "after --at" in shop("distill", "--at", format_time(shop.now - HOUR))["error"]
    versions = [(one["kind"], one["model"], one["teacher"]) for one in shop("status")["versions"][1:]]
    assert versions == [("daily", "cascade", None), ("hourly", "cascade", None), ("distilled", "lambdamart", 3)]
    registry = Registry(shop.project())
    assert registry.load(registry.get(4), lambda path: json.loads(path.read_text()), "lineage.json")["teacher"] == 3
    assert "student of version 3" in registry.load(registry.get(4), Path.read_text, "report.html")
    assert list(registry.load(registry.get(4), Ranker.load).card.inputs)[16:] == ["category_share_of_list"]
    with Reranker(shop.root, log=False) as reranker:
        assert reranker.rerank(request)["model_version"] == 4
    assert [registry.load(registry.get(number), Ranker.load).card.format for number in (3, 4)] == [2, 1]


def test_the_group_order_check_guards_networks_too(shop, monkeypatch):
    true_lists = training_set.Lists
    monkeypatch.setattr(
        training_set,
        "Lists",
        lambda *given, **arrays: true_lists(*given, **{n: np.roll(a, n == "features", 0) for n, a in arrays.items()}),
    )
    run = shop.run("daily", *SMALL, "model.kind=mlp")
    assert (run["outcome"], run["version"]) == ("blocked", None)
    assert "group-order check failed" in run["reason"]


def test_compare_sets_kinds_side_by_side_and_registers_none(shop, tmp_path):
    found = shop("compare", "--kinds", "lambdamart", "mlp,transformer", "--out", tmp_path / "page.html", settings=SMALL)
    assert [row["kind"] for row in found["models"]] == ["lambdamart", "mlp", "transformer"]
    for row in found["models"]:
        assert row["ndcg_at_10"] > found["logged_ndcg_at_10"] + 0.1
        assert row["lift"] == pytest.approx(row["ndcg_at_10"] - found["models"][0]["ndcg_at_10"], abs=1e-9)
        assert row["train_seconds"] > 0 < row["median_ms"] <= row["p99_ms"]
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<svg"), page.count("transformer")) == (2, 3)
    assert len(shop("status")["versions"]) == 1
    assert "no kind 'tree'" in shop("compare", "--kinds", "tree")["error"]


def test_what_a_network_cannot_do_is_refused_at_once(shop, monkeypatch):
    assert "model.monotone is for trees" in shop.run("daily", "model.kind=mlp", "model.monotone.price=1")["error"]
    assert "model.objective" in shop.run("daily", "model.kind=mlp", "model.objective=position")["error"]
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *more: None if name == "torch" else find(name, *more))
    assert 'pip install ".[neural]"' in shop.run("daily", "model.kind=mlp")["error"]
