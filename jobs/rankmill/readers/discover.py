"""Finds the log files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from urllib.parse import unquote

import pyarrow.fs as pafs

from rankmill import files
from rankmill.config.logs import LOGS, Log
from rankmill.errors import ConfigError, InputError
from rankmill.project import Project

DELTA = "Delta file"  # begins the version of a Delta table's file
SERVED = "served"
Constants = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True)
class LogFile:
    log: Log
    name: str  # as the project knows it, so that moving the project changes nothing
    url: str
    version: str  # changes when the file does
    size: int
    constants: Constants = ()  # columns that its place gives it, such as a folder named device=mobile
    served: bool = False  # written by the reranker, in the contract's names whatever `[logs]` says

    @property
    def setting(self) -> str:
        return SERVED if self.served else self.log


def discover(project: Project) -> list[LogFile]:
    settings = project.settings.logs
    found = []
    for name in LOGS:
        if (location := getattr(settings, name)) is not None:
            found += files_at(name, location, project.resolve(location), f"logs.{name}")
    for event, location in settings.events_by_type.items():
        constant = ((settings.source("events", "event_type"), event),)
        found += files_at("events", location, project.resolve(location), f"logs.events_by_type.{event}", constant)
    serving = project.settings.serving
    if serving.train and files.listing(url := project.resolve(location := f"{serving.log_to}/exposures")):
        own = {file.url for file in found}
        served = files_at("exposures", location, url, "serving.log_to")
        if twice := next((file.url for file in served if file.url in own), None):
            raise ConfigError(f"{twice} is among the logs and under serving.log_to; set that to a folder of its own")
        found += [replace(file, served=True) for file in served]
    return found


def files_at(log: Log, location: str, url: str, setting: str, constants: Constants = ()) -> list[LogFile]:
    if (info := files.describe(url)).type == pafs.FileType.NotFound:
        raise InputError(f"{setting} is {url}, which does not exist")
    if info.is_file:
        found: Iterable[tuple[str, str, int, Constants]] = [("", _version(info), info.size, ())]
    else:
        found = _delta_files(url) if is_delta(url) else _folder_files(url)
    return [
        LogFile(log, location.rstrip("/") + path, url + path, version, size, (*own, *constants))
        for path, version, size, own in sorted(found)
    ]


def is_delta(url: str) -> bool:
    return files.describe(f"{url}/_delta_log").type == pafs.FileType.Directory


def is_hidden(path: str) -> bool:
    """Writers keep their drafts and markers under such names, and people their notes."""
    drafts = (".tmp", ".crc", ".part", ".partial", ".inprogress", "._COPYING_", "~", ".md")
    return any(part.startswith((".", "_", "README", "~$")) for part in path.split("/")) or path.endswith(drafts)


def _version(info: pafs.FileInfo) -> str:
    return f"{info.size} bytes, modified {info.mtime_ns}"


def _folder_files(url: str) -> Iterator[tuple[str, str, int, Constants]]:
    below = files.listing(url, recursive=True)
    if inner := next((path for path in below if path.endswith("/_delta_log")), None):
        raise InputError(f"{url}/{inner.rpartition('/')[0]} is a Delta table inside a log's folder; name it directly")
    for path, info in below.items():
        if info.is_file and not is_hidden(path):
            named = (unquote(folder).partition("=") for folder in path.split("/")[:-1] if "=" in folder)
            own = tuple((key, None if value == "__HIVE_DEFAULT_PARTITION__" else value) for key, _, value in named)
            yield f"/{path}", _version(info), info.size, own


def _delta_files(url: str) -> Iterator[tuple[str, str, int, Constants]]:
    """The files of the table's current version."""
    import pyarrow as pa
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        table = DeltaTable(url)
        added = pa.table(table.get_add_actions(flatten=True))
        marks_rows = "deletionVectors" in (table.protocol().reader_features or ())
        if marks_rows and pa.table(table.deletion_vectors()).num_rows:
            raise InputError(f"{url} has deletion vectors, which rankmill cannot read; run REORG TABLE … APPLY (PURGE)")
    except DeltaError as error:
        raise InputError(f"{url} cannot be read as a Delta table: {error}") from None
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(f"{url} uses column mapping, which rankmill cannot read; copy it to a table that does not")
    if not len(added):
        return
    keys = {key: added[f"partition.{key}"].cast(pa.string()).to_pylist() for key in table.metadata().partition_columns}
    for at, (path, size) in enumerate(zip(added["path"].to_pylist(), added["size_bytes"].to_pylist(), strict=True)):
        if "://" in path:
            raise InputError(f"{url} is a shallow clone, whose files lie elsewhere; name the table that holds them")
        yield f"/{unquote(path)}", f"{DELTA} of {size} bytes", size, tuple((k, v[at]) for k, v in keys.items())
