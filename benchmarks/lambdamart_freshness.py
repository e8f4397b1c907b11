"""What the refit and hourly appends add to NDCG@10 on true relevance, on calm days and after users' wants shift.

    python -m benchmarks.lambdamart_freshness

The shift makes two of twelve categories more appealing, and everyone keener on low prices.
"""

import os
import time
from functools import partial

os.environ.update(OMP_NUM_THREADS="1", NUMBA_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import lightgbm as lgb
import numpy as np

from benchmarks.worlds import CATEGORICAL, GAINS, NAMES, WORLDS, Traffic, World
from rankmill.config.model import ModelSettings
from rankmill.models import lambdamart
from rankmill.models.ranker import Fitted
from rankmill.ranking.lists import Lists

SEED = 1000  # the defaults were tuned on seeds below 1000
HOURS, WINDOW = 12, 3
SHOP = {"names": NAMES, "categorical": CATEGORICAL, "gains": GAINS, "settings": ModelSettings()}
fit, append = partial(lambdamart.fit, **SHOP), partial(lambdamart.append, **SHOP)


def true_ndcg(fitted: Fitted, test: Traffic) -> float:
    return test.true_ndcg(np.asarray(lgb.Booster(model_str=fitted.model_text).predict(test.matrix)))


def joined(first: Lists, second: Lists) -> Lists:
    return Lists(*(np.concatenate((getattr(first, name), getattr(second, name))) for name in Lists.__annotations__))


def replay(world_name: str, shifted: bool) -> None:
    world = World(WORLDS[world_name], SEED)
    log = world.traffic(24_000)
    curve = log.estimate_curve()
    month = log.lists(curve)
    world.category_appeal[:2] += 0.8 * shifted
    world.price_aversion += 0.2 * shifted
    lists, test = joined(month, world.traffic(5600).lists(curve)), world.traffic(2000)
    print(f"\n{world_name}, {'shifted' if shifted else 'calm'}")

    def timed_fit(**options: int) -> tuple[Fitted, float]:
        start = time.process_time()
        return fit(lists, **options), time.process_time() - start

    stale, stale_seconds = timed_fit(valid_from=len(month), refit=False)
    base = true_ndcg(stale, test)
    print(f"  without the last week  {base:.4f}  {stale_seconds:.1f} s")
    refitted, seconds = timed_fit(valid_from=len(month))
    print(f"  refit                 {true_ndcg(refitted, test) - base:+.4f}  {seconds:.1f} s")
    again, seconds = timed_fit(valid_from=len(lists), settings=ModelSettings(trees=refitted.trees))
    print(f"  training twice        {true_ndcg(again, test) - base:+.4f}  {stale_seconds + seconds:.1f} s")

    for per_hour in (100, 1000):
        day, model, gained = world.traffic(HOURS * per_hour).lists(curve), stale, []
        for hour in range(1, HOURS + 1):
            recent = day.slice(len(day) * max(hour - WINDOW, 0) // HOURS, len(day) * hour // HOURS)
            model = append(model.model_text, recent)
            if hour in (WINDOW, HOURS):
                gained.append(f"{true_ndcg(model, test) - base:+.4f} after {hour} hours")
        print(f"  appends of {per_hour} lists an hour: {', '.join(gained)}")


if __name__ == "__main__":
    for name in ("mild", "steep"):
        for shift in (False, True):
            replay(name, shift)
