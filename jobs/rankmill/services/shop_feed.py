"""Keeps a demo project's simulated logs coming, an hour at a time."""

import json
import sys
import time
from pathlib import Path

from rankmill.simulator import Shop, simulate
from rankmill.steps.demo import SHOP_FILE
from rankmill.times import HOUR, parse_time

_NAMES = "????-??-??T??_????-??-??T??.parquet"  # the simulator names a file by the hours that it covers


def is_demo(root: Path) -> bool:
    return (root / SHOP_FILE).exists()


def catch_up(root: Path) -> None:
    shop = Shop(**json.loads((root / SHOP_FILE).read_text(encoding="utf-8")))
    # The exposures of a range are written last, so what lies beyond them was cut short.
    reached = max((_hours(path)[1] for path in root.glob(f"logs/exposures/{_NAMES}")), default=shop.opens)
    if reached < (now := time.time_ns() // 1000 // HOUR * HOUR):
        for path in [*root.glob(f"logs/*/{_NAMES}"), *root.glob(f"truth/*/{_NAMES}")]:
            if _hours(path)[0] >= reached:
                path.unlink()
        simulate(shop, root / "logs", root / "truth", reached, now)


def _hours(path: Path) -> list[int]:
    return [parse_time(hour) for hour in path.stem.split("_")]


if __name__ == "__main__":
    while True:
        catch_up(Path(sys.argv[1]))
        time.sleep(30)
