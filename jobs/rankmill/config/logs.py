"""The `[logs]`, `[lists]` and `[labels]` tables: where the logs are, and how they become labelled lists."""

from itertools import pairwise
from typing import Annotated, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import Field, StrictInt, field_validator, model_validator

from rankmill.config.base import Section, Span, duration
from rankmill.times import DAY

Log = Literal["exposures", "events", "items", "users"]
LOGS: tuple[Log, ...] = get_args(Log)


class LogSettings(Section):
    exposures: str = "logs/exposures"
    events: str = "logs/events"
    items: str | None = None
    users: str | None = None
    timezone: str = "UTC"
    columns: dict[Log, dict[str, str]] = {}  # contract name -> the name in the files

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            ZoneInfo(zone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{zone!r} is not a time zone; use a name like 'Europe/Berlin'") from None
        return zone


class ListSettings(Section):
    max_pause: Span = duration("6h")
    max_span: Span = duration("24h")
    max_rows: int = Field(default=10_000, ge=1, le=10_000)


class EventRule(Section):
    grade: Annotated[StrictInt, Field(ge=0, le=30)]
    window: Span = duration("24h")
    min_value: float | None = None


class LabelSettings(Section):
    gains: tuple[float, ...] = (0, 1, 2, 4)
    events: dict[str, EventRule] = {
        "click": EventRule(grade=1, window=duration("30m")),
        "dwell": EventRule(grade=2, min_value=30),
        "cart": EventRule(grade=2),
        "order": EventRule(grade=3),
    }

    @field_validator("events")
    @classmethod
    def _lower_case(cls, events: dict[str, EventRule]) -> dict[str, EventRule]:
        return {name.strip().lower(): rule for name, rule in events.items()}

    @model_validator(mode="after")
    def _a_gain_per_grade(self) -> Self:
        if not self.top_grade:
            raise ValueError("at least one event needs a grade above 0")
        if len(self.gains) <= self.top_grade:
            raise ValueError(f"gains needs an entry for each grade from 0 to {self.top_grade}")
        if self.gains[0] != 0 or self.gains[1] <= 0 or any(a > b for a, b in pairwise(self.gains)):
            raise ValueError("gains must start at 0, be positive after that, and never fall")
        return self

    @property
    def top_grade(self) -> int:
        return max((rule.grade for rule in self.events.values()), default=0)

    @property
    def click_window(self) -> int:
        """How long a list waits before it trains: the window of the lowest-graded event."""
        return min((rule.grade, -rule.window) for rule in self.events.values() if rule.grade)[1] * -1

    @property
    def longest_window(self) -> int:
        """Events with no rule credit an exposure for a day, and grade nothing."""
        return max(DAY, *(rule.window for rule in self.events.values()))
