"""Reads each new or changed log file once, and keeps its records by day in the contract's names and types."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from rankmill import columns, files, grouping, hashing, ledger, tables
from rankmill.config.logs import LOGS, LogSettings
from rankmill.ledger import Entry
from rankmill.logs.normalize import normalize, quarantine_rows, unify
from rankmill.project import Project
from rankmill.readers import records
from rankmill.readers.discover import LogFile, discover
from rankmill.spark.cluster import Cluster
from rankmill.store import Table, write_part
from rankmill.times import DAY, NEVER

log = logging.getLogger(__name__)

_GROUP_ROWS = 1 << 16


@dataclass
class Landed:
    entries: list[Entry]
    schemas: dict[str, pa.Schema]
    notes: list[str] = field(default_factory=list)


def land(project: Project, cluster: Cluster) -> Landed:
    settings, task_rows = project.settings.logs, project.settings.spark.task_rows
    sources = Table(project.stored("sources"))
    before = ledger.entries_of(sources.read())
    present: dict[tuple[str, str], LogFile] = {(file.log, file.name): file for file in discover(project)}
    versions = {key: _version(file, settings) for key, file in present.items()}
    entries = [entry for entry in before if versions.get((entry.setting, entry.file)) == entry.version]
    done = {(entry.setting, entry.file) for entry in entries}
    new = [file for key, file in present.items() if key not in done]

    if new:
        log.info("reading %d new or changed log files", len(new))
        sections = [section for file in new for section in records.sections(file, task_rows)]
        tasks = _bundles(sections, min(task_rows, sum(section.rows for section in sections) // cluster.slots + 1))
        work = partial(_land, project.stored("landed"), settings, task_rows)
        sizes = [sum(section.rows for section in task) for task in tasks]
        entries += [entry for landed in cluster.map("read logs", work, tasks, sizes) for entry in landed]
    gone = [entry for entry in before if (entry.setting, entry.file) not in present]
    expired = _expired(gone, entries, settings)
    entries += expired

    landed = Landed(entries, {name: unify(ledger.schemas_by_file(entries, name)) for name in LOGS})
    if withdrawn := {entry.file for entry in gone} - {entry.file for entry in expired}:
        landed.notes.append(f"{len(withdrawn)} log files are gone, and their rows with them, such as {min(withdrawn)}")
    if new or withdrawn:
        sources.replace([0], [write_part(sources.url, 0, ledger.table_of(entries), "ledger")], ledger.SCHEMA)
    return landed


def _version(file: LogFile, settings: LogSettings) -> str:
    reading = settings.model_dump(mode="json", exclude={*LOGS, "columns"}), settings.columns.get(file.log, {})
    return f"{file.version}, read as {hashing.digest(reading)}"


def _expired(gone: Sequence[Entry], present: Sequence[Entry], settings: LogSettings) -> list[Entry]:
    """The entries of files that aged out of the log's old end, whose rows stay. Any other file was withdrawn."""

    def starts(entries: Sequence[Entry]) -> dict[tuple[str, str], int]:
        """Where the bulk of each file lies, since a few late records reach far back."""
        by_file = defaultdict(list)
        for entry in entries:
            if entry.rows and not entry.rejected:
                by_file[entry.setting, entry.file].append(entry)
        return {key: max(found, key=lambda entry: entry.rows).last for key, found in by_file.items()}

    oldest: dict[str, int] = defaultdict(lambda: NEVER)
    for (setting, _), time in starts(present).items():
        if time > tables.CONSTANT_TS:
            oldest[setting] = min(oldest[setting], time)
    aged = {key for key, time in starts(gone).items() if tables.CONSTANT_TS < time < oldest[key[0]]}
    return [entry for entry in gone if (entry.setting, entry.file) in aged and getattr(settings, entry.setting)]


def _bundles(sections: Sequence[records.Section], rows: int) -> list[list[records.Section]]:
    """Neighbouring files go together, so that many small files make few pieces."""
    bundles: list[list[records.Section]] = []
    room = 0
    for section in sections:
        if section.rows > room or not bundles:
            bundles.append([])
            room = rows
        bundles[-1].append(section)
        room -= section.rows
    return bundles


def _land(root: str, settings: LogSettings, task_rows: int, sections: list[records.Section]) -> list[Entry]:
    entries: list[Entry] = []
    waiting: dict[tuple[str, bool], list[tuple[Entry, pa.Table]]] = defaultdict(list)

    def flush() -> None:
        for batches in waiting.values():
            entries.extend(_write_pieces(root, batches))
        waiting.clear()

    held = 0
    for section in sections:
        file = section.file
        entry = Entry(file.name, _version(file, settings), file.log, file.log, False, "", 0, 0, 0, "")
        entries.append(entry)
        for batch in records.read(section, settings, task_rows):
            for part, rows in _sort_out(batch, entry, settings, file.url):
                waiting[part.log, part.rejected].append((part, rows))
                held += len(rows)
            if held >= task_rows:
                flush()
                held = 0
    flush()
    with_rows = {(entry.setting, entry.file) for entry in entries if entry.rows}
    return [entry for entry in entries if entry.rows or (entry.setting, entry.file) not in with_rows]


def _sort_out(
    batch: records.Records, entry: Entry, settings: LogSettings, url: str
) -> Iterator[tuple[Entry, pa.Table]]:
    """The usable rows and the quarantine rows, each with the `time` that decides its day."""
    rows, reasons = normalize(batch.table, batch.log, settings, url)
    usable = reasons.codes < 0
    time = tables.known_at(rows) if batch.log in tables.ENTITY_KEY else columns.micros(rows["ts"])
    # A row with no usable time is filed beside its neighbours, where the gates will count it.
    dated = columns.filled(rows["ts"].is_valid(), False) & (time >= 0)
    time = np.where(dated, time, int(np.median(time[dated])) if dated.any() else 0)
    owner = hashing.hash_column(rows[tables.ENTITY_KEY.get(batch.log, "session_id")])
    added = {
        "source": pa.DictionaryArray.from_arrays(np.zeros(len(rows), np.int32), [entry.file]),
        "source_row": np.arange(len(rows)) + batch.first_row + 1,
        "row_hash": hashing.hash_rows(rows).view(np.int64),
        "bucket": (owner % ledger.BUCKETS).astype(np.int32),
        " time": time,  # no logged column has a space in its name
    }
    landing = pa.table(added)

    def joined(left: pa.Table, right: pa.Table) -> pa.Table:
        return pa.table([*left.columns, *right.columns], names=[*left.column_names, *right.column_names])

    if usable.any():
        good = joined(rows, landing)
        yield (
            entry._replace(log=batch.log, schema=ledger.pack_schema(rows.schema)),
            good if usable.all() else good.filter(usable),
        )
    if not usable.all():
        landing = landing.filter(~usable)
        why = columns.to_arrow(reasons).filter(~usable)
        place, when = (landing["source"], landing["source_row"]), (time[~usable], tables.known_at(rows)[~usable])
        bad = quarantine_rows(batch.log, *place, why, batch.table.filter(~usable), *when)
        yield entry._replace(log=batch.log, rejected=True), joined(bad, landing)


def _write_pieces(root: str, batches: list[tuple[Entry, pa.Table]]) -> Iterator[Entry]:
    """One piece per day, whatever the number of files."""
    unify({f"{entry.file} (row {rows['source_row'][0]} on)": rows.schema for entry, rows in batches})
    rows = pa.concat_tables([rows for _, rows in batches], promote_options="default").combine_chunks()
    time, batch_of = columns.micros(rows[" time"]), grouping.owners_of(np.array([len(rows) for _, rows in batches]))
    # Readers find the bucket's statistics in the last column.
    rows = rows.select([*(name for name in rows.column_names if name not in (" time", "bucket")), "bucket"])
    days = time // DAY
    by_bucket, _ = grouping.sort_within(columns.filled(rows["bucket"], 0), ledger.BUCKETS)
    by_day, starts = grouping.sort_within(days[by_bucket] - days.min(), int(np.ptp(days)) + 1)
    for offset in np.flatnonzero(np.diff(starts)):
        chosen = by_bucket[by_day[starts[offset] : starts[offset + 1]]]
        piece = f"{batches[0][0].log}/{uuid.uuid4().hex}.parquet"
        files.write_parquet(f"{root}/{piece}", rows.take(chosen), group_rows=_GROUP_ROWS)
        order, bounds = grouping.sort_within(batch_of[chosen], len(batches))
        for batch in np.flatnonzero(np.diff(bounds)):
            times = time[chosen[order[bounds[batch] : bounds[batch + 1]]]]
            first, last = int(times.min()), int(times.max())
            yield batches[batch][0]._replace(piece=piece, rows=len(times), first=first, last=last)
