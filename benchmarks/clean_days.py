"""How often the default gates block honest logs: a daily run each midnight, and an hourly run's gates each hour.

    python benchmarks/clean_days.py [--seed N] [--days 30] [--workers 2]

Daily runs are whole, with few trees, so that each day has a new champion. Hourly runs stop after their last gate.
The first runs have one day of history. Each worker takes a stretch of the days, in a project of its own.
"""

import argparse
import tempfile
import uuid
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from rankmill.project import Project
from rankmill.simulator import Shop, simulate
from rankmill.steps.build import build
from rankmill.steps.check_features import check_features
from rankmill.steps.check_logs import check_logs
from rankmill.steps.ingest import ingest
from rankmill.steps.pipeline import run_all
from rankmill.steps.run import Run, Workspace
from rankmill.steps.scaffold import write_project
from rankmill.steps.window import choose_window
from rankmill.times import DAY, HOUR, format_time

SETTINGS = ["model.trees=10", "spark.master=local[1]"]


def run_days(shop: Shop, days: list[int]) -> list[Run]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_project(root)
        own_registry = f"mlflow.tracking_uri=sqlite:///{root}/mlflow.db"
        space = Workspace(Project.load(root, [*SETTINGS, own_registry]))
        space.cluster.warm_up()
        simulate(shop, root / "logs", root / "truth", shop.opens, shop.opens + (days[-1] + 1) * DAY)
        clean = ingest(space.project, space.cluster).tables
        features = build(space.project, space.cluster, clean, space.features, clean["exposures"].days)
        run_all(space, "daily", shop.opens + days[0] * DAY)  # the first champion, which is not counted
        runs = []
        for day in days:
            midnight = shop.opens + (day + 1) * DAY
            for at in range(midnight - 23 * HOUR, midnight + 1, HOUR):
                run = Run(id=uuid.uuid4().hex, kind="hourly", at=at)
                run.table_versions = {name: table.version for name, table in clean.items()}
                choose_window(space, run, clean)
                if not run.outcome:
                    check_logs(space, run)
                if not run.outcome:
                    check_features(space, run, features)
                runs.append(run)
            runs.append(run_all(space, "daily", midnight))
            hours = Counter(run.outcome or "passed" for run in runs[-25:-1])
            failed = Counter(f"{r.kind} {g.name.split(':')[0]}" for r in runs[-25:] for g in r.gates if not g.passed)
            print(f"day {day}: daily {runs[-1].outcome}, hourly {dict(hours)}, not passed {dict(failed)}", flush=True)
        return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seed": 2027, "days": 30, "first-day": 1, "workers": 2, "lists-per-day": 2500}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    shop = Shop(seed=args.seed, lists_per_day=args.lists_per_day, items=1500, queries=200, users=4000)
    stretches = np.array_split(np.arange(args.days) + args.first_day, args.workers)
    with ProcessPoolExecutor(args.workers, get_context("spawn")) as pool:
        runs = [run for part in pool.map(partial(run_days, shop), [s.tolist() for s in stretches]) for run in part]

    print("| Runs | All | Skipped before the gates | Blocked | With a time left out | With a warning |")
    print("|---|---|---|---|---|---|")
    for kind in ("daily", "hourly"):
        own = [run for run in runs if run.kind == kind]
        outcomes, warned = Counter(run.outcome for run in own), [any(not g.passed for g in run.gates) for run in own]
        counts = len(own), outcomes["skipped"], outcomes["blocked"], sum(bool(r.left_out) for r in own), sum(warned)
        print(f"| {kind} | {' | '.join(map(str, counts))} |")
    last_of = {gate.name: (run, gate) for run in runs for gate in run.gates if not gate.passed}
    for name, count in Counter(gate.name for run in runs for gate in run.gates if not gate.passed).most_common():
        run, gate = last_of[name]
        print(f"{count} times, last at {format_time(run.end)}: {gate.message}")


if __name__ == "__main__":
    main()
