"""Times the feature engine against its peers, and checks that all wrote the same values. See docs/performance.md."""

import argparse
import json
import shutil
import sys
from collections.abc import Callable

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.features import contestants, work
from benchmarks.harness import WORK, Measured, measure, module, report, shop_of
from rankmill import hashing
from rankmill.project import Project
from rankmill.simulator import simulate
from rankmill.steps.scaffold import write_project
from rankmill.store import Table
from rankmill.times import DAY

DAYS = 30
Change = Callable[[pa.Table], pa.Table]


def one_item_in_every_list(rows: pa.Table) -> pa.Table:
    if "position" not in rows.schema.names:
        return rows
    item = pc.if_else(pc.equal(rows["position"], 1), "everywhere", rows["item_id"].cast(pa.string()))
    return rows.set_column(rows.schema.get_field_index("item_id"), "item_id", item)


def one_user_with_a_fifth(rows: pa.Table) -> pa.Table:
    if "user_id" not in rows.schema.names:
        return rows
    chosen = hashing.hash_column(rows["session_id"]) % np.uint64(5) == 0
    user = pc.if_else(chosen, "tireless", rows["user_id"].cast(pa.string()))
    return rows.set_column(rows.schema.get_field_index("user_id"), "user_id", user)


class Case:
    def __init__(self, rows: int, change: Change | None = None) -> None:
        self.root = WORK / f"features-{rows}-{change.__name__ if change else 'even'}"
        self.shop, self.change = shop_of(rows, DAYS), change
        if not (self.root / "next").exists():
            shutil.rmtree(self.root, ignore_errors=True)
            write_project(self.root)
            self._simulate("logs", 0, DAYS)
            self._simulate("next", DAYS, DAYS + 1)
        for path in self.root.glob("next/*/*"):
            (self.root / "logs" / path.relative_to(self.root / "next")).unlink(missing_ok=True)

    def _simulate(self, folder: str, first: int, stop: int) -> None:
        opens = self.shop.opens
        simulate(self.shop, self.root / folder, self.root / "truth", opens + first * DAY, opens + stop * DAY)
        for path in self.root.glob(f"{folder}/e*/*.parquet"):
            # Late arrival has no place in the peers' window frames, so here every record is available at once.
            rows = pq.read_table(path)
            rows = rows.drop_columns([name for name in ["available_at"] if name in rows.schema.names])
            pq.write_table(self.change(rows) if self.change else rows, path)

    def files(self, table: str, days: list[int] | None = None) -> list[str]:
        return [part.url for part in Table(Project.load(self.root).stored(table)).parts(days)]

    def run(self, name: str, limit: float = 3600, python: str = sys.executable, **job: object) -> Measured | None:
        (self.root / "job.json").write_text(json.dumps(self.job(name) | job))
        return measure(module("benchmarks.features.contestants", name, self.root / "job.json", python=python), limit)

    def job(self, name: str) -> dict[str, object]:
        clean = {table: self.files(table) for table in ("exposures", "events")}
        return {"project": str(self.root), "out": str(self.root / name)} | clean

    def full_build(self) -> Measured:
        self.run("rankmill", days=[-1])  # brings the clean tables up to date, in a process that is not measured
        for derived in ("features", "indexes"):
            shutil.rmtree(Project.load(self.root).stored(derived), ignore_errors=True)
        ours = self.run("rankmill")
        assert ours
        return ours

    def snapshots(self) -> dict[str, str]:
        db, written = contestants.duckdb_views(self.job("snapshots")), {}
        for key in work.KEYS:
            written[key] = str(self.root / f"snapshot-{key}.parquet")
            valid_at = "to_timestamp(hour::BIGINT * 3600 + 900) AS valid_at"
            query = f"SELECT * EXCLUDE (hour, wanted), {valid_at} FROM ({work.snapshots_sql(key)})"
            db.sql(query).write_parquet(written[key])
        return written


def checksum(measured: Measured) -> tuple[int, int]:
    """Every value counts, and is tied to its row."""
    values = ", ".join(f"{name}::INT" for name in work.NAMES)
    query = f"SELECT count(*), sum(hash(list_id, position, {values})) FROM read_parquet(?, hive_partitioning = false)"
    return duckdb.execute(query, [measured.reply["files"]]).fetchone()


def versus(name: str, peer: Measured | None, ours: Measured) -> None:
    if peer and checksum(peer) != checksum(ours):
        raise SystemExit(f"{name} wrote other values than rankmill")
    report(f"  {name}", peer, ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--peers", nargs="*", default=["spark_sql", "duckdb"], choices=["spark_sql", "duckdb"])
    parser.add_argument("--feast", metavar="PYTHON", help="the Python of an environment with feast[spark]")
    parser.add_argument("--new-day", action="store_true", help="then add one day")
    parser.add_argument("--skew", action="store_true", help="then repeat with one hot item, and with one hot user")
    parser.add_argument("--limit", type=float, default=3600, help="seconds after which a peer is stopped")
    args = parser.parse_args()

    case = Case(args.rows)
    ours = case.full_build()
    report(f"rankmill, full build of {checksum(ours)[0]:,} rows", ours)
    for change in (one_item_in_every_list, one_user_with_a_fifth) if args.skew else ():
        report(f"  rankmill, {change.__name__.replace('_', ' ')}", Case(args.rows, change).full_build(), ours)
    for peer in args.peers:
        versus(peer, case.run(peer, args.limit), ours)
    if args.feast:
        versus("feast, lookups only", case.run("feast", args.limit, args.feast, snapshots=case.snapshots()), ours)
    if args.new_day:
        shutil.copytree(case.root / "next", case.root / "logs", dirs_exist_ok=True)
        days = [case.shop.opens // DAY + DAYS]
        added = case.run("rankmill", days=days)
        assert added
        report(f"rankmill, one new day of {checksum(added)[0]:,} rows", added)
        versus("duckdb", case.run("duckdb", args.limit, new_day=case.files("exposures", days)), added)


if __name__ == "__main__":
    main()
