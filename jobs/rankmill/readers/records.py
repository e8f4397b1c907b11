"""Reads a log file of any format, in sections that tasks can take one each."""

import codecs
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType

import numpy as np
import pyarrow as pa

from rankmill import files, tables
from rankmill.config.logs import LogSettings
from rankmill.errors import InputError
from rankmill.logs.raw import Records
from rankmill.readers import blocks, delimited, json_lines, metarank, parquet, ubi
from rankmill.readers.discover import LogFile
from rankmill.readers.section import Incomplete, Section

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_UNREAD = {b"PK\x03\x04": "a zip or Excel file", b"ORC": "an ORC file", b"Obj\x01": "an Avro file"}
_STREAMS = {"metarank": metarank, "ubi": ubi}
_HEAD = 1 << 17


def whole(file: LogFile, settings: LogSettings) -> Section:
    """The file as one section. Its first bytes say what it is."""
    with _reading(file):
        filesystem, path = files.locate(file.url)
        with filesystem.open_input_file(path) as source:
            magic, path = source.read(4), path.lower()
        if magic == parquet.MAGIC or (parquet.MAGIC.startswith(magic) and path.endswith(".parquet")):
            return parquet.sections(file, 2**62)[0]
        if len(magic) < 4 and path.endswith((".gz", ".zst")):
            raise Incomplete(file)
        if what := next((what for start, what in _UNREAD.items() if magic == start), None):
            raise InputError(f"{file.url} is {what}; rankmill reads Parquet, CSV, TSV and JSON lines")
        if path.endswith(".parquet"):
            raise InputError(f"{file.url} cannot be read as Parquet: it does not begin as such a file does")
        compression = next((name for start, name in _COMPRESSIONS.items() if magic.startswith(start)), None)
        section = Section(file, "json", 0, compression=compression)
        with blocks.opened(section, settings.encoding) as stream:
            head = stream.read(_HEAD)
        stored = len(zlib.compress(head)) if compression else len(head)
        section = replace(section, rows=file.size * (head.count(b"\n") + 1) // max(stored, 1))
        text = head.removeprefix(codecs.BOM_UTF8)
        if text.lstrip().startswith(b"[") and text.lstrip()[1:].lstrip().startswith(b"{"):
            raise InputError(f"{file.url} is one JSON array; write an object a line, as `jq -c '.[]'` does")
        named_json = any(f"{suffix}." in f"{path.rpartition('/')[2]}." for suffix in (".json", ".jsonl", ".ndjson"))
        if named_json or text.lstrip().startswith(b"{") or (settings.format != "table" and file.log == "exposures"):
            return section
        if b"\0" in head[:8]:  # UTF-16 with no mark
            blocks.require_utf8(b"\xff", file.url, 0)
        return replace(section, kind="delimited", header=delimited.find_header(text, file.url))


def sections(section: Section, settings: LogSettings, rows: int, *, exact: bool = True) -> list[Section]:
    """A whole file cut into sections of about `rows` rows, if it can be cut.

    Text has to be read through for that. For a sample, cuts that are not `exact` fall at any line's end.
    """
    file, count = section.file, -(-section.rows // rows)
    if count < 2:
        return [section]
    with _reading(file):
        if section.kind == "parquet":
            return parquet.sections(file, rows)
        if section.compression or not blocks.is_utf8(settings.encoding) or _stream_format(section, settings):
            return [section]
        size = file.size // count
        cuts = _exact_cuts(section, size) if exact else _rough_cuts(section, size)
    starts, lines = zip((0, 0), *(cut for cut in cuts if cut[0] < file.size), strict=True)
    return [
        replace(section, start=start, stop=stop, first_row=line, rows=section.rows * (stop - start) // file.size)
        for start, stop, line in zip(starts, [*starts[1:], file.size], lines, strict=True)
    ]


def _exact_cuts(section: Section, size: int) -> list[tuple[int, int]]:
    """Each is a place in bytes, and the number of lines before it."""
    split = delimited.splitter(section.header) if section.header else blocks.whole_lines
    cuts: list[tuple[int, int]] = []
    at = 0
    for block in blocks.blocks(section, "utf-8", split, min(size // 4 + 1, 1 << 20)):
        if at >= size * (len(cuts) + 1) and at < section.file.size - size // 2:
            cuts.append((at, block.first_line))
        at += len(block.data)
    return cuts


def _rough_cuts(section: Section, size: int) -> list[tuple[int, int]]:
    filesystem, path = files.locate(section.file.url)
    places = np.arange(size, section.file.size - size // 2, size)
    with filesystem.open_input_file(path) as source:
        ends = ((int(at), source.read_at(1 << 14, at).find(b"\n")) for at in places)
        return [(at + end + 1, _HEAD + section.rows * at // section.file.size) for at, end in ends if 0 <= end < size]


def read(section: Section, settings: LogSettings, rows: int) -> Iterator[Records]:
    """The section's records, about `rows` at a time or fewer."""
    file = section.file
    size = min(blocks.BLOCK, max(rows * 128, 1 << 12))
    with _reading(file):
        if section.kind == "parquet":
            found = parquet.read(section, rows)
        else:
            reader = _stream_format(section, settings) or (json_lines if section.kind == "json" else delimited)
            found = reader.read(section, settings, size)
        for records in found:
            table, own = records.table, set(map(tables.column_name, records.table.column_names))
            for name, value in () if records.reason else file.constants:
                if tables.column_name(name) not in own:
                    table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
            yield replace(records, table=table)


def _stream_format(section: Section, settings: LogSettings) -> ModuleType | None:
    return _STREAMS.get(settings.format) if section.file.log == "exposures" and section.kind == "json" else None


@contextmanager
def _reading(file: LogFile) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, TypeError) as error:
        raise InputError(f"{file.url} cannot be read: {error}") from None
