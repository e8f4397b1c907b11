"""Settles a column's type where files, or parts of one, suggest different ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import pyarrow as pa

from rankmill.logs.normalize import stored_type
from rankmill.logs.values import KINDS

Types = dict[tuple[str, str], pa.DataType]  # by log and column

_STRAY = 0.05  # text in a smaller share of the rows is taken for bad values in a column of numbers or times


def agreed_types(found: Iterable[tuple[str, pa.Schema, int]]) -> Types:
    """Given each batch's log, schema and number of rows."""
    rows: dict[tuple[str, str], Counter[pa.DataType]] = defaultdict(Counter)
    for log, schema, count in found:
        for field in schema:
            rows[log, field.name][stored_type(field)] += count
    return {column: _widest(counts) for column, counts in rows.items()}


def disagrees(log: str, schema: pa.Schema, types: Types) -> bool:
    return any(stored_type(field) != types[log, field.name] for field in schema)


def _widest(rows: Counter[pa.DataType]) -> pa.DataType:
    if len(rows) > 1 and any(map(pa.types.is_list, rows)):
        return KINDS["list" if rows.keys() & {KINDS["list"], KINDS["text"]} else "vector"]
    commonest, count = rows.most_common(1)[0]
    return commonest if count >= (1 - _STRAY) * rows.total() else KINDS["text"]
