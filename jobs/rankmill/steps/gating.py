"""Runs a suite on the rows of a table, or on a summary of them."""

from functools import partial
from typing import Any

import pyarrow as pa

from rankmill.quality.gates import Checked, Gate, Summary, columns_named
from rankmill.quality.periods import joined
from rankmill.quality.profile import Profile
from rankmill.steps.run import Run, Workspace
from rankmill.steps.selection import Batch, Selection
from rankmill.store import Table
from rankmill.times import parse_time

# Expectations see this many rows at once, in whole lists. Up to here a mean or a `mostly` is over the whole window.
BATCH_ROWS = 6_000_000


def built_in(name: str, passed: bool, message: str, *, blocking: bool = True) -> Checked:
    """A gate that no suite can turn off."""
    return Checked(Gate(suite="built_in", name=name, passed=passed, blocking=blocking, message=message))


def champion_profile(space: Workspace, run: Run) -> Profile:
    """Blank when there is no champion, or when it was trained on a later time than this run's."""
    profile = Profile.model_validate(space.ranker(run.champion).card.profile if run.champion else {})
    return profile if profile.until <= run.end else Profile()


def new_normal(space: Workspace, run: Run) -> int:
    """0 where none is declared before the run's end."""
    time = parse_time(space.settings.gates.new_normal_from or "1970-01-01T00:00Z", space.settings.logs.timezone)
    return time if time < run.end else 0


def check_rows(space: Workspace, name: str, table: Table, selection: Selection) -> list[Checked]:
    """At most one Spark job, whatever the number of expectations: each task runs them all on its batch."""
    from rankmill.quality.validate import merge

    if not (suite := space.suites.get(name)) or not suite["expectations"]:
        return []
    if not table.schema:
        return [built_in(f"has_{name}", False, f"expectations/{name}.json cannot be checked: no {name} are logged.")]
    batches = selection.batches(table, BATCH_ROWS, columns_named(suite, table.schema.names))
    work = partial(_check_batch, name, suite, table.schema, selection)
    if len(batches) > 1 and (found := [part for part in space.cluster.map(f"check {name}", work, batches) if part]):
        return merge(found)
    return work(batches[0] if batches else Batch((), table.schema, 0), even_if_empty=True)


def check_summary(space: Workspace, run: Run, name: str, summary: Summary) -> list[Checked]:
    """Earlier periods that fail join those that the run leaves out."""
    from rankmill.quality.validate import validate_summary

    checked, faulty = validate_summary(name, space.suites.get(name, {"expectations": []}), summary)
    run.left_out = joined([*run.left_out, *faulty])
    return checked


def _check_batch(
    name: str, suite: dict[str, Any], schema: pa.Schema, selection: Selection, batch: Batch, even_if_empty: bool = False
) -> list[Checked]:
    from rankmill.quality.validate import validate_rows

    rows = selection.read(batch)
    if not len(rows) and not even_if_empty:
        return []
    # Columns that no expectation names are not read, but are still there for one about the table's columns.
    named, unread = columns_named(suite, schema.names), pa.repeat(False, len(rows))
    return validate_rows(
        name, suite, pa.table({column: rows[column] if column in named else unread for column in schema.names})
    )
