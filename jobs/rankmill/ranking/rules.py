"""Applies operators' rules to one list."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from rankmill import columns, grouping
from rankmill.columns import Coded, Column
from rankmill.config.rules import Ads, Block, Cap, Decay, LongestRun, MinShare, Pin, Range, Rule, Rules, Where
from rankmill.ranking.constraints import CAP, RUN, SHARE, Constraint, arrange
from rankmill.times import SECOND

Attribute = Callable[[str], Column]  # by name, with an entry per row
Kind = TypeVar("Kind", bound=Rule)


def _word(value: object) -> str:
    """Rules compare without regard to letter case or spacing, and 1, 1.0, true and "1" are the same."""
    return " ".join(value.casefold().split()) if isinstance(value, str) else repr(float(value)).removesuffix(".0")  # type: ignore[arg-type]


class _Entry(NamedTuple):
    priority: int
    name: str
    rule: Rule
    when: dict[str, set[str]]


class RuleBook:
    """Finds a request's rules without a look at those of other queries."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._by_query: dict[str | None, list[_Entry]] = defaultdict(list)
        for priority, (name, rule) in enumerate(rules.named()):
            when = {column: set(map(_word, values)) for column, values in rule.when.items()}
            for query in when.pop("query", [None]):
                self._by_query[query].append(_Entry(priority, name, rule, when))

    def in_force(self, context: Mapping[str, Any], time: int) -> "InForce":
        entries = self._by_query.get(None, [])
        if context.get("query") is not None and (own := self._by_query.get(_word(context["query"]))):
            entries = sorted([*entries, *own])
        return InForce(
            [
                (name, rule)
                for _, name, rule, when in entries
                if rule.starts <= time < rule.ends
                and (not when or all(_is_among(context.get(column), values) for column, values in when.items()))
            ]
        )


def _is_among(value: object, words: set[str]) -> bool:
    return isinstance(value, str | int | float) and _word(value) in words


class InForce:
    def __init__(self, named: list[tuple[str, Rule]]) -> None:
        self._named = named

    def _of(self, kind: type[Kind]) -> Iterator[Kind]:
        return (rule for _, rule in self._named if type(rule) is kind)

    def brought_in(self) -> list[str]:
        """The items that are pinned even if they are no candidates."""
        return [pin.item for pin in self._of(Pin) if not pin.if_candidate]

    def place(self, ids: Sequence[str], upstream: np.ndarray, attribute: Attribute) -> tuple[np.ndarray, np.ndarray]:
        """Blocks, pins and ads. `upstream` is the rows in upstream order.

        Gives the rows left to rank, in that order, and for each place of the list its fixed row, or -1.
        """
        free = np.ones(len(ids), np.bool_)
        for block in self._of(Block):
            if block.items is None:
                free &= ~_matches(block.where, attribute)
            elif not block.items.isdisjoint(ids):
                free &= [item not in block.items for item in ids]
        fixed = np.full(np.count_nonzero(free), -1)

        def fix(row: int, position: int) -> None:
            """At the first empty place from there on, or else at the last one."""
            places = chain(range(position - 1, len(fixed)), reversed(range(len(fixed))))
            fixed[next(place for place in places if fixed[place] < 0)], free[row] = row, False

        for pin in self._of(Pin):
            if pin.item in ids and free[row := ids.index(pin.item)]:
                fix(row, pin.position)
        for ads in self._of(Ads):
            rows = upstream[(free & _matches(ads.where, attribute))[upstream]]
            if ads.by:
                rows = rows[np.argsort(-columns.numbers(attribute(ads.by))[rows], kind="stable")]
            for row, position in zip(rows, sorted(p for p in ads.positions if p <= len(fixed)), strict=False):
                fix(row, position)
        return upstream[free[upstream]], fixed

    def decayed(self, scores: np.ndarray, attribute: Attribute, time: int) -> np.ndarray:
        """exp(score), an item's expected gain, is multiplied by floor + (1 − floor) · 2^(−age / half life)."""
        for decay in self._of(Decay):
            ages = np.fmax(time - columns.numbers(attribute(decay.by)) * SECOND, 0)  # no date counts as new
            faded = math.log1p(-decay.floor) - ages * (math.log(2) / decay.half_life)
            scores = scores + (np.logaddexp(faded, math.log(decay.floor)) if decay.floor else faded)
        return scores

    def arrange(
        self, preferred: np.ndarray, fixed: np.ndarray, attribute: Attribute, shown: int
    ) -> tuple[np.ndarray, list[str]]:
        """The final order, and the names of the rules that could not be kept in full."""
        names, constraints = [], []
        for name, rule in self._named:
            if isinstance(rule, MinShare):
                needed = math.ceil(rule.at_least * min(rule.top, len(fixed)) - 1e-9)
                constraint = Constraint(SHARE, _matches(rule.where, attribute) - 1, needed, rule.top)
            elif isinstance(rule, Cap | LongestRun):
                codes, words = columns.text(attribute(rule.by))
                if len(words) > len(codes):  # the search's time grows with the highest code
                    codes = np.unique(np.append(codes, -1), return_inverse=True)[1][:-1] - 1
                constraint = Constraint(CAP if isinstance(rule, Cap) else RUN, codes, rule.at_most, rule.top or shown)
            else:
                continue
            names.append(name)
            constraints.append(constraint)
        order, loosened = arrange(preferred, fixed, constraints)
        return order, [names[number] for number in loosened]


def _matches(where: Where, attribute: Attribute) -> np.ndarray:
    """Rows that meet every condition. A list meets one if any of its elements does, and a null meets none."""
    found = [_meets(attribute(name), condition) for name, condition in where.items()]
    return found[0] if len(found) == 1 else np.logical_and.reduce(found)


def _meets(column: Column, condition: Range | tuple[object, ...]) -> np.ndarray:
    def of_values(values: pa.Array) -> np.ndarray:
        every = columns.from_arrow(values)
        if columns.is_list(every):
            _, sizes, elements = columns.ragged(every)
            return np.bincount(grouping.owners_of(sizes), of_values(elements), len(sizes)) > 0
        if isinstance(condition, Range):
            low, high, numbers = condition.at_least, condition.below, columns.numbers(every)
            return (numbers >= (-np.inf if low is None else low)) & (numbers < (np.inf if high is None else high))
        words, text = set(map(_word, condition)), columns.text(every)
        return text.spread(np.array([_word(value) in words for value in text.values.to_pylist()], np.bool_), False)

    column = column if isinstance(column, Coded) else columns.from_arrow(pa.array(column, from_pandas=True))
    return columns.mapped(column, condition, of_values, False)
