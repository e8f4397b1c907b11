"""What the DAGs rely on: backfills, the waits, the answer to a review, and which faults are retried."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from rankmill import retraining
from rankmill.cli import main
from rankmill.project import Project
from rankmill.times import DAY, HOUR, format_time
from support.servers import free_port


def test_three_overlapping_backfills_beside_an_append_lose_nothing(shop, tmp_path):
    def days(first, last):
        return ["--from", format_time(shop.shop.opens + first * DAY), "--to", format_time(shop.shop.opens + last * DAY)]

    def dataset(name, *settings):
        shop("dataset", *days(0, 4), "--out", tmp_path / name, settings=settings)
        rows = pd.read_parquet(tmp_path / name).drop(columns="propensity")
        return rows.sort_values(["list_id", "position"], ignore_index=True)

    shop.advance()
    command = [sys.executable, "-m", "rankmill", "backfill", "--json", "--project", shop.root, "--set=model.trees=5"]
    ranges = [days(0, 2), days(1, 4), [*days(1, 3), "--train"]]
    backfills = [subprocess.Popen([*command, *given], stdout=subprocess.PIPE) for given in ranges]
    append = shop.run("hourly")
    replies = [json.loads(backfill.communicate()[0]) for backfill in backfills]

    assert [backfill.returncode for backfill in backfills] == [0, 0, 0]
    assert [reply["days"] for reply in replies] == [2, 3, 2]
    assert [(run["outcome"], run["cutoff"]) for run in replies[2]["runs"]] == [
        ("as_of", days(0, n)[-1]) for n in (2, 3)
    ]
    status = shop("status")
    assert len(status["versions"]) == 4
    assert status["champion"] == (append["version"] if append["outcome"] == "promoted" else 1)
    assert all(log["rows"] == log["kept"] + log["duplicates"] + log["quarantined"] for log in status["logs"].values())
    pd.testing.assert_frame_equal(dataset("raced"), dataset("undisturbed", f"store.url={tmp_path / 'store'}"))


def test_logs_have_arrived_once_both_reach_the_cutoff(shop):
    cutoff = ("--at", format_time(shop.now + HOUR))
    assert not shop("arrived", *cutoff)["arrived"]
    events = shop.advance()["events"]
    held_back = events.rename(shop.root / "held back")
    assert not shop("arrived", *cutoff)["arrived"]
    held_back.rename(events)
    assert shop("arrived", *cutoff)["arrived"]


def test_appends_wait_for_a_live_daily_run_and_not_for_a_dead_one(cli, tmp_path):
    cli("init", tmp_path)
    project = Project.load(tmp_path)
    script = "import sys; from rankmill import project, retraining\n"
    script += "with retraining.announced(project.Project.load(sys.argv[1])): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        assert retraining.under_way(project, lambda _: False)
        run.kill()
    assert not retraining.under_way(project, lambda _: True)

    retraining.announce(project, "manual/1")
    assert retraining.under_way(project, {"manual/1": True}.get)
    assert not retraining.under_way(project, {"manual/1": False}.get)

    retraining.announce(project, "stuck in a paused DAG")
    (mark,) = tmp_path.glob(".rankmill/locks/retraining/*.airflow")
    os.utime(mark, (0, 0))
    assert not retraining.under_way(project, lambda _: True)


def test_a_late_answer_changes_nothing(shop):
    shop.advance()
    lenient = ["promotion.policy=review", "promotion.confidence=1", "promotion.max_ndcg_drop=1"]
    assert shop.run("hourly", *lenient)["outcome"] == "awaiting_review"
    assert shop("review", 2, "reject")["status"] == "rejected"
    assert shop("review", 2, "approve")["status"] == "rejected"
    assert shop("status")["champion"] == 1
    assert shop("review", 1, "reject")["status"] == "promoted"


@pytest.mark.parametrize(
    ("arguments", "may_pass"),
    [
        (["status", "--set=mlflow.tracking_uri=http://127.0.0.1:{port}"], True),
        (["status", "--set=model.tres=3"], False),
        (["promote", "1"], False),
        (["step", "train", "--kind=daily", "--run-id=never begun"], False),
    ],
)
def test_only_a_fault_that_may_pass_is_retried(cli, tmp_path, monkeypatch, arguments, may_pass):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    cli("init", tmp_path)
    given = [word.format(port=free_port()) for word in arguments]
    assert main([*given, f"--project={tmp_path}", f"--reply-to={tmp_path / 'reply'}"]) == 2
    reply = json.loads((tmp_path / "reply").read_text())
    assert (reply["failed"], reply["may_pass"]) == (True, may_pass)
