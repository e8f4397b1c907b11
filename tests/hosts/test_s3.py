import json
import os
import subprocess
import sys

import boto3
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

from rankmill.times import HOUR, format_time

# Spark's workers keep the environment that they started with, so these commands need a process of their own.
SEVERAL_COMMANDS = """
import json, sys
from rankmill.cli import main
sys.exit(max([main(command) for command in json.loads(sys.argv[1])]))
"""


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield boto3.resource("s3").create_bucket(Bucket="ranking")
    server.stop()


def test_a_store_on_s3_gives_what_a_local_one_does(shop, bucket, tmp_path):
    shop.advance()
    for path in shop.root.glob("logs/*/*.parquet"):
        bucket.upload_file(path, path.relative_to(shop.root).as_posix())
    bucket.put_object(Key="store/features/unused/day=2026-01-01/part.parquet", Body=b"left over")
    settings = ["store.url=s3://ranking/store", "model.name=on_s3", "model.trees=30", "model.append_trees=6"]
    settings += [f"logs.{log}=s3://ranking/logs/{log}" for log in ("exposures", "events", "items", "users")]
    settings += ["retention.tables=1s", "retention.features=1s"]
    whole = ["--from", format_time(shop.shop.opens), "--to", format_time(shop.now)]
    commands = [
        ["daily", "--at", format_time(shop.now - HOUR)],
        ["backfill", *whole],
        ["hourly", "--at", format_time(shop.now)],
        ["prune"],
        ["dataset", *whole, "--out", str(tmp_path / "s3.parquet")],
    ]
    common = ["--json", f"--project={shop.root}", *(f"--set={setting}" for setting in settings)]
    given = json.dumps([command + common for command in commands])
    ran = subprocess.run([sys.executable, "-c", SEVERAL_COMMANDS, given], stdout=subprocess.PIPE, check=True)
    daily, _, hourly, pruned, _ = map(json.loads, ran.stdout.splitlines())

    assert (daily["outcome"], hourly["parent"], hourly["version"]) == ("promoted", 1, 2)
    assert pruned["files"]["unused feature tables"] == 1
    keys = [stored.key for stored in bucket.objects.all()]
    assert any(key.startswith("store/exposures/_delta_log/") for key in keys)
    assert not any("unused" in key for key in keys)
    shop("dataset", *whole, "--out", tmp_path / "local.parquet")
    order = [("list_id", "ascending"), ("position", "ascending")]
    local, remote = (pq.read_table(tmp_path / f"{name}.parquet").sort_by(order) for name in ("local", "s3"))
    assert len(local)
    assert remote.drop_columns("propensity").to_pandas().equals(local.drop_columns("propensity").to_pandas())
