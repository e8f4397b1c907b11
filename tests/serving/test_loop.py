"""What the reranker logs goes back into the pipeline: to train, for parity, and to judge a challenger."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from rankmill import snapshots
from rankmill.registry import Registry
from rankmill.times import HOUR, MINUTE, format_time
from support.canaries import better_model, cheap_clicks, run_canary
from support.models import register_by
from support.projects import event, table_of
from support.requests import play, requests_of

LENIENT = ("promotion.confidence=1", "promotion.max_ndcg_drop=1", "promotion.max_order_value_drop=1")


def serve_an_hour(shop, reranker):
    shop.now += HOUR
    return play(reranker, shop.shop, shop.root / "logs", shop.now - HOUR, shop.now)


def gate(run, name):
    return next(found for found in run["gates"] if found["name"] == name)


def test_served_lists_train_the_next_model_without_their_pinned_items(shop, reranker_for, tmp_path):
    (shop.root / "rules.toml").write_text('[[pin]]\nitem = "promoted"\nposition = 9')
    reranker = reranker_for("serving.shuffle=0.2", "serving.shown=15", "serving.feature_sample=1")
    replies = {reply["request_id"]: reply for reply in serve_an_hour(shop, reranker)}
    logged = pd.read_parquet(shop.root / "served/exposures")
    for request_id, rows in logged.groupby("request_id", observed=True):
        reply = replies.pop(request_id)
        assert rows["item_id"].tolist() == [item["item_id"] for item in reply["items"]]
        assert rows["position"].dropna().tolist() == list(range(1, min(len(rows), 15) + 1))
        assert set(rows[["model_version", "arm", "randomized"]].itertuples(index=False)) == {
            (1, "champion", reply["randomized"])
        }
        scores = rows["served_score"].dropna()
        assert len(scores) < 10 or scores.is_monotonic_decreasing != reply["randomized"]
    assert not replies
    assert 0.1 < logged["randomized"].mean() < 0.3
    assert set(logged.loc[logged["pinned"] > 0, "item_id"]) == {"promoted"}

    run = shop.run("hourly", *LENIENT)
    assert (run["outcome"], run["snapshot"]) == ("promoted", 2), run["reason"]
    assert f"of {logged['request_id'].nunique()} requests" in gate(run, "parity")["message"]
    shop("dataset", "--from", format_time(shop.now - HOUR), "--to", format_time(shop.now), "--out", tmp_path / "rows")
    rows = pd.read_parquet(tmp_path / "rows")
    assert len(rows) == (logged["shown"] & (logged["pinned"] == 0)).sum()
    assert "promoted" not in set(rows["item_id"])
    assert rows["label"].any()
    parity = shop("parity")
    assert (parity["exit_code"], parity["not_in_logs"], parity["features"]) == (0, 0, 16)
    assert {cause for found in parity["differences"] for cause in found["causes"]} == {
        "one of the items had changed since the snapshot"
    }
    assert shop("status")["logs"]["exposures"]["quarantined"] == 0


def test_parity_names_the_feature_and_request_and_blocks_the_run(shop, reranker_for, asking):
    assert "has no served features" in shop("parity")["error"]
    reranker, at = reranker_for(), shop.now + MINUTE
    click = event("s", "i3", at - 1)
    for name in "ab":  # at one time, with a click just before them and another at that very time
        events = [click | {"ts": format_time(time)} for time in (at - 1, at)]
        reranker.rerank(asking(10 + (name == "a"), request_id=name, ts=format_time(at), events=events))
    reranker.flush()
    pq.write_table(table_of([click, click | {"ts": at}]), shop.root / "logs/events/own.parquet")
    assert shop("parity") == {
        "passed": True,
        "requests": 2,
        "features": 16,
        "not_in_logs": 0,
        "differences": [],
        "exit_code": 0,
    }

    wrong = [candidate | {"rating": 0.5} for candidate in asking(3)["candidates"]]
    reranker.rerank(asking(request_id="c", session_id="t", ts=format_time(at), candidates=wrong))
    reranker.flush()
    found = shop("parity")
    assert found["exit_code"] == 3
    assert [(one["feature"], one["request_id"], one["served"], one["faults"]) for one in found["differences"]] == [
        ("rating", "c", "0.5", 3)
    ]
    shop.advance()
    run = shop.run("hourly")
    assert (run["outcome"], run["snapshot"]) == ("blocked", 2)
    assert "rating differs in 3 of 24 values" in run["reason"]
    assert "request c" in run["reason"]
    tolerant = shop.run("hourly", *LENIENT, "serving.parity_tolerance=0.5")
    assert (tolerant["outcome"], gate(tolerant, "parity")["passed"]) == ("promoted", False)


def test_lists_that_the_shop_logs_too_block_the_run(shop, reranker_for):
    reranker = reranker_for()
    for request, _, _ in requests_of(shop.shop, shop.now, shop.now + HOUR)[:10]:
        reranker.rerank(request)
    reranker.flush()
    shop.advance()
    assert "10 of 10 served lists are in logs.exposures too" in shop.run("hourly")["reason"]


def test_a_shadow_changes_nothing_and_is_reported_from_logs_or_by_replay(shop, reranker_for, asking):
    worse = register_by(shop.project(), "text_score", np.linspace(0, 16, 60), -1)
    shadowed = reranker_for("serving.shadow=challenger")
    assert shadowed.health()["shadow_version"] == worse
    probe = asking(request_id="r", log=False)
    assert shadowed.rerank(probe) == reranker_for().rerank(probe)
    replayed = shop("shadow")
    count = len(serve_an_hour(shop, shadowed))
    logged = shop("shadow")
    assert (replayed["source"], logged["source"], logged["lists"]) == ("replay", "logs", count)
    for found in (replayed, logged):
        assert (found["challenger"], found["champions"]) == (worse, [1])
        assert found["verdict"].startswith("Worse than the champion")
        assert found["agreement"]["swapped_pairs"] > 0.6
    assert shop("shadow", "--model", 1)["agreement"] == {"same_first": 1, "top_10_overlap": 1, "swapped_pairs": 0}


def test_a_quiet_hour_publishes_a_backfill_does_not_and_served_segments_stay(shop):
    project = shop.project()
    shop.advance()
    assert shop.run("hourly", "windows.min_append_lists=100000")["snapshot"] == 2
    shop.advance()
    shop("backfill", "--from", format_time(shop.now - HOUR), "--to", format_time(shop.now))
    shop("prune", settings=["retention.tables=1s", "retention.features=1s"])
    assert snapshots.versions(project) == [1, 2]
    first = snapshots.in_use(project)
    assert all((shop.root / url).exists() for url in first)
    for _ in range(3):
        shop.advance()
        shop("publish")
    assert snapshots.versions(project) == [3, 4, 5]
    assert not all((shop.root / url).exists() for url in first)


def test_a_daily_model_becomes_a_canary_and_nothing_else_changes_until_it_is_settled(shop, reranker_for, asking):
    policy = [
        *LENIENT,
        "promotion.policy=canary",
        "canary.shares=[0.3, 0.5]",
        "canary.min_stage=1h",
        "canary.min_users=20",
    ]
    run = shop.run("daily", *policy, "model.trees=20")
    assert (run["outcome"], run["canary"], shop("status")["champion"]) == ("awaiting_review", True, 1)
    reranker = reranker_for()
    served = {user: reranker.rerank(asking(user_id=user, log=False)) for user in map(str, range(200))}
    assert {(reply["arm"], reply["model_version"]) for reply in served.values()} == {("champion", 1), ("canary", 2)}
    assert np.mean([reply["arm"] == "canary" for reply in served.values()]) == pytest.approx(0.3, abs=0.1)

    serve_an_hour(shop, reranker)
    held = shop.run("hourly", *policy)
    assert (held["outcome"], held["snapshot"]) == ("skipped", 2)
    assert "Canary of version 2: ramp" in held["notes"][0]
    assert shop("status")["canary"]["share"] == 0.5
    assert shop("canary", settings=policy)["action"] == "hold"

    assert shop("rollback") == {"champion": 1, "rolled_back": 2, "exit_code": 0}
    reranker.refresh()
    assert reranker.health()["canary_version"] is None
    assert shop.run("hourly", *policy)["outcome"] == "promoted"  # an append needs no canary
    assert shop.run("daily", *policy)["canary"]
    Registry(shop.project()).client.set_registered_model_alias("rankmill", "champion", "1")
    assert shop("canary", settings=policy)["action"] is None
    shop.run("hourly", *policy, "windows.min_append_lists=100000")
    assert [version["status"] for version in shop("status")["versions"]] == [
        "promoted",
        "rolled_back",
        "promoted",
        "rejected",
    ]


@pytest.mark.parametrize(("scenario", "ending"), [(better_model, "promote"), (cheap_clicks, "roll back")])
def test_in_a_closed_loop_a_better_model_wins_and_cheap_clicks_lose(shop, scenario, ending):
    settings = ["canary.shares=[0.1, 0.5]", "canary.min_stage=1h", "canary.max_duration=4h", "canary.min_users=100"]
    busy = replace(shop.shop, lists_per_day=60_000, users=20_000)
    _, last = run_canary(shop.root, settings, busy, shop.now, scenario)[-1]
    assert last.action == ending, last.reason
    assert last.effects["clicks"].change > 0
    assert ending == "promote" or "worse than the champion in order value." in last.reason
    status = shop("status")
    assert (status["champion"], status["canary"]) == (1 if ending == "promote" else 2, None)
