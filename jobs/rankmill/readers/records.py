"""Reads a log file, in sections that tasks can take one each."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from rankmill import files
from rankmill.config.logs import Log, LogSettings
from rankmill.errors import InputError
from rankmill.readers.discover import LogFile


@dataclass(frozen=True)
class Section:
    file: LogFile
    row_groups: tuple[int, ...]
    first_row: int
    rows: int


@dataclass(frozen=True)
class Records:
    log: Log
    table: pa.Table  # with the file's own column names and types
    first_row: int  # how many of the file's rows come before these


def sections(file: LogFile, rows: int) -> list[Section]:
    """At least one, of about `rows` rows each."""
    with _reading(file):
        footer = pq.read_metadata(files.open_file(file.url))
    found = [Section(file, (), 0, 0)]
    for group in range(footer.num_row_groups):
        size, last = footer.row_group(group).num_rows, found[-1]
        if last.rows and last.rows + size > rows:
            found.append(Section(file, (group,), last.first_row + last.rows, size))
        else:
            found[-1] = Section(file, (*last.row_groups, group), last.first_row, last.rows + size)
    return found


def read(section: Section, settings: LogSettings, rows: int) -> Iterator[Records]:
    """The section's records, at most `rows` at a time."""
    with _reading(section.file):
        source = files.open_file(section.file.url)
        text = [field.name for field in pq.read_schema(source) if field.type in (pa.string(), pa.large_string())]
        first_row = section.first_row
        for batch in pq.ParquetFile(source, read_dictionary=text).iter_batches(rows, list(section.row_groups)):
            yield Records(section.file.log, pa.table(batch), first_row)
            first_row += len(batch)


@contextmanager
def _reading(file: LogFile) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file.url} cannot be read as Parquet: {error}") from None
