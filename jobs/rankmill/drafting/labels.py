"""Drafts the grades of a sample's event types."""

import re
from collections.abc import Mapping
from typing import Any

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


def draft_rules(counts: Mapping[str, int], typical_values: Mapping[str, float]) -> dict[str, dict[str, Any]]:
    """A rule for each event type whose name says what it is. The others grade nothing."""
    kinds = {name: kind for name in counts if (kind := kind_of(name))}
    if "click" not in kinds.values():  # a view is a click only where nothing else is
        kinds |= {name: "click" for name in counts if _VIEWS & set(words(name))}
    if not kinds and len(counts) == 1:
        kinds = dict.fromkeys(counts, "click")
    if not kinds:
        seen = ", ".join(map(repr, list(counts)[:10]))
        raise ConfigError(
            (
                f"the event types are {seen}, and their names do not say which are good. "
                if counts
                else "the sample has no usable event. "
            )
            + "Grade the weakest good one like this: --set labels.events.NAME.grade=1"
        )
    rules = {name: dict(_RULES[kind]) for name, kind in kinds.items()}
    for name, kind in kinds.items():
        if kind == "dwell" and ("ms" in words(name) or typical_values.get(name, 0) > 1000):
            rules[name]["min_value"] *= 1000
    return dict(sorted(rules.items(), key=lambda named: (named[1]["grade"], named[0])))
