"""The task that lands sections of log files: it writes their records as pieces, by log and day."""

import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from rankmill import columns, files, grouping, hashing, ledger, tables
from rankmill.config.logs import LogSettings
from rankmill.ledger import Entry
from rankmill.logs.normalize import Normalized, Reading, normalize, quarantine_rows
from rankmill.logs.raw import OTHER
from rankmill.readers import records
from rankmill.readers.discover import LogFile
from rankmill.readers.section import CUT_SHORT, Incomplete, Section
from rankmill.times import DAY

UNREAD = "it is still being written, or was cut short, and will be read once it is complete"
_PARTLY_READ = "its last line is not whole, so it is still being written or was cut short"
_GROUP_ROWS = 1 << 16
_AS_SERVED = LogSettings()


def entry_for(file: LogFile, reading: Reading) -> Entry:
    """Marks the file as read. Its version changes with any setting that could change its rows."""
    settings = _reading_of(file, reading).settings
    feeds_all = file.log == "exposures" and (settings.format != "table" or settings.exposure_types)
    shared = settings.model_dump(mode="json", exclude={*tables.REQUIRED, "events_by_type", "columns", "types"})
    own = [found if feeds_all else found.get(file.log, {}) for found in (settings.columns, settings.types)]
    rules = [
        rule.model_dump(exclude={"grade"}) for name, rule in reading.labels.events.items() if name in settings.outcomes
    ]
    version = f"{file.version}, read as {hashing.digest(shared, own, rules, file.constants)}"
    return Entry(file.name, version, file.setting, file.log)


def _reading_of(file: LogFile, reading: Reading) -> Reading:
    return replace(reading, settings=_AS_SERVED) if file.served else reading


def land_sections(root: str, reading: Reading, task_rows: int, sections: list[Section]) -> list[Entry]:
    entries: list[Entry] = []
    waiting: dict[tuple[str, str], list[tuple[Entry, pa.Table]]] = defaultdict(list)

    def flush() -> None:
        for batches in waiting.values():
            entries.extend(_write_pieces(root, batches))
        waiting.clear()

    held = 0
    for section in sections:
        entry, time = entry_for(section.file, reading), 0
        own = _reading_of(section.file, reading)
        try:
            for batch in records.read(section, own.settings, task_rows):
                for found in normalize(batch, own, section.file.url):
                    if (given := found.given).log == OTHER:
                        counted = entry._replace(log=OTHER, rows=len(given.rows), note=given.reason)
                        entries.append(counted._replace(example=int(given.rows[0])))
                        continue
                    times = _times(found, time)
                    time = int(np.median(times[:: len(times) // 1000 + 1])) if len(times) else time
                    for part, rows in _sort_out(found, entry, times):
                        waiting[part.log, part.schema].append((part, rows))
                        held += len(rows)
                    if held >= task_rows:
                        flush()
                        held = 0
        except Incomplete:
            entry = entry._replace(note=UNREAD)
        entries.append(entry)
    flush()
    # Rows of an incomplete file may lie in pieces by now, but no entry will lead to them.
    unread = {entry.file for entry in entries if entry.note == UNREAD}
    entries = [entry for entry in entries if entry.file not in unread or entry.note == UNREAD]
    with_rows = {(entry.setting, entry.file) for entry in entries if entry.rows}
    return [entry for entry in entries if entry.rows or (entry.setting, entry.file) not in with_rows]


def _times(found: Normalized, earlier: int) -> np.ndarray:
    """What decides each row's day. One with no usable time is filed beside its neighbours, for the gates to count."""
    rows = found.table
    time = tables.known_at(rows) if found.given.log in tables.ENTITY_KEY else columns.micros(rows["ts"])
    dated = columns.filled(rows["ts"].is_valid(), False) & (time >= 0)
    return time if dated.all() else np.where(dated, time, int(np.median(time[dated])) if dated.any() else earlier)


def _sort_out(found: Normalized, entry: Entry, time: np.ndarray) -> Iterator[tuple[Entry, pa.Table]]:
    """The usable rows and the quarantine rows."""
    given, rows, reasons = found
    usable = reasons.codes < 0
    owner = tables.ENTITY_KEY.get(given.log, "session_id")
    owners = hashing.hash_column(rows[owner]) if owner in rows.column_names else np.zeros(len(rows), np.uint64)
    added = {
        "source": pa.DictionaryArray.from_arrays(np.zeros(len(rows), np.int32), [entry.file]),
        "source_row": given.rows.astype(np.int64),
        "row_hash": hashing.hash_rows(rows).view(np.int64),
        "bucket": (owners % ledger.BUCKETS).astype(np.int32),
        " time": time,  # no logged column has a space in its name
    }
    landing = pa.table(added)

    def joined(left: pa.Table, right: pa.Table) -> pa.Table:
        return pa.table([*left.columns, *right.columns], names=[*left.column_names, *right.column_names])

    if usable.any():
        rows = rows.select(sorted(rows.column_names))
        good = joined(rows, landing)
        yield (
            entry._replace(log=given.log, schema=ledger.pack_schema(rows.schema)),
            good if usable.all() else good.filter(usable),
        )
    if not usable.all():
        landing = landing.filter(~usable)
        why = columns.to_arrow(reasons).filter(~usable)
        place, when = (landing["source"], landing["source_row"]), (time[~usable], tables.known_at(rows)[~usable])
        bad = quarantine_rows(given.log, *place, why, given.table.filter(~usable), *when)
        note = _PARTLY_READ if given.reason == CUT_SHORT else ""
        yield entry._replace(log=given.log, rejected=True, note=note), joined(bad, landing)


def _write_pieces(root: str, batches: list[tuple[Entry, pa.Table]]) -> Iterator[Entry]:
    """One piece per day, whatever the number of files."""
    rows = pa.concat_tables([rows for _, rows in batches]).combine_chunks()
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
