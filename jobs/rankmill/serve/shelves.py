"""Tabulates, ahead of requests, every feature that depends on nothing but one key and the cutoff."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple, cast

import numpy as np

from rankmill import tables
from rankmill.columns import Column
from rankmill.features.engine.answers import Answers, Name
from rankmill.features.engine.frame import Answer, Frame
from rankmill.features.engine.keys import Probes, key_rows
from rankmill.features.engine.lookup import LIVE, SESSION, Lookup
from rankmill.features.engine.plan import Plan, Request
from rankmill.features.engine.segment import Segment
from rankmill.features.kinds.attributes import Latest
from rankmill.features.kinds.windows import Rate, Total
from rankmill.times import NEVER

_MOST_CELLS = 1 << 25  # of one table, 256 MB; a larger index is asked segment by segment
_CUTOFFS_KEPT = 3


class Place(NamedTuple):
    """Where a lookup's value is: in the answer to a request, under a name."""

    request: Request
    name: Hashable


class Contents(NamedTuple):
    requests: frozenset[Request]  # with one key and one clock
    lookups: frozenset[tuple[Lookup, Place]]  # whose value is just a column of an answer
    rates: frozenset[Rate]
    priors: frozenset[tuple[Lookup, Place]]  # of the rates, over all keys


def shelved(plan: Plan, requests: Collection[Request]) -> Iterator[Contents]:
    places = {
        lookup: Place(request, (number, lookup.window))
        for lookup in plan.request_of
        for request, number in [plan.asking[lookup.fingerprint]]
        if isinstance(lookup, Total | Latest) and request in requests
    }
    rates = {node for feature in plan.features.values() for node in feature.walk() if isinstance(node, Rate)}
    together: dict[object, set[Request]] = defaultdict(set)
    for request in requests:
        together[request.keys, request.clock, request.index.kind in tables.ENTITY_KEY].add(request)
    for alike in together.values():
        own = {lookup: place for lookup, place in places.items() if place.request in alike}
        ratios = {rate for rate in rates if rate.hits in own and places.keys() >= set(rate.children())}
        priors = {one: places[one] for rate in ratios for one in (rate.all_hits, rate.all_tries) if one not in own}
        yield Contents(frozenset(alike), frozenset(own.items()), frozenset(ratios), frozenset(priors.items()))


class Shelf:
    def __init__(self, contents: Contents, segments: Mapping[Request, list[Segment]]) -> None:
        """Each request's segments begin with an empty one."""
        self.contents, self.segments, first = contents, segments, next(iter(contents.requests))
        self.keys, self.clock, self._is_entity = first.keys, first.clock, first.index.kind in tables.ENTITY_KEY
        self.is_live = first.clock.refresh == LIVE and not self._is_entity
        # By fingerprint, the name of each feature's column in the tables.
        self.columns: dict[str, Name] = {rate.fingerprint: (rate.fingerprint, None) for rate in contents.rates}
        self.of_request: dict[str, dict[str, Hashable]] = {request.fingerprint: {} for request in contents.requests}
        for lookup, (request, name) in contents.lookups:
            self.columns[lookup.fingerprint] = request.fingerprint, name
            self.of_request[request.fingerprint][lookup.fingerprint] = name
        self._answers: dict[int, Answers] = {}
        self._sessions: tuple[int, set[bytes]] = NEVER, set()
        self._too_large = False

    def answers(self, first_cutoff: int, last_cutoff: int) -> Answers | None:
        """One table of the newest attributes serves every cutoff after they changed."""
        if self._is_entity:
            return self._answers.get(NEVER)
        return self._answers.get(first_cutoff) if first_cutoff == last_cutoff else None

    def lacks_session(self, session: str, time: int) -> bool:
        """True only if the snapshot has no record of it that a list of this time could see."""
        since, sessions = self._sessions
        return time >= since and session.encode() not in sessions

    def prepare(self, times: Collection[int]) -> None:
        if self.is_live:
            if times and min(times) < self._sessions[0]:
                self._sessions = min(times), self._sessions_from(min(times))
            return
        for cutoff in {NEVER if self._is_entity else self.clock.cutoffs(time) for time in times}:
            answers = dict(self._answers)  # replaced whole, since requests read it meanwhile
            if found := answers.pop(cutoff, None) or self._tabulate(cutoff):
                self._answers = dict([*answers.items(), (cutoff, found)][-_CUTOFFS_KEPT:])

    def _sessions_from(self, time: int) -> set[bytes]:
        found: set[bytes] = set()
        for request in (request for request in self.contents.requests if request.index.is_by_session):
            for segment in self.segments[request]:
                recent = segment.times[segment.starts[1:] - 1] >= time - max(request.windows)
                found.update(
                    segment.keys.part(request.index.by.index(SESSION)).filter(recent).to_pylist()
                    if recent.any()
                    else ()
                )
        return found

    def _tabulate(self, cutoff: int) -> Answers | None:
        requests, lookups, rates, priors = self.contents
        used = [s for r in requests for s in self.segments[r] if s.matters((cutoff, cutoff), max(r.windows))]
        if self._too_large or sum(len(segment.keys.hashes) for segment in used) > _MOST_CELLS:
            return None
        keys = Answers.keys_of(used)
        width = len(rates) + sum(len(request.windows) * len(request.index.measures) for request in requests)
        self._too_large = len(keys.hashes) * width > _MOST_CELLS
        if self._too_large:
            return None
        answers: dict[Request, Answer] = {r: r.answer(self.segments[r], Probes.at(keys, cutoff)) for r in requests}
        totals: dict[Lookup, Column] = {lookup: answers[request][name] for lookup, (request, name) in lookups}
        everything = Probes.at(key_rows([], np.arange(1)).keys, cutoff)
        for lookup, (request, name) in priors:
            totals[lookup] = np.repeat(request.answer(self.segments[request], everything)[name], len(keys.hashes))
        found: dict[Name, Column] = {(rate.fingerprint, None): rate.compute(cast(Frame, totals)) for rate in rates}
        found |= {(r.fingerprint, name): column for r, answer in answers.items() for name, column in answer.items()}
        return Answers(found, keys, used if self._is_entity else ())
