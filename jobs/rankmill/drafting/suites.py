"""Drafts expectations on rows. They are loose, so that only a broken feed fails one, and they warn without blocking."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rankmill.drafting.profile import Column

_MOST_COLUMNS = 12  # of each log: every expectation costs a pass over the rows
_MOST_GARBLED = 0.2


def draft_expectations(usable: Sequence[Column], exposures: pa.Table) -> dict[str, list[dict[str, Any]]]:
    suites: dict[str, list[dict[str, Any]]] = {"exposures": []}
    for name in ("query", "upstream_score"):
        if name in exposures.column_names:
            suites["exposures"] += _filled(name, exposures[name])
    for log in ("exposures", "items", "users"):
        for column in [column for column in usable if column.log == log][:_MOST_COLUMNS]:
            suites.setdefault(log, []).extend([*_filled(column.name, column.values), *_signed(column)])
    return {log: suite for log, suite in suites.items() if suite}


def allow_usual_quarantine(log_health: dict[str, Any], share: float) -> list[str]:
    """Some loggers always garble a few lists. That is no reason to block every run, and a large share still is."""
    raised = []
    for arguments in (expectation["kwargs"] for expectation in log_health["expectations"]):
        is_limit = arguments.get("column", "").endswith("quarantined_share")
        if is_limit and arguments["max_value"] < 2 * share <= 2 * _MOST_GARBLED:
            arguments["max_value"] = round(2 * share, 2)
            raised = [
                f"{share:.0%} of the exposures are in garbled lists, so the gates allow twice that to be quarantined"
            ]
    return raised


def as_json(suite: dict[str, Any]) -> str:
    return json.dumps(suite, indent=2, ensure_ascii=False) + "\n"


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
