import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import jsonschema
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from rankmill.errors import ConfigError
from rankmill.serve.http import application, listen
from support.models import register_by
from support.servers import eventually

# It runs `rankmill` where these cannot be imported, and no Java can be found.
WITHOUT = """
import sys
class NotInstalled:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("pyspark", "py4j", "torch", "great_expectations", "deltalake"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NotInstalled())
from rankmill.cli import main
sys.exit(main())
"""


@contextmanager
def served(root, *arguments):
    command = [sys.executable, "-c", WITHOUT, "serve", "--project", root, "--port", "0", "--json", *arguments]
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"} | {"PATH": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            with httpx.Client(base_url=json.loads(process.stdout.readline())["url"], trust_env=False) as client:
                yield client
        finally:
            process.send_signal(signal.SIGTERM)


def test_the_server_follows_the_champion_refuses_bad_requests_and_logs_on_its_way_out(shop, reranker_for, asking):
    request = asking(request_id="r1")
    with served(shop.root, "--set", "serving.poll=1s") as client:
        assert client.base_url.host == "127.0.0.1"
        reply = client.post("/rerank", json=request).json()
        assert reply == reranker_for(log=False).rerank(request)
        document = client.get("/openapi.json").json()
        for name, value in {"RerankRequest": request, "RerankReply": reply}.items():
            jsonschema.validate(value, document | {"$ref": f"#/components/schemas/{name}"})

        for given, status, words in [
            ({"content": b'{"session_id": '}, 400, "Invalid JSON"),
            ({"content": b"\xff\xfe"}, 400, "Invalid JSON"),
            ({"content": b'{"a":' * 5000}, 400, "recursion"),
            ({"json": []}, 422, "the request: Input should be an object"),
            ({"json": {"candidates": []}}, 422, "session_id: Field required"),
            ({"json": asking(5001)}, 413, "at most 5000"),
            ({"content": iter([b" " * (1 << 20)] * 9)}, 413, "8 MB"),
            ({"json": request, "headers": {"Origin": "http://shop.example"}}, 403, "web page"),
        ]:
            response = client.post("/rerank", **given)
            assert (response.status_code, words in response.json()["error"]) == (status, True), response.text
        assert [client.get(path).status_code for path in ("/rerank", "/docs")] == [405, 404]

        shop("promote", register_by(shop.project(), "rating", [1, 2, 3, 4, 5]))
        eventually(lambda: client.get("/health").json()["model_version"] == 2, 60)
        families = text_string_to_metric_families(client.get("/metrics").text)
        found = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
        assert found["rankmill_requests_total", "champion"] == found["rankmill_rerank_seconds_count",] == 1
        assert (found["rankmill_refused_requests_total", "400"], found["rankmill_model_version",]) == (3, 2)
    logged = pd.read_parquet(shop.root / "served/exposures")
    assert logged["item_id"].tolist() == [item["item_id"] for item in reply["items"]]


def test_off_loopback_a_token_is_required(reranker_for, asking):
    for host, token in (("0.0.0.0", None), ("::", ""), ("0.0.0.0", "short")):
        with pytest.raises(ConfigError, match="RANKMILL_TOKEN"):
            listen(host, 0, token)
    client = TestClient(application(reranker_for(log=False), token := "a secret of some length"))
    for header, status in (("", 401), ("Bearer wrong", 401), (token, 401), (f"Bearer {token}", 200)):
        headers = {"Authorization": header}
        assert client.post("/rerank", json=asking(), headers=headers).status_code == status
        assert client.get("/metrics", headers=headers).status_code == status
        assert ("problems" in client.get("/health", headers=headers).json()) == (status == 200)
