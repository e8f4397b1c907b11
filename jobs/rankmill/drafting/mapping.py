"""Guesses which of a log's columns are the contract's, from their names and values."""

import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, tables
from rankmill.drafting import names
from rankmill.errors import ConfigError
from rankmill.logs import dates
from rankmill.logs.numbers import look_like_numbers, matches
from rankmill.logs.values import is_list, is_string, some_words

_THING = (
    "item|product|prod|prop|property|doc|document|listing|article|movie|video|content|job|offer|ad|hotel|result|hit"
)
_PERSON = "user|customer|visitor|member|client|account|shopper|buyer|anonymous"
# With all but letters and digits taken out, and the surest first. Two columns that fit one pattern need the user.
_ALIASES = {
    "session_id": ("sessionid", "session(key|uuid|token)?|sessid|sid|visitid|会话(id)?", ".*sessionid"),
    "request_id": (
        "requestid",
        "(search|srch|query|list|ranking|slate|req|serp|feed|recommendation|rec)(id|uuid)|qid|request|请求(id)?",
        "impressionid|pageviewid",
    ),
    "user_id": ("userid", "user|uid|useruuid|用户(id)?", f"({_PERSON})(id|key)", "customer|visitor|member"),
    "item_id": (
        "itemid",
        f"({_THING})s?(id|key|uuid)|sku(id)?|asin|商品(id)?",
        f"(shown|displayed|ranked)?({_THING}|sku|impression|candidate|recommendation)s?(ids?|list|shown)?",
        f"({_THING}|impression|candidate)s.*(id|sku)|shown|slate|ranking|ids",
    ),
    "position": (
        "position",
        f"(list|display|displayed|shown|serp|search|slot|{_THING})?s?(pos|positions?)|位置",
        f"(list|display|displayed|shown|serp|search|{_THING})?s?(ranks?|slot|ordinal)|display(order|index)|排名",
        f"({_THING})s?(index|idx)",
    ),
    "ts": (
        "ts",
        "(event)?(timestamp|time|ts|datetime)(utc|ms|millis|s|sec|us|ns)?|时间",
        "(impression|shown|served|search|searched|request|logged|log|occurred|display|query)(at|time|ts|timestamp|date)",
        "created(at|time)?|(click|clicked|action|order|ordered|purchase|purchased)(at|time|ts|timestamp)",
        "(event)?date|day|dt",
    ),
    "query": ("query", "(search|user|raw)?(query|term|keyword|phrase)s?(text|string)?|q|search|searchtext|查询|搜索词"),
    "device": ("device", "device(type|category|class)|设备", "platform"),
    "randomized": ("randomized", "(is)?(random|randomized|randomised|shuffled)(bool|flag)?"),
    "upstream_score": (
        "upstreamscore",
        "(items?|results?|hits?)?(model|ranker|ranking|rank|final|es)?scores?|relevancy",
    ),
    "upstream_version": ("upstreamversion", "(ranker|model|algo|algorithm)(version|name)|ranker"),
    "event_type": (
        "eventtype",
        "(event|action|interaction)(type|name)?|behaviou?r(type)?|事件(类型)?|行为",
        "type|kind",
    ),
    "value": ("value", "eventvalue", "revenue|amount|order(value|total)", "dwell(time)?(s|sec|seconds|ms)?"),
    "available_at": ("availableat", "(ingested|ingestion|loaded|received|arrived|inserted)(at|time|ts|timestamp)"),
}
_CHANGED_AT = (
    "ts",
    "timestamp|(valid|effective)(from|at|date)|asof(date)?|snapshot(date|at)?",
    "(updated|modified|changed)(at)?|date|dt",
)
_MEANINGS = {
    "session_id": "says which session, or which list, a row belongs to",
    "item_id": "names the item",
    "user_id": "names the user",
    "position": "says where in its list the item was shown",
    "ts": "holds the time",
    "event_type": "says what kind of event it is",
}


def squashed(name: str) -> str:
    return "".join(names.words(name))


class Mapper:
    """Fills in `found`, which starts as what the user has set."""

    def __init__(self, log: str, table: pa.Table, given: Mapping[str, str]) -> None:
        self.log, self.table, self.found = log, table, dict(given)
        for name, source in given.items():
            if source not in table.column_names:
                raise self.question(name, f"it is set to {source}, which {log} do not have")

    def question(self, name: str, why: str) -> ConfigError:
        have = ", ".join(self.table.column_names)[:2000]
        return ConfigError(
            f"which column of the {self.log} {_MEANINGS.get(name, f'is {name}')}? {why[0].upper()}{why[1:]}; "
            f"the columns are {have}. Name it with --set logs.columns.{self.log}.{name}=COLUMN"
        )

    def guess(self, name: str, patterns: tuple[str, ...] = ()) -> str | None:
        if name in self.found:
            return self.found[name]
        if name in self.table.column_names:
            return self.found.setdefault(name, name)
        free = [column for column in self.table.column_names if column not in self.found.values()]
        free = [column for column in free if column not in _ALIASES and self._suits(name, column)]
        for spell in (squashed, lambda column: squashed(column.rpartition(".")[2])):
            for pattern in patterns or _ALIASES[name]:
                fitting = [column for column in free if re.fullmatch(pattern, spell(column))]
                if len(fitting) == 1:
                    return self.found.setdefault(name, fitting[0])
                if fitting and name in tables.REQUIRED[self.log]:
                    raise self.question(name, f"it could be {' or '.join(fitting)}")
                if fitting:
                    return None
        return None

    def require(self, name: str) -> str:
        if not self.guess(name) and name == "ts":
            times = [column for column in self.table.column_names if is_time(self.table[column])]
            if len(times) == 1 and times[0] not in self.found.values():
                self.found[name] = times[0]
        if name not in self.found:
            raise self.question(name, "no name says so")
        return self.found[name]

    def map_entities(self) -> None:
        key = tables.ENTITY_KEY[self.log]
        if key not in self.found and key not in self.table.column_names and "id" in self.table.column_names:
            self.found[key] = "id"
        ids = columns.whole(self.table[self.require(key)])
        # With a row per id, a date is an attribute. Taken as the row's ts, it would hide the row from earlier lists.
        if len(ids.unique()) < 0.98 * len(ids):
            self.guess("ts", _CHANGED_AT)

    def renames(self) -> dict[str, str]:
        """A column that serves twice must be named for both, or it would lose its own name."""
        twice = {source for source in self.found.values() if list(self.found.values()).count(source) > 1}
        return {name: source for name, source in self.found.items() if name != source or source in twice}

    def _suits(self, name: str, column: str) -> bool:
        values = columns.whole(self.table[column])
        if is_list(values.type):
            if name not in ("item_id", "position", "upstream_score") or self.log != "exposures":
                return False
            values = values.flatten()
        if pa.types.is_nested(values.type) or values.null_count == len(values):
            return False
        if name in ("ts", "available_at"):
            return is_time(values) or share(look_like_numbers(some_words(values))) > 0.9
        if name in ("position", "upstream_score", "value"):
            return share(look_like_numbers(some_words(values))) > 0.9 and (
                name != "upstream_score" or len(values.unique()) > 1
            )
        if name == "randomized":
            return len(values.unique()) <= 3
        return name not in ("query", "event_type") or is_string(values.type) or name == "event_type"


def share(found: pa.Array) -> float:
    return pc.mean(found.cast(pa.int8())).as_py() or 0


def is_time(values: pa.Array | pa.ChunkedArray) -> bool:
    if is_string(values.type):
        return share(matches(some_words(columns.whole(values)), dates.LOOKS_LIKE_A_TIME)) > 0.9
    return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)
