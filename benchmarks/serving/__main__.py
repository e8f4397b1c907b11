"""The reranker on one core: in process, over HTTP against `mlflow models serve`, and across model swaps.

python -m benchmarks.serving prepare in-process http swaps
"""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import lightgbm
import mlflow.lightgbm
import numpy as np
import pandas as pd
import psutil

from benchmarks.serving.shop import NOW, ROOT, SETTINGS, prepare, requests
from rankmill import Reranker
from rankmill.models.ranker import Ranker
from rankmill.project import Project
from rankmill.registry import Registry
from rankmill.serve.request import Request
from rankmill.steps.promote import promote_version

PROJECT, SERVED = lambda: Project.load(ROOT, SETTINGS), ROOT / "benchmark-log"
OWN = [*SETTINGS, f"serving.log_to={SERVED}"]
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]


def timed(name: str, call: Callable, given: Sequence) -> float:
    times = []
    for one in given:
        began = time.perf_counter()
        call(one)
        times.append(1000 * (time.perf_counter() - began))
    median, p99 = np.percentile(times[200:], [50, 99])
    print(f"{name:<58} median {median:6.2f} ms   p99 {p99:6.2f} ms", flush=True)
    return median


def in_process() -> None:
    os.sched_setaffinity(0, [SERVER_CORE])
    usual = requests(5_200)
    cases = {
        "200 trees, 5 session events": (1, usual),
        "200 trees, a session's first list": (1, [request | {"events": []} for request in usual]),
        "200 trees, no `events` field": (1, [request | {"events": None} for request in usual]),
        "200 trees, 200 candidates, 50 events": (1, requests(1_200, 200, 50)),
        "200 trees, 1,000 candidates cut to 200": (1, requests(700, 1_000)),
        "500 trees, the hourly budget": (2, usual),
        "Transformer, 50 candidates": (3, requests(5_200, 50)),
    }
    for name, (version, given) in cases.items():
        promote_version(PROJECT(), version)
        with Reranker(ROOT, OWN) as reranker:
            assert reranker.rerank(given[0])["model_version"] == version
            timed(name, reranker.rerank, given)
    promote_version(PROJECT(), 1)
    with Reranker(ROOT, [*OWN, "serving.poll=1d"]) as reranker:
        earlier = [request | {"ts": NOW // 1_000_000 - 7_200, "events": []} for request in usual[:500]]
        timed("200 trees, at a cutoff that is not tabulated", reranker.rerank, earlier)
    os.sched_setaffinity(0, [SERVER_CORE, CLIENT_CORE])


@contextmanager
def server(command: Callable[[int], list], health: str) -> Iterator[tuple[psutil.Popen, Callable[[str, bytes], bytes]]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    os.sched_setaffinity(0, [SERVER_CORE])
    process = psutil.Popen(
        list(map(str, command(port))), env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    os.sched_setaffinity(0, [CLIENT_CORE])
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def post(path: str, body: bytes | None) -> bytes:
        connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        content = response.read()
        assert response.status == 200, content
        return content

    try:
        while process.poll() is None:
            with suppress(ConnectionError):
                post(health, None)
                break
            connection.close()
            time.sleep(0.5)
        yield process, post
    finally:
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        process.wait()
        os.sched_setaffinity(0, [SERVER_CORE, CLIENT_CORE])


def ours(port: int) -> list:
    return ["rankmill", "serve", "--project", ROOT, "--port", port, *(f"--set={one}" for one in OWN)]


def over_http() -> None:
    given, registry = requests(1_700), Registry(PROJECT())
    with Reranker(ROOT, OWN, log=False) as reranker:  # the peer is handed the very rows that the model scores
        loader, converter = reranker._loader, reranker._converter
        matrices = [loader.deployment.serve(Request(request, converter)).matrix for request in given]
    ranker, bare = registry.load(registry.get(1), Ranker.load), ROOT / "bare-model"
    shutil.rmtree(bare, ignore_errors=True)
    mlflow.lightgbm.save_model(lightgbm.Booster(model_str=ranker.model_text), bare, pip_requirements=[])

    def named(matrix: np.ndarray) -> pd.DataFrame:
        frame = pd.DataFrame(matrix, columns=list(ranker.card.inputs))
        return frame.assign(**{n: frame[n].map(dict(enumerate(w))) for n, w in ranker.card.inputs.items() if w})

    def as_frame(frame: pd.DataFrame) -> bytes:
        return f'{{"dataframe_split": {frame.to_json(orient="split", index=False, double_precision=7)}}}'.encode()

    def as_tensor(matrix: np.ndarray) -> bytes:
        return json.dumps({"inputs": matrix.astype(float).round(7).tolist()}).encode()

    bodies = [json.dumps(request).encode() for request in given]
    with server(ours, "/health") as (_, post):
        own = timed("rankmill serve: the whole rerank", lambda body: post("/rerank", body), bodies)
    peers = {
        "the registered model": (
            registry.client.get_model_version("rankmill", 1).source,
            [as_frame(named(m)) for m in matrices],
        ),
        "a bare Booster, given a tensor": (bare, list(map(as_tensor, matrices))),
    }
    for name, (model, bodies) in peers.items():
        command = ["mlflow", "models", "serve", "--env-manager=local", "--workers=1", "--model-uri", model, "--port"]
        with server(lambda port, command=command: [*command, port], "/ping") as (_, post):
            peer = timed(f"mlflow models serve: {name}", lambda body, post=post: post("/invocations", body), bodies)
        print(f"{'':<58} {peer / own:.1f}× rankmill's time")


def swaps(count: int = 100_000, times: int = 20) -> None:
    bodies, registry = [json.dumps(request).encode() for request in requests(5_000)], Registry(PROJECT())
    answers, memory, slowest, version = Counter(), [], [], 1
    with server(ours, "/health") as (process, post):
        for number in range(count):
            if number % (count // times) == count // times // 4:
                version = 3 - version
                registry.client.set_registered_model_alias("rankmill", "champion", str(version))
            began = time.perf_counter()
            reply = post("/rerank", bodies[number % len(bodies)])
            slowest.append(1000 * (time.perf_counter() - began))
            reply = json.loads(reply)
            answers[reply["fallback"] or f"version {reply['model_version']}"] += 1
            if number % 100 == 0:
                memory.append(process.memory_info().rss >> 20)
        print(dict(answers), f"after {json.loads(post('/health', None))['swaps'] - 1} swaps")
    print("milliseconds at 50, 99, 99.9 and 100%:", np.percentile(slowest, [50, 99, 99.9, 100]).round(1))
    print(
        "peak resident MB in each tenth of the run:", [int(part.max()) for part in np.array_split(np.array(memory), 10)]
    )


if __name__ == "__main__":
    for part in sys.argv[1:]:
        {"prepare": prepare, "in-process": in_process, "http": over_http, "swaps": swaps}[part]()
        shutil.rmtree(SERVED, ignore_errors=True)
