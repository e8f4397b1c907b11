"""What all commands share. Each imports its own libraries when it runs, so `--help` is instant."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rankmill.errors import ConfigError
from rankmill.times import parse_time

if TYPE_CHECKING:
    from rankmill.project import Project
    from rankmill.steps.run import Workspace


@dataclass(frozen=True)
class Reply:
    values: dict[str, Any]  # for --json
    text: str
    exit_code: int = 0


class Commands:
    def __init__(self, subparsers: Any) -> None:
        self._subparsers = subparsers

    def add(self, name: str, run: Callable[[Namespace], Reply], summary: str) -> ArgumentParser:
        parser = self._subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        parser.set_defaults(run=run)
        common = parser.add_argument_group("for every command")
        common.add_argument("--project", default=".", metavar="DIR", help="the project's folder (default: this one)")
        common.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
        common.add_argument("--json", action="store_true", help="print one JSON object")
        return parser


def add_range(parser: ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "--from", dest="start", required=required, metavar="T", help="the first time included (ISO 8601)"
    )
    parser.add_argument("--to", dest="end", required=required, metavar="T", help="the first time left out")


def project_of(args: Namespace) -> "Project":
    from rankmill.project import Project

    return Project.load(args.project, args.set)


def workspace_of(args: Namespace) -> "Workspace":
    project = project_of(args)
    from rankmill.steps.run import Workspace

    return Workspace(project)


def time_of(text: str, option: str, project: "Project") -> int:
    try:
        return parse_time(text, project.settings.logs.timezone)
    except ValueError as error:
        raise ConfigError(f"{option}: {error}") from None


def range_of(args: Namespace, project: "Project") -> tuple[int, int]:
    if args.start is None or args.end is None:
        raise ConfigError("give both --from and --to, or neither")
    start, end = time_of(args.start, "--from", project), time_of(args.end, "--to", project)
    if start >= end:
        raise ConfigError(f"--from {args.start} must be before --to {args.end}")
    return start, end


def grid(rows: Iterable[Sequence[object]], indent: str = "  ") -> str:
    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)


def printable(text: str) -> str:
    """Logged text must not be able to drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
