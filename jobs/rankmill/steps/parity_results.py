"""What a comparison of served features with training's has found."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from rankmill.models.scorer import encode

_MATERIAL = 1e-3  # a smaller relative difference, as one late record makes in a prior, warns and never blocks


@dataclass
class Difference:
    """Of one feature. A cause is a record that arrived too late for serving to know; a fault has none."""

    feature: str
    values: int = 0  # compared
    faults: int = 0
    large_faults: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    example: dict[str, Any] = field(default_factory=dict)  # the gravest
    advice: str = ""
    _gravity: int = -1

    def add(
        self,
        ids: pa.Table,
        sides: Mapping[str, pa.ChunkedArray],
        words: list[str] | None,
        cause_of: Callable[[int], str | None],
    ) -> None:
        """Compares the "served" and the "rebuilt" side, as a model that knows these categories would see them."""
        ours, theirs = (encode(pa.table({"x": side}), {"x": words})[:, 0] for side in sides.values())
        differs = (ours.view(np.uint32) != theirs.view(np.uint32)) & ~(np.isnan(ours) & np.isnan(theirs))
        large = ~np.isclose(ours, theirs, rtol=_MATERIAL if words is None else 0, atol=0)
        self.values += len(ours)
        for row in np.flatnonzero(differs).tolist():
            if cause := cause_of(row):
                self.causes[cause] += 1
            else:
                self.faults, self.large_faults = self.faults + 1, self.large_faults + bool(large[row])
            if (gravity := 0 if cause else 1 + bool(large[row])) > self._gravity:
                self._gravity, self.example = gravity, ids.slice(row, 1).to_pylist()[0]
                self.example |= {name: _shown(side[row].as_py()) for name, side in sides.items()}

    def __str__(self) -> str:
        counts = [f"{count:,} where {cause}" for cause, count in self.causes.items()]
        counts = [f"{self.faults:,} with no late record to explain it"] * bool(self.faults) + counts
        one = self.example
        return (
            f"{self.feature} differs in {self.faults + self.causes.total():,} of {self.values:,} values "
            f"({'; '.join(counts)}). In request {one['request_id']}, item {one['item_id']} was served with "
            f"{one['served']} and trains with {one['rebuilt']}.{self.advice * bool(self.faults)}"
        )


@dataclass
class Parity:
    requests: set[tuple[str, str]] = field(default_factory=set)  # compared
    not_in_logs: int = 0  # rows
    logged_twice: int = 0  # requests
    features: dict[str, Difference] = field(default_factory=dict)

    @property
    def differences(self) -> list[Difference]:
        differing = (one for one in self.features.values() if one.example)
        return sorted(differing, key=lambda one: (-one.large_faults, -one.faults))

    @property
    def summary(self) -> str:
        values = sum(one.values for one in self.features.values())
        missing = f" {self.not_in_logs:,} sampled rows are not in the logs." if self.not_in_logs else ""
        verdict = f"differ in {len(self.differences)}" if self.differences else "agree bit for bit on all"
        compared = f"{len(self.features)} features: {values:,} values of {len(self.requests):,} requests"
        return f"Serving and training {verdict} of {compared}.{missing}"


def _shown(value: float | str | None) -> str:
    return "null" if value is None else repr(value) if isinstance(value, str) else str(np.float32(value))
