"""What the gates and the report add to a run, at 5M rows in 37 days.

python benchmarks/gate_cost.py --prepare    simulates the logs and trains a champion
python benchmarks/gate_cost.py              times three more hourly runs and a daily one, in one process
"""

import shutil
import sys
import time
from collections import Counter

from harness import WORK, shop_of

from rankmill.project import Project
from rankmill.simulator import simulate
from rankmill.steps import assemble, pipeline, train
from rankmill.steps.run import Workspace
from rankmill.steps.scaffold import write_project
from rankmill.times import DAY, HOUR

ROOT, SHOP = WORK / "gate-cost", shop_of(5_000_000, 37)
spent = Counter()


def timed(name, function):
    def call(*arguments):
        began = time.perf_counter()
        result = function(*arguments)
        spent[name] += time.perf_counter() - began
        return result

    return call


def main() -> None:
    if prepare := "--prepare" in sys.argv:
        shutil.rmtree(ROOT, ignore_errors=True)
        write_project(ROOT)
        simulate(SHOP, ROOT / "logs", ROOT / "truth", SHOP.opens, SHOP.opens + 37 * DAY + 14 * HOUR)
    space = Workspace(Project.load(ROOT, ["model.trees=20", f"mlflow.tracking_uri=sqlite:///{ROOT}/mlflow.db"]))
    if prepare:
        return print(pipeline.run_all(space, "daily", SHOP.opens + 37 * DAY + 14 * HOUR).reason)

    pipeline._STEPS["check_logs"] = timed("log gates", pipeline._STEPS["check_logs"])
    assemble.check_features = timed("feature gates", assemble.check_features)
    train.report = timed("report", train.report)
    at = max(version.cutoff for version in space.registry.versions())
    for kind in ("hourly", "hourly", "hourly", "daily"):
        simulate(SHOP, ROOT / "logs", ROOT / "truth", at, at := at + HOUR)
        spent.clear()
        run = timed("whole run", pipeline.run_all)(space, kind, at)
        print(kind, run.outcome, *(f"{name} {seconds:.2f} s" for name, seconds in spent.items()), sep="; ")
    return None


if __name__ == "__main__":
    main()
