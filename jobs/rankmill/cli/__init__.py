"""The `rankmill` command: parse, call, print."""

import argparse
import json
import logging
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout

from rankmill.cli import data, models, projects, runs
from rankmill.cli.common import Commands, Reply
from rankmill.errors import RankmillError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "rankmill", description="Turns search and recommendation logs into ranking models."
    )
    commands = Commands(parser.add_subparsers(required=True, metavar="COMMAND"))
    for module in (projects, runs, data, models):
        module.add_commands(commands)
    args = parser.parse_args(argv)
    _log_progress()
    sys.setswitchinterval(0.0005)  # Spark starts in a thread of many short calls, while this one imports
    try:
        with redirect_stdout(sys.stderr):  # whatever a library or a definition prints is not the result
            reply: Reply = args.run(args)
    except (RankmillError, OSError) as error:
        print(f"rankmill: {error}", file=sys.stderr)
        if args.json:
            print(json.dumps({"error": str(error)}))
        return getattr(error, "exit_code", 2)
    except KeyboardInterrupt:
        print("rankmill: interrupted; run it again to carry on", file=sys.stderr)
        return 130
    print(json.dumps(reply.values, allow_nan=False) if args.json else reply.text)
    return reply.exit_code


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
