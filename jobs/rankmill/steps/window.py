"""Fixes what a run will train on: its window of lists, and for an append its parent."""

import time

import numpy as np
import pyarrow as pa

from rankmill import columns, files, tables
from rankmill.errors import ConfigError
from rankmill.steps.run import Run, Workspace
from rankmill.steps.selection import Selection
from rankmill.store import Table
from rankmill.times import DAY, HOUR, NEVER, days_between, format_time


def choose_window(space: Workspace, run: Run, clean: dict[str, Table]) -> None:
    windows = space.settings.windows
    if run.at is None:
        now = time.time_ns() // 1000
        # One list with a wrong date in the future must not drag the window there.
        newest = newest_list(clean["exposures"], now)
        run.closed_by = NEVER if newest is None else now
        run.end = (newest or newest_list(clean["exposures"], NEVER) or now) + 1
    else:
        run.end = run.closed_by = run.at
    champion = None if run.as_of_only else space.registry.champion()
    run.champion = champion.number if champion else None
    if run.kind == "daily":
        run.start, run.compare_from = run.end - windows.train - windows.valid, run.end - windows.valid
        if run.teacher and (known := space.registry.get(run.teacher).cutoff) > max(run.end, run.known_by):
            raise ConfigError(f"version {run.teacher} has learned from the time up to {format_time(known)}, after --at")
    else:
        last_closed = min(run.end, run.closed_by - space.settings.labels.click_window)
        run.start, run.compare_from = last_closed - windows.append, last_closed - windows.append_compare
        _choose_parent(space, run, clean["exposures"], clean["quarantine"])
    # Records whose file has no usable time at all lie in day 0.
    days = [0, *(day for day in days_between(run.start, run.end) if day)]
    run.quarantined = sum(part.rows for part in clean["quarantine"].parts(days))


def _choose_parent(space: Workspace, run: Run, exposures: Table, quarantine: Table) -> None:
    model, windows = space.settings.model, space.settings.windows
    if run.champion is None:
        return run.finish("skipped", "There is no champion to append to yet: a daily run makes the first.")
    parent = champion = space.registry.get(run.champion)
    if champion.cutoff >= run.end:
        known = format_time(champion.cutoff)
        return run.finish("skipped", f"Nothing is new: the champion, version {champion.number}, reaches {known}.")
    grading = space.settings.labels.model_dump(mode="json")
    if space.ranker(champion.number).card.grading != grading:
        return run.finish("skipped", "The label settings are not the champion's; appends resume after a daily run.")
    last_hour = Selection(run.end - HOUR, run.end, run.known_by)
    lists = sum(last_hour.map(space.cluster, "count lists", exposures, _count_lists, ["list_id"]))
    # An hour that quarantine has emptied is no quiet hour: it goes on to the gates, which say what is wrong.
    unusable = sum(last_hour.map(space.cluster, "count quarantine", quarantine, len, []))
    if max(lists, unusable) < windows.min_append_lists:
        return run.finish(
            "skipped",
            f"Too little to learn from: the hour before {format_time(run.end)} has {lists} lists, and an append "
            f"needs {windows.min_append_lists} (windows.min_append_lists).",
        )
    if champion.trees and champion.trees + model.append_trees > model.tree_budget:
        if champion.base is None:
            return run.finish("skipped", f"The champion's {champion.trees} trees leave no room in model.tree_budget.")
        parent = space.registry.get(champion.base)
        # The appends that are dropped had learned from these hours, so this one takes them all.
        run.start = min(run.start, max(parent.cutoff - space.settings.labels.click_window, run.end - DAY))
        run.notes.append(f"the tree budget is spent, so this append starts again from version {parent.number}")
    run.parent = parent.number
    return None


def _count_lists(rows: pa.Table) -> int:
    return len(np.unique(columns.text(rows["list_id"]).codes))


def newest_list(exposures: Table, before: int) -> int | None:
    for part_day in sorted((day for day in exposures.days if day <= before // DAY), reverse=True):
        times = [time for part in exposures.parts([part_day]) if (time := _newest_in(part, before)) is not None]
        if times:
            return max(times)
    return None


def _newest_in(part: tables.Part, before: int) -> int | None:
    times = columns.micros(files.read_parquet([part.url], pa.schema({"list_ts": columns.TIMESTAMP}))["list_ts"])
    return int(times[times <= before].max()) if (times <= before).any() else None
