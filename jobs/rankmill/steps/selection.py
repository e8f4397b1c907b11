"""Which rows of a table a run may use."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from rankmill import columns, files, hashing, tables
from rankmill.spark.cluster import Cluster
from rankmill.store import Table
from rankmill.times import NEVER, days_between

Result = TypeVar("Result")

_SELECTED_BY = ("list_ts", "closes_at", "ts", "available_at", *map(tables.grade_column, range(1, 31)))


@dataclass(frozen=True)
class Batch:
    """Some files of a table: what one task reads."""

    urls: tuple[str, ...]
    schema: pa.Schema
    rows: int


@dataclass(frozen=True)
class Selection:
    """Lists, or other records, from `start` up to `end`, as they stood just before `known_by`."""

    start: int
    end: int
    known_by: int = NEVER
    closed_by: int = NEVER  # lists only
    without: Sequence[tuple[int, int]] = ()  # stretches of time that are left out

    def batches(self, table: Table, rows: int, names: Iterable[str] | None = None) -> list[Batch]:
        """The files in time order, in batches of about `rows` rows, for these columns and those that select."""
        schema = table.schema if names is None else table.select([*names, *_SELECTED_BY])
        parts = table.parts(day for day in table.days if day in days_between(self.start, self.end))
        total = sum(part.rows for part in parts)
        count, before = -(-total // rows), 0
        groups: list[list[tables.Part]] = [[] for _ in range(count)]
        for part in parts:
            groups[(2 * before + part.rows) * count // (2 * total)].append(part)
            before += part.rows
        return [Batch(tuple(p.url for p in group), schema, sum(p.rows for p in group)) for group in groups if group]

    def map(
        self,
        cluster: Cluster,
        title: str,
        table: Table,
        work: Callable[[pa.Table], Result],
        names: Iterable[str] | None = None,
    ) -> list[Result]:
        """`work(rows)` over all the selected rows, in time order, in one Spark job. No list is cut."""
        if not (total := sum(batch.rows for batch in self.batches(table, NEVER))):
            return []
        batches = self.batches(table, -(-total // cluster.task_count(total)), names)
        return cluster.map(title, lambda batch: work(self.read(batch)), batches)

    def covers(self, times: np.ndarray) -> np.ndarray:
        keep = (self.start <= times) & (times < self.end)
        for start, end in self.without:
            keep &= (times < start) | (end <= times)
        return keep

    def read(self, batch: Batch) -> pa.Table:
        rows = files.read_parquet(batch.urls, batch.schema)
        is_list = "list_ts" in rows.schema.names
        time = columns.micros(rows["list_ts" if is_list else "ts"])
        keep = self.covers(time) & (tables.known_at(rows) < self.known_by)
        if is_list:
            keep &= columns.micros(rows["closes_at"]) <= self.closed_by
        rows = rows if keep.all() else rows.filter(keep)
        if "label" in rows.schema.names:
            labels = pa.array(tables.labels_as_of(rows, self.known_by))
            rows = rows.set_column(rows.schema.get_field_index("label"), "label", labels)
        return rows


def is_held_out(sessions: pa.ChunkedArray, share: float) -> np.ndarray:
    """A fixed hash of the session decides, so a smaller share is always within a larger one."""
    hashes = hashing.hash_column(sessions)
    return hashing.combine(hashes, hashes) < np.uint64(share * 2**64)
