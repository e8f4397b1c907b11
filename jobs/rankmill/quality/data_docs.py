"""Great Expectations' Data Docs as plain blocks of text and tables.

Its own pages load scripts and styles from the internet and do not escape logged values, so only its words are used.
"""

from string import Template
from typing import Any

import great_expectations as gx
from great_expectations.core import ExpectationSuiteValidationResult
from great_expectations.core.expectation_validation_result import ExpectationValidationResultSchema
from great_expectations.render.renderer import ValidationResultsPageRenderer

Block = str | list["Block"] | dict[str, Any]  # a dict is a table: its `header` and `rows`


def expectation_rows(result: dict[str, Any]) -> list[Block]:
    """What one expectation asks with what was unexpected, and what was observed."""
    loaded = ExpectationValidationResultSchema().load(result)
    loaded.expectation_config.description = None  # it names the fault, and would stand in for the expectation
    validation = ExpectationSuiteValidationResult(
        success=bool(loaded.success),
        results=[loaded],
        suite_name="suite",
        statistics={},
        meta={"run_id": gx.RunIdentifier("run"), "expectation_suite_name": "suite", "great_expectations_version": ""},
    )
    section = ValidationResultsPageRenderer().render(validation).to_json_dict()["sections"][-1]
    _, *cells = section["content_blocks"][-1]["table"][0]
    return [_plain(cell) for cell in cells]


def _plain(content: Any) -> Block:
    if isinstance(content, list):
        return [_plain(part) for part in content]
    if not isinstance(content, dict):
        return str(content)
    if "table" in content:
        return {"header": _plain(content.get("header_row", [])), "rows": _plain(content["table"])}
    if "string_template" in content:
        written = content["string_template"]
        return Template(str(written["template"])).safe_substitute(written.get("params") or {}).strip()
    return _plain(content.get(content.get("content_block_type"), [])) if "collapse" not in content else ""
