"""Finds the outcome columns of a flat table."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns
from rankmill.drafting import names
from rankmill.drafting.labels import kind_of
from rankmill.drafting.mapping import is_time
from rankmill.logs.numbers import Ambiguous
from rankmill.logs.shapes import is_named
from rankmill.logs.values import Spelling, convert, is_blank, is_list

_GRADED = {"label", "relevance", "grade", "target", "y", "reward", "response"}
_MONEY = {"revenue", "gmv", "usd", "eur", "amount", "value", "total", "gross"}
_MOST_PER_ROW = 20


def draft_outcomes(rows: pa.Table, items: pa.Array, spelling: Spelling) -> dict[str, dict[str, Any]]:
    """By event type, as `[logs.outcomes]` takes them. `rows` has a row per exposure, and only unclaimed columns."""
    found: list[tuple[int, str, dict[str, Any]]] = []  # the lowest first number is the surest
    graded: dict[str, dict[str, Any]] = {}
    money = None
    for name in rows.column_names:
        words, kind, values = set(names.words(name)), kind_of(name), columns.whole(rows[name])
        if not (name in _GRADED or (kind and not names.names_a_history(name)) or words & {"revenue", "gmv"}):
            continue
        amounts = _amounts(values, spelling)
        if kind and not pa.types.is_boolean(values.type) and _names_items(values, items, amounts, spelling):
            found.append((1, kind, {"column": name, "holds": "items"}))
        elif amounts is None or is_time(values) or amounts.max() > 1e9:
            if kind and 0.5 < is_blank(values).mean() < 1:
                found.append((3, kind, {"column": name, "holds": "marks"}))
        elif amounts.min() < 0 or (amounts > 0).mean() > 0.9:
            continue
        elif name in _GRADED:
            if amounts.max() <= 30 and not (amounts % 1).any():
                graded = graded or _graded(name, amounts)
        elif kind == "dwell":
            found.append((0, kind, {"column": name}))
        elif words & _MONEY:
            money = money or (name if kind in (None, "order") else None)
        elif kind and amounts.max() <= _MOST_PER_ROW and (amounts.max() <= 1 or (amounts > 0).mean() < 0.5):
            found.append((0 if amounts.max() <= 1 else 2, kind, {"column": name}))
    outcomes: dict[str, dict[str, Any]] = {}
    for _, kind, outcome in sorted(found, key=lambda entry: entry[0]):
        outcomes.setdefault(kind, outcome)
    if not outcomes.keys() - {"dwell"} and graded:
        return graded
    if money:
        outcomes.setdefault("order", {"column": money})["value"] = money
    return outcomes


def _amounts(values: pa.Array, spelling: Spelling) -> np.ndarray | None:
    """None unless the column is numbers or flags."""
    if pa.types.is_nested(values.type):
        return None
    try:
        numbers = convert(values, pa.float64(), spelling)
    except (TypeError, Ambiguous, pa.ArrowException):
        return None
    unread = columns.filled(numbers.is_null(), True) & ~is_blank(values)
    return columns.filled(numbers, 0.0) if unread.sum() <= 0.02 * len(values) and pc.count(numbers).as_py() else None


def _names_items(values: pa.Array, items: pa.Array, amounts: np.ndarray | None, spelling: Spelling) -> bool:
    if pa.types.is_temporal(values.type) or (
        amounts is not None and not is_list(values.type) and amounts.max() <= _MOST_PER_ROW
    ):
        return False
    filled = ~is_blank(values)
    return bool(filled.any()) and is_named(items, values, spelling)[filled].mean() > 0.005


def _graded(name: str, amounts: np.ndarray) -> dict[str, dict[str, Any]]:
    grades = np.unique(amounts[amounts > 0]).astype(int)
    return {"click" if len(grades) == 1 else f"grade_{grade}": {"column": name} for grade in grades}
