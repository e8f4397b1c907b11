"""The `[logs]`, `[lists]` and `[labels]` tables: where the logs are, and how they become labelled lists."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, StrictInt, field_validator, model_validator

from rankmill.config.base import Section, Span, duration
from rankmill.times import DAY

Log = Literal["exposures", "events", "items", "users"]
LOGS: tuple[Log, ...] = get_args(Log)


def column_name(written: str) -> str:
    """Letter case and spacing never tell two columns apart."""
    return "_".join(written.lower().split())


Name = Annotated[str, AfterValidator(column_name)]
EventType = Annotated[str, AfterValidator(lambda written: written.strip().lower())]


class Outcome(Section):
    """A column of the exposures that says where an event happened."""

    column: Name
    holds: Literal["amounts", "marks", "items"] = "amounts"  # above 0; any value at all; the ids of the items
    value: Name | None = None  # the column with the event's value, such as revenue

    @model_validator(mode="before")
    @classmethod
    def _just_a_column(cls, given: object) -> object:
        return {"column": given} if isinstance(given, str) else given


class LogSettings(Section):
    exposures: str = "logs/exposures"
    events: str | None = "logs/events"  # not by default where the events come from elsewhere
    items: str | None = None
    users: str | None = None
    events_by_type: dict[EventType, str] = {}  # logs of one type of event each

    format: Literal["table", "metarank", "ubi"] = "table"  # of the files under `exposures`
    ubi_exposures: Literal["hits", "impressions"] = "hits"
    exposure_types: tuple[EventType, ...] = ()  # in one stream of all events, the types that are exposures
    per_item: tuple[Name, ...] = ()  # in a row per list, the columns with a value for each item
    outcomes: dict[EventType, Outcome] = {}
    first_position: Literal[0, 1] = 1

    columns: dict[Log, dict[Name, Name]] = {}  # contract name -> the name in the files
    types: dict[Log, dict[Name, Literal["text", "number", "time", "list", "vector", "ignore"]]] = {}
    timezone: str = "UTC"
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    list_separator: str = Field(default="|", min_length=1)
    encoding: str = "utf-8"

    @model_validator(mode="before")
    @classmethod
    def _events_from_elsewhere(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        elsewhere = any(map(given.get, ("outcomes", "exposure_types", "events_by_type")))
        return {"events": None} | given if elsewhere or given.get("format", "table") != "table" else given

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding; use a name like 'cp1252' or 'gb18030'") from None
        return encoding

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            ZoneInfo(zone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{zone!r} is not a time zone; use a name like 'Europe/Berlin'") from None
        return zone

    def source(self, log: Log, name: str) -> str:
        """What the files call a column of the contract."""
        return self.columns.get(log, {}).get(name, name)

    def locations(self, log: str) -> list[str]:
        return [*filter(None, [getattr(self, log)]), *(self.events_by_type.values() if log == "events" else ())]

    @property
    def outcome_columns(self) -> set[str]:
        return {name for outcome in self.outcomes.values() for name in (outcome.column, outcome.value) if name}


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
