"""Keeps the feature indexes' segments in the store, and runs tasks that look things up in them."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import pyarrow as pa

from rankmill import columns, files, hashing, snapshots, tables
from rankmill.features import Feature
from rankmill.features.engine.frame import Answer, Frame
from rankmill.features.engine.keys import Probes
from rankmill.features.engine.lookup import Index, ask
from rankmill.features.engine.plan import Plan, Request, blame, columns_read, reach
from rankmill.features.engine.segment import Segment
from rankmill.features.engine.sources import TABLE_OF, frame_of
from rankmill.project import Project
from rankmill.spark.cluster import Cluster, Exchange
from rankmill.store import Table
from rankmill.tables import Part
from rankmill.times import DAY, format_day

Result = TypeVar("Result")
Reply = tuple[Request, int, Answer]  # with the shard that gave it

_INDEX_FORMAT = 1


@dataclass(frozen=True)
class Unit:
    """A task's rows, all of one day, and what is to be computed on them."""

    kind: str
    day: int
    parts: tuple[Part, ...]
    schema: pa.Schema
    features: tuple[Feature, ...]
    order: Any  # for the task's own use
    as_ranked: bool = False  # without the pinned rows


@dataclass(frozen=True)
class _Shelf:
    """What a task needs to answer requests."""

    plan: Plan
    blanks: dict[Index, Segment]
    urls: dict[Index, dict[int, list[str]]]
    list_span: int

    def answer(self, day: int, request: Request, probes: Probes) -> Answer:
        stored = self.urls.get(request.index, {})
        urls = [url for other in days_seen(request, day, stored, self.list_span) for url in stored[other]]
        segments = [Segment.from_table(files.read_arrow(url)) for url in urls]
        return request.answer([self.blanks[request.index], *segments], probes)

    def frame(self, unit: Unit, replies: Sequence[Reply]) -> Frame:
        def answerer(request: Request, probes: Probes) -> Answer:
            shards = [reply[2] for reply in sorted(replies, key=lambda reply: reply[1]) if reply[0] == request]
            if not shards:
                return self.answer(unit.day, request, probes)
            return {key: columns.concat([shard[key] for shard in shards]) for key in shards[0]}

        rows = files.read_parquet([part.url for part in unit.parts], unit.schema)
        if unit.as_ranked and (pinned := tables.is_pinned(rows)).any():
            rows = rows.filter(~pinned)
        return frame_of(unit.kind, rows, self.plan, answerer)


class Indexes:
    """The indexes of one plan over one version of the clean tables. Use it while holding the tables' lock."""

    def __init__(
        self, project: Project, cluster: Cluster, clean: Mapping[str, Table], plan: Plan, rebuild: Container[int] = ()
    ) -> None:
        self._project, self._cluster, self._clean, self.plan, self._rebuild = project, cluster, clean, plan, rebuild
        blanks, self.output_schema = plan.blanks({name: table.schema for name, table in clean.items()})
        self._shelf = _Shelf(plan, blanks, defaultdict(dict), project.settings.lists.max_span)
        self._sizes: dict[str, int] = {}
        self._history = cache(self._history_of)
        self._reach = cache(lambda features: reach(features, project.settings.lists.max_span))

    def inputs_digest(self, features: tuple[Feature, ...], day: int) -> str:
        """Changes whenever a record that these features can see from this day does."""
        seen = self._reach(features)
        return hashing.digest({kind: self._history(kind, day + -back // DAY, day) for kind, back in seen.items()})

    def _history_of(self, kind: str, first: int, last: int) -> str:
        table = self._clean[TABLE_OF[kind]]
        return Part.content(table.parts(day for day in table.days if first <= day <= last), labels=kind == "grades")

    def run(self, title: str, work: Callable[[Unit, Frame], Result], units: Sequence[Unit]) -> list[Result]:
        """`work(unit, frame)` in a Spark job, after building the segments that the units' features look into."""
        self._build((request, unit.day) for unit in units for request in self.plan.requests(unit.features))
        return self._map(title, work, units)

    def segments(self, requests: Iterable[Request], days: Sequence[int]) -> dict[Index, list[str]]:
        """Builds all that these requests can look into from these days, and gives the files."""
        asked = [(request, day) for request in requests for day in days]
        self._build(asked)
        stored = {request.index: self._shelf.urls[request.index] for request, _ in asked}
        return {index: [url for day in sorted(by_day) for url in by_day[day]] for index, by_day in stored.items()}

    def _build(self, asked: Iterable[tuple[Request, int]]) -> None:
        needed: dict[Index, set[int]] = defaultdict(set)

        def need(request: Request, day: int) -> None:
            table = self._clean[TABLE_OF[request.index.kind]]
            needed[request.index].update(days_seen(request, day, table.days, self._shelf.list_span))

        for request, day in asked:
            need(request, day)
        stages, missing = self.plan.stages(), []
        for stage in reversed(stages):
            missing.append(self._missing(stage, needed))
            for unit in missing[-1]:
                for request in self.plan.requests(unit.features):
                    need(request, unit.day)
        for builds in reversed(missing):
            for sizes in self._map("index records", _build_segments, builds):
                self._sizes |= sizes

    def _missing(self, indexes: list[Index], needed: Mapping[Index, set[int]]) -> list[Unit]:
        """Names each needed segment by all that it is made from, and drops replaced ones that no snapshot has."""
        to_build: dict[tuple[str, tuple[Part, ...]], dict[Index, str]] = defaultdict(dict)
        served = snapshots.in_use(self._project)
        for index in (index for index in indexes if needed.get(index)):
            table, folder = self._clean[TABLE_OF[index.kind]], self._project.stored(f"indexes/{index.fingerprint}")
            stored = {f"{folder}/{name}": info.size for name, info in files.listing(folder).items()}
            self._sizes |= stored
            for day in needed[index]:
                urls = self._shelf.urls[index][day] = []
                inputs = _INDEX_FORMAT, self.inputs_digest(tuple(index.inputs()), day)
                for parts in bundles(table.parts([day]), 2 * self._project.settings.spark.task_rows):
                    stamp = hashing.digest(inputs, Part.content(list(parts), labels=index.kind == "grades"))
                    urls.append(f"{folder}/{format_day(day)}-{stamp}.arrow")
                    if urls[-1] not in stored or day in self._rebuild:
                        to_build[index.kind, parts][index] = urls[-1]
                for url in stored.keys() - urls - served:
                    if url.startswith(f"{folder}/{format_day(day)}-"):
                        files.remove(url)
        return [
            Unit(
                kind,
                parts[0].day,
                parts,
                self._clean[TABLE_OF[kind]].select(columns_read([], list(urls))),
                tuple(part for index in urls for part in index.inputs()),
                urls,
            )
            for (kind, parts), urls in to_build.items()
        ]

    def _map(self, title: str, work: Callable[[Unit, Frame], Result], units: Sequence[Unit]) -> list[Result]:
        sizes = [sum(part.rows for part in unit.parts) for unit in units]
        return self._cluster.map(title, partial(_work, self._shelf, work), units, sizes, self._exchanges(units))

    def _exchanges(self, units: Sequence[Unit]) -> list[Exchange]:
        """An index too large for every task to read is asked through a shuffle, each shard taking a range of keys."""
        limit = self._project.settings.spark.broadcast_limit
        rounds: dict[int, dict[Request, int]] = defaultdict(dict)
        round_of: dict[Request, int] = {}
        for request in self.plan.requests({feature: None for unit in units for feature in unit.features}):
            stored = self._shelf.urls.get(request.index, {})
            seen = (days_seen(request, day, stored, self._shelf.list_span) for day in {unit.day for unit in units})
            size = max(sum(self._sizes.get(url, 0) for day in days for url in stored[day]) for days in seen)
            if size > limit:
                earlier = [round_of[other] for other in self.plan.requests(request.keys) if other in round_of]
                round_of[request] = max(earlier, default=-1) + 1
                rounds[round_of[request]][request] = min(-(-size // max(limit, 1)), 4 * self._cluster.slots)
        return [
            Exchange(partial(_ask, self._shelf, shards), partial(_reply, self._shelf), max(shards.values()))
            for _, shards in sorted(rounds.items())
        ]


def bundles(parts: Sequence[Part], rows: int) -> list[tuple[Part, ...]]:
    """The files in as few even groups as keep each near or under `rows` rows."""
    count = min(len(parts), -(-sum(part.rows for part in parts) // rows))
    return [tuple(parts[start::count]) for start in range(count)]


def days_seen(request: Request, day: int, days: Iterable[int], list_span: int) -> list[int]:
    """An exposure lies in the partition of its list, which may have begun up to `list_span` earlier."""
    back = request.lookback + list_span * (TABLE_OF[request.index.kind] == "exposures")
    return [other for other in days if day + -back // DAY <= other <= day]


def _work(shelf: _Shelf, work: Callable[[Unit, Frame], Result], unit: Unit, replies: Sequence[Reply] = ()) -> Result:
    return work(unit, shelf.frame(unit, replies))


def _ask(shelf: _Shelf, shards: dict[Request, int], unit: Unit, replies: list[Reply]) -> Iterator[tuple[int, Any]]:
    requests = [request for request in shelf.plan.requests(unit.features) if request in shards]
    frame = shelf.frame(unit, replies)
    for request in requests:
        probes = ask(frame, request).probes
        for shard in range(shards[request]):
            yield shard, (unit.day, request, shard, probes.shard(shard, shards[request]))


def _reply(shelf: _Shelf, question: tuple[int, Request, int, Probes]) -> Reply:
    day, request, shard, probes = question
    return request, shard, shelf.answer(day, request, probes)


def _build_segments(unit: Unit, frame: Frame) -> dict[str, int]:
    sizes = {}
    for index, url in unit.order.items():
        with blame(f"input on {format_day(unit.day)}"):
            table = index.build(frame).to_table()
        files.write_arrow(url, table)
        sizes[url] = table.nbytes
    return sizes
