"""Works out which indexes a set of features needs, and how far back each of them reads."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import gcd

import numpy as np
import pyarrow as pa

from rankmill import columns, tables
from rankmill.errors import ConfigError, InputError
from rankmill.features.engine.feature import Feature, Field
from rankmill.features.engine.frame import Answer, Frame
from rankmill.features.engine.keys import Probes
from rankmill.features.engine.lookup import Clock, Index, Lookup
from rankmill.features.engine.node import Node
from rankmill.features.engine.segment import Segment
from rankmill.features.engine.sources import ALWAYS_READ, TABLE_OF, frame_of
from rankmill.hashing import digest
from rankmill.times import NEVER


class Request(Node):
    """All that rows ask of one index, with one key, at one cutoff."""

    index: Index
    keys: tuple[Feature, ...]
    clock: Clock
    windows: tuple[int, ...]

    def answer(self, segments: Sequence[Segment], probes: Probes) -> Answer:
        return self.index.answer(segments, probes, self.windows)

    @cached_property
    def keyed_by(self) -> str:
        return digest([key.fingerprint for key in self.keys])

    @property
    def lookback(self) -> int:
        return lookback(max(self.windows), self.clock)


class Plan:
    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.features = dict(features)
        nodes = list(dict.fromkeys(node for feature in features.values() for node in feature.walk()))
        uses = Counter([*features.values(), *(child for node in nodes for child in node.children())])
        self.shared = {node.fingerprint for node, count in uses.items() if count > 1}

        sharing: dict[object, list[Lookup]] = defaultdict(list)
        for node in nodes:
            if isinstance(node, Lookup):
                # An index never needs itself: lookups that are built on other lookups go into one of their own.
                group = node.measure.source.kind, node.by, node.borrows(), node.index_group(), _depth(node)
                sharing[node.index_type, group].append(node)
        self.request_of: dict[Lookup, Request] = {}
        for lookups in sharing.values():
            first = lookups[0]
            measures = tuple(sorted({lookup.measure for lookup in lookups}, key=lambda measure: measure.fingerprint))
            step = gcd(*(lookup.step() for lookup in lookups))
            index = first.index_type(first.measure.source.kind, first.by, step, first.borrows(), measures)
            for lookup in lookups:
                asking = tuple(lookup.row_inputs()), lookup.clock
                windows = {other.window for other in lookups if (tuple(other.row_inputs()), other.clock) == asking}
                self.request_of[lookup] = Request(index, *asking, tuple(sorted(windows)))
        # By fingerprint, which is quicker to look up: each lookup's request, and its measure's number there.
        self.asking = {
            lookup.fingerprint: (request, request.index.measures.index(lookup.measure))
            for lookup, request in self.request_of.items()
        }

    def requests(self, features: Iterable[Feature]) -> list[Request]:
        """What computing these on a frame asks for; a request comes after those that its key needs."""
        nodes = (node for feature in features for node in feature.row_walk())
        return list(dict.fromkeys(self.request_of[node] for node in nodes if isinstance(node, Lookup)))

    def stages(self) -> list[list[Index]]:
        """Every index, in groups that each need only those of earlier groups."""
        by_depth = defaultdict(list)
        for lookup, request in self.request_of.items():
            by_depth[_depth(lookup)].append(request.index)
        return [list(dict.fromkeys(by_depth[depth])) for depth in sorted(by_depth)]

    def blanks(self, schemas: Mapping[str, pa.Schema]) -> tuple[dict[Index, Segment], pa.Schema]:
        """Runs every definition on no rows, which checks it. Gives an empty segment per index, and the output."""
        blanks: dict[Index, Segment] = {}

        def frame(kind: str) -> Frame:
            empty = pa.schema(columns.as_read(field) for field in schemas[TABLE_OF[kind]]).empty_table()
            return frame_of(kind, empty, self, answer)

        def answer(request: Request, probes: Probes) -> Answer:
            if request.index not in blanks:
                users = [name for name, feature in self.features.items() if self._uses(feature, request.index)]
                with blame(" or ".join(users[:3]), schemas):
                    blanks[request.index] = request.index.build(frame(request.index.kind))
            return request.answer([blanks[request.index]], probes)

        rows, fields = frame("exposures"), []
        for name, feature in self.features.items():
            with blame(name, schemas):
                fields.append(
                    pa.field(name, pa.string() if output(rows, feature).type == columns.TEXT else pa.float32())
                )
        return blanks, pa.schema(fields)

    def _uses(self, feature: Feature, index: Index) -> bool:
        return any(isinstance(node, Lookup) and self.request_of[node].index == index for node in feature.walk())


def output(frame: Frame, feature: Feature, rows: np.ndarray | slice = slice(None)) -> pa.Array:
    """A feature as models take it: text, which is a category, or float32."""
    column = frame[feature]
    if columns.is_list(column):
        raise TypeError("it holds a list for each item, which can be a key or be compared, but is no model input")
    if columns.is_text(column):
        words = columns.text(column)
        return columns.to_arrow(columns.Coded(words.codes[rows], words.values))
    with np.errstate(over="ignore"):
        return pa.array(columns.numbers(column)[rows].astype(np.float32), from_pandas=True)


@contextmanager
def blame(name: str, schemas: Mapping[str, pa.Schema] | None = None) -> Iterator[None]:
    """Turns a definition's misfit with the data into a message that names the feature."""
    try:
        yield
    except TypeError as error:
        raise ConfigError(f"feature {name}: {error}") from None
    except (OverflowError, ValueError) as error:
        raise InputError(f"feature {name}: {error}") from None
    except LookupError as error:
        if type(error) is not LookupError or schemas is None:
            raise
        table, column = error.args
        logged = ", ".join(name for name in schemas[table].names if name not in tables.RESERVED)
        raise ConfigError(
            f"feature {name}: the {table} log has no values in a column {column}; it has {logged}"
        ) from None


def columns_read(features: Iterable[Feature], indexes: Iterable[Index] = ()) -> set[str]:
    """The columns of a frame that computing these features, and building these indexes, reads."""
    inputs = [*features, *(part for index in indexes for part in index.inputs())]
    named = {node.name for feature in inputs for node in feature.row_walk() if isinstance(node, Field)}
    return ALWAYS_READ | named | {name for index in indexes for m in index.measures for name in m.source.reads()}


def lookback(window: int, clock: Clock) -> int:
    return min(window + clock.delay + clock.refresh, NEVER)


def reach(features: Iterable[Feature], list_span: int) -> dict[str, int]:
    """For each kind of record, how long before a row's time lie the partitions that these features depend on."""
    found: dict[str, int] = defaultdict(int)
    for node in (node for feature in features for node in feature.row_walk()):
        if isinstance(node, Lookup):
            kind = node.measure.source.kind
            own = lookback(node.window, node.clock) + list_span * (TABLE_OF[kind] == "exposures")
            inner = reach(node.record_inputs(), list_span)
            for other, further in [(kind, 0), *inner.items()]:
                found[other] = max(found[other], min(own + further, NEVER))
    return dict(found)


def _depth(lookup: Lookup) -> int:
    inner = (node for part in lookup.record_inputs() for node in part.walk() if isinstance(node, Lookup))
    return max((_depth(node) + 1 for node in inner), default=0)
