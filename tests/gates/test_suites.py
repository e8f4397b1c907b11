"""Suites that users write, and what a run leaves of their results."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gates.logs import MONDAY, each_day, failed, gated, logs_at, project, write_suite
from rankmill.config.gates import GateSettings
from rankmill.errors import ConfigError
from rankmill.quality.gates import SUBJECTS, Summary
from rankmill.quality.validate import validate_rows, validate_summary
from rankmill.steps import gating
from rankmill.times import DAY, HOUR, format_time

AT = MONDAY + 3 * DAY
MANUAL = (Path(__file__).parents[2] / "docs/gates.md").read_text(encoding="utf-8")


@pytest.fixture
def sandbox(tmp_path):
    return project(tmp_path, logs_at(each_day(range(3), 300)))


def between(column, **kwargs):
    return "column_values_to_be_between", {"column": column, **kwargs}


def suite_of(kind, kwargs):
    return {"expectations": [{"type": f"expect_{kind}", "kwargs": kwargs}]}


@pytest.mark.parametrize("batch_rows", [gating.BATCH_ROWS, 3000])
def test_fifty_checks_take_as_many_spark_jobs_as_five(sandbox, monkeypatch, batch_rows):
    monkeypatch.setattr(gating, "BATCH_ROWS", batch_rows)
    gated(sandbox.project, "daily", AT)  # so that ingest and build have nothing left to do
    tracker, jobs = sandbox.cluster.context.statusTracker(), {}
    subjects = {"exposures": "quality", "events": "item_id", "log_health": "lists", "training_set": "quality"}
    for each in (1, 10):
        for name, column in (subjects | {"feature_health": "feature"}).items():
            checks = [("column_values_to_not_be_null", {"column": column, "mostly": n / 100}) for n in range(each)]
            write_suite(sandbox.root, name, *checks)
        before = max(tracker.getJobIdsForGroup())
        run = gated(sandbox.project, "daily", AT)
        assert (run.outcome, sum(gate.suite != "built_in" for gate in run.gates)) == (None, 5 * each)
        jobs[each] = max(tracker.getJobIdsForGroup()) - before
    assert jobs[1] == jobs[10] >= (4 if batch_rows > 3000 else 6)


def test_a_blocked_run_leaves_data_docs_where_it_says_and_a_warning_blocks_nothing(cli, tmp_path):
    markup = "<script>alert(1)</script>"
    sandbox = project(tmp_path, logs_at(each_day(range(3), 300), shelf=lambda ts, _: [markup] * len(ts)))
    check = "column_values_to_be_in_set", {"column": "shelf", "value_set": ["<b>top</b>"]}
    write_suite(tmp_path, "exposures", (*check, {"description": "An unknown shelf."}))

    reply = cli("daily", "--project", tmp_path, "--at", format_time(AT))

    assert (reply["outcome"], reply["exit_code"], reply["version"]) == ("blocked", 3, None)
    assert reply["reason"].startswith("An unknown shelf. exposures: shelf has 7,200 unexpected of 7,200")
    page = Path(reply["reason"].rpartition("Data Docs: ")[2])
    html = page.read_text(encoding="utf-8")
    assert "values must belong to this set: &lt;b&gt;top" in html
    assert "&lt;script&gt;alert(1)" in html
    assert not re.search(r"<script|<b>top|https?:|src=|href=", html)
    results = json.loads(page.with_name("results.json").read_text())["gates"]
    assert [gate["result"]["result"]["unexpected_count"] for gate in results if not gate["passed"]] == [7200]
    assert pq.read_table(page.with_name("log_health.parquet"))["lists"][0].as_py() == 300

    write_suite(tmp_path, "exposures", (*check, {"severity": "warning"}))
    warned = gated(sandbox.project, "daily", AT)
    assert (warned.outcome, "shelf" in failed(warned.gates)) == (None, True)


def test_the_manuals_suite_and_settings_work(sandbox):
    (sandbox.root / "expectations/exposures.json").write_text(re.search(r"```json\n(.*?)```", MANUAL, re.S)[1])
    with (sandbox.root / "rankmill.toml").open("a") as settings:
        settings.write(re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1])
    sandbox.add(**logs_at(np.array([AT - HOUR]), text_score=lambda ts, quality: quality - 5))
    run = gated(sandbox.project, "daily", AT)
    assert run.outcome == "blocked"
    assert {"expect_table_columns_to_match_set", "text_score"} <= set(failed(run.gates))
    assert len(run.left_out) == 1


def test_the_manual_explains_each_default_measure(sandbox):
    for path in (sandbox.root / "expectations").glob("*_health.json"):
        named = {expectation["kwargs"]["column"] for expectation in json.loads(path.read_text())["expectations"]}
        assert [column for column in named if f"`{column}`" not in MANUAL] == []
    assert all(f"`{subject}.json`" in MANUAL for subject in SUBJECTS)


def test_later_records_change_no_gate(tmp_path):
    sandbox = project(tmp_path, logs_at(each_day(range(3), 1000)))
    at = AT - 5 * HOUR
    before = gated(sandbox.project, "daily", at)
    late = logs_at(each_day([2], 2000, 0, 23 * HOUR), lambda quality: 1)
    late["exposures"] = late["exposures"].set_column(2, "position", [late["exposures"]["position"].to_numpy() - 1])
    sandbox.add(**{log: rows.append_column("available_at", [np.full(len(rows), at)]) for log, rows in late.items()})
    after = gated(sandbox.project, "daily", at)
    assert (after.outcome, after.gates, after.card.profile) == (None, before.gates, before.card.profile)
    assert gated(sandbox.project, "daily", at + 1).outcome == "blocked"


@pytest.mark.parametrize(
    ("check", "values", "says"),
    [
        (("column_values_to_not_be_null", {"column": "x"}), [], "has no values"),
        (("column_values_to_not_be_null", {"column": "x"}), [1.0, np.nan], "1 unexpected of 2"),
        (between("x", min_value=0), [None, None], "has no values"),
        (between("y", min_value=0), [1.0], "could not be checked"),
    ],
)
def test_what_cannot_be_checked_does_not_pass(check, values, says):
    [(gate, result)] = validate_rows("events", suite_of(*check), pa.table({"x": pa.array(values, pa.float64())}))
    assert not gate.passed
    assert says in gate.message
    from rankmill.quality.data_docs import expectation_rows

    assert expectation_rows(result)


def test_every_earlier_period_that_fails_is_left_out_however_many():
    ends = 1000 - np.arange(600)
    about = {
        "subject": ends.astype(str),
        "period": ["hour"] * 600,
        "start": ends - 1,
        "end": ends,
        "fresh": ends == 1000,
    }
    summary = Summary(pa.table(about | {"x": (ends % 2).astype(float)}), lambda column, row: "")
    checked, left_out = validate_summary("log_health", suite_of(*between("x", max_value=0)), summary)
    assert [(gate.passed, gate.blocking) for gate, _ in checked] == [(True, True), (False, False)]
    assert left_out == [(end - 1, end) for end in range(401, 1000, 2)]


def test_a_mistake_in_a_suite_is_named(sandbox):
    write_suite(sandbox.root, "events", between("ts", minimum=3))
    with pytest.raises(ConfigError, match=r"expectations/events.json: expectation 1 \(expect_column_values_to_be_b"):
        gated(sandbox.project, "daily", AT)
    write_suite(sandbox.root, "exposure")
    with pytest.raises(ConfigError, match=r"exposure\.json would never run"):
        gated(sandbox.project, "daily", AT)


@pytest.mark.parametrize("wrong", [{"new_normal_from": "soon"}, {"leave_out": [["2026-03-02", "2026-03-01"]]}])
def test_gate_settings_need_real_times_in_order(wrong):
    with pytest.raises(ValueError, match=r"not an ISO 8601 time|must be before"):
        GateSettings(**wrong)
