"""Runs a suite with Great Expectations."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

import great_expectations as gx
import numpy as np
import pyarrow as pa
from great_expectations.data_context.types.base import ProgressBarsConfig

from rankmill import columns
from rankmill.errors import ConfigError
from rankmill.quality.gates import FOLDER, Checked, Gate, Summary
from rankmill.quality.periods import Stretch, joined

_UNJUDGED = "cannot be judged on these logs"
_SUBJECTS_NAMED = 3
_OF_EACH_VALUE = ("expect_column_values_", "expect_column_value_", "expect_column_pair_values_")


@cache
def _batch_definition() -> Any:
    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)  # its errors come back in the results
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    return (
        context.data_sources.add_pandas("rankmill")
        .add_dataframe_asset("rows")
        .add_batch_definition_whole_dataframe("all")
    )


def parse(name: str, suite: dict[str, Any]) -> list[Any]:
    _batch_definition()
    parsed = []
    for number, written in enumerate(suite["expectations"], 1):
        try:
            parsed += gx.ExpectationSuite(name=name, expectations=[{"kwargs": {}} | written]).expectations
        except Exception as error:  # Great Expectations raises many unrelated types here
            raise ConfigError(f"{FOLDER}/{name}.json: expectation {number} ({written['type']}): {error}") from None
    return parsed


def validate_rows(name: str, suite: dict[str, Any], rows: pa.Table) -> list[Checked]:
    """In the suite's order. An expectation that cannot be evaluated has failed, as has one with no value to go on."""
    found = []
    for result in _run(name, parse(name, suite), rows, "BASIC"):
        config, counts = result.expectation_config, result.result
        column = config.kwargs.get("column")
        about_values = column in rows.schema.names and not config.type.endswith(("_exist", "_to_be_null", "_type"))
        if result.success and about_values and rows[column].null_count == len(rows):
            found.append(_checked(name, result, "has no values to check", passed=False))
        elif counts.get("unexpected_count"):
            examples = ", ".join(dict.fromkeys(map(_short, counts.get("partial_unexpected_list", [])[:5])))
            seen = f"has {counts['unexpected_count']:,} unexpected of {counts['element_count']:,}, such as {examples}"
            found.append(_checked(name, result, seen))
        else:
            found.append(_checked(name, result))
    return found


def merge(batches: Sequence[list[Checked]]) -> list[Checked]:
    """An expectation passes if it holds in every batch."""
    return [next((one for one in same if not one.gate.passed), same[0]) for same in zip(*batches, strict=True)]


def validate_summary(name: str, suite: dict[str, Any], summary: Summary) -> tuple[list[Checked], list[Stretch]]:
    """The run's own period passes or fails. An earlier period that would block is to be left out instead."""
    table, expectations = summary.table, parse(name, suite)
    fresh = columns.filled(table["fresh"], False)
    own, earlier = np.flatnonzero(fresh), np.flatnonzero(~fresh)

    def run(chosen: list[int], rows: np.ndarray) -> dict[int, Any]:
        results = _run(name, [expectations[number] for number in chosen], table.take(rows), "SUMMARY")
        return dict(zip(chosen, results, strict=True))

    # Most often no row of either kind is unexpected, and one pass over all of them shows it.
    sifting = [n for n, e in enumerate(expectations) if _blocks(e) and e.expectation_type.startswith(_OF_EACH_VALUE)]
    together = run(sifting, np.arange(len(table)))
    clear = {
        n: result for n, result in together.items() if result.success and not result.result.get("unexpected_count")
    }
    results = clear | run([number for number in range(len(expectations)) if number not in clear], own)

    found, stretches = [], []
    for _, result in sorted(results.items()):
        column = result.expectation_config.kwargs.get("column")
        unknown = result.success and column in table.schema.names and table[column].take(own).null_count == len(own)
        found.append(_checked(name, result, _UNJUDGED if unknown else _where(summary, result, own)[1]))
    for result in run([number for number in sifting if number not in clear], earlier).values():
        failing, seen = _where(summary, result, earlier)
        if failing and not result.success:
            stretches += [(table["start"][row].as_py(), table["end"][row].as_py()) for row in failing]
            gate, written = _checked(name, result, seen)
            warning = {"name": f"{gate.name} (earlier)", "message": f"Left out of training: {gate.message}"}
            found.append(Checked(gate.model_copy(update=warning | {"blocking": False}), written))
    return found, joined(stretches)


def _where(summary: Summary, result: Any, rows: np.ndarray) -> tuple[list[int], str]:
    """The summary's unexpected rows, and words for the first few. A day stands for its hours."""
    table, column = summary.table, result.expectation_config.kwargs.get("column")
    failing = rows[result.result.get("partial_unexpected_index_list") or []].tolist()
    if column in table.schema.names:  # an earlier period is never left out for what is unknown of it
        failing = [row for row in failing if table[column][row].is_valid or table["fresh"][row].as_py()]
    if not failing or not column:
        return failing, ""
    named = [row for row in failing if table["period"][row].as_py() == "day"] or failing
    parts = []
    for row in named[:_SUBJECTS_NAMED]:
        evidence = summary.evidence(column, row)
        parts.append(f"{_short(table[column][row].as_py())} for {table['subject'][row]}")
        parts[-1] += f" ({evidence})" if evidence else ""
    more = f", and {len(named) - len(parts)} more" if len(named) > len(parts) else ""
    return failing, f"is {', '.join(parts)}{more}"


def _run(name: str, expectations: list[Any], rows: pa.Table, detail: str) -> list[Any]:
    if not expectations:
        return []
    for number, expectation in enumerate(expectations):
        expectation.meta = {"number": number}
    is_summary = detail == "SUMMARY"
    # Great Expectations fingerprints a batch, which is slow for a summary's histograms.
    frame = rows.drop_columns([f.name for f in rows.schema if is_summary and pa.types.is_list(f.type)]).to_pandas()
    # It compares narrower numbers one at a time, in Python.
    wide = {"category": object, "int8": "int64", "int32": "int64", "float32": "float64"}
    frame = frame.astype({column: wide[str(kind)] for column, kind in frame.dtypes.items() if str(kind) in wide})
    result_format = {"result_format": detail, "partial_unexpected_count": len(rows) if is_summary else 20}
    suite = gx.ExpectationSuite(name=name, expectations=expectations)
    results = _batch_definition().get_batch({"dataframe": frame}).validate(suite, result_format=result_format).results
    return sorted(results, key=lambda result: result.expectation_config.meta["number"])


def _checked(suite: str, result: Any, seen: str = "", *, passed: bool = True) -> Checked:
    config, passed = result.expectation_config, passed and bool(result.success)
    arguments = {key: value for key, value in config.kwargs.items() if key not in ("batch_id", "result_format")}
    column = arguments.pop("column", None)
    if errors := _errors(result.exception_info):
        seen = f"could not be checked: {errors[0].rstrip('.')}"
    elif not seen and "observed_value" in result.result:
        seen = f"is {_short(result.result['observed_value'])}"
    seen = seen or ("is as expected" if passed else "is not as expected")
    wanted = ", ".join(f"{key} {_short(value)}" for key, value in arguments.items())
    if config.type != "expect_column_values_to_be_between":
        wanted = f"{config.type}{': ' if wanted else ''}{wanted}"
    detail = f"{suite}: {column or 'the table'} {seen} [{wanted}]."
    gate = Gate(
        suite=suite,
        name=f"{column}: {config.type}" if column else config.type,
        passed=passed,
        blocking=_blocks(config),
        message=f"{config.description} {detail}" if config.description and not passed and not errors else detail,
    )
    return Checked(gate, result.to_json_dict())


def _blocks(expectation: Any) -> bool:
    return getattr(expectation.severity, "value", expectation.severity) == "critical"


def _errors(info: Any) -> list[str]:
    entries = [info] if not info or "raised_exception" in info else info.values()
    return [entry["exception_message"] for entry in entries if entry and entry["raised_exception"]]


def _short(value: object) -> str:
    if isinstance(value, float):
        return format(value, ".3g" if abs(value) < 100 else ",.0f")
    return str(value)[:200]
