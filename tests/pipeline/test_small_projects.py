import pandas as pd
import pytest

from rankmill.simulator import Shop
from rankmill.steps.demo import demo
from rankmill.steps.scaffold import template_files, write_project
from rankmill.times import MINUTE
from support.projects import Sandbox, at, event, shown

DAY_ONE = ["--from", "2026-03-01", "--to", "2026-03-02"]


@pytest.fixture
def feed(tmp_path):
    """No query, no user, no items: 300 lists with a click on A at the top, and 100 with a click on B below it."""
    times = [at("08:00") + number * MINUTE for number in range(400)]
    exposures = [row for n, ts in enumerate(times) for row in shown(f"s{n}", "AB", ts)]
    events = [event(f"s{n}", "AAAB"[n % 4], ts + 1) for n, ts in enumerate(times)]
    definitions = 'from rankmill import features as f\nFEATURES = {"item": f.category("item_id")}'
    write_project(tmp_path, template_files() | {"feature_defs/shop.py": definitions})
    return Sandbox(tmp_path, exposures=exposures, events=events).root


@pytest.mark.parametrize(("curve", "best"), [("[0.9, 0.1]", "B"), ("[1, 1]", "A")])
def test_the_curve_decides_which_item_wins(feed, cli, curve, best):
    reply = cli("daily", "--project", feed, "--set", f"debias.curve={curve}")
    assert (reply["outcome"], reply["lists"], reply["rows"]) == ("promoted", 400, 800), reply["reason"]
    cli("score", *DAY_ONE, "--out", feed / "scores.parquet", "--project", feed)
    scores = pd.read_parquet(feed / "scores.parquet").groupby("item_id").score.mean()
    assert scores[best] > scores.drop(best).max()


def test_logs_that_cannot_tell_position_from_relevance_say_so(feed, cli):
    reply = cli("daily", "--project", feed)
    assert reply["outcome"] == "promoted"
    assert any("cannot tell position from relevance" in note for note in reply["notes"])
    cli("dataset", *DAY_ONE, "--out", feed / "rows.parquet", "--project", feed)
    assert set(pd.read_parquet(feed / "rows.parquet").propensity) == {1}


def test_a_list_trains_only_once_its_click_window_has_closed(feed, cli):
    assert cli("daily", "--at", "2026-03-01T08:29", "--project", feed)["outcome"] == "blocked"
    reply = cli("daily", "--at", "2026-03-01T08:34", "--project", feed)
    assert (reply["outcome"], reply["lists"]) == ("promoted", 5)


def test_a_dataset_before_any_model_and_of_an_empty_range(feed, cli):
    out = feed / "rows.parquet"
    assert cli("dataset", *DAY_ONE, "--out", out, "--project", feed)["rows"] == 800
    rows = pd.read_parquet(out)
    assert rows.propensity.isna().all()
    assert (rows.label.sum(), rows.item.tolist()[:2]) == (400, ["A", "B"])
    assert cli("dataset", "--from", "2020-01-01", "--to", "2020-01-02", "--out", out, "--project", feed)["rows"] == 0
    assert list(pd.read_parquet(out).columns) == list(rows.columns)


def test_the_demo_beats_the_logged_order_and_an_uncorrected_model(tmp_path):
    shown = demo(tmp_path, ["model.trees=60"], Shop(lists_per_day=3_000, items=500, queries=60, users=1_000))
    assert [run.kind for run in shown.runs if run.version] == ["daily", "hourly", "hourly", "hourly"]
    assert shown.ndcg["logged_order"] < shown.ndcg["uncorrected_model"] < shown.ndcg["rankmill"] < 1
