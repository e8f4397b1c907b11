"""Keeps each run's gate results and Data Docs in the store, whether or not the run registers a model."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rankmill import files
from rankmill.quality.gates import Checked
from rankmill.report.pages import render
from rankmill.steps.run import Run, Workspace
from rankmill.times import format_time

RESULTS_FORMAT = 1
_RUNS_KEPT = 1000  # forty days of hourly and daily runs
_RESULTS = "results.json"


def folder_of(space: Workspace, run: Run) -> str:
    """Named so that it sorts by time."""
    return space.project.stored(f"gates/{format_time(run.end)[:16].replace(':', '')}-{run.kind}-{run.id[:8]}")


def begin(space: Workspace, run: Run) -> None:
    """Clears what an earlier try of this run left, and the oldest runs' results."""
    files.remove(folder_of(space, run))
    under_way = tuple(name[:8] for name in files.listing(space.project.stored("runs")))
    for name in sorted(files.listing(root := space.project.stored("gates")))[:-_RUNS_KEPT]:
        if not name.endswith(under_way):  # a backfill's results are among the oldest
            files.remove(f"{root}/{name}")


def settle(
    space: Workspace, run: Run, checked: Sequence[Checked], measures: Mapping[str, pa.Table] | None = None
) -> bool:
    """Adds these to the run's gates and Data Docs. False if one blocks, which ends the run."""
    folder = folder_of(space, run)
    passed = run.pass_gates([gate for gate, _ in checked])
    for name, table in (measures or {}).items():
        files.write_parquet(f"{folder}/{name}.parquet", table)
    entries = [gate.model_dump() | {"result": result, "shown": _shown(result)} for gate, result in checked]
    if _RESULTS in files.listing(folder):
        replaced = {(gate.suite, gate.name) for gate, _ in checked}
        earlier = json.loads(files.open_file(f"{folder}/{_RESULTS}").read())["gates"]
        entries = [entry for entry in earlier if (entry["suite"], entry["name"]) not in replaced] + entries
    results = {"format": RESULTS_FORMAT, "kind": run.kind, "cutoff": format_time(run.end), "gates": entries}
    page = render("data_docs.html", run=run, gates=entries)
    for name, text in {_RESULTS: json.dumps(results, indent=1), "index.html": page}.items():
        with files.create(f"{folder}/{name}") as stream:
            stream.write(text.encode())
    if not passed:
        run.reason += f" Data Docs: {folder}/index.html"
        run.notes.append(f"Data Docs: {folder}/index.html")
        if any(gate.suite.endswith("_health") and gate.blocking and not gate.passed for gate, _ in checked):
            run.notes.append("if the change is real, set gates.new_normal_from; to skip a faulty time, gates.leave_out")
    return passed


def own_measures(space: Workspace, run: Run, suite: str) -> list[dict[str, Any]]:
    """A summary's rows for the run's own hour or day."""
    table = pq.read_table(files.open_file(f"{folder_of(space, run)}/{suite}.parquet"))
    period = "day" if run.kind == "daily" else "hour"
    return [row for row in table.filter(table["fresh"]).to_pylist() if row["period"] == period]


def copy_to(space: Workspace, run: Run, target: Path) -> None:
    target.mkdir()
    for name in files.listing(folder := folder_of(space, run)):
        (target / name).write_bytes(files.open_file(f"{folder}/{name}").read())


def _shown(result: dict[str, Any] | None) -> list[Any] | None:
    if result is None:
        return None
    from rankmill.quality.data_docs import expectation_rows

    return expectation_rows(result)
