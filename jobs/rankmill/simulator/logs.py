"""Writes a shop's records as Parquet logs, each in the file of the time when it became available."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rankmill.simulator import records
from rankmill.simulator.shop import Shop
from rankmill.simulator.traffic import traffic
from rankmill.simulator.world import World
from rankmill.times import DAY, HOUR, days_between, format_time

_ROW_GROUP = 250_000


def simulate(shop: Shop, logs: Path, truth: Path, start: int, end: int) -> None:
    """Write the records that became available in [start, end), in a file per log and UTC day that has any.

    Simulating [a, b) and then [b, c) gives the same records as [a, c).
    """
    if start % HOUR or end % HOUR:
        raise ValueError(f"simulate whole hours, not {format_time(start)} to {format_time(end)}")
    if not shop.opens <= start <= end:
        raise ValueError(
            f"cannot simulate {format_time(start)} to {format_time(end)}: "
            f"the range must run forwards from {format_time(shop.opens)}, when the shop opens, or later"
        )
    if start == end:
        return
    world = World(shop)
    exposures, relevance = _Log(logs / "exposures", "ts"), _Log(truth / "relevance", "ts")
    events, items, users = (
        _Log(logs / "events", "available_at"),
        _Log(logs / "items", "available_at"),
        _Log(logs / "users", "ts"),
    )

    # Sessions from before the range are played again for their late records.
    played = start - records.LONGEST_DELAY
    for day in days_between(start, end):
        first, last = max(start, day * DAY), min(end, (day + 1) * DAY)
        with ExitStack() as files:
            # Closed in reverse, so a reader that sees the exposures finds the rest already there.
            for log in (exposures, relevance, events, items, users):
                files.enter_context(log.covering(first, last))
            if first == shop.opens:
                items.add(world.catalogue.first_dump())
                users.add(world.users.first_dump())
            items.add(world.catalogue.price_changes(first, last))
            for lists in traffic(world, played, last):
                events.add(records.events(world, lists))
                if lists.ts.max() >= first:
                    shown = records.exposures(world, lists)
                    exposures.add(shown)
                    relevance.add(records.truth(shown, lists))
        played = last


class _Log:
    """One folder of files. Records that are not yet available wait for the file that covers them."""

    def __init__(self, folder: Path, clock: str) -> None:
        self._folder, self._clock = folder, clock
        self._waiting: list[pa.Table] = []
        self._ready: list[pa.Table] = []
        self._writer: pq.ParquetWriter | None = None

    @contextmanager
    def covering(self, start: int, end: int) -> Iterator[None]:
        name = "_".join(format_time(time)[:13] for time in (start, end)) + ".parquet"
        self._start, self._end, self._temporary = start, end, self._folder / f".{name}.tmp"
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            waiting, self._waiting = self._waiting, []
            for table in waiting:
                self.add(table)
            yield
            self._flush()
            if self._writer:
                self._writer.close()
                self._temporary.replace(self._folder / name)
        finally:
            if self._writer:
                self._writer.close()
            self._writer = None
            self._temporary.unlink(missing_ok=True)

    def add(self, table: pa.Table) -> None:
        times = table[self._clock].cast(pa.int64()).to_numpy()
        later = times >= self._end
        now = (times >= self._start) & ~later
        if later.any():
            self._waiting.append(table.filter(later))
        if now.any():
            self._ready.append(table if now.all() else table.filter(now))
        if sum(map(len, self._ready)) >= _ROW_GROUP:
            self._flush()

    def _flush(self) -> None:
        if self._ready:
            table, self._ready = pa.concat_tables(self._ready), []
            self._writer = self._writer or pq.ParquetWriter(self._temporary, table.schema)
            self._writer.write_table(table)
