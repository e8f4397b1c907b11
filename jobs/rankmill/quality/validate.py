"""Runs a suite with Great Expectations."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

import great_expectations as gx
import pyarrow as pa
from great_expectations.data_context.types.base import ProgressBarsConfig

from rankmill.errors import ConfigError
from rankmill.quality.gates import FOLDER, Gate

# How each row of a summary is named in messages.
LABEL = "subject"


@cache
def _batch_definition() -> Any:
    logging.getLogger("great_expectations").setLevel(logging.ERROR)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    return (
        context.data_sources.add_pandas("rankmill")
        .add_dataframe_asset("rows")
        .add_batch_definition_whole_dataframe("all")
    )


def parse(name: str, suite: dict[str, Any]) -> Any:
    _batch_definition()
    parsed = []
    for number, written in enumerate(suite["expectations"], 1):
        try:
            parsed += gx.ExpectationSuite(name=name, expectations=[{"kwargs": {}} | written]).expectations
        except Exception as error:  # Great Expectations raises many unrelated types here
            raise ConfigError(f"{FOLDER}/{name}.json: expectation {number} ({written['type']}): {error}") from None
    return gx.ExpectationSuite(name=name, expectations=parsed)


def validate(name: str, suite: dict[str, Any], rows: pa.Table) -> list[Gate]:
    """A gate per expectation, in the suite's order. One that cannot be evaluated has failed."""
    parsed = parse(name, suite)
    for number, expectation in enumerate(parsed.expectations):
        expectation.meta = {"number": number}
    frame = rows.to_pandas()
    for column in frame.select_dtypes("category"):
        frame[column] = frame[column].astype(object)
    batch = _batch_definition().get_batch({"dataframe": frame})
    labelled = LABEL in frame and name.endswith("_health")
    results = batch.validate(parsed, result_format="SUMMARY" if labelled else "BASIC").results
    results.sort(key=lambda result: result.expectation_config.meta["number"])
    return [_gate(name, result, frame[LABEL] if labelled else None) for result in results]


def merge(batches: Sequence[list[Gate]]) -> list[Gate]:
    """An expectation passes if it holds in every batch."""
    return [next((gate for gate in same if not gate.passed), same[0]) for same in zip(*batches, strict=True)]


def _gate(suite: str, result: Any, labels: Any) -> Gate:
    config, found = result.expectation_config, result.result
    arguments = {key: value for key, value in config.kwargs.items() if key not in ("batch_id", "result_format")}
    column = arguments.pop("column", None)
    name = f"{column}: {config.type}" if column else config.type
    wanted = ", ".join(f"{key} {value}" for key, value in arguments.items())
    if errors := _errors(result.exception_info):
        seen = f"could not be checked: {errors[0]}"
    elif labels is not None and found.get("partial_unexpected_index_list"):
        pairs = zip(found["partial_unexpected_index_list"], found["partial_unexpected_list"], strict=False)
        seen = "is " + ", ".join(f"{_short(value)} for {labels[row]}" for row, value in list(pairs)[:5])
    elif found.get("unexpected_count"):
        examples = ", ".join(dict.fromkeys(map(_short, found.get("partial_unexpected_list", [])[:5])))
        seen = f"has {found['unexpected_count']:,} unexpected of {found['element_count']:,}, such as {examples}"
    elif "observed_value" in found:
        seen = f"is {_short(found['observed_value'])}"
    else:
        seen = "is as expected" if result.success else "is not as expected"
    detail = f"{suite}: {column or 'the table'} {seen} ({config.type}{': ' if wanted else ''}{wanted})."
    message = f"{config.description} {detail}" if config.description and not result.success else detail
    blocking = getattr(config.severity, "value", config.severity) == "critical"
    return Gate(suite=suite, name=name, passed=bool(result.success), blocking=blocking, message=message)


def _errors(info: Any) -> list[str]:
    entries = [info] if not info or "raised_exception" in info else info.values()
    return [entry["exception_message"] for entry in entries if entry and entry["raised_exception"]]


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)[:200]
