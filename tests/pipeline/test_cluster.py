"""The jobs on a real standalone cluster: a master and two workers on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pyspark
import pytest

import rankmill
from rankmill.times import HOUR, format_time

SPARK = Path(pyspark.__file__).parent / "bin"
ENVIRONMENT = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_HOME": str(SPARK.parent), "PYSPARK_PYTHON": sys.executable}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def master(tmp_path):
    url, started = f"spark://127.0.0.1:{(port := free_port())}", []

    def start(role, *arguments):
        name = f"org.apache.spark.deploy.{role.lower()}.{role}"
        command = [SPARK / "spark-class", name, "--host", "127.0.0.1", "--webui-port", free_port(), *arguments]
        options = {"SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false -XX:TieredStopAtLevel=1"}
        with (tmp_path / f"{len(started)}.log").open("w") as log:
            environment = os.environ | ENVIRONMENT | options
            started.append(subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment))

    try:
        start("Master", "--port", port)
        deadline = time.monotonic() + 120
        while "ALIVE" not in (tmp_path / "0.log").read_text() and time.monotonic() < deadline:
            time.sleep(0.5)
        for number in (1, 2):
            start("Worker", "--cores", 1, "--memory", "1g", "--work-dir", tmp_path / f"worker{number}", url)
        yield url
    finally:
        for process in reversed(started):
            process.terminate()
            process.wait()


def test_a_daily_run_through_spark_submit_with_partitioned_indexes_and_two_trainers(shop, master, tmp_path):
    shop.advance()
    span = ["--from", format_time(shop.now - 30 * HOUR), "--to", format_time(shop.now)]
    shop("dataset", *span, "--out", tmp_path / "local.parquet")

    settings = ["store.url=on-cluster", "spark.broadcast_limit=200KB", "model.workers=2", "model.trees=30"]
    submit = [SPARK / "spark-submit", "--master", master, "--conf", "spark.driver.host=127.0.0.1"]
    submit += ["--conf", "spark.scheduler.minRegisteredResourcesRatio=1", "--total-executor-cores", "2"]
    command = [*submit, Path(rankmill.__file__).with_name("__main__.py"), "daily", "--project", shop.root, "--json"]
    command += ["--at", format_time(shop.now), *(word for setting in settings for word in ("--set", setting))]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | ENVIRONMENT, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    reply = json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"')))
    assert reply["version"] == 2
    assert reply["metrics"]["ndcg_at_10"] > reply["metrics"]["logged_ndcg_at_10"]
    for number in (1, 2):
        assert "Finished task" in "".join(path.read_text() for path in tmp_path.glob(f"worker{number}/*/*/stderr"))

    shop("dataset", *span, "--out", tmp_path / "cluster.parquet", settings=["store.url=on-cluster"])
    local, cluster = (
        pd.read_parquet(tmp_path / f"{name}.parquet").sort_values(["list_id", "position"], ignore_index=True)
        for name in ("local", "cluster")
    )
    pd.testing.assert_frame_equal(*(rows.drop(columns="propensity") for rows in (local, cluster)), check_exact=True)
