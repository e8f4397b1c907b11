"""Drafts expectations on rows. They are loose, so that only a broken feed fails one, and they warn without blocking."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rankmill.drafting.profile import Column

_MOST_COLUMNS = 12  # of each log: every expectation costs a pass over the rows


def draft_expectations(usable: Sequence[Column], exposures: pa.Table) -> dict[str, list[dict[str, Any]]]:
    suites: dict[str, list[dict[str, Any]]] = {"exposures": []}
    for name in ("query", "upstream_score"):
        if name in exposures.column_names:
            suites["exposures"] += _filled(name, exposures[name])
    for log in ("exposures", "items", "users"):
        for column in [column for column in usable if column.log == log][:_MOST_COLUMNS]:
            suites.setdefault(log, []).extend([*_filled(column.name, column.values), *_signed(column)])
    return {log: suite for log, suite in suites.items() if suite}


def _filled(name: str, values: pa.Array) -> list[dict[str, Any]]:
    if values.null_count > 0.1 * len(values):
        return []
    why = "This column was nearly always filled when the project was drafted."
    return [_warning("expect_column_values_to_not_be_null", why, column=name, mostly=0.5)]


def _signed(column: Column) -> list[dict[str, Any]]:
    if column.role != "number" or np.nanmin(column.values.to_numpy(zero_copy_only=False)) < 0:
        return []
    why = "This column was never negative when the project was drafted."
    return [_warning("expect_column_values_to_be_between", why, column=column.name, min_value=0, mostly=0.95)]


def _warning(kind: str, why: str, **arguments: Any) -> dict[str, Any]:
    return {"type": kind, "kwargs": arguments, "severity": "warning", "description": why}
