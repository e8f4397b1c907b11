"""Says whether the logs have reached a run's cutoff."""

import time

from rankmill.project import Project
from rankmill.spark.cluster import Cluster
from rankmill.steps.land import land
from rankmill.times import HOUR, format_time


def late_logs(project: Project, cutoff: int) -> list[str]:
    """A sentence for each log that falls short. The files that this reads are not read again by the run."""
    cluster = Cluster(project.settings.spark)
    cluster.await_executors()
    with project.lock("tables"):
        entries = land(project, cluster).entries
    plausible = time.time_ns() // 1000 + HOUR  # a record dated in the future says nothing of what has arrived
    late = []
    for log in ("exposures", "events"):
        times = [e.last for e in entries if e.log == log and e.rows and not e.rejected and e.last < plausible]
        if not times:
            late.append(f"There are no {log} yet.")
        elif max(times) < cutoff - project.settings.airflow.log_gap:
            late.append(f"The {log} reach {format_time(max(times))}, short of {format_time(cutoff)}.")
    return late
