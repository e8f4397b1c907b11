"""Chooses a few held-out lists, to show in the order that they had before and in the new model's."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rankmill import columns
from rankmill.ranking import metrics
from rankmill.ranking.lists import Lists

_ROWS_SHOWN = 8


@dataclass(frozen=True)
class Placed:
    rank: int
    item_id: str
    label: int
    moved: int = 0  # places gained since the order before


@dataclass(frozen=True)
class Example:
    why: str
    list_id: str
    query: str | None
    before: list[Placed]
    after: list[Placed]


def examples(rows: pa.Table, lists: Lists, gains: np.ndarray, before: np.ndarray, after: np.ndarray) -> list[Example]:
    """The largest gain in NDCG@10, the largest loss, and the median change, so that the choice flatters nobody."""
    old, new = (metrics.ndcg(scores, lists.labels, sizes=lists.sizes, k=10, gains=gains) for scores in (before, after))
    change = new - old
    judged = np.flatnonzero(~np.isnan(change) & (lists.sizes > 1))
    if not len(judged):
        return []
    changed = judged[change[judged] != 0]
    judged = changed if len(changed) else judged
    ranked = judged[np.argsort(change[judged], kind="stable")]
    chosen = {ranked[len(ranked) // 2]: "A typical change" if len(changed) else "An unchanged list"}
    chosen |= {ranked[-1]: "The largest gain"} if change[ranked[-1]] > 0 else {}
    chosen |= {ranked[0]: "The largest loss"} if change[ranked[0]] < 0 else {}

    found = []
    for number, why in chosen.items():
        own = slice(*lists.offsets[number : number + 2])
        listed = rows.slice(own.start, lists.sizes[number])
        was, now = (np.argsort(np.argsort(-scores[own], kind="stable")) + 1 for scores in (before, after))
        names = listed["list_id"][0].as_py(), listed["list_query"][0].as_py()
        found.append(Example(why, *names, _placed(listed, was, was), _placed(listed, now, was)))
    return found


def _placed(rows: pa.Table, ranks: np.ndarray, earlier: np.ndarray) -> list[Placed]:
    """The top of the list, and below it the first rows that drew a response."""
    labels, order = columns.filled(rows["label"], 0), np.argsort(ranks)
    below = order[_ROWS_SHOWN:]
    return [
        Placed(int(ranks[row]), rows["item_id"][row].as_py(), int(labels[row]), int(earlier[row] - ranks[row]))
        for row in (*order[:_ROWS_SHOWN], *below[labels[below] > 0][:_ROWS_SHOWN])
    ]
