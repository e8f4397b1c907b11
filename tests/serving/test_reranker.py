import json
import threading
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest

import rankmill
from rankmill import files, snapshots
from rankmill.errors import ConfigError
from rankmill.features.engine.segment import Segment
from rankmill.models.forest import Forest
from rankmill.registry import Registry
from rankmill.times import DAY, HOUR, format_time
from support.models import register_by
from support.requests import requests_of

RULES = """
[[block]]
items = ["i1"]

[[pin]]
item = "new arrival"
position = 2

[[cap]]
by = "brand"
at_most = 2
"""


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def brands_of(shop):
    return dict(pd.read_parquet(shop.root / "logs/items")[["item_id", "brand"]].itertuples(index=False))


def count_of(reranker, name, **labels):
    return reranker.metrics.registry.get_sample_value(f"rankmill_{name}_total", labels)


def test_logged_lists_get_the_scores_that_the_batch_job_gives(shop, reranker_for, tmp_path):
    span = "--from", format_time(shop.now - 15 * HOUR), "--to", format_time(shop.now - 13 * HOUR)  # over midnight
    shop("score", *span, "--out", tmp_path / "scores.parquet")
    expected = pd.read_parquet(tmp_path / "scores.parquet").set_index(["list_id", "item_id"])["score"]
    reranker, found = reranker_for(log=False), requests_of(shop.shop, shop.now - 15 * HOUR, shop.now - 13 * HOUR)
    for request, time, _ in found:
        reply = reranker.rerank(request)
        own = expected[f"{request['session_id']}@{time}"].to_dict()
        assert {item["item_id"]: item["score"] for item in reply["items"]} == own
        assert [item["score"] for item in reply["items"]] == sorted(own.values(), reverse=True)
        assert (reply["model_version"], reply["fallback"], reply["missing_columns"]) == (1, None, [])
    assert len(found) > 100
    assert not (shop.root / "served").exists()


def test_odd_requests_are_served(shop, reranker_for, asking):
    reranker = reranker_for("serving.max_candidates=20", "serving.min_candidates=5")
    usual = reranker.rerank(asking(20))

    long = reranker.rerank(asking(candidates=asking(26)["candidates"][::-1]))
    assert long["items"] == usual["items"] + [{"item_id": f"i{n}", "score": None} for n in range(20, 26)]
    twice = reranker.rerank(asking(candidates=[*asking(20)["candidates"], {"item_id": "i0", "upstream_score": -99}]))
    assert twice["items"] == usual["items"]
    strangers = reranker.rerank(
        {"session_id": 7, "ts": asking()["ts"], "candidates": [{"item_id": n} for n in (1, "é")]}
    )
    assert (ids(strangers), strangers["missing_columns"]) == (["1", "é"], ["text_score", "upstream_score"])
    assert reranker.rerank(asking(0))["items"] == []
    assert [count_of(reranker, "unusual_lengths", length=length) for length in ("long", "short")] == [1, 2]

    moment = datetime.fromisoformat(asking()["ts"])
    spelled = [{"Text Score": np.float32(c.pop("text_score")), **c} for c in asking(20)["candidates"]]
    for same in (
        {"ts": moment},
        {"ts": moment.timestamp()},
        {"ts": 1000 * moment.timestamp()},
        {"candidates": spelled},
    ):
        assert reranker.rerank(asking(20, **same))["items"] == usual["items"]
    assert reranker.rerank(json.dumps(asking(20)))["items"] == usual["items"]
    fresher = [candidate | {"rating": 1} for candidate in asking(20)["candidates"]]
    assert reranker.rerank(asking(candidates=fresher))["items"] != usual["items"]

    for fields, message in [
        ({"candidates": [{"item_id": "a"}, {}]}, r"candidates\[1\]\.item_id: Field required"),
        (
            {"candidates": [{"item_id": "a"}, {"item_id": "b", "price": "dear"}]},
            r"candidates\[1\]\.price: 'dear' is not a number",
        ),
        ({"candidates": [{"item_id": "a", "text_score": {"x": 1}}]}, r"candidates\[0\]\.text_score"),
        ({"candidates": [{"item_id": "a", **dict.fromkeys(map(str, range(300)))}]}, "limit is 256"),
        ({"session_id": " "}, "session_id"),
        ({"candidates": [{"item_id": " "}]}, r"candidates\[0\]\.item_id: it is blank"),
        ({"ts": "noon"}, "ts: 'noon' is not a time"),
        ({"ts": datetime(1, 1, 1, tzinfo=UTC).isoformat()}, "from 1970"),
        ({"events": [{"item_id": "a", "event_type": "click", "ts": None}]}, r"events\[0\]\.ts: a time is needed"),
        ({"shown": 0}, "shown"),
    ]:
        with pytest.raises(rankmill.RequestError, match=message):
            reranker.rerank(asking(**fields))


def test_diversity_follows_the_query_type(shop, reranker_for, asking):
    reranker = reranker_for('diversity.by=["brand"]', "diversity.relevance=0.3", "diversity.relevance_by_type.exact=1")
    mixed, exact = (reranker.rerank(asking(60, query_type=kind))["items"] for kind in ("broad", "exact"))
    assert exact == sorted(mixed, key=lambda item: -item["score"])
    brand = brands_of(shop)
    assert (
        len({brand[item["item_id"]] for item in exact[:10]})
        < len({brand[item["item_id"]] for item in mixed[:10]})
        == 10
    )


def test_a_fallback_is_in_upstream_order_keeps_the_rules_and_says_why(shop, reranker_for, asking, monkeypatch):
    (shop.root / "rules.toml").write_text(RULES)
    reranker, brand = reranker_for(), brands_of(shop)
    top = ["i0", "new arrival"]
    for item in (f"i{n}" for n in range(2, 60)):
        top += [item] * (len(top) < 10 and sum(brand.get(other) == brand[item] for other in top) < 2)
    replies = {
        "stale snapshot": reranker.rerank(asking(60, ts=format_time(shop.now + 3 * DAY))),
        "old request": reranker.rerank(asking(60, ts=format_time(shop.now - 9 * DAY))),
    }
    monkeypatch.setattr(Forest, "score", lambda *_: np.full(59, np.nan))
    replies["scoring failed"] = reranker.rerank(asking(60))
    for reason, reply in replies.items():
        assert reply["fallback"].startswith(reason)
        assert (reply["model_version"], {item["score"] for item in reply["items"]}) == (None, {None})
        assert ids(reply)[1] == "new arrival"
        assert "i1" not in ids(reply)
        assert reason == "old request" or ids(reply)[:10] == top  # before the shop opened, no item has a brand
        assert count_of(reranker, "fallbacks", reason=reason) == 1


def test_a_project_with_no_model_serves_and_logs_upstream_order(cli, tmp_path):
    cli("init", tmp_path)
    request = {
        "session_id": "s",
        "candidates": [{"item_id": "a", "upstream_score": 1, "bm25": 3}, {"item_id": "b", "upstream_score": 2}],
    }
    with rankmill.Reranker(tmp_path) as reranker:
        reply = reranker.rerank(request)
        assert set(reranker.health()["problems"]) == {"models", "snapshots"}
    assert (ids(reply), reply["fallback"]) == (["b", "a"], "no champion: none has been loaded")
    logged = pd.read_parquet(tmp_path / "served/exposures").fillna({"bm25": 0})
    assert logged[["item_id", "position", "bm25"]].to_numpy().tolist() == [["b", 1, 0], ["a", 2, 3]]


def test_new_parts_are_swapped_in_under_load_and_broken_ones_are_refused(shop, reranker_for, asking):
    project, rules, reranker, stop = (
        shop.project(),
        shop.root / "rules.toml",
        reranker_for(log=False),
        threading.Event(),
    )
    registry, request, outcomes = Registry(project), asking(), Counter()

    def hammer():
        while not stop.wait(0.002):
            try:
                outcomes[reranker.rerank(request)["fallback"]] += 1
            except Exception as error:
                outcomes[repr(error)] += 1

    def serving(**problems):
        reranker.refresh()
        health, reply = reranker.health(), reranker.rerank(request)
        found = {part: told for part, told in health["problems"].items() if not told.startswith("stale snapshot")}
        assert found.keys() == problems.keys()
        assert all(words in found[part] for part, words in problems.items()), found
        return reply["model_version"], reply["snapshot"], "i1" not in ids(reply)

    def artifact(number, name):
        return Path(
            registry.client.get_model_version("rankmill", number).source.removeprefix("file://"), "artifacts", name
        )

    thread = threading.Thread(target=hammer)
    thread.start()
    try:
        rules.write_text(RULES)
        assert serving() == (1, 1, True)
        for broken, words in [
            ("[[cap]]\nby = 'brand'", "cap 1 at_most"),
            ("[[cap]]\nby = 'brnad'\nat_most = 1", "no list has a column brnad"),
            ("[[block]]\nitems = 'i2'\nwhen = { tier = 'budget' }", "block 1: no list has a column tier"),
            ("[[decay]]\nby = 'title'\nhalf_life = '1d'", "decay 1: it needs numbers"),
        ]:
            rules.write_text(broken)
            assert serving(rules=words) == (1, 1, True)
        with pytest.raises(ConfigError, match="decay 1"):
            reranker_for()
        rules.unlink()
        assert serving(rules="does not exist") == (1, 1, True)
        rules.write_text("")
        assert serving() == (1, 1, False)

        for _ in range(2):
            number = register_by(project, "rating", np.linspace(1, 5, 40))
        artifact(3, "trees.txt").write_bytes(
            artifact(3, "trees.txt").read_bytes().replace(b"leaf_value=", b"leaf_value=1", 1)
        )
        registry.client.set_registered_model_alias("rankmill", "champion", "2")
        assert serving() == (2, 1, False)
        registry.client.set_registered_model_alias("rankmill", "champion", str(number))
        assert serving(models="not as it was registered") == (2, 1, False)

        shop.advance()
        assert shop("publish")["snapshot"] == 2
        old, new = ({p for paths in snapshots.read(project, n).segments.values() for p in paths} for n in (1, 2))
        segment = Path(project.stored(max(new - old, key=lambda path: Path(project.stored(path)).stat().st_size)))
        whole = segment.read_bytes()
        middle = len(whole) // 2
        for damaged in (whole[:middle], whole[:middle] + b"\x55" * 64 + whole[middle + 64 :]):
            segment.write_bytes(damaged)
            assert serving(models="version 3", snapshots=segment.name) == (2, 1, False)
        segment.unlink()
        segment.write_bytes(whole)
        assert serving(models="version 3") == (2, 2, False)
        Path(project.stored("snapshots/00000003.json")).write_text("{")
        shop("promote", 1)
        assert serving(snapshots="00000003.json") == (1, 2, False)
        assert reranker_for().health()["snapshot"] == 2
    finally:
        stop.set()
        thread.join()
    assert list(outcomes) == [None]
    assert outcomes[None] > 100


def test_the_log_is_kept_until_it_can_be_written(shop, reranker_for, asking):
    (shop.root / "served").write_text("a file in the folder's place")
    reranker = reranker_for()
    reranker.rerank(asking(shown=10, note="first"))
    reranker.rerank(asking(log=False))
    reranker.rerank(asking(5, other={"not": "kept"}))
    reranker.flush()
    assert "cannot be written" in reranker.health()["problems"]["log"]
    (shop.root / "served").unlink()
    reranker.close()
    logged = ds.dataset(shop.root / "served/exposures").to_table().to_pandas()
    assert (len(logged), logged["shown"].sum(), logged["position"].count(), logged["note"].count()) == (35, 15, 15, 30)


def test_models_and_indexes_from_before_checksums_are_served(shop, reranker_for, asking):
    expected, project = reranker_for(log=False).rerank(asking(request_id="r")), shop.project()
    (card,) = shop.root.glob(".rankmill/artifacts/**/card.json")
    card.write_text(
        json.dumps({k: v for k, v in json.loads(card.read_text()).items() if k not in ("checksums", "network")})
    )
    for url in snapshots.in_use(project):
        segment = files.read_arrow(url).drop_columns("checksum")
        assert len(Segment.verified(segment).keys.hashes) == len(segment["hashes"][0])
        files.write_arrow(url, segment)
    assert reranker_for(log=False).rerank(asking(request_id="r")) == expected
