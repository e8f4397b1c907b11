"""Features that take a key's newest record: attributes of items and users, and last actions."""

from collections.abc import Hashable, Mapping

import numpy as np
import pyarrow as pa

from rankmill import columns, tables
from rankmill.columns import Coded, Column
from rankmill.features.engine.feature import Feature, Field, Now, feature
from rankmill.features.engine.frame import Frame
from rankmill.features.engine.latest import LatestIndex
from rankmill.features.engine.lookup import By, Lookup, Measure, clock, keys, measure, span
from rankmill.features.engine.sources import Source
from rankmill.features.kinds.transforms import Present
from rankmill.times import DAY, NEVER, SECOND

_RECORD_TIME = Field("ts")


class Latest(Lookup):
    index_type = LatestIndex

    def index_group(self) -> Hashable:
        return None if self.measure.source.kind in tables.ENTITY_KEY else self.measure

    def step(self) -> int:
        return 1

    def compute(self, frame: Frame) -> Column:
        asked, answer, number = self.answered(frame)
        found = answer[number, self.window]
        assert isinstance(found, Coded)
        if asked.keyed.listed and self.measure.value == _RECORD_TIME:
            newest = np.full(len(frame), np.nan)
            np.fmax.at(newest, asked.keyed.rows, columns.numbers(found)[asked.probe_of_entry])
            return newest
        return Coded(columns.spread(self.probe_of_row(frame, asked), found.codes, -1), found.values)

    def describe(self) -> str:
        kind, value = self.measure.source.kind, self.measure.value
        if kind not in tables.ENTITY_KEY or value is None:
            return self.describe_as("last")
        timing = self.clock.describe()
        return f"{kind.removesuffix('s')}.{value.describe()}" + ("" if timing == "live" else f" ({timing})")


def _attribute(log: str, name: str, refresh: str, delay: str) -> Feature:
    value = Measure(Source(log), Field(tables.column_name(name)))
    return Latest(value, (Field(tables.ENTITY_KEY[log]),), NEVER, clock(refresh, delay))


def item(name: str, *, refresh: str = "live", delay: str = "15m") -> Feature:
    """An attribute from the item's newest row before the cutoff. A null in that row stays null."""
    return _attribute("items", name, refresh, delay)


def user(name: str, *, refresh: str = "live", delay: str = "15m") -> Feature:
    """An attribute from the user's newest row before the cutoff."""
    return _attribute("users", name, refresh, delay)


def every_attribute(schemas: Mapping[str, pa.Schema]) -> dict[str, Feature]:
    """A feature on each column of the items and the users. Together they make one index for each."""
    return {
        f"{log}.{name}": Present(_attribute(log, name, "live", ""))
        for log in tables.ENTITY_KEY
        for name in schemas[log].names
    }


def last(
    records: Source, value: Feature | str, *, by: By, window: str, refresh: str = "1h", delay: str = "15m"
) -> Feature:
    """`value` of the key's newest record, such as the brand that the session clicked last."""
    return Latest(measure(records, value), keys(by), span(window), clock(refresh, delay))


def time_since_last(records: Source, *, by: By, window: str, refresh: str = "1h", delay: str = "15m") -> Feature:
    """Seconds from the key's newest record to the list; null if the window has none."""
    return Now() - last(records, _RECORD_TIME, by=by, window=window, refresh=refresh, delay=delay)


def age(date: Feature | str) -> Feature:
    """Days from a date to the list."""
    return (Now() - feature(date)) / (DAY // SECOND)
