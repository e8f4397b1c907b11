"""Rebuilds a range of days from the landed records, trusting nothing that was derived from them before."""

from typing import NamedTuple

from rankmill.steps.build import build
from rankmill.steps.ingest import ingest
from rankmill.steps.pipeline import run_all
from rankmill.steps.run import Run, Workspace
from rankmill.times import DAY, days_between


class Backfilled(NamedTuple):
    days: int
    rows: int
    runs: list[Run]


def backfill(space: Workspace, start: int, end: int, *, train: bool) -> Backfilled:
    space.cluster.warm_up()
    clean = ingest(space.project, space.cluster, force=days_between(start, end)).tables
    days = [
        day for day in clean["exposures"].days if day in days_between(start, end) and clean["exposures"].parts([day])
    ]
    table = build(space.project, space.cluster, clean, space.features, days, force=True)
    runs = [run_all(space, "daily", min((day + 1) * DAY, end), as_of_only=True) for day in days] if train else []
    return Backfilled(len(days), sum(part.rows for part in table.parts(days)), runs)
