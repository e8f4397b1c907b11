"""One pass over a run's lists for what must be known before the training set is written."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rankmill import columns, grouping, hashing
from rankmill.ranking.propensity import ClickCounts
from rankmill.spark.cluster import Cluster
from rankmill.steps.selection import Selection, is_held_out
from rankmill.store import Table
from rankmill.times import HOUR, NEVER

MOST_CATEGORIES = 250  # so that a category takes one byte in LightGBM; rarer ones count as missing
_MOST_ROWS_COUNTED = 6_000_000  # beyond this, whole (query, item) pairs are sampled for the propensity estimate


class _Cells(NamedTuple):
    pair: np.ndarray
    segment: columns.Coded
    place: np.ndarray  # 2 × position + randomized
    shown: np.ndarray
    clicked: np.ndarray

    def summed(self) -> "_Cells":
        pairs = columns.from_arrow(pa.array(self.pair).dictionary_encode()).codes
        ids, examples = grouping.dense_ids(pairs, self.segment.codes, self.place)
        shown, clicked = (np.bincount(ids, n, len(examples)).astype(np.int32) for n in (self.shown, self.clicked))
        segment = columns.used_only(columns.Coded(self.segment.codes[examples], self.segment.values))
        return _Cells(self.pair[examples], segment, self.place[examples], shown, clicked)


@dataclass(frozen=True)
class Survey:
    counts: ClickCounts
    categories: dict[str, list[str]]
    upstream_versions: list[str]  # last comes the one in use, or the newest of those


def survey(cluster: Cluster, table: Table, selection: Selection, categorical: list[str], holdout: float) -> Survey:
    rows = sum(batch.rows for batch in selection.batches(table, NEVER))
    work = partial(_survey, categorical, holdout, min(1, _MOST_ROWS_COUNTED / max(rows, 1)))
    names = ["session_id", "item_id", "position", "label", *categorical]
    names += ["list_query", "list_segment", "list_randomized", "list_upstream_version"]
    found = selection.map(cluster, "count clicks", table, work, names) or [work(table.read([], [*names, "list_ts"]))]

    parts = [cells for cells, _, _ in found]
    segment = columns.text(columns.concat([cells.segment for cells in parts]))
    pair, place, shown, clicked = (np.concatenate([cells[field] for cells in parts]) for field in (0, 2, 3, 4))
    cells = _Cells(pair, segment, place, shown, clicked).summed()
    # In an order that the data alone decides, so that the estimate is the same to the last bit.
    segment_names = sorted(cells.segment.values.to_pylist())
    segments = cells.segment.spread(
        np.array([segment_names.index(n) for n in cells.segment.values.to_pylist()], int), -1
    )
    distinct, pairs = np.unique(cells.pair, return_inverse=True)
    order, _ = grouping.sort_within(pairs, len(distinct), segments, cells.place)
    place = cells.place[order]
    counts = ClickCounts(
        pairs[order],
        segments[order],
        place // 2,
        place % 2 > 0,
        cells.shown[order],
        cells.clicked[order],
        tuple(segment_names) or ("",),
    )

    categories = {}
    for name in categorical:
        tally: Counter[str] = Counter()
        for _, tallies, _ in found:
            tally.update(tallies[name])
        categories[name] = sorted(tally, key=lambda value: (-tally[value], value))[:MOST_CATEGORIES]
    seen: dict[str, list[int]] = defaultdict(list)
    for _, _, spans in found:
        for version, span in spans.items():
            seen[version] += span
    versions = sorted(seen, key=lambda version: (max(seen[version]) // HOUR, min(seen[version]), version))
    return Survey(counts, categories, versions)


def _survey(
    categorical: list[str], holdout: float, sampled: float, rows: pa.Table
) -> tuple[_Cells, dict[str, dict[str, int]], dict[str, list[int]]]:
    versions = columns.used_only(columns.text(rows["list_upstream_version"]))
    spans = np.tile([NEVER, -NEVER], (len(versions.values) + 1, 1))
    np.minimum.at(spans[:, 0], versions.codes, columns.micros(rows["list_ts"]))
    np.maximum.at(spans[:, 1], versions.codes, columns.micros(rows["list_ts"]))

    rows = rows.filter(~is_held_out(rows["session_id"], holdout))
    tallies = {}
    for name in categorical:
        words = columns.used_only(columns.text(rows[name]))
        tallies[name] = dict(zip(words.values.to_pylist(), np.bincount(words.codes + 1)[1:].tolist(), strict=True))

    pair = hashing.combine(hashing.hash_column(rows["list_query"]), hashing.hash_column(rows["item_id"]))
    if sampled < 1:
        chosen = pair < np.uint64(sampled * 2**64)
        rows, pair = rows.filter(chosen), pair[chosen]
    place = 2 * columns.filled(rows["position"], 0).astype(np.int64) + columns.filled(rows["list_randomized"], False)
    clicked = columns.filled(rows["label"], 0) > 0
    cells = _Cells(pair, columns.text(rows["list_segment"]), place, np.ones(len(rows)), clicked).summed()
    return cells, tallies, dict(zip(versions.values.to_pylist(), spans.tolist(), strict=False))
