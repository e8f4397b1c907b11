"""A run's time as days and hours counted back from its end, so that none is ever partial."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rankmill.times import DAY, HOUR, format_time

# Figures come as a grid: a row per day, the newest first; a column per hour, the newest first; then the whole day.
WHOLE_DAY = 24

Stretch = tuple[int, int]


@dataclass(frozen=True)
class Periods:
    end: int
    days: int
    daily: bool  # whether the run answers for its last day, or its last hour

    @property
    def start(self) -> int:
        return self.end - self.days * DAY

    @property
    def fresh_from(self) -> int:
        return self.end - (DAY if self.daily else HOUR)

    def hour_of(self, times: np.ndarray) -> np.ndarray:
        return (self.end - 1 - times) // HOUR

    def count(self, hours: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return with_days(np.bincount(hours, weights, self.days * 24).reshape(self.days, 24).astype(float))

    @property
    def ends(self) -> np.ndarray:
        return self.end - DAY * np.arange(self.days)[:, None] - HOUR * np.append(np.arange(24), 0)

    @property
    def starts(self) -> np.ndarray:
        return self.ends - np.append(np.full(24, HOUR), DAY)

    def touching(self, stretches: Sequence[Stretch]) -> np.ndarray:
        starts, ends = self.starts, self.ends
        found = np.zeros(ends.shape, np.bool_)
        for start, end in stretches:
            found |= (starts < end) & (start < ends)
        return found

    def listed(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places in a grid of the chosen periods, each day before its hours. An hourly run judges no days."""
        order = np.array([WHOLE_DAY, *range(24)][0 if self.daily else 1 :])
        days, places = np.nonzero(chosen[:, order])
        return days, order[places]

    def describe(self, at: tuple[np.ndarray, np.ndarray]) -> dict[str, np.ndarray]:
        """The columns that say which period each row of a summary is about."""
        starts, ends, kinds = self.starts[at], self.ends[at], np.where(at[1] == WHOLE_DAY, "day", "hour")
        names = [f"the {kind} to {format_time(end)[:16]}Z" for kind, end in zip(kinds, ends, strict=True)]
        found = {"subject": np.array(names, str), "period": kinds, "start": starts, "end": ends}
        return found | {"fresh": starts >= self.fresh_from}


def with_days(hourly: np.ndarray) -> np.ndarray:
    return np.concatenate([hourly, hourly.sum(axis=1, keepdims=True)], axis=1)


def joined(stretches: Sequence[Stretch]) -> list[Stretch]:
    """In order, with those that touch made one."""
    found: list[Stretch] = []
    for start, end in sorted(stretches):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], end)
        else:
            found.append((start, end))
    return found
