"""Builds the DAGs. Keyword arguments go to Airflow's `DAG`, and `default_args` adds to rankmill's own."""

from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.python import BranchPythonOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, CronDataIntervalTimetable, CronTriggerTimetable, Param, chain

from rankmill import retraining
from rankmill.airflow import texts
from rankmill.airflow.alerts import report_failure, verbatim, write_note
from rankmill.airflow.commands import dag_id_of, overrides
from rankmill.airflow.intervals import interval_of, is_backfill, span, written
from rankmill.airflow.tasks import Approval, Command, PythonTask, SparkTask
from rankmill.airflow.waits import WaitForLogs, WaitForRetrain
from rankmill.flow import STEPS, Kind, Step, steps_under
from rankmill.project import Project
from rankmill.times import format_duration

_SCHEDULES = {"daily": "0 0 * * *", "hourly": "0 * * * *"}
_APPROVE, _REJECT = "Approve", "Reject"


def project_of(dag_file: str) -> Project:
    """The project whose `dags/` folder holds this file, even where Airflow reaches it through a link."""
    return Project.load(Path(dag_file).resolve().parent.parent, overrides())


def daily_dag(project: Project, **options: Any) -> DAG:
    return _pipeline(project, "daily", options)


def hourly_dag(project: Project, **options: Any) -> DAG:
    return _pipeline(project, "hourly", options)


def review_dag(project: Project, **options: Any) -> DAG:
    """A DAG of its own, so that a request that nobody answers holds up no run."""
    timeout = project.settings.airflow.review_timeout
    own = {
        "schedule": None,
        "max_active_runs": 1000,
        "is_paused_upon_creation": False,
        "params": {"version": Param(1, type="integer", minimum=1, description="A version that awaits review.")},
        "user_defined_filters": {"verbatim": verbatim},
    }
    with _dag(project, "review", own, options) as dag:
        approval = Approval(
            task_id="approval",
            subject="Make version {{ params.version }} the champion?",
            body=texts.REQUEST,
            options=[_APPROVE, _REJECT],
            response_timeout=span(timeout),
            execution_timeout=None,
            doc_md=f"Waits for a person. After {format_duration(timeout)} with no answer, the version is rejected.",
        )
        command = Command(project, partial(_review_arguments, format_duration(timeout)))
        chain(approval, PythonTask(task_id="apply_answer", command=command, doc_md=texts.APPLY_ANSWER))
    return dag


def retention_dag(project: Project, **options: Any) -> DAG:
    own = {"schedule": CronTriggerTimetable("40 12 * * *", timezone="UTC")}
    with _dag(project, "retention", own, options) as dag:
        PythonTask(task_id="prune", command=Command(project, lambda context: ["prune"]), doc_md=texts.DAGS["retention"])
    return dag


def _dag(project: Project, role: str, own: dict[str, Any], options: dict[str, Any]) -> DAG:
    settings = project.settings.airflow
    for_tasks = {
        "owner": "rankmill",
        "retries": settings.retries,
        "retry_delay": span(settings.retry_delay),
        "retry_exponential_backoff": 2.0,
        "max_retry_delay": timedelta(minutes=30),
        "execution_timeout": span(settings.step_timeout),
        "on_failure_callback": report_failure,
    }
    common = {
        "dag_id": dag_id_of(project, role),
        "description": texts.DAGS[role].partition("\n")[0],
        "doc_md": texts.DAGS[role],
        "start_date": datetime(2000, 1, 1, tzinfo=UTC),  # a backfill cannot reach before it
        "catchup": False,
        "max_active_runs": 1,
        "tags": ["rankmill"],
    }
    return DAG(**common | own | options | {"default_args": for_tasks | options.get("default_args", {})})


def _pipeline(project: Project, kind: Kind, options: dict[str, Any]) -> DAG:
    own = {
        "schedule": CronDataIntervalTimetable(_SCHEDULES[kind], timezone="UTC"),
        "dagrun_timeout": span(project.settings.airflow.run_timeout),
        "params": {"train": Param(False, type="boolean", description=texts.TRAIN)},
    }
    with _dag(project, kind, own, options) as dag:
        plan = BranchPythonOperator(
            task_id="plan", python_callable=lambda **context: _plan(project, kind, context), doc_md=texts.PLAN
        )
        waits = [WaitForLogs(task_id="wait_for_logs", project=project, kind=kind, doc_md=texts.WAIT_FOR_LOGS)]
        if kind == "hourly":
            waits.append(WaitForRetrain(task_id="wait_for_retrain", project=project, doc_md=texts.WAIT_FOR_RETRAIN))
        rebuilding = Command(
            project, partial(_rebuild_arguments, kind), lambda context, _: context["params"]["train"], texts.NOT_TRAINED
        )
        # Rebuilds take turns at the tables anyway; this way those that wait hold no worker.
        rebuild = SparkTask(task_id="rebuild", command=rebuilding, max_active_tis_per_dag=1, doc_md=texts.REBUILD)
        steps = [_step(project, kind, step) for step in steps_under(project.settings.promotion.policy)]
        request_review = TriggerDagRunOperator(
            task_id="request_review",
            trigger_dag_id=dag_id_of(project, "review"),
            trigger_run_id="version_{{ ti.xcom_pull('promote').version }}",
            logical_date=None,
            conf="{{ {'version': ti.xcom_pull('promote').version, 'summary': ti.xcom_pull('promote').summary, "
            "'url': ti.xcom_pull('promote').url} | tojson }}",
            skip_when_already_exists=True,
            doc_md=texts.REQUEST_REVIEW,
        )
        chain(plan, *waits, *steps, request_review)
        chain(plan, rebuild, steps[0])
    return dag


def _plan(project: Project, kind: Kind, context: Any) -> str:
    dag_run = context["dag_run"]
    interval = interval_of(dag_run, kind)
    covers = f"{written(interval.start)} to {written(interval.cutoff)}" if interval else "all the logs"
    write_note(context, f"{'Backfill' if is_backfill(dag_run) else kind.capitalize() + ' run'} over {covers}")
    if is_backfill(dag_run):
        return "rebuild"
    if kind == "daily":
        retraining.announce(project, dag_run.run_id)
    return "wait_for_logs"


def _step(project: Project, kind: Kind, step: Step) -> Any:
    def arguments(context: Any) -> list[str]:
        dag_run = context["dag_run"]
        interval = interval_of(dag_run, kind)
        return [
            *("step", step.name, f"--run-id={dag_run.dag_id}/{dag_run.run_id}"),
            # A backfill has no champion to append to, so its models are trained from scratch.
            *(["--kind=daily", "--as-of"] if is_backfill(dag_run) else [f"--kind={kind}"]),
            *([f"--at={written(interval.cutoff)}"] if interval else []),
        ]

    first = steps_under(project.settings.promotion.policy)[0]
    going = "awaiting_review" if step == STEPS[-1] else None
    return (SparkTask if step.uses_spark else PythonTask)(
        task_id=step.name,
        command=Command(project, arguments, lambda _, values: values["outcome"] == going and not values["canary"]),
        trigger_rule="none_failed_min_one_success" if step == first else "all_success",
        doc_md=step.doc,
    )


def _rebuild_arguments(kind: Kind, context: Any) -> list[str]:
    interval = interval_of(context["dag_run"], kind)
    return ["backfill", f"--from={written(interval.start)}", f"--to={written(interval.cutoff)}"] if interval else []


def _review_arguments(timeout: str, context: Any) -> list[str]:
    answer = context["ti"].xcom_pull("approval") or {}
    approved, person = answer.get("chosen_options") == [_APPROVE], (answer.get("responded_by_user") or {}).get("name")
    why = f"{'Approved' if approved else 'Rejected'} by {person} in Airflow."
    if not person:
        why = f"Nobody reviewed it within {timeout}."
    return ["review", str(context["params"]["version"]), "approve" if approved else "reject", f"--why={why}"]
