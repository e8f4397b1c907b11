import json
import re
from pathlib import Path

import pytest

from gates.faults import FAULTS
from rankmill.spark.cluster import Cluster
from rankmill.steps.ingest import ingest
from rankmill.tables import Part


def clean_tables(shop):
    project = shop.project()
    tables = ingest(project, Cluster(project.settings.spark)).tables
    return {name: Part.content(table.parts(), labels=True) for name, table in tables.items()}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_is_repaired_quarantined_or_stopped_by_name(shop, spoil, fault):
    true = {}
    remember = (lambda: true.update(clean_tables(shop))) if fault.result == "repaired" else (lambda: None)
    spoil(shop, fault.inject, 24 if fault.kind == "daily" else 1, remember)

    reply, status = shop.run(fault.kind), shop("status")

    if fault.result == "blocked":
        assert reply["exit_code"] == 3, reply.get("reason")
        assert (status["champion"], len(status["versions"])) == (1, 1)
        said = reply["reason"]
    else:
        assert reply["version"] == 2, reply["reason"]
        said = json.dumps(status["quarantine"])
        assert (reply["quarantined"] > 0) == (fault.result == "quarantined")
    assert [words for words in fault.says if words not in said] == [], said
    if fault.result == "repaired":
        assert clean_tables(shop) == true


def test_the_manual_lists_each_fault():
    page = (Path(__file__).parents[2] / "docs/gates.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| (.+?) \| (hourly|daily) \| (\w+) \|", page, re.MULTILINE)
    assert listed == [(fault.name, fault.kind, fault.result) for fault in FAULTS]
