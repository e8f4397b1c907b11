"""Rows that features are computed on, in a Spark task or in a request alike."""

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from rankmill import columns, grouping
from rankmill.columns import Coded, Column
from rankmill.features.engine.feature import Feature
from rankmill.features.engine.keys import Probes

if TYPE_CHECKING:
    from rankmill.features.engine.plan import Plan, Request

Value = TypeVar("Value")
# Each column has an entry per probe.
Answer = Mapping[Hashable, Column]
Answerer = Callable[["Request", Probes], Answer]


class Frame:
    def __init__(self, name: str, rows: pa.Table, time: np.ndarray, plan: "Plan", answerer: Answerer) -> None:
        self.name, self.rows, self.time, self.plan, self.answerer = name, rows, time, plan, answerer
        self.moment: int | None = None  # the time of all rows, where they are known to share one
        self.known: tuple[np.ndarray, np.ndarray] | None = None  # for records with no table: `ts`, and when known
        self._memory: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, feature: Feature) -> Column:
        if (column := self._memory.get(feature.fingerprint)) is None:
            column = feature.compute(self)
            if feature.fingerprint in self.plan.shared:
                self._memory[feature.fingerprint] = column
        return column

    def remember(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if key not in self._memory:
            self._memory[key] = compute()
        return self._memory[key]

    def numbers(self, feature: Feature) -> np.ndarray:
        column = self[feature]
        return columns.numbers(column) if isinstance(column, Coded) else column

    def text(self, feature: Feature) -> Coded:
        return self.remember(("text", feature.fingerprint), lambda: columns.text(self[feature]))

    def column(self, name: str) -> Column:
        if name not in self.rows.schema.names:
            raise LookupError(self.name, name)
        return columns.from_arrow(self.rows[name])

    @property
    def offsets(self) -> np.ndarray:
        """List `i` is rows `offsets[i]:offsets[i + 1]`."""
        if self.name != "exposures":
            raise TypeError(f"a within-list feature cannot be computed on {self.name}")
        return self.remember("offsets", lambda: grouping.run_offsets(columns.from_arrow(self.rows["list_id"]).codes))

    @property
    def list_of_row(self) -> np.ndarray:
        return self.remember("list of row", lambda: grouping.owners_of(np.diff(self.offsets)))
