"""Neural rankers against LambdaMART, their students, and training speed against a plain PyTorch loop.

python -m benchmarks.neural quality losses speed
"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.worlds import CATEGORICAL, CATEGORIES, GAINS, NAMES, WORLDS, World
from rankmill import grouping
from rankmill.config.model import Loss, ModelSettings, NeuralSettings
from rankmill.features.kinds.lists import tally_codes
from rankmill.models import lambdamart
from rankmill.models.distillation import distill
from rankmill.models.forest import Forest
from rankmill.models.neural import training
from rankmill.models.neural.losses import listnet
from rankmill.models.neural.storage import new_network, restored
from rankmill.models.ranker import Card, Ranker
from rankmill.ranking.lists import Lists

SEEDS, LISTS = (0, 1, 2), 40_000
ORDINARY = WORLDS["mild"]
DESIGNS = {"neighbours": replace(ORDINARY, rivalry=0.4, in_stock=0.5), "ordinary": ORDINARY}
COLUMNS = {"names": NAMES, "categorical": CATEGORICAL}


def card_of(kind: str, settings: NeuralSettings) -> Card:
    inputs = {name: list(map(str, range(CATEGORIES))) if name == "category" else None for name in NAMES}
    network = None if kind == "lambdamart" else settings.shape(kind, corrected=True)
    given = {"definitions": {}, "fingerprints": {}, "curve": {}, "holdout": 0, "upstream_versions": []}
    return Card(inputs=inputs, grading={"gains": GAINS.tolist()}, network=network, **given)


def train(kind: str, lists: Lists, seed: int, settings: NeuralSettings) -> Ranker:
    card, valid_from = card_of(kind, settings), len(lists) * 30 // 37
    if card.network:
        return Ranker(card, training.fit([lambda: (lists, valid_from)], card, settings, seed=seed).parts)
    return Ranker(
        card,
        lambdamart.fit(lists, valid_from=valid_from, gains=GAINS, settings=ModelSettings(seed=seed), **COLUMNS).parts,
    )


def milliseconds(score: Callable[[np.ndarray], np.ndarray], matrix: np.ndarray, candidates: int) -> float:
    times = []
    for rows in matrix[: 400 * candidates].reshape(400, candidates, -1):
        began = time.perf_counter()
        score(rows)
        times.append(1000 * (time.perf_counter() - began))
    return float(np.median(times))


def with_shares(matrix: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """What `rankmill distill` adds for a network's student, by the feature's own kernel."""
    shares = tally_codes(matrix[:, CATEGORICAL[0]].astype(np.int32), CATEGORIES, offsets)[1]
    return np.concatenate((matrix, shares[:, None]), axis=1, dtype=np.float32)


def student_of(teacher: Ranker, lists: Lists, seed: int) -> Callable[..., np.ndarray]:
    """Its time includes that of its extra feature."""
    scores = teacher.scorer.score(lists.features, grouping.owners_of(lists.sizes))
    lists = replace(lists, features=with_shares(lists.features, lists.offsets))
    fitted = distill(lists, scores, names=[*NAMES, "share"], categorical=CATEGORICAL, settings=ModelSettings(seed=seed))
    forest = Forest.parse(fitted.model_text)
    return lambda rows, size=None: forest.score(with_shares(rows, np.arange(0, len(rows) + 1, size or len(rows))))


def each_world(name: str):
    for seed in SEEDS:
        world = World(DESIGNS[name], seed)
        logged, test = world.traffic(LISTS), world.traffic(8_000)
        yield seed, logged.lists(logged.estimate_curve()), test, np.arange(len(test.matrix)) // test.truth.shape[1]


def report(found: dict[str, list[float]]) -> None:
    for name, values in found.items():
        print(
            f"  {name:<44} {np.mean(values):9.4g}   by seed: {'  '.join(f'{value:.4g}' for value in values)}",
            flush=True,
        )


def quality() -> None:
    """True NDCG@10. The lists are too short for a cascade's usual cut, so its light model passes on 10 of the 16."""
    settings = NeuralSettings(keep=10)
    for name in DESIGNS:
        found = defaultdict(list)
        for seed, lists, test, owners in each_world(name):
            found["logged order"].append(logged := test.true_ndcg(-test.positions.astype(float)))
            rankers = {}
            for kind in ("lambdamart", "mlp", "cross", "transformer", "cascade"):
                began = time.perf_counter()
                rankers[kind] = train(kind, lists, seed, settings)
                found[f"{kind}: seconds to train"].append(time.perf_counter() - began)
                found[kind].append(test.true_ndcg(rankers[kind].scorer.score(test.matrix, owners)))
            teacher = rankers["transformer"]
            student = student_of(teacher, lists, seed)
            found["student"].append(test.true_ndcg(student(test.matrix, test.truth.shape[1])))
            found["student: share of the gain kept"].append(
                (found["student"][-1] - logged) / (found["transformer"][-1] - logged)
            )
            for candidates in (50, 100):
                ratio = milliseconds(student, test.matrix, candidates) / milliseconds(
                    teacher.scorer.score, test.matrix, candidates
                )
                found[f"student: share of the time, {candidates} candidates"].append(ratio)
            rows = test.matrix[: 200 * 50].reshape(200, 50, -1)
            with torch.no_grad():
                expected = restored(teacher.card, teacher.parts)(torch.from_numpy(rows)).numpy().ravel()
            exported = teacher.scorer.score(rows.reshape(-1, len(NAMES)), np.arange(200).repeat(50))
            found["transformer: ONNX less PyTorch, at most"].append(np.abs(exported - expected).max())
        print(name)
        report(found)


def losses() -> None:
    found = defaultdict(list)
    for seed, lists, test, owners in each_world("ordinary"):
        for loss in Loss.__args__:
            found[loss].append(
                test.true_ndcg(train("mlp", lists, seed, NeuralSettings(loss=loss)).scorer.score(test.matrix, owners))
            )
    print("each loss, with an MLP in the ordinary world")
    report(found)


class PerList(Dataset):
    """The usual way: an item is one list, padded to the longest."""

    def __init__(self, lists: Lists, scaled: torch.Tensor) -> None:
        self.offsets, self.longest = lists.offsets, int(lists.sizes.max())
        self.columns = scaled, torch.from_numpy(GAINS[lists.labels]).float(), torch.from_numpy(lists.propensities)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, number: int) -> tuple[torch.Tensor, ...]:
        start, stop = self.offsets[number : number + 2]
        padded = [column.new_zeros(self.longest, *column.shape[1:]) for column in self.columns]
        for target, column in zip(padded, self.columns, strict=True):
            target[: stop - start] = column[start:stop]
        return *padded, torch.arange(self.longest) < stop - start


def plain_loop(card: Card, lists: Lists, settings: NeuralSettings) -> None:
    """The same network, loss and mean batch, with its features scaled once beforehand too."""
    network = new_network(card)
    network.scaling.fit(lists.features)
    scaled = torch.cat([network.scaling(block) for block in torch.from_numpy(lists.features).split(2048)])
    loader = DataLoader(PerList(lists, scaled), round(settings.batch_rows / lists.sizes.mean()), shuffle=True)
    optimizer = torch.optim.AdamW(network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay)
    for _ in range(settings.epochs):
        for rows, gains, propensities, mask in loader:
            optimizer.zero_grad()
            listnet(network.main(rows, mask), gains, propensities=propensities, mask=mask).backward()
            optimizer.step()


def speed() -> None:
    """rankmill's time is its whole fit, with the export and the importances."""
    shapes = {"the shop's pages: 16 rows, or 32 in 27%": ([16, 32], [0.73, 0.27]), "all of 20 rows": ([20], [1])}
    shapes |= {"10 to 100 rows, evenly": (range(10, 101), None)}
    few = World(ORDINARY, 0, history=500).traffic(300)
    train("transformer", few.lists(few.estimate_curve()), 0, NeuralSettings(epochs=1))  # PyTorch loads on first use
    for name, (lengths, chances) in shapes.items():
        found, settings = defaultdict(list), NeuralSettings(epochs=8)
        for seed in SEEDS:
            logged, random = World(ORDINARY, seed, history=2_000).traffic(9_000), np.random.default_rng(seed)
            sizes = random.choice(lengths, len(logged.matrix), p=chances).astype(np.int32)
            sizes = sizes[sizes.cumsum() <= len(logged.matrix)]
            positions = (1 + grouping.ranges(np.zeros_like(sizes), sizes)).astype(np.int32)
            own = slice(len(positions))
            lists = Lists(
                sizes, logged.matrix[own], logged.labels.ravel()[own], positions, positions.astype("f") ** -0.5
            )
            for kind in ("mlp", "transformer"):
                card, times = card_of(kind, settings), [time.perf_counter()]
                training.fit([lambda lists=lists: (lists, len(lists))], card, settings)
                times.append(time.perf_counter())
                plain_loop(card, lists, settings)
                ours, plain = np.diff([*times, time.perf_counter()])
                found[f"{kind}: lists a second"].append(settings.epochs * len(lists) / ours)
                found[f"{kind}: times the plain loop's"].append(plain / ours)
        print(name)
        report(found)


if __name__ == "__main__":
    for part in sys.argv[1:]:
        {"quality": quality, "losses": losses, "speed": speed}[part]()
