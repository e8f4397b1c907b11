"""Runs docker-compose.yml's services as plain processes, and both DAGs on them. For a machine with no Docker engine.

Commands, variables, health checks and start order come from the file. Host names become 127.0.0.1, container paths
become temporary folders, PostgreSQL is the machine's own, and a port that is taken moves.
"""

import graphlib
import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pyspark

from rankmill.services.supervisor import Service, stop
from rankmill.simulator import Shop, simulate
from rankmill.steps.scaffold import write_project
from rankmill.times import DAY, HOUR, format_time

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import servers

PASSWORD, TOKEN = "p@ss 'word/", "a token for this script alone"
SHOP = Shop(lists_per_day=4_000, items=400, queries=40, users=1_500)
CUTOFF = SHOP.opens + 3 * DAY + 14 * HOUR


def localized(folder: Path, ports: dict[str, int]) -> dict:
    resolved = servers.compose_config(
        POSTGRES_PASSWORD=PASSWORD,
        AIRFLOW_ADMIN_PASSWORD=PASSWORD,
        RANKMILL_TOKEN=TOKEN,
        SPARK_WORKER_CORES="1",
        COMPOSE_PROFILES="serve",
    )
    services = json.loads(resolved.stdout)["services"]
    hosts = "|".join(services)

    def here(value):
        if isinstance(value, dict):
            return {key: item if key == "depends_on" else here(item) for key, item in value.items()}
        if isinstance(value, list):
            return [here(item) for item in value]
        if not isinstance(value, str):
            return value
        value = re.sub(r"/(srv/|opt/|tmp/spark-work)", rf"{folder}/\1", value.replace("$$", "$"))
        value = re.sub(
            rf"\b({hosts})(?=:\d)|(?<=//)({hosts})\b|^spark-master$|0\.0\.0\.0|\$HOSTNAME", "127.0.0.1", value
        )
        return re.sub(rf"\b({'|'.join(ports)})\b", lambda found: str(ports[found[0]]), value)

    return here(services)


def start(name: str, service: dict, folder: Path, stack: ExitStack) -> None:
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(folder),
        "SPARK_HOME": str(Path(pyspark.__file__).parent),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "false",
        **service["environment"],
    }
    if name == "postgres":
        databases, port = [environment["POSTGRES_DB"], "mlflow"], int(service["healthcheck"]["test"][5])
        stack.enter_context(servers.postgres(environment["POSTGRES_USER"], PASSWORD, databases, port))
    for replica in range(service.get("deploy", {}).get("replicas", int(name != "postgres"))):
        process = Service(name, service["command"], environment, folder / f"{name}-{replica}.log")
        if "healthcheck" not in service:
            return process.run_once()
        process.start()
        stack.callback(stop, [process])
    form, *check = service["healthcheck"]["test"]
    command = ["sh", "-c", *check] if form == "CMD-SHELL" else check
    servers.eventually(lambda: not subprocess.run(command, env=environment, capture_output=True).returncode, 300)
    return print(f"{name} is healthy", flush=True)


def main(folder: Path, stack: ExitStack) -> None:
    project = folder / "srv/rankmill"
    write_project(project)
    for made in ("opt/airflow", "srv/project"):
        (folder / made).mkdir(parents=True)
    (folder / "srv/project/rules.toml").touch()
    simulate(SHOP, project / "logs", folder / "truth", SHOP.opens, CUTOFF + HOUR)
    ports = {port: servers.free_port() for port in ("5432", "5000", "7077", "8080", "8081", "8082", "8000")}
    services = localized(folder, ports)
    for name in graphlib.TopologicalSorter(
        {name: s.get("depends_on", ()) for name, s in services.items()}
    ).static_order():
        start(name, services[name], folder, stack)

    airflow = servers.Airflow(f"http://127.0.0.1:{ports['8080']}", "admin", PASSWORD)
    servers.eventually(lambda: len(airflow("GET", "dags")["dags"]) == 4)
    day = format_time(SHOP.opens + DAY)
    # Beside the daily run, so that two drivers compete for the cluster's cores and the project's locks.
    airflow("POST", "backfills", dag_id="rankmill_daily", from_date=day, to_date=day)
    for dag, cutoff in (("rankmill_daily", CUTOFF), ("rankmill_hourly", CUTOFF + HOUR)):
        airflow("POST", f"dags/{dag}/dagRuns", logical_date=format_time(cutoff))
        run = airflow.ended(dag, "manual")
        print(run["note"], flush=True)
        assert run["state"] == "success"
    assert airflow.ended("rankmill_daily", "backfill")["state"] == "success"

    with httpx.Client(trust_env=False) as client:
        cluster = client.get(f"http://127.0.0.1:{ports['8081']}/json/").json()
        versions = client.get(f"http://127.0.0.1:{ports['5000']}/api/2.0/mlflow/model-versions/search").json()
        request = {"session_id": "s", "ts": format_time(CUTOFF + HOUR), "candidates": [{"item_id": "i1"}]}
        url, signed = f"http://127.0.0.1:{ports['8000']}/rerank", {"Authorization": f"Bearer {TOKEN}"}
        reply = client.post(url, json=request, headers=signed).json()
    print(f"The reranker answered with version {reply['model_version']} and snapshot {reply['snapshot']}.")
    assert (reply["fallback"], reply["snapshot"]) == (None, 2)
    print(f"{len(cluster['completedapps'])} Spark applications ran on {cluster['aliveworkers']} workers.")
    assert cluster["aliveworkers"] == 2
    assert len(cluster["completedapps"]) == 9  # the rebuild, and each run's four steps before `train`
    assert len(versions["model_versions"]) == 2


if __name__ == "__main__":
    with ExitStack() as started:
        main(Path(sys.argv[1] if sys.argv[1:] else started.enter_context(TemporaryDirectory())).resolve(), started)
