"""What a project holds: its models, and what became of each row of its logs."""

from typing import Any

import pyarrow as pa

from rankmill import files, ledger, snapshots, tables
from rankmill.config.logs import LOGS
from rankmill.ledger import Entry
from rankmill.logs.raw import OTHER
from rankmill.project import Project
from rankmill.registry import Registry
from rankmill.store import Table
from rankmill.times import format_time

_REASONS_SHOWN = 20


def status(project: Project) -> dict[str, Any]:
    registry = Registry(project)
    champion, canary = registry.serving()
    snapshot = next(reversed(snapshots.readable(project)), None)
    versions = [
        {"version": version.number, "cutoff": format_time(version.cutoff)}
        | {
            name: getattr(version, name)
            for name in ("kind", "model", "parent", "teacher", "trees", "status", "reason", "run_id")
        }
        for version in registry.versions()
    ]
    reasons = quarantine_reasons(Table(project.stored("quarantine")))
    entries = ledger.entries_of(Table(project.stored("sources")).read())
    return {
        "model": registry.name,
        "tracking_uri": registry.uri,
        "champion": champion,
        "canary": canary and {"version": canary.version, "share": canary.share, "since": format_time(canary.began)},
        "snapshot": snapshot and {"version": snapshot.version, "until": format_time(snapshot.until)},
        "versions": versions,
        "logs": _accounts(project, entries, reasons),
        "quarantine": reasons[:_REASONS_SHOWN],
        "other_records": _other_records(entries),
        "incomplete_files": ledger.incomplete_files(entries),
    }


def quarantine_reasons(quarantine: Table, days: list[int] | None = None) -> list[dict[str, Any]]:
    """Each log and reason with its number of rows and one example, the commonest first."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for part in quarantine.parts(days):
        rows = files.read_parquet([part.url], tables.QUARANTINE)
        keys = rows.select(["log", "reason"]).append_column("at", pa.array(range(len(rows))))
        for group in keys.group_by(["log", "reason"]).aggregate([("at", "min"), ("at", "count")]).to_pylist():
            example = rows.slice(group["at_min"], 1).drop_columns(["ts", "available_at"]).to_pylist()[0]
            found.setdefault((group["log"], group["reason"]), example | {"rows": 0})["rows"] += group["at_count"]
    return sorted(found.values(), key=lambda reason: -reason["rows"])


def _other_records(entries: list[Entry]) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if entry.log == OTHER:
            example = {"reason": entry.note, "file": entry.file, "row": entry.example, "rows": 0}
            found.setdefault(entry.note, example)["rows"] += entry.rows
    return sorted(found.values(), key=lambda kind: -kind["rows"])


def _accounts(project: Project, entries: list[Entry], reasons: list[dict[str, Any]]) -> dict[str, dict[str, int]]:
    """Each count comes from its own table, and rows = kept + duplicates + quarantined."""
    accounts: dict[str, dict[str, int]] = {}
    for log in LOGS:
        if own := [entry for entry in entries if entry.log == log]:
            parts = [part for day in Table(project.stored(log)).days.values() for part in day]
            accounts[log] = {
                "files": len({entry.file for entry in own}),
                "rows": sum(entry.rows for entry in own),
                "kept": sum(part.rows for part in parts),
                "duplicates": sum(files.read_facts(part.url)["duplicates"] for part in parts),
                "quarantined": sum(reason["rows"] for reason in reasons if reason["log"] == log),
            }
    return accounts
