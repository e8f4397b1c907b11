"""Reads a sample of the logs on this machine, without Spark, just as ingest would read them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from rankmill import columns, files, hashing, tables
from rankmill.config.logs import LOGS
from rankmill.config.settings import Settings
from rankmill.logs import clean
from rankmill.logs.normalize import normalize, unify
from rankmill.project import Project
from rankmill.readers import records
from rankmill.readers.discover import discover

_ROWS, _PLACES = 600_000, 12


@dataclass
class Sample:
    logs: dict[str, pa.Table] = field(default_factory=dict)
    estimated_rows: Counter[str] = field(default_factory=Counter)

    def cleaned(self, settings: Settings) -> dict[str, clean.Cleaned]:
        return clean.clean_sessions(self.logs["exposures"], self.logs["events"], settings.lists, settings.labels)


def spread(sections: Sequence[records.Section]) -> Iterator[tuple[records.Section, int]]:
    if sum(section.rows for section in sections) <= _ROWS:
        yield from ((section, _ROWS) for section in sections)
        return
    count = min(len(sections), max(_PLACES, _ROWS * len(sections) // sum(section.rows for section in sections)))
    for at in np.linspace(0, len(sections) - 1, count).round().astype(int):
        yield sections[at], _ROWS // count


def take_sample(project: Project) -> Sample:
    settings, sample = project.settings.logs, Sample()
    found = defaultdict(list)
    present = discover(project)
    for log in LOGS:
        sections = [s for file in present if file.log == log for s in records.sections(file, _ROWS // _PLACES)]
        sample.estimated_rows[log] = sum(section.rows for section in sections)
        for section, rows in spread(sections):
            for batch in records.read(section, settings, rows):
                table, reasons = normalize(batch.table, batch.log, settings, section.file.url)
                found[log].append(table.filter(reasons.codes < 0))
                break
    for log in LOGS:
        contract = pa.schema(tables.REQUIRED[log] | {"ts": columns.TIMESTAMP})
        schema = unify({str(n): s for n, s in enumerate([contract, *(rows.schema for rows in found[log])])})
        schema = pa.schema(map(columns.as_read, schema))
        rows = pa.concat_tables([schema.empty_table(), *(files.conform(t, schema) for t in found[log])])
        rows = files.compact(rows.combine_chunks())
        if log not in tables.ENTITY_KEY:
            zeros = np.zeros(len(rows), np.int32)
            landing = (
                pa.DictionaryArray.from_arrays(zeros, [""]),
                np.arange(len(rows)),
                hashing.hash_rows(rows).view(np.int64),
                zeros,
            )
            for name, values in zip(tables.LANDING, landing, strict=True):
                rows = rows.append_column(name, pa.array(values))
        sample.logs[log] = rows
    return sample
