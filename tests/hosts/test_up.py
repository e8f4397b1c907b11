import json
import socket
import sys
import time
from contextlib import suppress
from dataclasses import asdict, replace

import httpx
import psutil
import pyarrow.dataset as ds
import pytest

from rankmill.errors import ServiceError
from rankmill.flow import STEPS
from rankmill.services import shop_feed, supervisor
from rankmill.simulator import Shop, simulate
from rankmill.steps.demo import SHOP_FILE
from rankmill.times import DAY, HOUR, format_time, parse_time
from support import servers

QUICK = ["model.trees=30", "model.append_trees=6", "airflow.log_delay=0s"]


def demo_project(cli, root, shop, until):
    cli("init", root)
    simulate(shop, root / "logs", root / "truth", shop.opens, until)
    (root / SHOP_FILE).write_text(json.dumps(asdict(shop)))


def listening(processes, program=""):
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            links = process.net_connections("tcp") if program in process.name() else []
            found |= {link.laddr.ip for link in links if link.status == psutil.CONN_LISTEN}
    return {address.removeprefix("::ffff:") for address in found}


def running(processes):
    return [process for process in processes if supervisor._is_alive(process)]


def test_on_sqlite_the_schedule_trains_on_fresh_demo_logs(cli, tmp_path):
    midnight, root = time.time_ns() // 1000 // DAY * DAY, tmp_path / "demo"
    shop = Shop(opens=midnight - 3 * DAY, lists_per_day=4_000, items=400, queries=40, users=1_500)
    demo_project(cli, root, shop, midnight - 3 * HOUR)
    # Few people shop at night, and the test may run then.
    with servers.up(root, settings=[*QUICK, "airflow.log_gap=1h"]) as up:
        airflow = up.airflow
        dags = {dag["dag_id"] for dag in airflow("GET", "dags")["dags"]}
        assert dags == {"demo_daily", "demo_hourly", "demo_review", "demo_retention"}
        assert httpx.get(f"{up.facts['airflow']}/api/v2/dags", trust_env=False).status_code == 401
        assert (root / ".rankmill/airflow/passwords.json").stat().st_mode & 0o077 == 0
        assert "already running" in cli("up", "--project", root)["error"]

        # Spark's own ports count too.
        servers.eventually(lambda: listening(up.processes(), "java"))
        assert listening(up.processes()) == {"127.0.0.1"}

        daily = airflow.ended("demo_daily", "scheduled")
        assert daily["state"] == "success", daily["note"]
        assert daily["note"].startswith("Version 1. Promoted: ")
        assert parse_time(daily["data_interval_end"]) - parse_time(daily["data_interval_start"]) == DAY
        model = httpx.get(f"{up.facts['mlflow']}/api/2.0/mlflow/registered-models/get?name=rankmill", trust_env=False)
        assert model.json()["registered_model"]["aliases"] == [{"alias": "champion", "version": "1"}]

        began = servers.eventually(lambda: airflow.tasks(airflow.runs("demo_hourly")[0])["ingest"]["start_date"])
        assert parse_time(began) > parse_time(airflow.tasks(daily)["promote"]["end_date"])
        assert airflow.ended("demo_retention", "scheduled")["state"] == "success"

        started = up.processes()
        assert up.interrupt() == 0
        assert running(started) == []


@pytest.mark.skipif(not servers.postgres_programs(), reason="PostgreSQL is not installed: apt-get install postgresql")
def test_on_postgresql_an_append_waits_for_approval_beside_a_backfill(shop):
    with servers.postgres("rankmill", "s3cret", ["airflow", "mlflow"]) as port:
        server = f"postgresql://rankmill:s3cret@127.0.0.1:{port}"
        registry = f"mlflow.tracking_uri={server}/mlflow"
        assert shop.run("daily", registry)["outcome"] == "promoted"
        shop.advance()
        review = ["promotion.policy=review", "promotion.confidence=1", "promotion.max_ndcg_drop=1"]
        options = ["--no-schedule", f"--database={server}/airflow"]
        with servers.up(shop.root, *options, settings=[*QUICK, registry, *review]) as up:
            airflow = up.airflow
            assert not (shop.root / ".rankmill/airflow/airflow.db").exists()
            (scheduler,) = (p for p in psutil.Process(up.process.pid).children() if "scheduler" in str(p.cmdline()))
            workers = scheduler.children(recursive=True)
            scheduler.kill()
            servers.eventually(lambda: "Airflow scheduler died (signal 9)" in up.errors.read_text())

            day = format_time(shop.shop.opens + DAY)
            airflow("POST", "backfills", dag_id="shop_daily", from_date=day, to_date=day)
            airflow("POST", "dags/shop_hourly/dagRuns", logical_date=format_time(shop.now))
            hourly = airflow.ended("shop_hourly", "manual")
            assert hourly["state"] == "success", hourly["note"]
            assert {airflow.tasks(hourly)[step.name]["state"] for step in STEPS} == {"success"}
            assert "awaiting review" in hourly["note"]
            assert running(workers) == []

            backfill = airflow.ended("shop_daily", "backfill")
            assert backfill["state"] == "success"
            assert "Rebuilt 1 day" in backfill["note"]
            assert {airflow.tasks(backfill)[step.name]["state"] for step in STEPS} == {"skipped"}
            assert shop("status", settings=[registry])["champion"] == 1

            requests = "dags/shop_review/dagRuns/version_2/hitlDetails"
            (request,) = servers.eventually(lambda: airflow("GET", requests)["hitl_details"])
            assert f"({up.facts['mlflow']}/#/experiments/" in request["body"]
            servers.eventually(lambda: airflow.tasks(airflow.runs("shop_review")[0])["approval"]["state"] != "running")
            answer = "dags/shop_review/dagRuns/version_2/taskInstances/approval/-1/hitlDetails"
            airflow("PATCH", answer, chosen_options=["Approve"])
            assert airflow.ended("shop_review", "operator_triggered")["state"] == "success"
            assert "s3cret" not in up.errors.read_text() + json.dumps(up.facts) + request["body"]
        status = shop("status", settings=[registry])
    assert status["champion"] == 2
    assert (status["versions"][1]["parent"], status["versions"][1]["kind"]) == (1, "hourly")
    assert status["versions"][1]["reason"].startswith("Approved by admin in Airflow.")


def test_a_port_in_use_is_named(cli, tmp_path):
    cli("init", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        reply = cli("up", "--project", tmp_path, "--airflow-port", port)
    assert reply["exit_code"] == 2
    assert f"port {port} cannot be used" in reply["error"]
    assert "--airflow-port" in reply["error"]


def test_a_service_that_keeps_failing_to_answer_stops_them_all(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "_TO_START", 0)
    monkeypatch.setattr(supervisor, "_TO_ANSWER", 0)
    monkeypatch.setattr(supervisor, "_BETWEEN_CHECKS", 0)
    answers = iter([True])

    def service(name, is_healthy):
        command = [sys.executable, "-c", "import time; time.sleep(60)"]
        return supervisor.Service(name, command, {}, tmp_path / f"{name}.log", is_healthy)

    steady, frail = service("steady", lambda: True), service("frail", lambda: next(answers, False))
    started = []
    with pytest.raises(ServiceError, match="frail is not answering, after 3 restarts"):
        supervisor.supervise([steady, frail], lambda: started.extend(steady.family() | frail.family()))
    assert started
    assert running(started) == []


def test_the_demo_shop_goes_on_exactly_even_after_a_cut(cli, tmp_path):
    now = time.time_ns() // 1000 // HOUR * HOUR
    shop = replace(Shop(lists_per_day=2_000, items=100, queries=10, users=100), opens=now - 30 * HOUR)
    demo_project(cli, tmp_path, shop, now - 8 * HOUR)
    before = set(tmp_path.glob("logs/exposures/*"))
    simulate(shop, tmp_path / "logs", tmp_path / "truth", now - 8 * HOUR, now - 4 * HOUR)
    for unfinished in set(tmp_path.glob("logs/exposures/*")) - before:
        unfinished.unlink()
    shop_feed.catch_up(tmp_path)

    reached = shop_feed._hours(max(tmp_path.glob("logs/exposures/*")))[1]
    assert reached >= now
    simulate(shop, tmp_path / "whole", tmp_path / "whole_truth", shop.opens, reached)
    for log in ("exposures", "events"):
        fed, whole = (ds.dataset(tmp_path / folder / log).to_table().to_pylist() for folder in ("logs", "whole"))
        assert sorted(map(str, fed)) == sorted(map(str, whole))
