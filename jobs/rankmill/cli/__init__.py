"""The `rankmill` command: parse, call, print."""

import argparse
import json
import logging
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from rankmill.cli import data, models, projects, runs, services, serving, trials
from rankmill.cli.common import Commands, Reply
from rankmill.errors import RankmillError, may_pass


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "rankmill", description="Turns search and recommendation logs into ranking models."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    commands = Commands(subparsers)
    for module in (projects, runs, data, models, trials, serving, services):
        module.add_commands(commands)
    for command in subparsers.choices.values():
        # For Airflow, since spark-submit mixes standard output with everything else.
        command.add_argument("--reply-to", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    _log_progress()
    sys.setswitchinterval(0.0005)  # Spark starts in a thread of many short calls, while this one imports
    try:
        with redirect_stdout(sys.stderr):  # whatever a library or a definition prints is not the result
            reply: Reply = args.run(args)
    except Exception as error:
        expected = isinstance(error, RankmillError | OSError)
        message = str(error) if expected else f"{type(error).__name__}: {error}"
        _leave_reply(args.reply_to, text=message, failed=True, may_pass=may_pass(error))
        if not expected:
            raise
        print(f"rankmill: {error}", file=sys.stderr)
        if args.json:
            print(json.dumps({"error": str(error)}))
        return getattr(error, "exit_code", 2)
    except KeyboardInterrupt:
        print("rankmill: interrupted; run it again to carry on", file=sys.stderr)
        return 130
    _leave_reply(args.reply_to, text=reply.text, values=reply.values, failed=reply.exit_code != 0, may_pass=False)
    print(json.dumps(reply.values, allow_nan=False) if args.json else reply.text)
    return reply.exit_code


def _leave_reply(path: Path | None, **reply: object) -> None:
    if path:
        path.write_text(json.dumps(reply), encoding="utf-8")


class _Progress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._began = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        print(f"{time.monotonic() - self._began:6.1f}s  {record.getMessage()}", file=sys.stderr, flush=True)


def _log_progress() -> None:
    logger = logging.getLogger("rankmill")
    logger.handlers, logger.propagate = [_Progress()], False
    logger.setLevel(logging.INFO)
