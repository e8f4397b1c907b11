"""How close the estimated propensity curve is to the simulator's, and how often its intervals hold the truth.

    python benchmarks/propensity.py [accuracy] [shuffling] [speed] [--seeds N]

Errors are means of |estimate / truth − 1| over every device and every position after the first, unweighted.
"Pooled" is the same for the one curve over all devices, against their geometric mean by rows shown.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rankmill.config.debias import DebiasSettings
from rankmill.ranking.propensity import ClickCounts, Curve, estimate_propensity
from rankmill.simulator import DEVICES, Shop, examination
from rankmill.simulator.traffic import traffic
from rankmill.simulator.world import World
from rankmill.times import DAY

FIRST_SEED = 1000  # the estimator was tuned on seeds below 100
Truth = Callable[[Shop, str, np.ndarray], np.ndarray]


def tiles(shop: Shop, device: str, positions: np.ndarray) -> np.ndarray:
    """Unlike the shop's own curve: rows of tiles, a different number on each device, fading geometrically."""
    row, column = np.divmod(positions - 1, {"mobile": 2, "desktop": 4, "tablet": 3}[device])
    return (0.1 + 0.9 * 0.75**row) * 0.88**column


@dataclass(frozen=True)
class Case:
    shop: Shop
    truth: Truth = examination
    lists: int = 100_000


WORLDS = {
    "The default shop": Case(Shop()),
    "Mild bias": Case(Shop(bias=0.5)),
    "No bias": Case(Shop(bias=0)),
    "Tiles, laid out by device": Case(Shop(), tiles),
    "Nothing shuffled": Case(Shop(shuffled_share=0)),
    "No item moves": Case(Shop(upstream_noise=0)),
    "Slightly personalised upstream": Case(Shop(upstream_insight=0.05)),
    "Personalised upstream": Case(Shop(upstream_insight=0.4)),
    "Personalised, nothing shuffled": Case(Shop(upstream_insight=0.4, shuffled_share=0)),
}


def click_counts(case: Case, seed: int) -> ClickCounts:
    shop = replace(case.shop, seed=seed, lists_per_day=case.lists // 7)
    depth = 2 * shop.page_size
    curves = np.stack([case.truth(shop, device, np.arange(1, depth + 1)) for device in DEVICES])
    shape = (shop.queries * shop.items, len(DEVICES), depth, 2)
    random = np.random.default_rng(seed)
    keys, clicks = [], []
    for lists in traffic(World(shop), shop.opens, shop.opens + 7 * DAY):
        pair, device = lists.query[lists.owner] * shop.items + lists.item, lists.device[lists.owner]
        keys.append(np.ravel_multi_index((pair, device, lists.position - 1, lists.randomized[lists.owner]), shape))
        clicks.append(random.random(len(pair)) < lists.relevance * curves[device, lists.position - 1])
    cells, cell, shown = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
    pair, device, slot, randomized = np.unravel_index(cells, shape)
    clicked = np.bincount(cell, np.concatenate(clicks)).astype(np.int64)
    dense = np.unique(pair, return_inverse=True)[1]
    return ClickCounts(dense, device, slot + 1, randomized == 1, shown, clicked, DEVICES)


def click_rates(counts: ClickCounts, cells: np.ndarray) -> np.ndarray:
    """CTR by device and position, relative to position 1."""
    shape = (len(DEVICES), counts.position.max())
    slot = np.ravel_multi_index((counts.segment[cells], counts.position[cells] - 1), shape)
    clicked, shown = (
        np.bincount(slot, c[cells], np.prod(shape)).reshape(shape) for c in (counts.clicked, counts.shown)
    )
    with np.errstate(all="ignore"):
        return clicked / shown / (clicked / shown)[:, :1]


def by_device(curve: Curve, column: str, depth: int) -> np.ndarray:
    estimates = (curve.segments.get(device, curve.pooled) for device in DEVICES)
    return np.array([np.interp(np.arange(1, depth + 1), curve.positions, getattr(e, column)) for e in estimates])


def measure(case: Case, seed: int) -> tuple[str, dict[str, float]]:
    counts, depth = click_counts(case, seed), 2 * case.shop.page_size
    truth = np.stack([case.truth(case.shop, device, np.arange(1, depth + 1)) for device in DEVICES])
    auto, shuffled = (estimate_propensity(counts, DebiasSettings(method=method)) for method in ("auto", "shuffled"))

    def error(values: np.ndarray) -> float:
        return float(np.abs(values / truth - 1)[:, 1:].mean())

    covered = (by_device(auto, "low", depth) <= truth) & (truth <= by_device(auto, "high", depth))
    pooled_truth = np.exp(np.average(np.log(truth), axis=0, weights=np.bincount(counts.segment, counts.shown)))
    return auto.method, {
        "error": error(by_device(auto, "values", depth)),
        "coverage": float(covered[:, 1:].mean()),
        "pooled": float(np.abs(auto.pooled.values / pooled_truth - 1)[1:].mean()),
        "shuffled": error(by_device(shuffled, "values", depth)) if shuffled.identified else np.nan,
        "shuffled CTR": error(click_rates(counts, counts.randomized)),
        "CTR": error(click_rates(counts, counts.shown > 0)),
    }


def table(cases: dict[str, Case], seeds: range) -> None:
    print("| World | Chosen | Error | Worst seed | Coverage | Pooled | Shuffled only | CTR, shuffled | CTR, all |")
    print("|---" * 9 + "|")
    for name, case in cases.items():
        methods, results = zip(*(measure(case, seed) for seed in seeds), strict=True)
        figures = [np.mean([result[column] for result in results]) for column in results[0]]
        figures.insert(1, max(result["error"] for result in results))
        chosen = ", ".join(f"{method} {count}" for method, count in Counter(methods).most_common())
        print(
            "|", " | ".join([name, chosen, *(f"{x:.1%}" if np.isfinite(x) else "" for x in figures)]), "|", flush=True
        )


def accuracy(seeds: range) -> None:
    table(WORLDS, seeds)


def shuffling(seeds: range) -> None:
    """Where no item moves, so that shuffled lists are all there is to go on."""
    shares = (0.003, 0.01, 0.03, 0.1, 0.3)
    table({f"{s * 100_000:,.0f} shuffled": Case(Shop(upstream_noise=0, shuffled_share=s)) for s in shares}, seeds)


def speed(seeds: range) -> None:
    counts = click_counts(Case(Shop(queries=5_000), lists=250_000), seeds[0])
    order = np.random.default_rng(0).permutation(len(counts.pair))
    columns = (counts.pair, counts.segment, counts.position, counts.randomized, counts.shown, counts.clicked)
    counts = ClickCounts(*(column[order] for column in columns), DEVICES)
    times = []
    for _ in range(5):
        started = time.perf_counter()
        estimate_propensity(counts, DebiasSettings())
        times.append(time.perf_counter() - started)
    print(f"{len(counts.pair):,} cells in random order: {np.median(times):.2f} s, the median of 5")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, shuffling, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for part in arguments.parts or parts:
        parts[part](range(arguments.first_seed, arguments.first_seed + arguments.seeds))
        print()
