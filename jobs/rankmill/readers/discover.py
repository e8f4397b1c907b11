"""Finds the log files."""

from dataclasses import dataclass

import pyarrow.fs as pafs

from rankmill import files
from rankmill.config.logs import LOGS, Log
from rankmill.errors import InputError
from rankmill.project import Project


@dataclass(frozen=True)
class LogFile:
    log: Log
    name: str  # as the project knows it, so that moving the project changes nothing
    url: str
    version: str  # changes when the file does


def discover(project: Project) -> list[LogFile]:
    found = []
    for log in LOGS:
        if (location := getattr(project.settings.logs, log)) is None:
            continue
        url = project.resolve(location)
        if (info := files.describe(url)).type == pafs.FileType.NotFound:
            raise InputError(f"logs.{log} is {url}, which does not exist")
        below = (
            {f"/{path}": entry for path, entry in files.listing(url, recursive=True).items()}
            if not info.is_file
            else {"": info}
        )
        found += [
            LogFile(log, location.rstrip("/") + path, url + path, f"{entry.size} bytes, modified {entry.mtime_ns}")
            for path, entry in sorted(below.items())
            if entry.is_file and not _is_hidden(path)
        ]
    return found


def _is_hidden(path: str) -> bool:
    """Writers keep their drafts and markers under such names."""
    return any(part.startswith((".", "_")) for part in path.split("/")) or path.endswith((".tmp", ".crc"))
