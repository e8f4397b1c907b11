"""rules.toml: what operators lay down about the final order."""

import tomllib
from collections.abc import Iterator
from datetime import date
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, ValidationError, model_validator

from rankmill.config.base import Section, Span, explain
from rankmill.config.logs import Name
from rankmill.errors import ConfigError
from rankmill.times import NEVER, parse_time

_MOST_CONSTRAINTS = 64


def _several(given: object) -> object:
    return given if isinstance(given, list | dict) else [given]


def _id(given: object) -> object:
    return str(given) if type(given) is int else given


def _time(written: object) -> int:
    return parse_time(written.isoformat() if isinstance(written, date) else str(written))


class Range(Section):
    at_least: float | None = None
    below: float | None = None


Id = Annotated[str, BeforeValidator(_id), Field(pattern=r"\S")]
Values = Annotated[tuple[bool | int | float | str, ...], BeforeValidator(_several)]
Condition = Annotated[
    Annotated[Range, Tag("range")] | Annotated[Values, Tag("values")],
    Discriminator(lambda given: "range" if isinstance(given, dict) else "values"),
]
Where = dict[Name, Condition]
Time = Annotated[int, BeforeValidator(_time), Field(validate_default=False)]
Place = Annotated[int, Field(ge=1)]


class Rule(Section):
    name: str = ""
    when: dict[Name, Values] = {}  # the request's own columns
    starts: Time = -NEVER
    ends: Time = NEVER

    @model_validator(mode="after")
    def _runs_forwards(self) -> Self:
        if self.starts >= self.ends:
            raise ValueError("starts must be before ends")
        return self

    @property
    def attributes(self) -> set[str]:
        return {*getattr(self, "where", ()), *filter(None, [getattr(self, "by", None)])}


class Block(Rule):
    items: Annotated[frozenset[Id], BeforeValidator(_several)] | None = None
    where: Where = {}

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if (self.items is None) == (not self.where):
            raise ValueError("a block takes either items or where")
        return self


class Pin(Rule):
    item: Id
    position: Place
    if_candidate: bool = False


class Ads(Rule):
    positions: Annotated[tuple[Place, ...], BeforeValidator(_several)]
    where: Where = Field(min_length=1)
    by: Name | None = None  # the highest first; default: in upstream order


class Cap(Rule):
    by: Name
    at_most: Place
    top: Place = 10


class MinShare(Rule):
    where: Where = Field(min_length=1)
    at_least: float = Field(gt=0, le=1)
    top: Place = 10


class LongestRun(Rule):
    by: Name
    at_most: Place
    top: Place | None = None  # default: the items shown


class Decay(Rule):
    by: Name  # a time
    half_life: Span
    floor: float = Field(0, ge=0, lt=1)


class Rules(Section):
    from_request: frozenset[Name] = frozenset()  # columns that no log has yet
    block: tuple[Block, ...] = ()
    pin: tuple[Pin, ...] = ()
    ads: tuple[Ads, ...] = ()
    cap: tuple[Cap, ...] = Field((), max_length=_MOST_CONSTRAINTS)
    min_share: tuple[MinShare, ...] = Field((), max_length=_MOST_CONSTRAINTS)
    longest_run: tuple[LongestRun, ...] = Field((), max_length=_MOST_CONSTRAINTS)
    decay: tuple[Decay, ...] = ()

    def named(self) -> Iterator[tuple[str, Rule]]:
        """Every rule, from the one that wins a conflict to the one that gives way."""
        for kind in ("block", "pin", "ads", "cap", "min_share", "longest_run", "decay"):
            for number, rule in enumerate(getattr(self, kind), 1):
                yield rule.name or f"{kind} {number}", rule


def parse_rules(content: bytes, file: str) -> Rules:
    try:
        return Rules.model_validate(tomllib.loads(content.decode("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ConfigError(f"{file}: {error}") from None
    except ValidationError as error:
        raise ConfigError("\n".join(f"{file}: {_describe(problem)}" for problem in error.errors()[:5])) from None


def _describe(problem: Any) -> str:
    place = " ".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"][:4])
    if problem["type"] == "tuple_type" and len(problem["loc"]) == 1:
        return f"start each such rule with [[{place}]], in double brackets"
    return f"{place}: {explain(Rules, problem)}"
