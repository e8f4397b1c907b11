"""Reads JSON lines.

Arrow's reader is fast, but guesses types and stops at the first odd line. So Python reads a few lines to learn the
types, Arrow reads every block that keeps to them, and Python reads any other block and learns again.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from rankmill.config.logs import LogSettings
from rankmill.logs.objects import DEEPEST, table_of
from rankmill.logs.raw import Records, set_aside
from rankmill.readers.blocks import Block, blocks, require_utf8, whole_lines
from rankmill.readers.section import CUT_SHORT, Section

_LEARNED_FROM = 1 << 16  # bytes
_TOO_DEEP = f"the line is nested more than {DEEPEST} deep"


class Decoded(NamedTuple):
    objects: list[dict[str, Any]]
    lines: list[int]
    broken: list[Records]


def read(section: Section, settings: LogSettings, size: int) -> Iterator[Records]:
    log, schema = section.file.log, None
    for block in blocks(section, settings.encoding, whole_lines, size):
        require_utf8(block.data, section.file.url, block.first_line)
        if schema is None:
            head = block._replace(data=block.data[: block.data.find(b"\n", _LEARNED_FROM) + 1 or None])
            schema = table_of(_decode(head, log).objects).schema
        if (table := _read_as(block, schema)) is not None:
            yield Records(log, table, _filled_lines(block, len(table)), complete=False)
            continue
        objects, lines, broken = _decode(block, log)
        if objects:
            table = table_of(objects)
            schema = table.schema
            yield Records(log, table, np.array(lines), complete=False)
        yield from broken


def decoded(section: Section, settings: LogSettings, size: int) -> Iterator[Decoded]:
    for block in blocks(section, settings.encoding, whole_lines, size):
        require_utf8(block.data, section.file.url, block.first_line)
        yield _decode(block, section.file.log)


def _read_as(block: Block[int], schema: pa.Schema) -> pa.Table | None:
    if not block.data.lstrip().startswith(b"{"):
        return None
    reading = arrow_json.ReadOptions(use_threads=False, block_size=len(block.data) + 1)
    parsing = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    try:
        table = arrow_json.read_json(pa.py_buffer(block.data), reading, parsing)
        if b"\\u" in block.data:  # an escape can stand for half a character
            table.validate(full=True)
    except pa.ArrowException:
        return None
    is_whole = len(table) == len(_filled_lines(block, len(table)))
    return table if is_whole and not any(_may_be_rounded(chunk) for c in table.columns for chunk in c.chunks) else None


def _filled_lines(block: Block[int], records: int) -> np.ndarray:
    if records == block.found:
        return np.arange(1, records + 1) + block.first_line
    return np.flatnonzero([bool(line.strip()) for line in block.data.split(b"\n")]) + 1 + block.first_line


def _may_be_rounded(array: pa.Array) -> bool:
    if pa.types.is_struct(array.type):
        return any(map(_may_be_rounded, array.flatten()))
    if pa.types.is_list(array.type):
        return _may_be_rounded(array.flatten())
    return array.type == pa.float64() and 2**53 <= (pc.max(pc.abs(array)).as_py() or 0) < float("inf")


def _decode(block: Block[int], log: str) -> Decoded:
    objects, lines = [], []
    broken: dict[str, dict[int, bytes]] = {}
    written = block.data.split(b"\n")
    for at, line in enumerate(written):
        if not line.strip():
            continue
        try:
            found = json.loads(line.decode(), strict=False)
            too_deep = line.count(b"[") + line.count(b"{") > DEEPEST and _depth(found) > DEEPEST
            reason = _TOO_DEEP if too_deep else None if isinstance(found, dict) else "the line is not a JSON object"
        except RecursionError:
            reason = _TOO_DEEP
        except ValueError:
            reason = CUT_SHORT if at == len(written) - 1 else "the line is not valid JSON"
        if reason:
            broken.setdefault(reason, {})[block.first_line + at + 1] = line
        else:
            objects.append(found)
            lines.append(block.first_line + at + 1)
    return Decoded(objects, lines, [set_aside(log, reason, found) for reason, found in broken.items()])


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [one for one in level if isinstance(one, dict | list)]:
        level = [inner for one in level for inner in (one.values() if isinstance(one, dict) else one)]
        depth += 1
    return depth
