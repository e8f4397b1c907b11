"""NDCG@10 on true relevance that each way of training loses against the same trees fitted to the truth.

    python -m benchmarks.regret [--lists N] [--seeds N] [--fast-peers] [--plot FILE] [--csv FILE]

Times are CPU seconds on one thread, from the matrix to the model.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", NUMBA_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import pandas as pd
from matplotlib.figure import Figure

from benchmarks import regret_methods as methods
from benchmarks.regret_methods import METHODS, PEERS, PLAIN, POSITION, Task, Trained
from benchmarks.worlds import WORLDS, Traffic, World

FIRST_SEED = 1000  # the defaults were tuned on seeds below 1000
TEST_LISTS = 3000
SLOW_PEERS = ("XGBoost unbiased", "CatBoost YetiRank")
AUDIENCES = {"known": "Later lists of the same queries", "new": "New queries and items"}


def timed(train: Callable[[], Trained]) -> tuple[Trained, float]:
    start = time.process_time()
    return train(), time.process_time() - start


def true_ndcg(trained: Trained, trees: int, test: Traffic) -> float:
    return test.true_ndcg(trained.predict(test.matrix, trees))


def compare(world_name: str, seed: int, lists: int, names: list[str]) -> Iterator[dict[str, Any]]:
    world = World(WORLDS[world_name], seed)
    log = world.traffic(lists)
    tests = {"known": world.traffic(TEST_LISTS), "new": World(world.design, seed, catalogue=1).traffic(TEST_LISTS)}
    task = Task(log.lists(log.estimate_curve()))
    ceiling = methods.ceiling(task, log.truth[log.clicked].ravel())
    best = {audience: true_ndcg(ceiling, ceiling.trees[0], test) for audience, test in tests.items()}
    methods.rankmill(task, trees=1)  # loads the compiled kernels, untimed
    models = {}
    for name in names:
        models[name], seconds = timed(partial(METHODS[name], task))
        reached = {
            audience: {trees: true_ndcg(models[name], trees, test) for trees in models[name].trees}
            for audience, test in tests.items()
        }
        ndcg, trees = max((ndcg, trees) for trees, ndcg in reached["known"].items())
        row = {"world": world_name, "seed": seed, "method": name, "trees": trees, "seconds": seconds}
        row |= {audience: best[audience] - max(reached[audience].values()) for audience in tests}
        if name == POSITION:
            row["useful_seconds"] = timed(partial(methods.lambdarank, task, "position", trees))[1]
            row["rankmill_seconds"] = seconds_to_reach(ndcg, models["rankmill"], task, tests["known"])
        yield row


def seconds_to_reach(ndcg: float, trained: Trained, task: Task, test: Traffic) -> float:
    """The time of a fresh rankmill fit with just enough trees."""
    for trees in range(5, trained.trees[0] + 1, 5):
        if true_ndcg(trained, trees, test) >= ndcg:
            return timed(partial(methods.rankmill, task, trees=trees))[1]
    return float("inf")


def report(results: pd.DataFrame) -> None:
    biased = results[results.world != "unbiased"]
    for audience, title in AUDIENCES.items():
        table = results.pivot_table(audience, "method", "world", sort=False)
        by_world = table.drop(columns="unbiased")
        table["biased mean"] = mean = by_world.mean(axis=1)
        table["seconds"] = biased.groupby("method").seconds.mean()
        peers = [name for name in PEERS if name in table.index]
        print(f"\nRegret. {title}\n{table.round(4).round({'seconds': 1}).to_string()}")
        print(f"Against the best peer, {mean[peers].idxmin()}: {mean['rankmill'] / mean[peers].min():.2f} (target 0.5)")
        print(f"Lowest in {(by_world.loc['rankmill'] < by_world.loc[peers].min()).sum()} of {by_world.shape[1]} worlds")
        print(f"With no bias, NDCG less {PLAIN}'s: {table.unbiased[PLAIN] - table.unbiased['rankmill']:+.4f}")
    race = biased[biased.method == POSITION]
    ours = race.rankmill_seconds.mean()
    print(f"\nrankmill reaches {POSITION}'s final NDCG in {ours:.2f} s (target 2x as fast)")
    for column, meaning in (("seconds", "its whole fit"), ("useful_seconds", "its fit without the trees it drops")):
        print(f"  {race[column].mean() / ours:.1f}x as fast as {meaning}, {race[column].mean():.2f} s")


def plot(results: pd.DataFrame, path: str) -> None:
    means = results[results.world != "unbiased"].groupby("method")[["seconds", *AUDIENCES]].mean()
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, (audience, title) in zip(figure.subplots(1, 2, sharey=True), AUDIENCES.items(), strict=True):
        for name, row in means.iterrows():
            colour = "#c2410c" if name == "rankmill" else "#334155" if name in PEERS else "#7c8aa0"
            axes.scatter(row.seconds, row[audience], s=55, color=colour, zorder=2)
            axes.annotate(name, (row.seconds, row[audience]), (7, -3), textcoords="offset points", color=colour)
        axes.set(title=title, xscale="log", xlabel="Training time (CPU seconds)")
        axes.set(xlim=(means.seconds.min() / 1.5, means.seconds.max() * 6), ylim=(0, means.known.max() * 1.1))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("Mean regret, NDCG@10 (lower is better)")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lists", type=int, default=12_000, help="logged lists, with or without a click")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--fast-peers", action="store_true", help="leave out XGBoost and CatBoost")
    parser.add_argument("--plot", help="draw regret against training time, as in docs/images/regret.png")
    parser.add_argument("--csv", help="write a row for each world, seed and method")
    arguments = parser.parse_args()
    names = [name for name in METHODS if not (arguments.fast_peers and name in SLOW_PEERS)]
    rows: list[dict[str, Any]] = []
    for seed in range(FIRST_SEED, FIRST_SEED + arguments.seeds):
        for world in WORLDS:
            rows += compare(world, seed, arguments.lists, names)
            print(f"{world}, seed {seed}: {time.process_time():.0f} CPU seconds so far", file=sys.stderr)
            if arguments.csv:
                pd.DataFrame(rows).to_csv(arguments.csv, index=False)
    report(results := pd.DataFrame(rows))
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
