"""Arrow columns from decoded JSON, whose values need not agree in type."""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from rankmill import grouping
from rankmill.logs.raw import MOST_COLUMNS

_MOST_INNER_KEYS = 200  # an object with more is a map keyed by data, and is kept as text
DEEPEST = 32


def table_of(objects: Sequence[dict[str, Any]]) -> pa.Table:
    keys = _keys(objects)
    if len(keys) > MOST_COLUMNS:
        raise TypeError(f"its records have {len(keys):,} different fields, and the limit is {MOST_COLUMNS:,}")
    found = {key: column_of([one.get(key) for one in objects], 1) for key in keys}
    return pa.table(found or {"nothing": pa.nulls(len(objects))})


def column_of(values: list[Any], depth: int = 0) -> pa.Array:
    """Values of mixed types become text, and so do whole numbers that no Arrow number would hold exactly."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds & {list, dict} and depth >= DEEPEST:
        raise TypeError(f"its values are nested more than {DEEPEST} deep")
    if list in kinds:
        lists = [value if isinstance(value, list) else [] if value is None else [value] for value in values]
        offsets = pa.array(grouping.offsets_of(np.fromiter(map(len, lists), np.int64)), pa.int32())
        elements = column_of(list(chain.from_iterable(lists)), depth + 1)
        return pa.ListArray.from_arrays(offsets, elements, mask=pa.array([value is None for value in values]))
    if kinds == {dict}:
        objects = [value or {} for value in values]
        if not (keys := _keys(objects)):
            return pa.nulls(len(values))
        if len(keys) <= _MOST_INNER_KEYS:
            return pa.StructArray.from_arrays([column_of([o.get(k) for o in objects], depth + 1) for k in keys], keys)
    elif kinds in ({str}, {bool}, set()) or kinds <= {int, float}:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeEncodeError):
            pass
    return pa.array([None if value is None else _as_text(value) for value in values], pa.string())


def _keys(objects: Sequence[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(objects)))


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="replace").decode()  # JavaScript cuts emoji in half
