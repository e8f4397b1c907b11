"""Small projects whose logs are written as Python rows."""

import itertools
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rankmill import columns
from rankmill.project import Project
from rankmill.spark.cluster import Cluster
from rankmill.steps.build import build
from rankmill.steps.ingest import ingest
from rankmill.times import parse_time

TIMES = ("ts", "available_at", "listed_at")
_numbers = itertools.count()


def at(clock, day=1):
    return parse_time(f"2026-03-{day:02d}T{clock}")


def shown(session, items, ts, first=1, **columns):
    """The rows of one page."""
    return [
        {"session_id": session, "item_id": item, "position": position, "ts": ts, **columns}
        for position, item in enumerate(items, first)
    ]


def event(session, item, ts, kind="click", **columns):
    return {"session_id": session, "item_id": item, "event_type": kind, "ts": ts, **columns}


def table_of(rows):
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table(
        {
            name: pa.array([row.get(name) for row in rows], columns.TIMESTAMP if name in TIMES else None)
            for name in names
        }
    )


def rows_of(table):
    """With times as microseconds."""
    plain = [column.cast(pa.int64()) if column.type == columns.TIMESTAMP else column for column in table.columns]
    return pa.table(plain, names=table.column_names).to_pylist()


class Sandbox:
    def __init__(self, root, *overrides, **logs):
        self.root, self.overrides = Path(root), list(overrides)
        for log in ("exposures", "events", "items", "users"):
            (self.root / "logs" / log).mkdir(parents=True, exist_ok=True)
        (self.root / "rankmill.toml").write_text('[logs]\nitems = "logs/items"\nusers = "logs/users"\n')
        self.add(**logs)

    def add(self, name=None, **logs):
        for log, rows in logs.items():
            if len(rows):
                table = rows if isinstance(rows, pa.Table) else table_of(rows)
                pq.write_table(table, self.root / "logs" / log / f"{name or f'{next(_numbers):06d}'}.parquet")

    @property
    def project(self):
        return Project.load(self.root, self.overrides)

    @property
    def cluster(self):
        return Cluster(self.project.settings.spark)

    def ingest(self):
        return ingest(self.project, self.cluster).tables

    def rows(self, table):
        return rows_of(self.ingest()[table].read())

    def build(self, features, days=None):
        clean = self.ingest()
        return build(self.project, self.cluster, clean, features, clean["exposures"].days if days is None else days)

    def features(self, features):
        """A row per shown item, in order of list and position."""
        return sorted(rows_of(self.build(features).read()), key=lambda r: (r["list_ts"], r["list_id"], r["position"]))

    def values(self, feature, session=None):
        return [row["x"] for row in self.features({"x": feature}) if session in (None, row["session_id"])]
