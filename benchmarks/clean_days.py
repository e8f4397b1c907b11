"""How often the default gates block honest logs: a daily run each midnight, and an hourly run's gates each hour.

    python benchmarks/clean_days.py [--seed N] [--first-day 1] [--days 30] [--workers 2]

Daily runs are whole, with few trees. Hourly runs choose their window and take their measures as real ones do, and stop
there; the two health suites then judge them. To save time, a day's hours are judged together, and one by one only if
a gate fails, and tasks run in the process instead of in Spark. The first runs have one day of history.
Each worker takes a stretch of the days, in a project of its own.
"""

import argparse
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa

from rankmill.project import Project
from rankmill.quality.gates import Summary
from rankmill.quality.validate import validate_summary
from rankmill.simulator import Shop, simulate
from rankmill.spark.cluster import Cluster
from rankmill.steps.build import build
from rankmill.steps.check_features import measure_features
from rankmill.steps.check_logs import measure_logs
from rankmill.steps.ingest import ingest
from rankmill.steps.pipeline import run_all
from rankmill.steps.run import Run, Workspace
from rankmill.steps.scaffold import write_project
from rankmill.steps.window import choose_window
from rankmill.times import DAY, HOUR, format_time


class InProcess(Cluster):
    slots = 1

    def warm_up(self):
        pass

    def map(self, title, work, tasks, sizes=None, exchanges=()):
        assert not exchanges
        return [work(task) for task in tasks]


def judge(space: Workspace, name: str, runs: list[Run], summaries: list[Summary]) -> None:
    own = pa.concat_tables(summary.table.filter(summary.table["fresh"]) for summary in summaries)
    together, _ = validate_summary(name, space.suites[name], Summary(own, lambda column, row: ""))
    expectations = space.suites[name]["expectations"]
    failed = [written for written, (gate, _) in zip(expectations, together, strict=True) if not gate.passed]
    for run, summary in zip(runs, summaries, strict=True) if failed else ():
        run.pass_gates([gate for gate, _ in validate_summary(name, {"expectations": failed}, summary)[0]])


def run_days(shop: Shop, days: list[int]) -> list[Run]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_project(root)
        space = Workspace(Project.load(root, ["model.trees=10", f"mlflow.tracking_uri=sqlite:///{root}/mlflow.db"]))
        space.cluster = InProcess(space.settings.spark)
        simulate(shop, root / "logs", root / "truth", shop.opens, shop.opens + (days[-1] + 1) * DAY)
        clean = ingest(space.project, space.cluster).tables
        features = build(space.project, space.cluster, clean, space.features, clean["exposures"].days)
        versions = {name: table.version for name, table in clean.items()}
        run_all(space, "daily", shop.opens + days[0] * DAY)  # the first champion, which is not counted
        runs = []
        for day in days:
            midnight = shop.opens + (day + 1) * DAY
            hours = [Run(id="", kind="hourly", at=midnight - n * HOUR, table_versions=versions) for n in range(24)]
            for run in hours:
                choose_window(space, run, clean)
            gated = [run for run in hours if not run.outcome]
            judge(space, "log_health", gated, [measure_logs(space, run)[1] for run in gated])
            judge(space, "feature_health", gated, [measure_features(space, run, features)[1] for run in gated])
            runs += [*hours, daily := run_all(space, "daily", midnight)]
            outcomes = Counter(run.outcome or "passed" for run in hours)
            failed = Counter(f"{r.kind} {g.name.split(':')[0]}" for r in runs[-25:] for g in r.gates if not g.passed)
            print(f"day {day}: daily {daily.outcome}, hourly {dict(outcomes)}, not passed {dict(failed)}", flush=True)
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

    print("| Runs | All | Skipped before the gates | Blocked | With a warning |")
    print("|---|---|---|---|---|")
    for kind in ("daily", "hourly"):
        own = [run for run in runs if run.kind == kind]
        outcomes, warned = Counter(run.outcome for run in own), [any(not g.passed for g in run.gates) for run in own]
        counts = len(own), outcomes["skipped"], outcomes["blocked"], sum(warned)
        print(f"| {kind} | {' | '.join(map(str, counts))} |")
    last_of = {gate.name: (run, gate) for run in runs for gate in run.gates if not gate.passed}
    for name, count in Counter(gate.name for run in runs for gate in run.gates if not gate.passed).most_common():
        run, gate = last_of[name]
        print(f"{count} times, last at {format_time(run.end)}: {gate.message}")


if __name__ == "__main__":
    main()
