"""Features that look back in time. The cutoff rule is written here, once."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeVar

import numpy as np

from rankmill import columns, tables
from rankmill.columns import Coded, Column
from rankmill.features.engine.feature import Feature, Field, feature
from rankmill.features.engine.frame import Answer, Frame
from rankmill.features.engine.keys import KeyedRows, Probes, key_rows, runs_of
from rankmill.features.engine.node import Node
from rankmill.features.engine.segment import Segment
from rankmill.features.engine.sources import EVENT_OWN, Records, Source, records_of
from rankmill.times import NEVER, format_duration, parse_duration

if TYPE_CHECKING:
    from rankmill.features.engine.plan import Request

By = Feature | str | Sequence[Feature | str]
Time = TypeVar("Time", int, np.ndarray)
SESSION = Field("session_id")
LIVE = 1  # a refresh of one microsecond


class Clock(Node):
    refresh: int
    delay: int

    def cutoffs(self, time: Time) -> Time:
        """floor(time − delay, refresh). A record counts when cutoff − window ≤ ts < cutoff and it is available."""
        return time if self.refresh == LIVE else (time - self.delay) // self.refresh * self.refresh

    def describe(self) -> str:
        return (
            "live" if self.refresh == LIVE else f"every {format_duration(self.refresh)} +{format_duration(self.delay)}"
        )


class Measure(Node):
    source: Source
    value: Feature | None


class Index(Node):
    """Records of one kind by one key, with their times rounded down to `step`."""

    kind: str
    by: tuple[Feature, ...]
    step: int
    borrows: bool
    measures: tuple[Measure, ...]

    def build(self, frame: Frame) -> Segment:
        raise NotImplementedError

    def answer(self, segments: Sequence[Segment], probes: Probes, windows: Sequence[int]) -> Answer:
        """`segments` has at least one, even if it is empty."""
        raise NotImplementedError

    @cached_property
    def is_by_session(self) -> bool:
        return SESSION in self.by

    def inputs(self) -> list[Feature]:
        return [*self.by, *(measure.value for measure in self.measures if measure.value is not None)]

    def records(self, frame: Frame) -> Records:
        return records_of(self.kind, frame, borrows=self.borrows)

    def entries(self, records: Records) -> tuple[KeyedRows, np.ndarray, np.ndarray]:
        """The records' keys, whose `rows` are places among the records, and each entry's rounded times."""
        parts = [columns.take(part, records.rows) for part in key_parts(records.frame, self.by)]
        keyed = key_rows(parts, np.arange(len(records.rows)))
        ts, known = records.ts[keyed.rows], records.known[keyed.rows]
        return (keyed, ts, known) if self.step == 1 else (keyed, ts - ts % self.step, known - known % self.step)


class Asked(NamedTuple):
    probes: Probes
    keyed: KeyedRows
    probe_of_entry: np.ndarray


class Lookup(Feature):
    measure: Measure
    by: tuple[Feature, ...]
    window: int
    clock: Clock
    ask: tuple[Feature, ...] | None = None  # a row's key, where that is not computed as a record's is

    index_type: ClassVar[type[Index]]

    def index_group(self) -> Hashable:
        """Lookups of one type, kind of record and key share an index, if this is equal too."""
        return self.clock.refresh == LIVE

    def step(self) -> int:
        """The coarsest rounding of times that loses nothing."""
        return self.clock.refresh if self.window == NEVER else int(np.gcd(self.clock.refresh, self.window))

    def borrows(self) -> bool:
        read = {node.name for part in self.record_inputs() for node in part.row_walk() if isinstance(node, Field)}
        return self.measure.source.kind == "events" and not read <= EVENT_OWN

    def row_inputs(self) -> list[Feature]:
        return list(self.by if self.ask is None else self.ask)

    def record_inputs(self) -> list[Feature]:
        """The inputs that are computed on the records."""
        return [*self.by, *([] if self.measure.value is None else [self.measure.value])]

    def depends_on_scale_of(self, column: str) -> bool:
        return any(part.depends_on_scale_of(column) for part in (*self.row_inputs(), *self.record_inputs()))

    def answered(self, frame: Frame) -> tuple[Asked, Answer, int]:
        """The frame's questions, their answers, and this measure's number in them."""
        request, number = frame.plan.asking[self.fingerprint]

        def answer() -> tuple[Asked, Answer]:
            asked = ask(frame, request)
            return asked, frame.answerer(request, asked.probes)

        return *frame.remember(request.fingerprint, answer), number

    def probe_of_row(self, frame: Frame, asked: Asked) -> np.ndarray:
        """-1 for a row whose key is null."""
        if asked.keyed.listed:
            raise TypeError("it cannot be keyed by a list")
        if len(asked.keyed.rows) == len(frame):
            return asked.probe_of_entry
        probes = np.full(len(frame), -1)
        probes[asked.keyed.rows] = asked.probe_of_entry
        return probes

    def describe_as(self, verb: str) -> str:
        what = self.measure.source.describe()
        what = what if self.measure.value is None else f"{self.measure.value.describe()} of {what}"
        by = f" by {', '.join(part.describe() for part in self.by)}" if self.by else ""
        window = "" if self.window == NEVER else f" over {format_duration(self.window)}"
        return f"{verb}({what}{by}{window}, {self.clock.describe()})"


def key_parts(frame: Frame, by: Sequence[Feature]) -> list[Coded]:
    def part(key: Feature) -> Coded:
        column: Column = frame[key]
        if isinstance(column, Coded) and columns.is_list(column):
            return column
        return frame.remember(("text", key.fingerprint), lambda: columns.text(column))

    return [part(key) for key in by]


def ask(frame: Frame, request: "Request") -> Asked:
    def distinct() -> Asked:
        keyed = frame.remember(
            request.keyed_by, lambda: key_rows(key_parts(frame, request.keys), np.arange(len(frame)))
        )
        if frame.moment is not None:
            return Asked(Probes.at(keyed.keys, request.clock.cutoffs(frame.moment)), keyed, keyed.ids)
        cutoffs = frame.remember(request.clock, lambda: request.clock.cutoffs(frame.time))[keyed.rows]
        runs = runs_of(keyed, cutoffs)
        return Asked(Probes(keyed.keys, runs.starts, cutoffs[runs.example]), keyed, runs.of_entry)

    return frame.remember((request.keyed_by, request.clock.fingerprint), distinct)


def clock(refresh: str, delay: str) -> Clock:
    if refresh == "live":
        return Clock(LIVE, 0)
    return Clock(span(refresh, "refresh"), parse_duration(delay))


def span(text: str, name: str = "window") -> int:
    if text == "all" and name == "window":
        return NEVER
    if not (duration := parse_duration(text)):
        raise ValueError(f"{name} must be longer than {text}")
    return duration


def keys(by: By) -> tuple[Feature, ...]:
    """The order that keys are named in makes no difference."""
    parts = [by] if isinstance(by, str | Feature) else by
    return tuple(sorted({feature(part) for part in parts}, key=lambda part: part.describe()))


def measure(source: Source, value: Feature | str | None = None) -> Measure:
    """An event's outcome columns are fair to read: the event lies before the cutoff."""
    if not isinstance(source, Source):
        raise TypeError(f"expected f.exposures(), f.events(...) or f.examinations(...), not {source!r}")
    if isinstance(value, str) and source.kind == "events":
        return Measure(source, Field(tables.column_name(value)))
    return Measure(source, None if value is None else feature(value))
