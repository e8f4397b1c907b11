"""A gate's result, and the suites that gates come from. Loads no Great Expectations."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic import BaseModel

from rankmill.errors import ConfigError

FOLDER = "expectations"
# A suite's file name says what it is run on.
SUBJECTS = ("exposures", "events", "items", "users", "log_health", "training_set", "feature_health")


class Gate(BaseModel):
    suite: str
    name: str
    passed: bool
    blocking: bool
    message: str


class Checked(NamedTuple):
    gate: Gate
    result: dict[str, Any] | None = None  # Great Expectations' own, as JSON


class Summary(NamedTuple):
    """Measures for a suite to run on. Each row has a `subject`, a `start` and `end`, and whether it is `fresh`."""

    table: pa.Table
    evidence: Callable[[str, int], str]  # the figures behind a column's value in a row


def load_suites(root: Path) -> dict[str, dict[str, Any]]:
    suites = {}
    for path in sorted((root / FOLDER).glob("*.json")):
        if path.stem not in SUBJECTS:
            raise ConfigError(f"{path} would never run: a suite is named after one of {', '.join(SUBJECTS)}")
        try:
            suite = json.loads(path.read_bytes())
        except ValueError as error:
            raise ConfigError(f"{path}: {error}") from None
        expectations = suite.get("expectations") if isinstance(suite, dict) else None
        if not isinstance(expectations, list) or not all(isinstance(e, dict) and "type" in e for e in expectations):
            raise ConfigError(f'{path}: a suite needs a list "expectations", each with a "type" and "kwargs"')
        suites[path.stem] = suite
    return suites


def columns_named(suite: dict[str, Any], available: Iterable[str]) -> list[str]:
    """The columns whose values the suite may read."""
    written = json.dumps([e.get("kwargs") for e in suite["expectations"]], ensure_ascii=False)
    return [name for name in available if json.dumps(name, ensure_ascii=False)[1:-1] in written]


def blocking_message(gates: Iterable[Gate]) -> str | None:
    return " ".join(gate.message for gate in gates if gate.blocking and not gate.passed) or None
