from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from rankmill import columns
from rankmill.features.kinds.similarity import profiles
from rankmill.ranking import variety
from rankmill.ranking.diversity import diversify, top_similarity
from support.naive import cosine


def attributes(random, count):
    def maybe(value):
        return value if random.random() > 0.15 else None

    return [
        [maybe(str(random.integers(3))) for _ in range(count)],
        [maybe(random.choice(list("abcd"), random.integers(4)).tolist()) for _ in range(count)],
        [maybe(random.normal(size=4).tolist()) for _ in range(count)],
    ]


def similarities(given):
    def alike(a, b):
        return 0 if a is None or b is None else (a == b) if isinstance(a, str) else cosine(a, b) or 0

    return np.mean([[[alike(a, b) for a in values] for b in values] for values in given], axis=0)


def naively(scores, alike, method, relevance, depth):
    worth = (scores - scores.min()) / (np.ptp(scores) or 1)
    kernel, chosen, left = 0.9 * alike, [], sorted(range(len(scores)), key=lambda row: -scores[row])
    np.fill_diagonal(kernel, 1)

    def gain(row):
        if method == "mmr":
            return relevance * worth[row] - (1 - relevance) * max((alike[row, other] for other in chosen), default=0)
        before, after = (np.linalg.det(kernel[np.ix_(rows, rows)]) for rows in (chosen, [*chosen, row]))
        return relevance * worth[row] + (1 - relevance) * np.log(after / before)

    while left and len(chosen) < depth:
        chosen.append(left.pop(left.index(max(left, key=gain))))
    return chosen + left


@pytest.mark.parametrize("method", ["mmr", "dpp"])
@pytest.mark.parametrize("seed", range(8))
def test_the_order_is_the_formulas(method, seed):
    random, offsets = np.random.default_rng(seed), np.array([0, 1, 15, 24])
    given, scores = attributes(random, 24)[: 1 + seed % 3], random.normal(size=24)
    alike, how = similarities(given), {"method": method, "relevance": (0.7, 0.3, 1)[seed // 3], "depth": 10}
    vectors = profiles([columns.from_arrow(pa.array(values)) for values in given])
    order = diversify(variety.by_score(scores, offsets), scores, vectors, offsets=offsets, **how)
    for start, stop in pairwise(offsets):
        assert (order[start:stop] - start).tolist() == naively(scores[start:stop], alike[start:stop, start:stop], **how)
    top = order[1:6]
    assert top_similarity(order, offsets[1:3], 5, vectors) == pytest.approx(
        alike[np.ix_(top, top)][np.triu_indices(5, 1)].mean()
    )


def test_mix_and_intervention():
    codes, offsets = np.array([0, 0, 0, 1, *[-1, -1], *[2] * 12]), np.array([0, 4, 6, 18])
    entropy = -0.75 * np.log2(0.75) - 0.25 * np.log2(0.25)
    assert variety.mix(codes, offsets=offsets) == pytest.approx(
        ((entropy + 1) / 3, (0.75 + 0.5 + 1) / 3, (3 + 1 + 10) / 3)
    )
    scores, offsets = np.array([3.0, 2, 1, 1, 2, 3, 2, 3, 1, 9]), np.array([0, 3, 6, 9, 10])
    assert variety.intervention(scores, offsets=offsets) == pytest.approx((0 + 1 + 1 / 3) / 3)
