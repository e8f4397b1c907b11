"""Real processes killed at random moments, a full disk, and MLflow down. RANKMILL_KILLS sets the number of kills."""

import json
import multiprocessing
import os
import random
import shutil
import signal
import socket
import subprocess
import time

import mlflow
import pytest

from rankmill import files, hashing
from rankmill.flow import STEPS
from rankmill.models.ranker import Ranker
from rankmill.project import Project
from rankmill.registry import Registry
from rankmill.steps.ingest import CLEAN_TABLES
from rankmill.steps.pipeline import run_step
from rankmill.steps.run import Workspace
from rankmill.store import Table

KILLS = int(os.environ.get("RANKMILL_KILLS", "4"))
SETTINGS = ["model.trees=30", "promotion.confidence=1", "promotion.max_ndcg_drop=1", "promotion.max_order_value_drop=1"]
NAMES = [step.name for step in STEPS]


def run_steps(root, kind, at, starting=lambda name: None):
    """From the first step, as a user would after a crash."""
    space = Workspace(Project.load(root, SETTINGS))
    for name in NAMES:
        starting(name)
        run_step(space, name, "the run", kind, at)


def victim(root, kind, at, pipe):
    os.setsid()
    cluster = Workspace(Project.load(root, SETTINGS)).cluster
    cluster.map("warm up", lambda _: __import__("rankmill.steps.pipeline").__name__, [0, 1])
    run_steps(root, kind, at, pipe.send)
    pipe.send("done")
    time.sleep(600)


def tables_of(project):
    names = [*CLEAN_TABLES, *(f"features/{name}" for name in files.listing(project.stored("features")))]
    return {name: Table(project.stored(name)) for name in names}


def days_of(project):
    """Each partition's rows, as any reader would get them."""
    found = {}
    for name, table in tables_of(project).items():
        for day in table.days:
            rows = table.read([day])
            found[name, day] = len(rows), int(hashing.hash_rows(rows).sum())
    return found


def models_of(project):
    registry = Registry(project)
    trees = registry.load(registry.champion(), Ranker.load).model_text
    return [(v.number, v.kind, v.parent, v.status) for v in registry.versions()], registry.champion().number, trees


@pytest.mark.parametrize("kind", ["hourly", "daily"])
def test_a_killed_run_harms_nothing_and_its_rerun_ends_as_an_undisturbed_one(shop, tmp_path, kind):
    shop.advance(2)
    project, start = shop.project(), shutil.copytree(shop.root, tmp_path / "start")
    before, began = days_of(project), {}
    run_steps(shop.root, kind, shop.now, lambda name: began.update({name: time.monotonic()}))
    ends = [*list(began.values())[1:], time.monotonic()]
    lasts = {name: end - began[name] for name, end in zip(NAMES, ends, strict=True)}
    after, models = days_of(project), models_of(project)
    assert models[1] == 2

    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["rankmill.steps.pipeline", "rankmill.steps.train", "rankmill.quality.validate"])
    rng = random.Random(kind)
    order = ["ingest", "train", "build", "promote", "assemble", "check_logs"]
    for number in range(KILLS // 2):
        step = order[(number + 2 * (kind == "daily")) % len(order)]
        shutil.rmtree(shop.root)
        shutil.copytree(start, shop.root)
        ours, theirs = processes.Pipe()
        process = processes.Process(target=victim, args=(shop.root, kind, shop.now, theirs))
        process.start()
        theirs.close()
        try:
            while ours.recv() != step:
                pass
            ours.poll(rng.uniform(0, lasts[step]))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.join()

        for key, rows in days_of(project).items():
            assert rows in (before.get(key), after.get(key)), f"{key} is half written after a kill in {step}"
        version = Registry(project).champion()
        source = Registry(project).client.get_model_version("rankmill", version.number).source
        assert mlflow.pyfunc.load_model(source).metadata.metadata["features"]
        assert shop.run(kind, *SETTINGS, "model.append_trees=24")["exit_code"] == 0
        assert (days_of(project), models_of(project)) == (after, models), f"after a kill in {step}"


def test_mlflow_down_is_a_clear_error_and_the_alias_stays(shop, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    shop.advance()
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{refusing.getsockname()[1]}"
        reply = shop.run("hourly", f"mlflow.tracking_uri=http://me:secret@{address}")
    assert reply["exit_code"] == 2
    assert f"MLflow at http://me:***@{address} could not be reached" in reply["error"]
    assert "secret" not in json.dumps(reply)
    assert shop("status")["champion"] == 1


@pytest.mark.parametrize("folder", ["store", "artifacts"])
def test_a_full_disk_is_a_clear_error_and_the_next_run_succeeds(shop, tmp_path, folder):
    shop.advance()
    full = shop.root / ".rankmill" / folder
    kept = shutil.copytree(full, tmp_path / "kept")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", full], capture_output=True).returncode:
        pytest.skip("filling a disk needs the right to mount a small one")
    try:
        shutil.copytree(kept, full, dirs_exist_ok=True)
        (full / "ballast").write_bytes(bytes(shutil.disk_usage(full).free - 30_000))
        reply = shop.run("hourly", *SETTINGS)
        assert reply["exit_code"] == 2
        assert "No space left" in reply["error"]
        assert shop("status")["champion"] == 1
        (full / "ballast").unlink()
        again = shop.run("hourly", *SETTINGS)
        assert (again["outcome"], again["version"]) == ("promoted", 2)
    finally:
        subprocess.run(["umount", "--lazy", full], check=True)
