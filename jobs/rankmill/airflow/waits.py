"""What a run waits for before it starts. Between checks it holds no worker."""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import BaseSensorOperator
from airflow.sdk.exceptions import AirflowSkipException

from rankmill import retraining
from rankmill.airflow.alerts import write_note
from rankmill.airflow.commands import ProjectSparkHook, call, dag_id_of, spark_options, stop_children
from rankmill.airflow.intervals import PERIODS, floor, interval_of, span, written
from rankmill.flow import Kind
from rankmill.project import Project

_UNFINISHED = ["queued", "running"]


class WaitForLogs(BaseSensorOperator):
    """Both bounds count from the cutoff, so a run for a time long past does not wait."""

    def __init__(self, *, project: Project, kind: Kind, **options: Any) -> None:
        wait = span(project.settings.airflow.log_wait)
        pause = min(timedelta(minutes=2), max(wait / 10, timedelta(seconds=1)))
        super().__init__(mode="reschedule", poke_interval=pause, **options)
        self.project, self.kind = project, kind

    def poke(self, context: Any) -> bool:
        settings, interval = self.project.settings.airflow, interval_of(context["dag_run"], self.kind)
        if interval is None:
            return True
        earliest = interval.cutoff + span(settings.log_delay)
        if datetime.now(UTC) < earliest:
            self.log.info("Giving the logs until %s (airflow.log_delay).", written(earliest))
            return False
        if datetime.now(UTC) >= earliest + span(settings.log_wait):
            self.log.info("The logs have had their time (airflow.log_wait); the gates will judge what is there.")
            return True
        hook = ProjectSparkHook(self.project, **spark_options(self.project, self.task_id))
        return call(self.project, hook.run, ["arrived", f"--at={written(interval.cutoff)}"])["values"]["arrived"]

    def on_kill(self) -> None:
        stop_children()


class WaitForRetrain(BaseSensorOperator):
    """Holds an append back while a daily run is under way, and gives way to the next hour's run."""

    def __init__(self, *, project: Project, **options: Any) -> None:
        super().__init__(mode="reschedule", poke_interval=20, **options)
        self.project = project

    def poke(self, context: Any) -> bool:
        ti, daily, now = context["ti"], dag_id_of(self.project, "daily"), datetime.now(UTC)

        def is_running(**which: Any) -> bool:
            return ti.get_dr_count(daily, states=_UNFINISHED, **which) > 0

        # After an outage both DAGs start at once, and the daily run may not have marked itself yet.
        began, midnight = context["dag_run"].start_date or now, floor(now, PERIODS["daily"])
        starting = now - began < timedelta(minutes=10) and is_running(logical_dates=[midnight - PERIODS["daily"]])
        if not starting and not retraining.under_way(self.project, lambda run_id: is_running(run_ids=[run_id])):
            return True
        if now - began >= PERIODS["hourly"]:
            write_note(context, message := "A daily run is still under way, so this hour is left to the next append.")
            raise AirflowSkipException(message)
        self.log.info("A daily run is under way; this append will build on its model.")
        return False
