"""Brings the clean tables up to date with the logs, rebuilding only the days that new records can reach."""

import logging
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from rankmill import hashing, ledger, tables
from rankmill.config.settings import Settings
from rankmill.ledger import Entry
from rankmill.logs import clean
from rankmill.project import Project
from rankmill.spark.cluster import Cluster
from rankmill.steps.land import land
from rankmill.store import Table, write_part
from rankmill.tables import Part
from rankmill.times import DAY, days_between

log = logging.getLogger(__name__)

# The tables that are built together, under the name of the log that leads them.
_FAMILIES = {"exposures": ("exposures", "events", "quarantine"), "items": ("items",), "users": ("users",)}
CLEAN_TABLES = tuple(name for family in _FAMILIES.values() for name in family)
# Neighbouring days are cleaned together, since each stretch also reads a margin on both sides.
_STRETCH_DAYS, _STRETCH_TASKS = 8, 8


@dataclass(frozen=True)
class Ingested:
    tables: dict[str, Table]
    notes: list[str]


@dataclass(frozen=True)
class _Task:
    family: str
    stamps: dict[int, str]  # the days to write
    entries: list[Entry]
    share: int
    shares: int


def ingest(project: Project, cluster: Cluster, force: Container[int] = ()) -> Ingested:
    """Days in `force` are rebuilt even if nothing has changed."""
    settings = project.settings
    cluster.await_executors()
    with project.lock("tables"):
        landed = land(project, cluster)
        found = {name: Table(project.stored(name)) for name in CLEAN_TABLES}
        tasks: list[_Task] = []
        replaced: dict[str, list[int]] = {}
        for family, names in _FAMILIES.items():
            inputs = _inputs_by_day(family, landed.entries, settings)
            stamps = {day: _stamp(family, entries, settings) for day, entries in inputs.items()}
            stale = {
                day: s
                for day, s in stamps.items()
                if day in force or any(found[name].stamps(day) != {s} for name in names)
            }
            tasks += _plan(family, stale, inputs, settings.spark.task_rows, cluster)
            replaced |= {name: [*stale, *(found[name].days.keys() - stamps.keys())] for name in names}
        if tasks:
            log.info("cleaning %d days of logs", len(replaced["exposures"]))
        sizes = [sum(entry.rows for entry in task.entries) // task.shares for task in tasks]
        written = cluster.map("clean logs", partial(_clean, project, landed.schemas), tasks, sizes)
        schemas = clean.clean_schemas(landed.schemas, settings.labels)
        for name, days in replaced.items():
            if days:
                found[name].replace(days, [part for parts in written for part in parts.get(name, ())], schemas[name])
    constant = [name for name in tables.ENTITY_KEY if found[name].parts([tables.CONSTANT_TS // DAY])]
    notes = [f"{name} with no ts count as constant: every list sees their logged attributes" for name in constant]
    return Ingested(found, landed.notes + notes)


def _inputs_by_day(family: str, entries: Sequence[Entry], settings: Settings) -> dict[int, list[Entry]]:
    """For each day that the family's tables should have, the entries that it is built from."""
    before, after = clean.reach(settings.lists, settings.labels)
    owned = [e for e in entries if e.rows and ("quarantine" if e.rejected else e.log) in _FAMILIES[family]]
    inputs: dict[int, list[Entry]] = {day: [] for day in sorted({entry.day for entry in owned})}
    for entry in owned:
        spreads = family == "exposures" and not entry.rejected
        for day in days_between(entry.first - after, entry.last + before + 1) if spreads else [entry.day]:
            if day in inputs:
                inputs[day].append(entry)
    return inputs


def _stamp(family: str, entries: Sequence[Entry], settings: Settings) -> str:
    rules = settings.model_dump(mode="json", include={"lists": True, "labels": {"events"}})
    return hashing.digest(sorted((entry.piece, entry.file) for entry in entries), family == "exposures" and rules)


def _plan(
    family: str, stale: dict[int, str], inputs: dict[int, list[Entry]], task_rows: int, cluster: Cluster
) -> Iterator[_Task]:
    stretches: list[list[int]] = []
    rows = 0
    for day in stale:
        if not stretches or (len(stretches[-1]) >= _STRETCH_DAYS and rows >= _STRETCH_TASKS * task_rows):
            stretches.append([])
            rows = 0
        stretches[-1].append(day)
        rows += sum(entry.rows for entry in inputs[day] if entry.day == day)
    for days in stretches:
        entries = list(dict.fromkeys(entry for day in days for entry in inputs[day]))
        rows = sum(entry.rows for entry in entries)
        shares = -(-rows // task_rows)
        if rows > task_rows // 4:  # enough work to fill whole waves of tasks
            shares = min(-(-shares // cluster.slots) * cluster.slots, 4 * shares, ledger.BUCKETS)
        yield from (_Task(family, {day: stale[day] for day in days}, entries, share, shares) for share in range(shares))


def _clean(project: Project, schemas: dict[str, pa.Schema], task: _Task) -> dict[str, list[Part]]:
    settings = project.settings

    def read(entries: list[Entry], schema: pa.Schema) -> pa.Table:
        return ledger.read_landed(project.stored("landed"), entries, schema, task.share, task.shares)

    def records(log: str) -> pa.Table:
        return read([entry for entry in task.entries if entry.log == log and not entry.rejected], schemas[log])

    if task.family in tables.ENTITY_KEY:
        outputs = [(task.family, clean.clean_entities(records(task.family), tables.ENTITY_KEY[task.family]))]
    else:
        outputs = list(
            clean.clean_sessions(records("exposures"), records("events"), settings.lists, settings.labels).items()
        )
        for day in {entry.day for entry in task.entries if entry.rejected}:
            rows = read([entry for entry in task.entries if entry.rejected and entry.day == day], tables.QUARANTINE)
            outputs.append(
                ("quarantine", clean.quarantined(rows.select(tables.QUARANTINE.names), np.full(len(rows), day)))
            )

    written: dict[str, list[Part]] = defaultdict(list)
    for name, cleaned in outputs:
        for day, stamp in task.stamps.items():
            start, stop = np.searchsorted(cleaned.days, [day, day + 1])
            duplicates = int((cleaned.duplicate_days == day).sum())
            # A day with no rows still needs one file, to carry its stamp.
            if stop > start or duplicates or (task.share == 0 and not any(part.day == day for part in written[name])):
                digests = int(cleaned.fact_hashes[start:stop].sum()), int(cleaned.label_hashes[start:stop].sum())
                rows = cleaned.rows.slice(start, stop - start)
                written[name].append(write_part(project.stored(name), day, rows, stamp, digests, duplicates=duplicates))
    return written
