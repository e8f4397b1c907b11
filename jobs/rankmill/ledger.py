"""The record of which log files have been landed, and in which pieces their rows lie.

Landed pieces are never changed. A file that changes or goes is struck from the ledger, and its rows are then ignored.
"""

import base64
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rankmill import columns, files, tables
from rankmill.config.logs import LOGS
from rankmill.times import DAY

BUCKETS = 1 << 12  # pieces are sorted by a hash of the session or id, so a task reads only its own share
EXPIRED = "expired"  # the version of a file that has aged out, and whose rows stay


class Entry(NamedTuple):
    """What one file put into one piece. Entries with no piece mark a file as read, or count its other records."""

    file: str
    version: str  # of the file, and of the settings that it was read with
    setting: str  # the key in `[logs]` that it was found through
    log: str
    rejected: bool = False  # the piece holds quarantine rows
    piece: str = ""
    rows: int = 0
    first: int = 0
    last: int = 0
    schema: str = ""
    note: str = ""  # why the file is incomplete, or what its other records are
    example: int = 0  # the row of one such record

    @property
    def day(self) -> int:
        return self.first // DAY


SCHEMA = pa.schema(
    {name: {str: pa.string(), int: pa.int64(), bool: pa.bool_()}[kind] for name, kind in Entry.__annotations__.items()}
)


def entries_of(table: pa.Table) -> list[Entry]:
    return [Entry(**row) for row in table.to_pylist()]


def table_of(entries: Sequence[Entry]) -> pa.Table:
    return pa.Table.from_pylist([entry._asdict() for entry in entries], SCHEMA)


def pack_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.remove_metadata().serialize()).decode()


@cache
def unpack_schema(packed: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(packed)))


def incomplete_files(entries: Iterable[Entry]) -> dict[str, str]:
    """Each one's name, and what became of it."""
    return {
        entry.file: entry.note for entry in entries if entry.note and entry.log in LOGS and entry.version != EXPIRED
    }


def schemas_by_file(entries: Iterable[Entry], log: str) -> dict[str, pa.Schema]:
    """Each distinct schema of the log, under the name of a file that has it."""
    distinct = {entry.schema: entry for entry in entries if entry.log == log and entry.schema}
    named = {"the log contract": pa.schema(tables.REQUIRED[log] | {"ts": columns.TIMESTAMP})}
    for packed, entry in distinct.items():
        name = entry.file if entry.file not in named else f"another part of {entry.file} ({len(named)})"
        named[name] = unpack_schema(packed)
    return named


def read_landed(root: str, entries: Iterable[Entry], schema: pa.Schema, share: int = 0, shares: int = 1) -> pa.Table:
    """The entries' rows, for one of `shares` ranges of buckets."""
    low, high = share * BUCKETS // shares, (share + 1) * BUCKETS // shares
    files_in = defaultdict(set)
    for entry in entries:
        files_in[entry.piece].add(entry.file)

    def overlaps(group: pq.RowGroupMetaData) -> bool:
        buckets = group.column(group.num_columns - 1).statistics
        return buckets.min < high and buckets.max >= low

    schema = pa.schema([*schema, *tables.LANDING.items()])
    found = [files.read_parquet([], schema)]
    for piece, live in sorted(files_in.items()):
        rows = files.read_parquet([f"{root}/{piece}"], schema, overlaps)
        start, stop = np.searchsorted(columns.filled(rows["bucket"], 0), [low, high])
        rows = rows.slice(start, stop - start)
        source = columns.from_arrow(rows["source"])
        is_live = columns.filled(pc.is_in(source.values, pa.array(live)), False)
        found.append(rows if is_live.all() else rows.filter(source.spread(is_live, False)))
    return pa.concat_tables(found).combine_chunks()
