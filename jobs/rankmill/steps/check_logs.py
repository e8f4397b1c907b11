"""The gates on the clean logs."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from rankmill import columns, files, tables
from rankmill.quality import tallies, unmatched
from rankmill.quality.gates import Checked, Summary
from rankmill.quality.history import History, past_days
from rankmill.quality.log_health import log_health
from rankmill.quality.periods import WHOLE_DAY, Periods, joined
from rankmill.quality.tallies import Tally
from rankmill.steps import gate_results
from rankmill.steps.gating import built_in, champion_profile, check_rows, check_summary, new_normal
from rankmill.steps.run import Run, Workspace
from rankmill.steps.selection import Batch, Selection
from rankmill.times import DAY, HOUR, NEVER, format_time, parse_time

log = logging.getLogger(__name__)

_FURTHEST_BACK = 60  # days searched for sound ones to compare with
_STRAYS_TRACED = 200


def check_logs(space: Workspace, run: Run) -> None:
    log.info("checking the logs")
    zone = space.settings.logs.timezone
    run.left_out = joined([(parse_time(a, zone), parse_time(b, zone)) for a, b in space.settings.gates.leave_out])
    gate_results.begin(space, run)
    has_lists, summary = measure_logs(space, run)
    checked = [has_lists, *check_summary(space, run, "log_health", summary)]
    if has_lists.gate.passed:
        window = Selection(run.start, run.end, run.known_by, without=run.left_out)
        for name in ("exposures", "events", *tables.ENTITY_KEY):
            selection = Selection(0, run.end, run.known_by) if name in tables.ENTITY_KEY else window
            checked += check_rows(space, name, space.table(run, name), selection)
    gate_results.settle(space, run, _with_cause_of_unmatched(space, run, checked), {"log_health": summary.table})


def measure_logs(space: Workspace, run: Run) -> tuple[Checked, Summary]:
    champion, daily = champion_profile(space, run), run.kind == "daily"
    oldest = min(space.table(run, "exposures").days, default=run.end // DAY) * DAY
    logged_days = max(-((oldest - run.end) // DAY), 1)
    judged_days = min(-((run.start - run.end) // DAY) if daily else 1, logged_days)
    searched = Periods(run.end, min(judged_days + _FURTHEST_BACK, logged_days), daily)
    untrusted = [*run.left_out, *champion.left_out]
    pasts = past_days(searched, untrusted, champion.until, new_normal(space, run))
    periods = replace(searched, days=max(int(pasts[:judged_days].max()) + 1, judged_days))
    pasts = np.where(pasts < periods.days, pasts, -1)[: periods.days]

    then, now = _tally(space, run, periods, int(pasts[0].max()) + 1)
    lists = now["lists"][:, :24].ravel()
    began = run.end - HOUR * int(np.flatnonzero(lists).max(initial=0))  # the log's first hour is not whole
    history = History(pasts, ~periods.touching([(0, began), *untrusted]))
    judged = ~periods.touching(run.left_out) & (periods.ends > min(run.start, run.compare_from))
    judged[:, WHOLE_DAY] = judged[:, :24].any(axis=1)
    judged[judged_days:] = False
    summary = log_health(periods, history, then, now, judged, space.settings, timed=run.at is not None)
    duplicates = np.where(np.arange(len(summary.table)) == 0, _duplicate_share(space, run), np.nan)
    table = summary.table.append_column("duplicate_share", pa.array(duplicates, from_pandas=True))

    count = int(lists[: 24 if daily else 1].sum())
    message = f"There are {count:,} lists from {format_time(periods.fresh_from)} to {format_time(run.end)}."
    excused = not judged[0, WHOLE_DAY if daily else 0]
    return built_in("has_lists", count > 0 or excused, message), summary._replace(table=table)


def _tally(space: Workspace, run: Run, periods: Periods, compared_days: int) -> tuple[Tally, Tally]:
    """In one Spark job: the last days as each stood at its own end, and all the days as they stand now."""
    selection = Selection(periods.start, run.end, run.known_by, without=run.left_out)
    versions = space.ranker(run.parent).card.upstream_versions if run.parent else []
    as_of = _exported_at(space, run) if run.at is None else run.at
    counters: dict[str, tuple[Callable[[bool, pa.Table], Tally], tuple[str, ...]]] = {
        "exposures": (partial(tallies.tally_exposures, periods, versions, as_of), tallies.EXPOSURE_COLUMNS),
        "events": (partial(tallies.tally_events, periods, space.settings.labels, as_of), tallies.EVENT_COLUMNS),
        "quarantine": (lambda _, rows: tallies.tally_quarantine(periods, rows), ("log", "reason")),
    }
    tasks = []
    for name, (count, names) in counters.items():
        table = space.table(run, name)
        if rows := sum(batch.rows for batch in selection.batches(table, NEVER)):
            batches = selection.batches(table, -(-rows // space.cluster.task_count(rows)), names)
            tasks += [(count, batch) for batch in batches]
    work = partial(_tally_batch, selection, periods, run.end - max(compared_days, 1) * DAY)
    found = space.cluster.map("measure the logs", work, tasks, [batch.rows for _, batch in tasks])
    return tallies.total((then for then, _ in found), periods), tallies.total((now for _, now in found), periods)


def _exported_at(space: Workspace, run: Run) -> int:
    """When the logs of a run with no time of its own seem to have been taken."""
    days = range(run.end // DAY - 1, run.end // DAY + 2)
    found = (space.table(run, name).read(days, ["ts", "available_at"]) for name in ("exposures", "events"))
    return max([run.end, *(int(tables.known_at(rows).max()) + 1 for rows in found if len(rows))])


def _tally_batch(
    selection: Selection, periods: Periods, compared_from: int, task: tuple[Callable[[bool, pa.Table], Tally], Batch]
) -> tuple[Tally, Tally]:
    count, batch = task
    rows = selection.read(batch)
    if not periods.daily:
        return (tally := count(True, rows)), tally
    compared = columns.micros(rows["list_ts" if "list_ts" in rows.schema.names else "ts"]) >= compared_from
    return count(True, rows.filter(compared)), count(False, rows)


def _duplicate_share(space: Workspace, run: Run) -> float:
    """Dropped records are counted by UTC day, so this is of the last one that the run may read whole."""
    day, shares = (run.end - 1) // DAY if run.at is None else run.end // DAY - 1, [0.0]
    for name in ("exposures", "events"):
        parts = space.table(run, name).days.get(day, [])
        if dropped := sum(files.read_facts(part.url)["duplicates"] for part in parts):
            shares.append(dropped / (dropped + sum(part.rows for part in parts)))
    return max(shares)


def _with_cause_of_unmatched(space: Workspace, run: Run, checked: list[Checked]) -> list[Checked]:
    """Only a run that such a gate blocks pays for these two Spark jobs."""
    failed = [one for one in checked if one.gate.name.startswith("unmatched_") and one.gate.blocking]
    if not (failed := [one for one in failed if not one.gate.passed]):
        return checked
    period = Selection(run.end - (DAY if run.kind == "daily" else HOUR), run.end, run.known_by)
    graded = [name for name, rule in space.settings.labels.events.items() if rule.grade]
    work = partial(unmatched.strays, graded, run.known_by, _STRAYS_TRACED)
    strays = period.map(space.cluster, "find stray events", space.table(run, "events"), work, tallies.EVENT_COLUMNS)
    if sum(map(len, strays)):
        events, around = pa.concat_tables(strays).combine_chunks(), replace(period, start=period.start - DAY)
        look = partial(unmatched.look_for, events)
        if found := around.map(space.cluster, "trace them", space.table(run, "exposures"), look, unmatched.COLUMNS):
            failed[0].gate.message += f" {unmatched.cause(events, found)}"
    return checked
