"""A run's training set: written by Spark tasks with a checksum per list, and loaded and checked for a model."""

import uuid
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rankmill import columns, files, grouping, hashing
from rankmill.errors import GroupOrderError
from rankmill.models.ranker import Card
from rankmill.models.scorer import encode
from rankmill.ranking.groups import Manifest, check_groups, checksums
from rankmill.ranking.lists import Lists
from rankmill.steps.selection import is_held_out


class Written(NamedTuple):
    """Of all the lists in the window, whether or not they have a positive."""

    lists: int
    rows: int


@dataclass(frozen=True)
class Writer:
    folder: str
    card: Card
    holdout: float  # the share of sessions that must not train
    start: int
    compare_from: int

    def write(self, rows: pa.Table) -> Written:
        rows = one_upstream_scale(rows, self.card)
        name, time = uuid.uuid4().hex, columns.micros(rows["list_ts"])
        held_out = is_held_out(rows["session_id"], self.holdout)
        files.write_arrow(
            f"{self.folder}/holdout/{name}", files.compact(rows.filter(held_out & (time >= self.compare_from)))
        )

        offsets = list_offsets(rows)
        in_window = time >= self.start
        # A list with no positive gives no gradient.
        has_positive = np.diff(grouping.offsets_of(columns.filled(rows["label"], 0) > 0)[offsets]) > 0
        rows = rows.filter(np.repeat(has_positive, np.diff(offsets)) & in_window & ~held_out)
        lists = lists_of(rows, self.card, encode(rows, self.card.inputs))
        items = hashing.hash_column(rows["item_id"])
        firsts = rows.select(["list_id", "list_ts"]).take(lists.offsets[:-1])
        manifest = {"list_id": firsts["list_id"].cast(pa.string()), "list_ts": firsts["list_ts"], "size": lists.sizes}
        files.write_arrow(f"{self.folder}/lists/{name}", pa.table(manifest | {"checksum": checksums(lists, items)}))
        matrix = pa.FixedSizeListArray.from_arrays(pa.array(lists.features.ravel()), len(self.card.inputs))
        arrays = {"labels": lists.labels, "positions": lists.positions, "propensities": lists.propensities}
        arrays |= {"list_id": rows["list_id"], "items": items, "features": matrix}
        files.write_arrow(f"{self.folder}/rows/{name}", files.compact(pa.table(arrays)))
        return Written(int(in_window[offsets[:-1]].sum()), int(in_window.sum()))


def list_offsets(rows: pa.Table) -> np.ndarray:
    return grouping.run_offsets(columns.from_arrow(rows["list_id"]).codes)


def lists_of(rows: pa.Table, card: Card, features: np.ndarray) -> Lists:
    return Lists(
        np.diff(list_offsets(rows)).astype(np.int32),
        features,
        columns.filled(rows["label"], 0).copy(),
        columns.filled(rows["position"], 0).copy(),
        propensities(rows, card),
    )


def propensities(rows: pa.Table, card: Card) -> np.ndarray:
    segment = columns.text(rows["list_segment"])
    return card.propensity.lookup(segment.values.to_pylist(), segment.codes, columns.filled(rows["position"], 0))


def one_upstream_scale(rows: pa.Table, card: Card) -> pa.Table:
    """Blanks, under older upstream versions, each feature that would mix their scores' scale with the newest's."""
    if len(card.upstream_versions) < 2:
        return rows
    version = columns.text(rows["list_upstream_version"])
    older = np.isin(version.values.to_pylist(), card.upstream_versions[:-1])
    kept = pa.array(np.arange(len(rows)), mask=version.spread(older, False))
    for name, feature in card.features.items():
        if feature.depends_on_scale_of("upstream_score"):
            rows = rows.set_column(rows.schema.get_field_index(name), name, rows[name].take(kept))
    return rows


class TrainingSet:
    """Its lists are in an order that their times and ids decide, however Spark spread them over files."""

    def __init__(self, folder: str) -> None:
        self.folder, self._names = folder, sorted(files.listing(f"{folder}/lists"))
        parts = [files.read_arrow(f"{folder}/lists/{name}") for name in self._names]
        self._first_lists = grouping.offsets_of(np.array([len(part) for part in parts]))
        written = pa.concat_tables(parts).combine_chunks()
        self._ids, self._sizes = columns.whole(written["list_id"]), columns.filled(written["size"], 0)
        self._checksums, times = columns.filled(written["checksum"], 0), columns.micros(written["list_ts"])
        self._order = np.lexsort((hashing.hash_strings(self._ids), times))
        self.times = times[self._order]

    def __len__(self) -> int:
        return len(self._order)

    @property
    def rows(self) -> int:
        return int(self._sizes.sum())

    @property
    def digest(self) -> str:
        return f"{hashing.combine(self._checksums, hashing.hash_strings(self._ids)).sum():016x}"

    def load(self, share: int = 0, shares: int = 1) -> Lists:
        """Every `shares`-th list. There is no way to these arrays but through the group-order check."""
        chosen = self._order[share::shares]
        sizes = self._sizes[chosen]
        offsets, goes_to = grouping.offsets_of(sizes), np.full(len(self._order), -1)
        goes_to[chosen] = offsets[:-1]
        arrays: dict[str, np.ndarray] = {}
        codes = np.full(offsets[-1], -1, np.int32)
        ids: list[pa.Array] = []
        for number, name in enumerate(self._names):
            stored = files.read_arrow(f"{self.folder}/rows/{name}")
            own = slice(*self._first_lists[number : number + 2])
            wanted = goes_to[own] >= 0
            if len(stored) != self._sizes[own].sum():
                raise GroupOrderError(
                    f"group sizes sum to {self._sizes[own].sum()}, but there are {len(stored)} rows in the file "
                    f"that starts with list {self._ids[own.start]}"
                )
            source = slice(None) if wanted.all() else np.repeat(wanted, self._sizes[own])
            target = grouping.ranges(goes_to[own][wanted], self._sizes[own][wanted])
            for column in ("labels", "positions", "propensities", "items", "features"):
                values = _numpy(columns.whole(stored[column]))
                if column not in arrays:
                    arrays[column] = np.empty((offsets[-1], *values.shape[1:]), values.dtype)
                arrays[column][target] = values[source]
            list_ids = columns.from_arrow(stored["list_id"])
            codes[target] = list_ids.codes[source] + sum(map(len, ids))
            ids.append(list_ids.values)
        items = arrays.pop("items")
        lists = Lists(sizes, **arrays)
        manifest = Manifest(self._ids.take(chosen), sizes, self._checksums[chosen])
        check_groups(lists, columns.Coded(codes, pa.concat_arrays(ids)), items, manifest)
        return lists


def read_holdout(folder: str, share: float) -> pa.Table:
    """The held-out lists with their features by name, in the same order whichever table they came from."""
    rows = pa.concat_tables(files.read_arrow(f"{folder}/holdout/{name}") for name in files.listing(f"{folder}/holdout"))
    rows = rows.combine_chunks()
    return in_list_order(rows.filter(is_held_out(rows["session_id"], share)))


def in_list_order(rows: pa.Table) -> pa.Table:
    return rows.take(np.lexsort((hashing.hash_column(rows["list_id"]), columns.micros(rows["list_ts"]))))


def _numpy(array: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(array.type):
        return array.flatten().to_numpy().reshape(-1, array.type.list_size)
    return array.to_numpy()
