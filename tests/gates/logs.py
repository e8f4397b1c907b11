"""Honest logs of any shape, in a project with the default suites."""

import json
import shutil

import numpy as np
import pyarrow as pa

from rankmill import columns
from rankmill.steps.pipeline import discard, run_all
from rankmill.steps.run import Workspace
from rankmill.steps.scaffold import TEMPLATE
from rankmill.times import DAY, SECOND, parse_time
from support.projects import Sandbox

MONDAY = parse_time("2026-03-02")
SIZE = 8
FEATURES = """{
    "quality": f.logged("quality"),
    "clicks_1h": f.count(f.events("click"), by="item_id", window="1h"),
    "clicks_7d": f.count(f.events("click"), by="item_id", window="7d"),
}"""


def spread(count, start, end, seed=0):
    return np.sort(np.random.default_rng([seed, start // SECOND]).integers(start, end, count))


def each_day(days, count, opens=0, closes=DAY):
    return np.concatenate([spread(count, MONDAY + day * DAY + opens, MONDAY + day * DAY + closes) for day in days])


def logs_at(times, appeal=lambda quality: quality**2, **more):
    """A list at each time. Each of `more` makes a column from the rows' times and qualities."""
    random = np.random.default_rng(times[0])
    ts, positions = np.repeat(times, SIZE), np.tile(np.arange(1, SIZE + 1), len(times))
    items, quality = random.random((len(times), 40)).argsort()[:, :SIZE].ravel(), random.random(len(ts))
    exposures = pa.table(
        {"session_id": ts.astype(str), "item_id": items.astype(str), "position": positions}
        | {"ts": columns.timestamps(ts), "quality": quality}
        | {name: make(ts, quality) for name, make in more.items()}
    )
    clicked = random.random(len(ts)) < appeal(quality) / positions**0.5
    events = exposures.select(["session_id", "item_id"]).filter(clicked)
    events = events.append_column("ts", columns.timestamps(ts[clicked] + 5 * SECOND))
    return {"exposures": exposures, "events": events.append_column("event_type", pa.repeat("click", len(events)))}


def project(root, logs, *settings, features=FEATURES):
    sandbox = Sandbox(root, "model.trees=5", "model.append_trees=2", "debias.method=none", *settings, **logs)
    shutil.copytree(TEMPLATE / "expectations", root / "expectations")
    (root / "feature_defs").mkdir()
    (root / "feature_defs/all.py").write_text(f"from rankmill import features as f\n\nFEATURES = {features}\n")
    return sandbox


def write_suite(root, name, *expectations):
    written = [{"type": f"expect_{kind}", "kwargs": kwargs, **rest} for kind, kwargs, rest in map(_three, expectations)]
    (root / f"expectations/{name}.json").write_text(json.dumps({"name": name, "expectations": written}))


def _three(expectation):
    return (*expectation, {})[:3]


def gated(project, kind, at):
    """A run that stops before training."""
    space = Workspace(project)
    run = run_all(space, kind, at, until="train")
    discard(space, run)
    return run


def failed(gates):
    return [gate.name.split(":")[0] for gate in gates if not gate.passed]
