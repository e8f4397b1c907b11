"""Replays three days of hourly runs, scoring each coming hour on true relevance: the champion against its base."""

import argparse
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np

from benchmarks.harness import WORK
from rankmill.project import Project
from rankmill.simulator import Shop, simulate
from rankmill.steps.demo import true_ndcg, with_truth
from rankmill.steps.export import up_to_date
from rankmill.steps.pipeline import run_all
from rankmill.steps.run import Workspace
from rankmill.steps.scaffold import write_project
from rankmill.steps.selection import Selection
from rankmill.times import DAY, HOUR

HISTORY, REPLAYED = 5, 3  # days
SHOP = Shop(seed=11, lists_per_day=12_000, items=2_000, queries=300, users=8_000)
WORLDS = {"trending": SHOP, "ordinary": replace(SHOP, trending_share=0)}


def replay(world: str) -> None:
    root, shop = WORK / f"appends-{world}", WORLDS[world]
    shutil.rmtree(root, ignore_errors=True)
    write_project(root)
    start = shop.opens + HISTORY * DAY
    # A run reads nothing from after its time, so the logs can all be there from the start.
    simulate(shop, root / "logs", root / "truth", shop.opens, start + REPLAYED * DAY)
    space = Workspace(Project.load(root))
    table = up_to_date(space, space.features, shop.opens, start + REPLAYED * DAY)

    outcomes, most_trees, restarts = Counter(), 0, 0
    for day in range(REPLAYED):
        daily, appended = [], []
        for hour in range(24):
            now = start + day * DAY + hour * HOUR
            run = run_all(space, "hourly" if hour else "daily", now)
            outcomes[f"{run.kind} {run.outcome}"] += 1
            most_trees = max(most_trees, run.trees or 0)
            restarts += bool(run.parent and run.parent != run.champion)
            if not hour:
                base = space.ranker(run.version)
            rows = with_truth(table, Selection(now, now + HOUR), root / "truth")
            daily.append(true_ndcg(rows, base.score(rows)))
            appended.append(true_ndcg(rows, space.ranker(space.registry.champion().number).score(rows)))
        alone, gain = np.concatenate(daily), np.concatenate(appended) - np.concatenate(daily)
        margin = 1.96 * gain.std() / np.sqrt(len(gain))
        print(
            f"{world}, day {day + 1}: daily model {alone.mean():.4f}, appends {gain.mean():+.4f} ± {margin:.4f}",
            flush=True,
        )
    print(f"{world}: {dict(outcomes)}; at most {most_trees} trees; {restarts} appends started again from the base")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(WORLDS))
    for name in parser.parse_args().worlds:
        replay(name)
