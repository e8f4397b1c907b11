"""Commands for running unattended: up, prune."""

import json
import os
import signal
import sys
from argparse import Namespace
from contextlib import suppress
from functools import partial

from rankmill.cli.common import Commands, Reply, grid, project_of

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def add_commands(commands: Commands) -> None:
    parser = commands.add("up", _up, "run Airflow and MLflow on loopback over the project, until Ctrl-C")
    for name, port in {"airflow": 8080, "mlflow": 5000}.items():
        parser.add_argument(f"--{name}-port", type=int, default=port, metavar="N", help=f"default {port}; 0 is any")
    parser.add_argument(
        "--database",
        default=os.environ.get("RANKMILL_DATABASE_URL"),
        metavar="URL",
        help="a PostgreSQL database for Airflow (default: $RANKMILL_DATABASE_URL, else SQLite in the project)",
    )
    parser.add_argument("--no-schedule", action="store_true", help="run only what is triggered or backfilled")

    parser = commands.add("prune", _prune, "remove old table versions, unused files and old hourly models")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be removed")


def _up(args: Namespace) -> Reply:
    project = project_of(args)
    from rankmill.steps.run import Workspace

    Workspace(project)  # a broken definition or suite is reported now, not by the first run
    from rankmill.services.stack import Options, up

    handlers = {stop: signal.getsignal(stop) for stop in _STOPS}
    for stop in _STOPS:
        if stop != signal.SIGHUP or handlers[stop] != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, _interrupt)
    options = Options(args.airflow_port, args.mlflow_port, args.database, not args.no_schedule, args.set)
    try:
        with suppress(KeyboardInterrupt):
            up(project, options, partial(_announce, args.json))
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
    raise SystemExit(0)  # its one reply was printed when it became ready


def _interrupt(*_: object) -> None:
    for stop in _STOPS:
        signal.signal(stop, signal.SIG_IGN)  # a second Ctrl-C must not cut the stopping short
    with suppress(OSError):  # the terminal may be gone
        os.write(2, b"rankmill: stopping\n")
    raise KeyboardInterrupt


def _announce(as_json: bool, facts: dict[str, str]) -> None:
    rows = [
        ("Airflow", f"{facts['airflow']}   user {facts['user']}, password {facts['password']}"),
        ("MLflow", facts["mlflow"]),
        ("Logs", facts["logs"]),
    ]
    print(json.dumps(facts) if as_json else f"Ready; Ctrl-C stops it.\n{grid(rows)}", file=sys.__stdout__, flush=True)


def _prune(args: Namespace) -> Reply:
    project = project_of(args)
    from rankmill.steps.retention import prune

    pruned = prune(project, dry_run=args.dry_run)
    rows = [(kind, f"{count:,} files", f"{pruned.bytes[kind] / 1e6:,.1f} MB") for kind, count in pruned.files.items()]
    if pruned.versions:
        rows.append(("hourly models", f"{len(pruned.versions):,} versions", f"up to version {max(pruned.versions)}"))
    heading = "Would remove:" if args.dry_run else "Removed:"
    return Reply(vars(pruned), f"{heading}\n{grid(rows)}" if rows else "Nothing is old enough to remove.")
