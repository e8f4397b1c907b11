"""Reads each new or changed log file once, and keeps its records by day in the contract's names and types."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from rankmill import ledger, tables
from rankmill.config.logs import LOGS
from rankmill.config.settings import Settings
from rankmill.errors import InputError
from rankmill.ledger import EXPIRED, Entry
from rankmill.logs.agreement import Types, agreed_types, disagrees
from rankmill.logs.normalize import Reading, unify
from rankmill.project import Project
from rankmill.readers import records
from rankmill.readers.discover import DELTA, SERVED, LogFile, discover
from rankmill.readers.section import Incomplete, Section
from rankmill.spark.cluster import Cluster
from rankmill.steps.pieces import UNREAD, entry_for, land_sections
from rankmill.store import Table, write_part
from rankmill.times import NEVER

log = logging.getLogger(__name__)

_FILES_NAMED = 5


@dataclass
class Landed:
    entries: list[Entry]
    schemas: dict[str, pa.Schema]
    notes: list[str] = field(default_factory=list)


def land(project: Project, cluster: Cluster) -> Landed:
    reading = Reading(project.settings.logs, project.settings.labels)
    sources = Table(project.stored("sources"))
    before = ledger.entries_of(sources.read())
    present: dict[tuple[str, str], LogFile] = {(file.setting, file.name): file for file in discover(project)}
    versions = {key: entry_for(file, reading).version for key, file in present.items()}
    entries = [entry for entry in before if versions.get(_file(entry)) == entry.version]
    done = set(map(_file, entries))
    gone = [entry for entry in before if _file(entry) not in present]

    if new := [file for key, file in present.items() if key not in done]:
        log.info("reading %d new or changed log files", len(new))
        entries += _read(project, cluster, new, replace(reading, types=_types(entries)))
    # What an incomplete file held when it was last whole stands until it is whole again.
    unread = {_file(entry) for entry in entries if entry.note == UNREAD}
    entries += [entry for entry in before if _file(entry) in unread and entry.rows]
    expired = _expired(gone, entries, project.settings)
    entries += expired

    incomplete = [f"{file}: {why}" for file, why in sorted(ledger.incomplete_files(entries).items())]
    for setting, file in sorted(unread):
        if not any(entry.setting == setting and entry.rows for entry in entries):
            raise InputError(f"{file}: {UNREAD}")
    schemas: dict[str, pa.Schema] = {name: unify(ledger.schemas_by_file(entries, name)) for name in LOGS}
    landed = Landed(entries, schemas, incomplete[:_FILES_NAMED])
    if withdrawn := {entry.file for entry in gone} - {entry.file for entry in expired}:
        landed.notes.append(f"{len(withdrawn)} log files are gone, and their rows with them, such as {min(withdrawn)}")
    if set(entries) != set(before):
        sources.replace([0], [write_part(sources.url, 0, ledger.table_of(entries), "ledger")], ledger.SCHEMA)
    return landed


def _file(entry: Entry) -> tuple[str, str]:
    return entry.setting, entry.file


def _types(entries: Iterable[Entry]) -> Types:
    return agreed_types((e.log, ledger.unpack_schema(e.schema), e.rows) for e in entries if e.schema)


def _read(project: Project, cluster: Cluster, new: Sequence[LogFile], reading: Reading) -> list[Entry]:
    task_rows = project.settings.spark.task_rows
    unread, wholes = [], []
    for file in new:
        try:
            wholes.append(records.whole(file, reading.settings))
        except Incomplete:
            unread.append(entry_for(file, reading)._replace(note=UNREAD))

    def landed(chosen: Sequence[Section], reading: Reading) -> list[Entry]:
        total = sum(whole.rows for whole in chosen)
        rows = min(task_rows, total // cluster.slots + 1)
        # Text has to be read through to be cut, which pays only where a file would keep the other tasks waiting.
        largest = max(total // (4 * cluster.slots), task_rows // 8)
        sections = [
            section
            for whole in chosen
            for section in (
                records.sections(whole, reading.settings, rows)
                if whole.kind == "parquet" or whole.rows > largest
                else [whole]
            )
        ]
        tasks = _bundles(sections, rows)
        work = partial(land_sections, project.stored("landed"), reading, task_rows)
        sizes = [sum(section.rows for section in task) for task in tasks]
        return [entry for found in cluster.map("read logs", work, tasks, sizes) for entry in found]

    entries = landed(wholes, reading)
    # Tasks infer the types of new columns apart. Files where they inferred otherwise than most are read again.
    types = _types(entries)
    if odd := {_file(e) for e in entries if e.schema and disagrees(e.log, ledger.unpack_schema(e.schema), types)}:
        again = [whole for whole in wholes if (whole.file.setting, whole.file.name) in odd]
        entries = [entry for entry in entries if _file(entry) not in odd]
        entries += landed(again, replace(reading, types={**reading.types, **types}))
    return entries + unread


def _expired(gone: Sequence[Entry], present: Sequence[Entry], settings: Settings) -> list[Entry]:
    """The entries of files that aged out of the log's old end, whose rows stay. Any other file was withdrawn."""

    def starts(entries: Sequence[Entry]) -> dict[tuple[str, str], int]:
        """Where the bulk of each file lies, since a few late records reach far back."""
        by_file = defaultdict(list)
        for entry in entries:
            if entry.schema:
                by_file[_file(entry)].append(entry)
        return {key: max(found, key=lambda entry: entry.rows).last for key, found in by_file.items()}

    def places(setting: str) -> list[str]:
        if setting == SERVED:
            return [settings.serving.log_to] * settings.serving.train
        return settings.logs.locations(setting)

    oldest: dict[str, int] = defaultdict(lambda: NEVER)
    for (setting, _), time in starts(present).items():
        if time > tables.CONSTANT_TS:
            oldest[setting] = min(oldest[setting], time)
    aged = {key for key, time in starts(gone).items() if tables.CONSTANT_TS < time < oldest[key[0]]}
    return [
        entry._replace(version=EXPIRED)
        for entry in gone
        if (entry.version == EXPIRED or (_file(entry) in aged and not entry.version.startswith(DELTA)))
        and any(entry.file.startswith(f"{place.rstrip('/')}/") for place in places(entry.setting))
    ]


def _bundles(sections: Sequence[Section], rows: int) -> list[list[Section]]:
    """Neighbouring files go together, so that many small files make few pieces."""
    bundles: list[list[Section]] = []
    room = 0
    for section in sections:
        if section.rows > room or not bundles:
            bundles.append([])
            room = rows
        bundles[-1].append(section)
        room -= section.rows
    return bundles
