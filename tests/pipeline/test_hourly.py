import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rankmill.models.ranker import Ranker
from rankmill.models.scorer import TreeScorer, encode
from rankmill.registry import Registry
from rankmill.times import HOUR, format_time

# Whether an append happens to win on a small holdout is not what most of these tests are about.
LENIENT = ("promotion.confidence=1", "promotion.max_ndcg_drop=1", "promotion.max_order_value_drop=1")


def booster(ranker):
    return TreeScorer(ranker.model_text).booster


def ranker(shop, number):
    registry = Registry(shop.project())
    return registry.load(registry.get(number), Ranker.load)


def test_appends_chain_and_start_again_from_the_base_at_the_budget(shop):
    base_trees = booster(ranker(shop, 1)).num_trees()
    settings = (*LENIENT, f"model.trees={base_trees}", f"model.tree_budget={base_trees + 12}")
    replies = []
    for _ in range(3):
        shop.advance()
        replies.append(shop.run("hourly", *settings))
    assert [(r["outcome"], r["version"], r["parent"]) for r in replies] == [
        ("promoted", 2, 1),
        ("promoted", 3, 2),
        ("promoted", 4, 1),
    ]
    assert [r["trees"] for r in replies] == [booster(ranker(shop, n)).num_trees() for n in (2, 3, 4)]
    assert [r["trees"] - base_trees for r in replies] == [6, 12, 6]
    assert replies[2]["lists"] >= replies[1]["lists"]
    again = shop.run("hourly", *settings)
    assert (again["outcome"], shop("status")["champion"], len(shop("status")["versions"])) == ("skipped", 4, 4)


def test_an_hour_that_lacks_a_category_leaves_the_parents_scores_as_they_were(shop):
    parent = ranker(shop, 1)
    absent = parent.card.inputs["category"][0]
    items = pd.read_parquet(shop.root / "logs/items")
    shop.advance(2)
    shop.advance(2)
    for path in sorted(shop.root.glob("logs/exposures/*"))[-2:]:
        rows = pd.read_parquet(path)
        rows[~rows.item_id.isin(items.item_id[items.category == absent])].to_parquet(path)
    for path in (shop.root / "expectations").iterdir():  # the gates would rightly object to such hours
        path.unlink()
    assert shop.run("hourly", *LENIENT)["version"] == 2

    out = shop.root / "rows.parquet"
    shop("dataset", "--from", format_time(shop.now - 8 * HOUR), "--to", format_time(shop.now), "--out", out)
    rows, child = pq.read_table(out), ranker(shop, 2)
    assert absent in rows["category"].to_pylist()
    assert child.card == parent.card
    count = booster(parent).num_trees()
    by_old_trees = booster(child).predict(encode(rows, child.card.inputs), num_iteration=count)
    assert np.array_equal(by_old_trees, parent.score(rows))
    assert not np.array_equal(child.score(rows), by_old_trees)


def test_a_four_row_hour_is_skipped_with_the_reason(shop):
    path = shop.advance()["exposures"]
    pq.write_table(pq.read_table(path).slice(0, 4), path)
    reply = shop.run("hourly")
    assert (reply["outcome"], reply["version"], reply["exit_code"]) == ("skipped", None, 0)
    assert "has 1 lists" in reply["reason"]


def test_an_hour_of_inverted_clicks_keeps_the_champion(shop):
    new = shop.advance()
    truth = pd.read_parquet(shop.root / "truth/relevance")
    truth = truth[truth.ts >= pd.Timestamp(shop.now - HOUR, unit="us", tz="UTC")]
    worst = truth[truth.position <= 8].sort_values("relevance").groupby(["session_id", "query"]).head(1)
    clicks = worst[["session_id", "item_id", "ts"]].assign(event_type="click")
    pq.write_table(pa.Table.from_pandas(clicks, preserve_index=False), new["events"])
    assert shop.run("hourly")["outcome"] in ("blocked", "rejected")
    for path in (shop.root / "expectations").iterdir():
        path.unlink()
    ungated = shop.run("hourly", *LENIENT)
    assert ungated["outcome"] == "rejected"
    assert "contradict the champion" in ungated["reason"]
    assert shop("status")["champion"] == 1


def test_an_append_keeps_its_parents_features_and_needs_a_champion(shop):
    shop.advance()
    assert "no champion" in shop.run("hourly", "model.name=another")["reason"]
    (shop.root / "feature_defs/shop.py").write_text(
        'from rankmill import features as f\nFEATURES = {"n": f.list_length()}'
    )
    reply = shop.run("hourly", *LENIENT)
    assert reply["outcome"] == "promoted"
    assert ranker(shop, 2).card.fingerprints == ranker(shop, 1).card.fingerprints
    assert any("feature_defs/ has changed" in note for note in reply["notes"])
