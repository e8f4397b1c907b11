"""Reads Parquet."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rankmill import files
from rankmill.logs.raw import Records
from rankmill.readers.discover import LogFile
from rankmill.readers.section import Incomplete, Section

MAGIC = b"PAR1"


def sections(file: LogFile, rows: int) -> list[Section]:
    source = files.open_file(file.url)
    if source.size() < 3 * len(MAGIC) or source.read_at(len(MAGIC), source.size() - len(MAGIC)) != MAGIC:
        raise Incomplete(file)
    footer = pq.read_metadata(source)
    found = [Section(file, "parquet", 0, stop=0)]
    for group in range(footer.num_row_groups):
        size, last = footer.row_group(group).num_rows, found[-1]
        if last.rows and last.rows + size > rows:
            found.append(Section(file, "parquet", size, last.first_row + last.rows, group, group + 1))
        else:
            found[-1] = replace(last, rows=last.rows + size, stop=group + 1)
    return found


def read(section: Section, rows: int) -> Iterator[Records]:
    source = files.open_file(section.file.url)
    text = [field.name for field in pq.read_schema(source) if field.type in (pa.string(), pa.large_string())]
    # Spark's INT96 times reach years that nanoseconds cannot hold.
    file = pq.ParquetFile(source, read_dictionary=text, coerce_int96_timestamp_unit="us")
    first = section.first_row + 1
    for batch in file.iter_batches(rows, range(section.start, section.stop or 0)):
        table = pa.table(batch)
        for at, column in enumerate(table.schema):
            if column.name in _in_utc(file):
                table = table.set_column(at, column.name, table[at].cast(pa.timestamp("us", "UTC")))
        yield Records(section.file.log, table, np.arange(first, first + len(batch)), typed=True)
        first += len(batch)


def _in_utc(file: pq.ParquetFile) -> set[str]:
    """Spark's INT96 times are instants, though Arrow reads them as having no zone."""
    by_spark = any(key.startswith(b"org.apache.spark") for key in file.metadata.metadata or ())
    return {column.path for column in file.schema if by_spark and column.physical_type == "INT96"}
