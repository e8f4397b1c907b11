"""The gates on the clean logs."""

import logging

import numpy as np
import pyarrow as pa

from rankmill import tables
from rankmill.quality.gates import Gate
from rankmill.steps.gating import check_rows, check_summary
from rankmill.steps.run import Run, Workspace
from rankmill.steps.selection import Selection
from rankmill.times import DAY, HOUR, format_time

log = logging.getLogger(__name__)


def check_logs(space: Workspace, run: Run) -> None:
    log.info("checking the logs")
    exposures, events = space.table(run, "exposures"), space.table(run, "events")
    window = Selection(run.start, run.end, run.known_by)
    period = Selection(run.end - (DAY if run.kind == "daily" else HOUR), run.end, run.known_by)
    recent = sum(period.map(space.cluster, "count exposures", exposures, len, []))
    message = f"There are {recent:,} exposures from {format_time(period.start)} to {format_time(run.end)}."
    if not run.pass_gates(
        [Gate(suite="built_in", name="has_lists", passed=recent > 0, blocking=True, message=message)]
    ):
        return
    rows = sum(batch.rows for table in (exposures, events) for batch in window.batches(table, 1))
    matched = np.sum([(0, 0), *window.map(space.cluster, "count events", events, _matched, ["credited_at"])], axis=0)
    health = {
        "subject": ["the window"],
        "quarantined_share": [run.quarantined / (rows + run.quarantined)],
        "unmatched_event_share": [matched[0] / max(matched[1], 1)],
    }
    gates = check_summary(space, "log_health", pa.table(health))
    gates += check_rows(space, "exposures", exposures, window) + check_rows(space, "events", events, window)
    for name in tables.ENTITY_KEY:
        gates += check_rows(space, name, space.table(run, name), Selection(0, run.end, run.known_by))
    run.pass_gates(gates)


def _matched(events: pa.Table) -> tuple[int, int]:
    return events["credited_at"].null_count, len(events)
