"""Commands that run the pipeline: daily, hourly, backfill, and the single steps that Airflow runs."""

from argparse import Namespace
from functools import partial
from typing import TYPE_CHECKING, Any

from rankmill.cli.common import Commands, Reply, add_range, grid, printable, project_of, range_of, time_of, workspace_of
from rankmill.flow import Kind, steps_under
from rankmill.times import format_time

if TYPE_CHECKING:
    from rankmill.steps.run import Run

BLOCKED = 3
_REPORTED = {"outcome", "reason", "version", "parent", "trees", "lists", "rows", "quarantined", "metrics", "gates"}
_AT_HELP = "read nothing that became available from this time on (default: read all the logs)"


def add_commands(commands: Commands) -> None:
    summaries: dict[Kind, str] = {"daily": "retrain from scratch", "hourly": "append trees to the champion"}
    for kind, summary in summaries.items():
        parser = commands.add(kind, partial(_run, kind), f"{summary}, and promote the model if it passes")
        parser.add_argument("--at", metavar="T", help=_AT_HELP)

    parser = commands.add(
        "distill", _distill, "fit a few trees to a version's scores, and register them like any model"
    )
    parser.add_argument("--teacher", default="champion", metavar="M", help="a version or an alias (default: champion)")
    parser.add_argument("--at", metavar="T", help=_AT_HELP)

    parser = commands.add("backfill", _backfill, "rebuild a range of days; never moves the champion")
    add_range(parser)
    parser.add_argument("--train", action="store_true", help="also register a model as of each day's end")

    parser = commands.add("step", _step, "run one step of a run, as Airflow does")
    parser.add_argument("name", choices=[step.name for step in steps_under("canary")])
    parser.add_argument("--kind", choices=list(summaries), required=True)
    parser.add_argument("--run-id", required=True, help="the same for all steps of one run")
    parser.add_argument("--at", metavar="T", help=_AT_HELP)
    parser.add_argument("--as-of", action="store_true", help="register the model, and never promote it")

    parser = commands.add("arrived", _arrived, "read new log files, and say whether they reach a time, as Airflow does")
    parser.add_argument("--at", metavar="T", required=True)

    parser = commands.add("review", _review, "approve or reject a version that awaits review, as Airflow does")
    parser.add_argument("version", type=int, metavar="V")
    parser.add_argument("answer", choices=["approve", "reject"])
    parser.add_argument("--why", default="", metavar="TEXT", help="recorded with the version")


def _run(kind: Kind, args: Namespace) -> Reply:
    space = workspace_of(args)
    at = time_of(args.at, "--at", space.project) if args.at is not None else None
    from rankmill.steps.pipeline import run_all

    return reply_to(run_all(space, kind, at))


def _distill(args: Namespace) -> Reply:
    space = workspace_of(args)
    at = time_of(args.at, "--at", space.project) if args.at else None
    from rankmill.steps.pipeline import run_all

    teacher = space.registry.named(args.teacher)
    space.ranker(teacher)  # one that cannot be loaded is reported before any work
    return reply_to(run_all(space, "daily", at, teacher=teacher))


def _step(args: Namespace) -> Reply:
    space = workspace_of(args)
    at = time_of(args.at, "--at", space.project) if args.at else None
    from rankmill.steps.pipeline import run_step

    run = run_step(space, args.name, args.run_id, args.kind, at, as_of_only=args.as_of)
    reply = reply_to(run)
    if run.version and run.outcome == "awaiting_review":
        from rankmill.steps.approval import report_url

        reply.values["url"] = report_url(space.project, space.registry, run.version)
    return reply


def _arrived(args: Namespace) -> Reply:
    project = project_of(args)
    at = time_of(args.at, "--at", project)
    from rankmill.steps.arrival import late_logs

    late = late_logs(project, at)
    return Reply({"arrived": not late}, " ".join(late) or f"The logs reach {format_time(at)}.")


def _review(args: Namespace) -> Reply:
    project = project_of(args)
    from rankmill.steps.approval import review

    status, text = review(project, args.version, approve=args.answer == "approve", why=args.why)
    return Reply({"version": args.version, "status": status}, text)


def _backfill(args: Namespace) -> Reply:
    space = workspace_of(args)
    start, end = range_of(args, space.project)
    from rankmill.steps.backfill import backfill

    done = backfill(space, start, end, train=args.train)
    replies = [reply_to(run) for run in done.runs]
    return Reply(
        {"days": done.days, "rows": done.rows, "runs": [reply.values for reply in replies]},
        "\n".join(
            [
                f"Rebuilt {done.days} day{'s' * (done.days != 1)}: {done.rows:,} rows.",
                *(reply.text for reply in replies),
            ]
        ),
        max((reply.exit_code for reply in replies), default=0),
    )


def reply_to(run: "Run") -> Reply:
    values: dict[str, Any] = run.model_dump(include={*_REPORTED, "kind", "notes", "snapshot", "canary", "teacher"}) | {
        "cutoff": format_time(run.end)
    }
    return Reply(values, describe(run), BLOCKED if run.outcome == "blocked" else 0)


def describe(run: "Run") -> str:
    outcome = (run.outcome or "under way").replace("_", " ")
    title = "Distillation" if run.teacher else f"{run.kind.capitalize()} run"
    lines = [f"{title} to {format_time(run.end)}: {'canary' if run.canary else outcome}"]
    facts: list[tuple[str, str]] = []
    if run.version:
        parent = f", appended to version {run.parent}" if run.parent else ""
        parent = f", taught by version {run.teacher}" if run.teacher else parent
        facts.append(("model", f"version {run.version}, {f'{run.trees} trees' if run.trees else 'a network'}{parent}"))
    if run.lists or run.quarantined:
        facts.append(("data", f"{run.lists:,} lists, {run.rows:,} rows; {run.quarantined:,} records quarantined"))
    if run.gates:
        facts.append(("gates", f"{sum(gate.passed for gate in run.gates)} of {len(run.gates)} passed"))
    failed = [("failed" if gate.blocking else "warning", gate.message) for gate in run.gates if not gate.passed]
    if run.reason and not any(label == "failed" for label, _ in failed):
        facts.append(("why", run.reason))
    facts += [*failed, *(("note", note) for note in run.notes)]
    return "\n".join([*map(printable, lines), *([grid(facts)] if facts else [])])
