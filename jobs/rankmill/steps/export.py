"""Writes a range of lists to one Parquet file: with their features, or with a model's scores."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from rankmill import files
from rankmill.features import Feature
from rankmill.steps.build import build
from rankmill.steps.ingest import ingest
from rankmill.steps.run import Workspace
from rankmill.steps.selection import Selection
from rankmill.steps.training_set import list_offsets, propensities
from rankmill.store import Table
from rankmill.times import days_between

_IDS = ("list_id", "session_id", "item_id")


class Exported(NamedTuple):
    path: str
    lists: int
    rows: int
    version: int | None  # of the model that gave the scores or propensities


def export_dataset(space: Workspace, start: int, end: int, out: Path) -> Exported:
    space.cluster.warm_up()
    table = up_to_date(space, space.features, start, end)
    newest = space.registry.champion() or next(reversed(space.registry.versions()), None)
    card = space.ranker(newest.number).card if newest else None

    def arrange(rows: pa.Table) -> pa.Table:
        chances = pa.array(propensities(rows, card)) if card else pa.nulls(len(rows), pa.float32())
        return rows.select([*_IDS, "position", "ts", "label", *space.features]).add_column(6, "propensity", chances)

    return Exported(str(out), *_write(table, start, end, out, arrange), newest.number if newest else None)


def export_scores(space: Workspace, start: int, end: int, out: Path, model: str) -> Exported:
    space.cluster.warm_up()
    number = space.registry.named(model)
    ranker = space.ranker(number)
    table = up_to_date(space, ranker.card.features, start, end)

    def arrange(rows: pa.Table) -> pa.Table:
        return rows.select(_IDS).append_column("score", pa.array(ranker.score(rows), pa.float64()))

    return Exported(str(out), *_write(table, start, end, out, arrange), number)


def up_to_date(space: Workspace, features: Mapping[str, Feature], start: int, end: int) -> Table:
    clean = ingest(space.project, space.cluster).tables
    days = [day for day in clean["exposures"].days if day in days_between(start, end)]
    return build(space.project, space.cluster, clean, features, days)


def _write(table: Table, start: int, end: int, out: Path, arrange: Callable[[pa.Table], pa.Table]) -> tuple[int, int]:
    """A batch at a time, so the range may be larger than memory."""
    selection, lists, count = Selection(start, end), 0, 0
    blank = arrange(table.read([]))
    schema = pa.schema(
        field.with_type(pa.string()) if pa.types.is_dictionary(field.type) else field for field in blank.schema
    )
    with files.create(str(out.resolve())) as stream, pq.ParquetWriter(stream, schema) as writer:
        for batch in selection.batches(table, 1_000_000):
            rows = selection.read(batch)
            writer.write_table(arrange(rows).cast(schema))
            lists, count = lists + len(list_offsets(rows)) - 1, count + len(rows)
    return lists, count
