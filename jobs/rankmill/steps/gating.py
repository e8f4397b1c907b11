"""Runs a suite on the rows of a table."""

from functools import partial
from typing import Any

import pyarrow as pa

from rankmill.quality.gates import Gate, columns_named
from rankmill.steps.run import Workspace
from rankmill.steps.selection import Batch, Selection
from rankmill.store import Table

# Expectations see this many rows at once, in whole lists. Up to here a mean or a `mostly` is over the whole window.
BATCH_ROWS = 6_000_000


def check_rows(space: Workspace, name: str, table: Table, selection: Selection) -> list[Gate]:
    """At most one Spark job, whatever the number of expectations: each task runs them all on its batch."""
    from rankmill.quality.validate import merge

    if not (suite := space.suites.get(name)) or not suite["expectations"] or not table.schema:
        return []
    batches = selection.batches(table, BATCH_ROWS, columns_named(suite, table.schema.names))
    work = partial(_check_batch, name, suite, table.schema, selection)
    if len(batches) > 1:
        return merge(space.cluster.map(f"check {name}", work, batches))
    return work(batches[0] if batches else Batch((), table.schema, 0))


def check_summary(space: Workspace, name: str, summary: pa.Table) -> list[Gate]:
    from rankmill.quality.validate import validate

    return validate(name, space.suites[name], summary) if space.suites.get(name, {}).get("expectations") else []


def _check_batch(name: str, suite: dict[str, Any], schema: pa.Schema, selection: Selection, batch: Batch) -> list[Gate]:
    from rankmill.quality.validate import validate

    rows = selection.read(batch)
    # Columns that no expectation names are not read, but are still there for one about the table's columns.
    named, unread = columns_named(suite, schema.names), pa.repeat(False, len(rows))
    return validate(
        name, suite, pa.table({column: rows[column] if column in named else unread for column in schema.names})
    )
