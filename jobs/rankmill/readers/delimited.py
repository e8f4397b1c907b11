"""Reads CSV and its kin. Every cell is read as text, so that no id is ever taken for a number."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rankmill.config.logs import LogSettings
from rankmill.errors import InputError
from rankmill.logs.numbers import decimal_mark
from rankmill.logs.raw import MOST_COLUMNS, Records, set_aside
from rankmill.readers.blocks import Block, Splitter, blocks, require_utf8
from rankmill.readers.section import CUT_SHORT, Header, Section
from rankmill.readers.splitting import BACKSLASHED, PADDED, Split, split_records

_DELIMITERS = ",;\t|"
_NULLS = ["", "NULL", "null", "NA", "N/A", "#N/A", "\\N", "NaN"]
_HEAD_RECORDS = 200
_NUMERIC = re.compile(r"[-+]?[\d.,]+|\d{4}-\d\d-\d\d.*")


def splitter(header: Header) -> Splitter[Split]:
    return partial(split_records, header.delimiter)


def find_header(head: bytes, url: str) -> Header | None:
    """The delimiter that gives the rows the most cells, and the row that names them. None if there is no row."""
    require_utf8(head, url, 0)
    found = [header for delimiter in _DELIMITERS if (header := _header(head, delimiter))]
    best = max(found, key=lambda header: sum(map(bool, header.names)), default=None)
    if best is None and head.strip(b" \r\n" + _DELIMITERS.encode()):
        raise InputError(f"{url} has no header row that names its columns")
    if best and len(best.names) > MOST_COLUMNS:
        raise InputError(f"{url} has {len(best.names):,} columns, and the limit is {MOST_COLUMNS:,}")
    return best


def _header(head: bytes, delimiter: str) -> Header | None:
    _, _, (ends, cells, lines, _) = split_records(delimiter, head, True)
    kept = np.flatnonzero(cells > 0)[:_HEAD_RECORDS]
    if not len(kept):
        return None
    cell = re.compile(rf'\s*"((?:[^"]|"")*+)"[{delimiter}]|([^{delimiter}]*)[{delimiter}]')
    texts = [head[ends[at - 1] if at else 0 : ends[at]].decode(errors="ignore").rstrip("\r\n") for at in kept]
    rows = [[(a.replace('""', '"') or b).strip() for a, b in cell.findall(text + delimiter)] for text in texts]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width] > len(rows) / 2, width))

    def names_in(row: list[str]) -> int:
        return len({name for name in row if name and not _NUMERIC.fullmatch(name)})

    # The header lies above the first full row that has a number in it, and has more names than any title.
    data = (
        at for at, row in enumerate(rows) if len(row) == width and all(row[:3]) and any(map(_NUMERIC.fullmatch, row))
    )
    above = next(data, len(rows))
    at = max(range(max(above, 1)), key=lambda at: names_in(rows[at]) if abs(len(rows[at]) - width) <= 1 else 0)
    if not names_in(rows[at]) or abs(len(rows[at]) - width) > 1:
        return None
    if len(rows[at]) > width and rows[at][-1]:  # then it is the rows that lack a cell
        width += 1
    values = pa.array([value for row in rows[at + 1 :] for value in row], pa.string())
    decimal = "." if delimiter == "," else decimal_mark(values)
    padded = f"{delimiter} " in texts[at]
    return Header(tuple([*rows[at], ""][:width]), delimiter, int(lines[kept[at]]) + 1, decimal, padded)


def read(section: Section, settings: LogSettings, size: int) -> Iterator[Records]:
    if (header := section.header) is None:
        return
    for block in blocks(section, settings.encoding, splitter(header), size):
        require_utf8(block.data, section.file.url, block.first_line)
        yield from _parse(block, header, section.file.log)


def _parse(block: Block[Split], header: Header, log: str) -> Iterator[Records]:
    data, (ends, cells, lines, odd), width = block.data, block.found, len(header.names)
    lines, starts = lines + block.first_line + 1, np.append(0, ends[:-1])
    is_row = (cells != 0) & (lines > header.line)
    sound = is_row & (cells == width)
    if sound.any():
        edits = [(starts[at], ends[at], b"") for at in np.flatnonzero(~sound)]
        for start, stop, how in odd[sound[np.searchsorted(ends, odd[:, 0], side="right")]]:
            edits.append((start, stop, _requoted(data[start:stop], how)))
        table = _cells(_edited(data, edits), header)
        yield Records(log, table, lines[sound], decimal=header.decimal)
    broken = {int(lines[at]): data[starts[at] : ends[at]] for at in np.flatnonzero(is_row & ~sound)}
    if is_row[-1] and cells[-1] < width and not data.endswith((b"\n", b"\r")):
        yield set_aside(log, CUT_SHORT, dict([broken.popitem()]))
    if broken:
        yield set_aside(log, f"the line does not have the header's {width} cells", broken)


def _requoted(cell: bytes, how: int) -> bytes:
    if how == PADDED:
        return cell[1:]
    text = re.sub(rb'\\(["\\])', rb"\1", cell[1:-1]) if how == BACKSLASHED else cell
    return b'"' + text.replace(b'"', b'""') + b'"'


def _edited(data: bytes, edits: list[tuple[int, int, bytes]]) -> bytes:
    pieces, done = [], 0
    for start, stop, replacement in sorted(edits):
        pieces += [data[done:start], replacement]
        done = stop
    return b"".join([*pieces, data[done:]])


def _cells(data: bytes, header: Header) -> pa.Table:
    keys = [str(at) for at in range(len(header.names))]
    named = {key: name for key, name in zip(keys, header.names, strict=True) if name}
    table = csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=True),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(keys, pa.string()),
            null_values=[*_NULLS, *(f" {null}" for null in _NULLS if header.padded)],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            include_columns=list(named),
        ),
    )
    # Padding after each delimiter is no part of a value, and "" is as empty as no text at all.
    found = [pc.utf8_trim_whitespace(column) if header.padded else column for column in table.columns]
    if b'""' in data:
        found = [pc.if_else(pc.equal(column, ""), None, column) for column in found]
    return pa.table(found, list(named.values()))
