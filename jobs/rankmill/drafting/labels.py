"""Drafts the grades of a sample's event types."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rankmill.drafting.names import words
from rankmill.errors import ConfigError

_UNDOES = {"remove", "removed", "un", "not", "no", "cancel", "cancelled", "refund", "global", "filter", "sort", "fail"}
_KINDS = {
    "order": r"order(s|ed)?|purchases?|purchased|buy|bought|book(ed|ings?)?|conver(sions?|ted|t)|transaction|sale"
    r"|appl(y|ied)|subscribed?|install(ed)?|购买|下单",
    "cart": r"cart(s|ed)?|addtocart|atc|basket|checkout|wishlist|saved?|liked?|favou?rited?|bookmark(ed)?|shared?|加购",
    "dwell": r"dwell(time)?",
    "click": r"click(s|ed|through)?|isclick(ed)?|tap(ped)?|open(ed)?|select(ed)?|play(ed)?|watch(ed)?|点击",
}
_VIEWS = {"view", "viewed", "pageview", "visit", "read", "detail"}
_RULES: dict[str, dict[str, Any]] = {
    "click": {"grade": 1, "window": "30m"},
    "dwell": {"grade": 2, "window": "24h", "min_value": 30},
    "cart": {"grade": 2, "window": "24h"},
    "order": {"grade": 3, "window": "24h"},
}


def kind_of(name: str) -> str | None:
    """Which of click, dwell, cart and order an event type or outcome column is, going by its name."""
    if _UNDOES & set(words(name)):
        return None
    return next((kind for kind, known in _KINDS.items() if any(re.fullmatch(known, w) for w in words(name))), None)


def draft_labels(events: pa.Table, outcomes: Mapping[str, Any]) -> dict[str, Any]:
    """The `[labels]` table: a rule for each event type whose name says what it is. The others grade nothing."""
    types = list(dict.fromkeys([*outcomes, *events["event_type"].unique().to_pylist()]))
    if outcomes and all(re.fullmatch(r"grade_\d+", name) for name in types):
        grades = {name: int(name.removeprefix("grade_")) for name in types}
        rules = {name: _RULES["click"] | {"grade": grade, "min_value": grade} for name, grade in grades.items()}
        return {"gains": [0, *(2**grade for grade in range(max(grades.values())))], "events": rules}
    kinds = {name: kind for name in types if (kind := kind_of(name))}
    if "click" not in kinds.values():  # a view is a click only where nothing else is
        kinds |= {name: "click" for name in types if _VIEWS & set(words(name))}
    if not kinds and len(types) == 1:
        kinds = dict.fromkeys(types, "click")
    if not kinds:
        seen = f"the event types are {', '.join(map(repr, types[:10]))}, and their names do not say which are good"
        raise ConfigError(
            f"{seen if types else 'the sample has no usable event'}. "
            "Grade each good one, from 1 for the weakest, like this: --set labels.events.NAME.grade=1"
        )
    rules = {name: dict(_RULES[kind]) for name, kind in kinds.items()}
    for name in (name for name, kind in kinds.items() if kind == "dwell"):
        if "ms" in words(f"{name} {outcomes.get(name, {}).get('column', '')}") or _typical_value(events, name) > 1000:
            rules[name]["min_value"] *= 1000
    return {"gains": [0, 1, 2, 4], "events": dict(sorted(rules.items(), key=lambda rule: (rule[1]["grade"], rule[0])))}


def _typical_value(events: pa.Table, event_type: str) -> float:
    if "value" not in events.column_names:
        return 0
    values = events["value"].filter(pc.equal(events["event_type"].cast(pa.string()), event_type))
    return pc.approximate_median(values).as_py() or 0
