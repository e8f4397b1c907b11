"""Times whole runs of the `rankmill` command, from process start to promotion, against a straightforward script."""

import argparse
import shutil

from benchmarks.harness import WORK, measure, module, report, shop_of
from rankmill.simulator import simulate
from rankmill.steps.scaffold import write_project
from rankmill.times import DAY, HOUR, format_time

DAYS = 37
DEFINITIONS = """
from benchmarks.features.contestants import definitions
from rankmill import features as f

FEATURES = {name: f.logged(name) for name in ("text_score", "upstream_score")} | definitions()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--no-script", action="store_true", help="time rankmill alone")
    args = parser.parse_args()

    root, shop = WORK / f"nightly-{args.rows}", shop_of(args.rows, DAYS)
    shutil.rmtree(root, ignore_errors=True)
    write_project(root)
    (root / "feature_defs/shop.py").write_text(DEFINITIONS)
    now, timings = shop.opens, {}

    def run(name: str, kind: str, later: int) -> None:
        nonlocal now
        simulate(shop, root / "logs", root / "truth", now, now + later)
        now += later
        timed = measure(module("rankmill", kind, "--at", format_time(now), "--project", root, "--json"))
        assert timed
        timings[name] = timed
        report(f"rankmill, {name} ({timed.reply['outcome']}, {timed.reply['trees']} trees)", timed)

    run("first night", "daily", DAYS * DAY + 14 * HOUR)
    script = None if args.no_script else measure(module("benchmarks.nightly.script", root, format_time(now)))
    run("hourly", "hourly", HOUR)
    run("next night", "daily", DAY - HOUR)
    for name, ours in timings.items() if script else ():
        report(f"script ({script.reply['trees']} trees), against {name}", script, ours)


if __name__ == "__main__":
    main()
