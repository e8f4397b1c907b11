import shutil

import pytest

from rankmill.flow import STEPS
from rankmill.registry import Registry
from rankmill.steps.pipeline import run_step
from rankmill.steps.run import Workspace
from rankmill.times import HOUR, format_time

LENIENT = ("promotion.confidence=1", "promotion.max_ndcg_drop=1", "promotion.max_order_value_drop=1")


@pytest.fixture
def begin(shop):
    """Takes a run as far as registering its model, and gives the function that finishes it."""

    def begun(kind):
        space, at = Workspace(shop.project(*LENIENT)), shop.now
        names = [step.name for step in STEPS]
        for name in names[: names.index("promote")]:
            run_step(space, name, f"{kind} {at}", kind, at)
        return lambda: run_step(space, "promote", f"{kind} {at}", kind, at)

    return begun


def test_an_append_is_refused_once_its_parent_is_no_longer_champion(shop, begin):
    shop.advance()
    finish_append = begin("hourly")
    assert shop.run("daily", *LENIENT)["outcome"] == "promoted"
    run = finish_append()
    assert (run.outcome, run.version, shop("status")["champion"]) == ("rejected", 2, 3)
    assert "began under version 1, and version 3 is champion now" in run.reason


def test_a_daily_model_replaces_an_append_promoted_meanwhile_but_not_a_later_cutoff(shop, begin):
    shop.advance()
    finish_daily = begin("daily")
    assert shop.run("hourly", *LENIENT)["outcome"] == "promoted"
    assert finish_daily().outcome == "promoted"
    older = shop("daily", "--at", format_time(shop.now - 3 * HOUR), settings=LENIENT)
    assert (older["outcome"], shop("status")["champion"]) == ("rejected", 2)
    assert "later cutoff" in older["reason"]


def test_review_waits_for_promote_and_rollback_is_not_undone(shop, begin):
    shop.advance()
    waiting = shop.run("hourly", *LENIENT, "promotion.policy=review")
    assert (waiting["outcome"], shop("status")["champion"]) == ("awaiting_review", 1)
    assert "none to go back to" in shop("rollback")["error"]
    assert "no version 9" in shop("promote", 9)["error"]
    assert shop("promote", 2)["champion"] == 2
    shop.advance()
    finish_descendant = begin("hourly")
    assert shop("rollback") == {"champion": 1, "rolled_back": 2, "exit_code": 0}
    assert finish_descendant().outcome == "rejected"
    assert "was rolled back" in shop("hourly", "--at", format_time(shop.now - HOUR), settings=LENIENT)["reason"]
    later = shop.run("hourly", *LENIENT)
    assert (later["outcome"], later["parent"]) == ("promoted", 1)


def test_an_alias_moved_in_mlflow_is_respected(shop, begin):
    shop.advance()
    shop.run("hourly", *LENIENT)
    shop.advance()
    finish_daily = begin("daily")
    Registry(shop.project()).client.set_registered_model_alias("rankmill", "champion", "1")
    assert finish_daily().outcome == "awaiting_review"
    assert shop.run("hourly", *LENIENT)["parent"] == 1
    assert shop("rollback")["champion"] == 1


def test_a_promotion_that_was_cut_short_is_finished_by_the_next_run(shop, begin):
    shop.advance()
    begin("hourly")
    Registry(shop.project()).client.set_registered_model_alias("rankmill", "champion", "2")
    assert shop.run("hourly", *LENIENT)["outcome"] == "skipped"
    assert [version["status"] for version in shop("status")["versions"]] == ["promoted", "promoted"]


def test_a_missing_artifact_is_a_clear_error_and_the_alias_stays(shop):
    shop.advance()
    shop.run("hourly", *LENIENT, "promotion.policy=review")
    registry = Registry(shop.project())
    for number in (2, 1):
        shutil.rmtree(registry.client.get_run(registry.get(number).run_id).info.artifact_uri.removeprefix("file://"))
        reply = shop("promote", 2) if number == 2 else shop.run("hourly")
        assert reply["exit_code"] == 2
        assert f"the files of rankmill version {number} cannot be read" in reply["error"]
    assert shop("status")["champion"] == 1
