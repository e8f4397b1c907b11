"""Both DAGs run under a real scheduler in test_up.py."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from rankmill.flow import STEPS
from rankmill.times import DAY, format_time

DAY_1, DAY_2 = "2026-03-01T00:00:00Z", "2026-03-02T00:00:00Z"
THE_FIRST = {"data_interval_start": DAY_1, "data_interval_end": DAY_2}
RUNS = {
    "scheduled": {"run_type": "scheduled", "logical_date": DAY_1, "run_id": "{{ 1 / 0 }} --as-of", **THE_FIRST},
    "backfill": {"run_type": "backfill", "logical_date": DAY_1, **THE_FIRST},
    "manual": {"run_type": "manual", "logical_date": "2026-03-02T20:50:00+05:30", **THE_FIRST},
    "own_interval": {"run_type": "manual", "logical_date": "2026-03-09T15:20:00Z", **THE_FIRST},
    "dateless": {
        "run_type": "manual",
        "answer": {"chosen_options": ["Approve"], "responded_by_user": {"name": "admin"}},
    },
}


@pytest.fixture
def in_airflow(airflow_environment, tmp_path):
    def run(projects, action, runs, **environment):
        (tmp_path / "dags").mkdir(exist_ok=True)
        for project in projects:
            (tmp_path / "dags" / project.name).symlink_to(project / "dags")
        script, out = Path(__file__).with_name("in_airflow.py"), tmp_path / "found.json"
        subprocess.run(
            [sys.executable, script, out, action, json.dumps(runs)], env=airflow_environment | environment, check=True
        )
        return json.loads(out.read_text())

    return run


@pytest.fixture
def webhook():
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posted
        server.shutdown()


def test_two_projects_dags_parse_and_render_without_the_heavy_libraries(cli, in_airflow, tmp_path):
    search, feed = tmp_path / "search", tmp_path / "my feed"
    for project in (search, feed):
        cli("init", project)
    settings = feed / "rankmill.toml"
    settings.write_text(settings.read_text().replace('policy = "auto"', 'policy = "canary"'))
    dags = in_airflow([search, feed], "describe", RUNS)

    roles = ("daily", "hourly", "review", "retention")
    assert set(dags) == {f"{name}_{role}" for name in ("search", "my_feed") for role in roles}
    for dag_id, dag in dags.items():
        assert dag["doc"]
        assert all(task["doc"] and task["times_out"] for task in dag["tasks"].values())
        assert {task["project"] for task in dag["tasks"].values()} - {False} == {
            str(search if "search" in dag_id else feed)
        }
    for kind in ("daily", "hourly"):
        assert dags[f"search_{kind}"]["timetable"] == "CronDataIntervalTimetable"
        assert all(dags[f"search_{kind}"]["tasks"][step.name]["spark"] == step.uses_spark for step in STEPS)

    daily = dags["search_daily"]["tasks"]
    assert dags["my_feed_daily"]["tasks"].keys() - daily.keys() == {"canary"}
    assert dags["my_feed_hourly"]["tasks"]["canary"]["arguments"]["dateless"][:2] == ["step", "canary"]
    for step in STEPS:
        step_of = ["step", step.name, "--run-id=search_daily/r", "--kind=daily"]
        assert daily[step.name]["arguments"] == {
            "scheduled": [*step_of[:2], "--run-id=search_daily/{{ 1 / 0 }} --as-of", "--kind=daily", f"--at={DAY_2}"],
            "backfill": [*step_of, "--as-of", f"--at={DAY_2}"],
            "manual": [*step_of, "--at=2026-03-02T15:00:00Z"],
            "own_interval": [*step_of, f"--at={DAY_2}"],
            "dateless": step_of,
        }
    assert daily["rebuild"]["arguments"]["backfill"] == ["backfill", f"--from={DAY_1}", f"--to={DAY_2}"]
    answers = dags["search_review"]["tasks"]["apply_answer"]["arguments"]
    assert answers["dateless"] == ["review", "7", "approve", "--why=Approved by admin in Airflow."]
    assert answers["manual"] == ["review", "7", "reject", "--why=Nobody reviewed it within 3d."]


def test_a_failed_gate_is_not_retried_and_its_message_reaches_the_hook(shop, in_airflow, webhook):
    url, posted = webhook
    (run,) = in_airflow(
        [shop.root], "test", [["shop_daily", format_time(shop.now + 3 * DAY)]], RANKMILL_WEBHOOK_URL=url
    )
    assert run["state"] == "failed"
    assert run["tasks"]["check_logs"] == ["failed", 1]
    assert run["tasks"]["train"][0] == "upstream_failed"
    (alert,) = posted
    assert "shop_daily.check_logs failed" in alert["text"]
    assert "Blocked: " in alert["text"]
    assert "exposures" in alert["text"]
    assert len(shop("status")["versions"]) == 1
