"""Canaries with default shares and margins: two closed loops through the reranker, and many A/A runs.

python -m benchmarks.canary
"""

import shutil
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import WORK
from rankmill.config.promotion import CanarySettings
from rankmill.project import Project
from rankmill.simulator import Shop, records, simulate
from rankmill.simulator.traffic import traffic
from rankmill.simulator.world import World
from rankmill.steps.pipeline import run_all
from rankmill.steps.run import Workspace
from rankmill.steps.scaffold import write_project
from rankmill.times import DAY, HOUR

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.canaries import better_model, cheap_clicks, run_canary, without_effect

ROOT, SHOP = WORK / "canary", Shop(seed=11, lists_per_day=5_000, items=600, queries=60, users=30_000)
START, RUNS = SHOP.opens + 3 * DAY + 12 * HOUR, 400


def closed_loops() -> None:
    shutil.rmtree(ROOT, ignore_errors=True)
    for scenario in (better_model, cheap_clicks):
        root = ROOT / scenario.__name__
        settings = [f"mlflow.tracking_uri=sqlite:///{root}/mlflow.db", "canary.min_stage=1h", "canary.min_users=50"]
        write_project(root)
        simulate(SHOP, root / "logs", root / "truth", SHOP.opens, START)
        run_all(Workspace(Project.load(root, settings)), "daily", START)
        print(scenario.__doc__.partition(". ")[0])
        for _, decision in run_canary(root, settings, replace(SHOP, lists_per_day=200_000), START, scenario):
            print(f"  {decision.action}: {decision.reason}", flush=True)


def a_against_a() -> None:
    """Both arms are one model, so a week's traffic is the same whoever is in which, and only the split differs."""
    shop, hours = replace(SHOP, lists_per_day=20_000, anonymous_share=0), []
    world = World(shop)
    for hour in range(START, START + 7 * DAY, HOUR):
        (lists,) = traffic(world, hour, hour + HOUR)
        events = records.events(world, lists).to_pandas()
        first_list = np.unique(lists.session, return_index=True)
        spent = events[events["event_type"] == "order"].groupby("session_id")["value"].sum()
        values = np.zeros(len(lists.sizes))
        values[first_list[1]] = spent.reindex([f"s{session}" for session in first_list[0]]).fillna(0)
        hours.append((lists.user, np.bincount(lists.owner, lists.clicked), values))
    endings = Counter(without_effect(hours, version, CanarySettings()) for version in range(RUNS))
    print(f"{RUNS} A/A canaries, each looked at hourly for up to 7 days: {dict(endings)}")


if __name__ == "__main__":
    closed_loops()
    a_against_a()
