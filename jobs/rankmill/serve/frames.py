"""A request's rows as frames, on which the batch jobs' own features are computed."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from rankmill import columns, grouping, tables
from rankmill.columns import Coded, Column
from rankmill.features.engine import plan as plans
from rankmill.features.engine.feature import Feature, Field, is_null
from rankmill.features.engine.frame import Answer, Frame
from rankmill.features.engine.keys import Probes, Word, word_from, word_of
from rankmill.features.engine.plan import Plan
from rankmill.features.engine.segment import extent
from rankmill.features.engine.totals import TotalsIndex
from rankmill.serve.lookups import Lookups
from rankmill.serve.request import History, Request
from rankmill.serve.shelves import Shelf

_FIELDS = {name: Field(name) for name in ("item_id", "session_id", "user_id", "query")}  # checked to be text


class RequestFrame(Frame):
    """Rows with no table behind them. Each column is computed once."""

    def __init__(self, log: str, time: np.ndarray, plan: Plan, request: Request, lookups: Lookups) -> None:
        super().__init__(log, None, time, plan, self._answer)
        self._request, self._lookups = request, lookups
        self._zeros = np.zeros(len(time), np.int32)
        self._visited: set[Shelf] = set()
        self._looked_up: dict[str, Column] = {}
        self._words: dict[str, Word | None] = {}

    def __getitem__(self, feature: Feature) -> Column:
        if (column := self._memory.get(feature.fingerprint)) is None:
            column = self.stored(feature)
            column = self._memory[feature.fingerprint] = column if type(column) is np.ndarray else _for_features(column)
        return column

    def all_numbers(self, features: Iterable[Feature]) -> list[np.ndarray]:
        known = self._memory.get
        return [found if type(found := known(one.fingerprint)) is np.ndarray else self.numbers(one) for one in features]

    def stored(self, feature: Feature) -> Column:
        """It may have all of the catalogue's values."""
        if (shelf := self._lookups.plain.get(feature.fingerprint)) and shelf not in self._visited:
            self._look_up(shelf)
            if feature.fingerprint in self._memory:
                return self._memory[feature.fingerprint]
        column = self._looked_up.get(feature.fingerprint)
        return feature.compute(self) if column is None else column

    def close(self) -> None:
        """It refers to itself, and would otherwise wait for the garbage collector."""
        del self.answerer, self._memory

    def key(self, parts: tuple[Feature, ...]) -> tuple[Word, ...] | None:
        """None if a part is a list."""
        for part in parts:
            if part.fingerprint not in self._words:
                self._words[part.fingerprint] = self.word(part)
        words = tuple([self._words[part.fingerprint] for part in parts]) or (word_from([""], self._zeros),)
        return None if None in words else words  # type: ignore[return-value]

    def word(self, part: Feature) -> Word | None:
        """Ids need no column, and the catalogue's values are laid out already."""
        if type(part) is Field and part.name in _FIELDS:
            return self.word_of_id(part.name)
        column = self.stored(part) if part.fingerprint in self._lookups.live else self[part]
        return None if columns.is_list(column) else word_of(columns.text(column))

    def word_of_id(self, name: str) -> Word:
        return word_of(columns.text(self.column(name)))

    def _constant_word(self, name: str) -> Word:
        text = self._request.context.get(name, "")
        return word_from([text], self._zeros if text.strip() else self._zeros - 1)

    def _look_up(self, shelf: Shelf) -> None:
        """All of a shelf's plain lookups at once. Any that this cannot give take the batch jobs' whole way."""
        self._visited.add(shelf)
        if shelf.is_live:
            return self._look_in_session(shelf)
        if (timing := self._memory.get(shelf.clock.fingerprint)) is None:
            cutoffs = shelf.clock.cutoffs(self.time)
            timing = self._memory[shelf.clock.fingerprint] = cutoffs, *extent(cutoffs)
        cutoffs, first, last = timing
        answers = shelf.answers(first, last)
        if answers and (key := self.key(shelf.keys)) and (found := answers.look_up(key, cutoffs)):
            own = zip(shelf.columns, map(found.__getitem__, shelf.columns.values()), strict=True)
            (self._memory if answers.are_numbers else self._looked_up).update(own)
        return None

    def _look_in_session(self, shelf: Shelf) -> None:
        for asked in shelf.contents.requests:
            index = asked.index
            if self.moment is None or not isinstance(index, TotalsIndex) or not index.is_by_session:
                continue
            own, given = shelf.of_request[asked.fingerprint], self._request.records.get(index.kind)
            if not (of_rows := self.key(asked.keys)):
                continue
            if given == [] or (given is None and shelf.lacks_session(self._request.context["session_id"], self.moment)):
                self._memory |= dict.fromkeys(own, np.zeros(len(self.time)))
            elif given and (of_records := (records := self._records(index.kind, 0)).key(index.by)):
                answer = index.answer_rows(records, of_records, of_rows, self.moment, asked.windows)
                self._memory |= {one: answer[name] for one, name in own.items()}

    def _records(self, log: str, since: int) -> "Records":
        return self.remember((log, since), lambda: Records(log, self._request.history(log, since), self))

    def _answer(self, asked: plans.Request, probes: Probes) -> Answer:
        shelf = self._lookups.shelves[asked.fingerprint]
        stored = shelf.segments[asked]
        if shelf.is_live and (log := asked.index.kind) in self._request.records:
            # The request has all of its own session. For any other key, it adds what the snapshot has not seen.
            stored = stored[:1] if asked.index.is_by_session else stored
            since = max(0, *(segment.bounds[3] + 1 for segment in stored))
            return asked.answer([*stored, asked.index.build(self._records(log, since))], probes)
        if answers := shelf.answers(*extent(probes.cutoffs)):
            names = grouping.owners_of(np.diff(probes.starts)).astype(np.int32), *probes.keys[1:]
            if found := answers.look_up((names,), probes.cutoffs):
                return {name: _own_values(one) for (owner, name), one in found.items() if owner == asked.fingerprint}
        return asked.answer(stored, probes)


class Records(RequestFrame):
    """The session's events or exposures."""

    def __init__(self, log: str, history: History, asking: RequestFrame) -> None:
        super().__init__(log, history.ts, asking.plan, asking._request, asking._lookups)
        self.known, self._column, self._items = (history.ts, history.known), history.column, history.items

    def word_of_id(self, name: str) -> Word:
        if name == "item_id":
            return word_from(self._items, np.arange(len(self._items), dtype=np.int32))
        return self._constant_word(name) if name == "session_id" else super().word_of_id(name)

    def column(self, name: str) -> Column:
        return self.remember(("column", name), lambda: self._column(name, self._lookups.kinds[self.name].get(name)))


class ListFrame(RequestFrame):
    """One list, at one time."""

    def __init__(self, size: int, plan: Plan, request: Request, lookups: Lookups) -> None:
        super().__init__("exposures", np.full(size, request.time), plan, request, lookups)
        self.moment, self._offsets = request.time, np.array([0, size])

    @property
    def offsets(self) -> np.ndarray:
        return self._offsets


class Candidates(ListFrame):
    """All of a request's candidates, with their logged columns and attributes."""

    def __init__(self, request: Request, lookups: Lookups) -> None:
        super().__init__(len(request.ids), lookups.attributes, request, lookups)

    def column(self, name: str) -> Column:
        kind = self._lookups.kinds["exposures"].get(name) or tables.OPTIONAL["exposures"].get(name)
        return self.remember(("column", name), lambda: self._request.column(name, kind))

    def word_of_id(self, name: str) -> Word:
        if name == "item_id":
            return word_from(self._request.ids, np.arange(len(self.time), dtype=np.int32))
        return super().word_of_id(name) if name in self._request.names else self._constant_word(name)

    def attribute(self, name: str) -> Column:
        """What a rule names: an item attribute, or else a column of the request."""
        feature = self._lookups.items.get(name)
        return self.column(name) if feature is None else self.stored(feature)

    def stored(self, feature: Feature) -> Column:
        """The request's own value of an attribute comes before the snapshot's."""
        log, name, _ = self._lookups.live.get(feature.fingerprint) or ("", "", None)
        if name not in (self._request.names if log == "items" else self._request.context if log else ()):
            return super().stored(feature)
        return self.remember(("given", log, name), lambda: self._given(feature, name, self._lookups.kinds[log][name]))

    def _given(self, feature: Feature, name: str, kind: pa.DataType) -> Column:
        given = self._request.column(name, kind)
        if not (lacking := is_null(given)).any():
            return given
        stored = super().stored(feature)
        if not isinstance(given, Coded) or not isinstance(stored, Coded):
            return np.where(lacking, columns.numbers(stored), columns.numbers(given))
        return columns.take(columns.concat([given, columns.narrow(stored)]), np.arange(len(self)) + len(self) * lacking)


class Ranked(ListFrame):
    """The candidates that a model scores, which are its list."""

    def __init__(self, candidates: Candidates, rows: np.ndarray, plan: Plan) -> None:
        super().__init__(len(rows), plan, candidates._request, candidates._lookups)
        self._candidates, self._rows = candidates, rows

    def column(self, name: str) -> Column:
        return columns.take(self._candidates.column(name), self._rows)

    def word_of_id(self, name: str) -> Word:
        if name == "item_id" or name in self._request.names:
            ((codes, offsets, data),) = self._candidates.key((_FIELDS[name],))  # type: ignore[misc]
            return codes[self._rows], offsets, data
        return self._constant_word(name)

    def stored(self, feature: Feature) -> Column:
        if feature.fingerprint in self._lookups.live:
            return columns.take(self._candidates.stored(feature), self._rows)
        return super().stored(feature)


def _own_values(column: Column) -> Column:
    """As an index answers: its lists lie one after another."""
    if isinstance(column, Coded) and columns.is_list(column):
        return columns.from_arrow(columns.to_arrow(column))
    return _for_features(column)


def _for_features(column: Column) -> Column:
    """Features of text and lists do some work for each value, so they get only those in use."""
    if (
        type(column) is columns.Interned
        and len(column.values) > 256
        and (columns.is_text(column) or columns.is_list(column))
    ):
        return columns.narrow(column)
    return column
