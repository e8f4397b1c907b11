"""Reads a sample of the logs on this machine, without Spark, just as ingest would read them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from rankmill import columns, files, hashing, tables
from rankmill.config.logs import LOGS, LogSettings
from rankmill.config.settings import Settings
from rankmill.logs import clean
from rankmill.logs.agreement import agreed_types, disagrees
from rankmill.logs.normalize import Normalized, Reading, normalize, unify
from rankmill.logs.raw import OTHER, Records
from rankmill.readers import records
from rankmill.readers.discover import LogFile
from rankmill.readers.section import CUT_SHORT, Incomplete, Section

# More events are read, so that most of the sampled lists find theirs.
_ROWS = {"exposures": 500_000, "events": 1_500_000, "items": 300_000, "users": 300_000}
_PLACES, _MOST_FILES = 12, 400
_Thing = TypeVar("_Thing")


@dataclass
class Sample:
    logs: dict[str, pa.Table] = field(default_factory=dict)  # the usable rows, as they would be landed
    read: Counter[str] = field(default_factory=Counter)  # rows, by log
    # Of each log's files, by the key in `[logs]`. A stream that is too long and cannot be cut gives only its start.
    share: dict[str, float] = field(default_factory=dict)
    start_only: bool = False
    set_aside: Counter[tuple[str, str]] = field(default_factory=Counter)  # by log and reason
    examples: dict[tuple[str, str], str] = field(default_factory=dict)
    incomplete: list[str] = field(default_factory=list)
    untyped: set[str] = field(default_factory=set)  # the logs that come as text

    def cleaned(self, settings: Settings) -> dict[str, clean.Cleaned]:
        return clean.clean_sessions(self.logs["exposures"], self.logs["events"], settings.lists, settings.labels)


def sampled_records(
    found: Sequence[LogFile], settings: LogSettings, rows: int, sample: Sample
) -> Iterator[tuple[str, Records]]:
    """All of a small log, or about `rows` records from places spread over a large one; each with its file."""
    wholes = []
    for file in _spread(found, _MOST_FILES):
        try:
            wholes.append(records.whole(file, settings))
        except Incomplete as error:
            sample.incomplete.append(str(error))
    total = sum(whole.rows for whole in wholes)
    chosen: Sequence[Section] = wholes
    if total > rows:
        sections = [s for whole in wholes for s in records.sections(whole, settings, rows // _PLACES, exact=False)]
        chosen = _spread(sections, max(_PLACES, rows * len(sections) // total))
    read, is_whole = 0, total <= rows
    for section in chosen:
        room = 2 * rows if total <= rows else rows // len(chosen) * 5 // 4 + 1
        try:
            for batch in records.read(section, settings, min(room, 1 << 16)):
                yield section.file.url, batch
                read, room = read + len(np.unique(batch.rows)), room - len(batch.rows)
                if room <= 0:
                    sample.start_only |= len(chosen) == 1 and section.file.log == "exposures"
                    is_whole = False
                    break
        except Incomplete as error:
            sample.incomplete.append(str(error))
    if found:
        files_share = min(1, _MOST_FILES / len(found))
        sample.share[found[0].log] = files_share * (1 if is_whole else min(1, max(read, 1) / total))


def _spread(things: Sequence[_Thing], count: int) -> Sequence[_Thing]:
    return (
        [things[at] for at in np.unique(np.linspace(0, len(things) - 1, count).round().astype(int))] if things else []
    )


def take_sample(found: Sequence[LogFile], settings: Settings) -> Sample:
    reading = Reading(settings.logs, settings.labels)
    sample, batches = _normalized(found, reading)
    types = agreed_types((log, rows.schema, len(rows)) for log in LOGS for rows in batches[log])
    if any(disagrees(log, rows.schema, types) for log in LOGS for rows in batches[log]):
        sample, batches = _normalized(found, replace(reading, types=types))
    for log in LOGS:
        schemas = [pa.schema(tables.REQUIRED[log] | {"ts": columns.TIMESTAMP}), *(t.schema for t in batches[log])]
        schema = pa.schema(map(columns.as_read, unify({f"part {n}": s for n, s in enumerate(schemas)})))
        rows = pa.concat_tables([schema.empty_table(), *(files.conform(table, schema) for table in batches[log])])
        sample.logs[log] = _as_landed(files.compact(rows.combine_chunks()))
    return sample


def _normalized(found: Sequence[LogFile], reading: Reading) -> tuple[Sample, dict[str, list[pa.Table]]]:
    sample, batches = Sample(), defaultdict(list)

    def add(url: str, part: Normalized) -> None:
        given, table, reasons = part
        sample.read[given.log] += len(table)
        for code, at, count in zip(*np.unique(reasons.codes, return_index=True, return_counts=True), strict=True):
            if code >= 0:
                key = given.log, reasons.values[code].as_py()
                sample.set_aside[key] += int(count)
                sample.examples.setdefault(key, f"{url} row {given.rows[at]}")
        if given.reason == CUT_SHORT:
            sample.incomplete.append(f"{url}: {CUT_SHORT}")
        if given.log != OTHER and (usable := reasons.codes < 0).any():
            batches[given.log].append(table if usable.all() else table.filter(usable))
            sample.untyped |= set() if given.typed else {given.log}

    for log in LOGS:
        own, rows = [file for file in found if file.log == log], _ROWS[log]
        if log == "exposures":  # a record may be a whole list
            url, first = next(sampled_records(own[:1], reading.settings, 1_000, Sample()), ("", None))
            if first and (made := sum(len(part.table) for part in normalize(first, reading, url))):
                rows = min(rows, max(rows * len(first.rows) // made, 1_000))
        for url, batch in sampled_records(own, reading.settings, rows, sample):
            for part in normalize(batch, reading, url):
                add(url, part)
    return sample, batches


def _as_landed(rows: pa.Table) -> pa.Table:
    zeros = np.zeros(len(rows), np.int32)
    source, hashes = pa.DictionaryArray.from_arrays(zeros, [""]), hashing.hash_rows(rows).view(np.int64)
    for name, values in zip(tables.LANDING, (source, np.arange(len(rows)), hashes, zeros), strict=True):
        rows = rows.append_column(name, pa.array(values))
    return rows
