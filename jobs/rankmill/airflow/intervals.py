"""What a DAG run covers, however it was started."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from rankmill.flow import Kind

PERIODS: dict[Kind, timedelta] = {"daily": timedelta(days=1), "hourly": timedelta(hours=1)}


class Interval(NamedTuple):
    start: datetime
    cutoff: datetime  # the run reads nothing that became available from this time on


def is_backfill(dag_run: Any) -> bool:
    return dag_run.run_type == "backfill"


def interval_of(dag_run: Any, kind: Kind) -> Interval | None:
    """None for a run with no date, which reads all the logs."""
    if dag_run.data_interval_end is None:
        return None
    start, end = dag_run.data_interval_start, dag_run.data_interval_end
    if dag_run.run_type not in ("scheduled", "backfill") and dag_run.logical_date:
        inferred = floor(dag_run.logical_date, PERIODS[kind])
        if (start, end) == (inferred - PERIODS[kind], inferred):
            # Airflow ends a manual daily run at midnight, where the champion's appends have already overtaken it.
            end = floor(dag_run.logical_date, PERIODS["hourly"])
            start = end - PERIODS[kind]
    return Interval(start, end)


def floor(moment: datetime, period: timedelta) -> datetime:
    seconds = period.total_seconds()
    return datetime.fromtimestamp(moment.timestamp() // seconds * seconds, UTC)


def written(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def span(micros: int) -> timedelta:
    return timedelta(microseconds=micros)
