"""Drafts feature_defs/ from what a sample's columns are good for."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from rankmill import columns, tables
from rankmill.config.logs import LabelSettings
from rankmill.drafting.leaks import Evidence
from rankmill.drafting.profile import Column, quoted
from rankmill.drafting.timing import Timing

# Each key costs an index, so only the most promising columns get features of behaviour.
_MOST_GROUPS, _MOST_CONTEXTS, _MOST_COMPARED, _MOST_GAPS = 4, 2, 3, 3
_GROUP_WORDS = ("brand", "categor", "genre", "tag", "author", "artist", "seller", "actor", "director", "topic", "type")
_WIDTH = 120
_OWN_NAMES = {"f", "shown", "looked_at", "clicks", "conversions", "range", "position"}


@dataclass(frozen=True)
class Drafted:
    source: str
    names: list[str]
    left_out: dict[str, str]


class _Draft:
    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self.variables: dict[str, str] = {}  # by their code
        self.names: list[str] = []
        self.lines: list[str] = []
        self.used: set[tuple[str, str]] = set()
        self.heading: str | None = None

    def inline(self, column: Column) -> str:
        self.used.add((column.log, column.name))
        return self.variables.get(column.code, column.code)

    def variable(self, column: Column) -> str:
        if column.code not in self.variables:
            name = re.sub(r"[^a-z0-9]+", "_", column.name).strip("_")
            name = name if name.isidentifier() and not keyword.iskeyword(name) else f"column_{name}".rstrip("_")
            self.variables[column.code] = _unused(name, {*_OWN_NAMES, *self.variables.values()})
        return self.inline(column)

    def add(self, name: str, code: str) -> None:
        if self.heading:
            self.lines.append(f"    # {self.heading}")
        self.names.append(_unused(name, {*tables.NOT_FEATURE_NAMES, *self.names}))
        line = f"    {quoted(self.names[-1])}: {code},"
        function, _, inside = code.partition("(")
        if len(line) > _WIDTH and function in ("f.rate", "f.count", "f.list_zscore"):
            line = f"    {quoted(self.names[-1])}: {function}(\n        {inside[:-1]}\n    ),"
        self.lines.append(line)
        self.heading = None

    def over(self, *keys: str, window: str | None = None, live: bool = False) -> str:
        by = keys[0] if len(keys) == 1 else f"({', '.join(keys)})"
        return f'by={by}, window="{window or self.timing.long}"' + ', refresh="live"' * (live or self.timing.live)

    def rate(self, *keys: str, smoothing: int = 5, window: str | None = None) -> str:
        return f"f.rate(clicks, per=looked_at, {self.over(*keys, window=window)}, smoothing={smoothing})"


def _unused(name: str, taken: set[str]) -> str:
    return next(free for n in range(1, len(taken) + 2) if (free := name if n == 1 else f"{name}_{n}") not in taken)


def draft_features(
    usable: Sequence[Column], evidence: Evidence, labels: LabelSettings, timing: Timing, steepness: float
) -> Drafted:
    """`steepness` is how fast attention falls down a list, as a power of the position."""
    draft = _Draft(timing)
    groups = _groups(usable)
    for column in (*groups, *_compared(usable)[:_MOST_COMPARED]):
        draft.variable(column)
    _columns(draft, usable, evidence)
    _matches(draft, usable, evidence)
    _popularity(draft, usable, groups, evidence, labels)
    _tastes(draft, usable, groups, evidence)
    _within_list(draft, usable, groups)

    grades = {name: rule for name, rule in labels.events.items() if rule.grade}
    lowest = min(rule.grade for rule in grades.values())
    depth = min(int(evidence.position.max()), 200)
    curve = f"f.examinations([position**-{steepness:.2f} for position in range(1, {depth + 1})])"

    def events(grade: int) -> str:
        rules = {name: rule for name, rule in grades.items() if rule.grade == grade}
        least = {rule.min_value for rule in rules.values()}
        floor = f", min_value={least.pop():g}" if len(least) == 1 and None not in least else ""
        return f"f.events({', '.join(map(quoted, rules))}{floor})"

    lines = [
        '"""Features drafted from a sample of the logs. Edit them freely: each list sees only what was known then."""',
        "",
        "from rankmill import features as f",
        "",
        f"clicks = {events(lowest)}",
        *([f"conversions = {events(labels.top_grade)}"] if labels.top_grade > lowest else []),
        "# How attention fell down the sample's lists, so that a rate does not just reflect where an item was placed.",
        f"looked_at = {curve if steepness >= 0.05 else 'f.exposures()'}",
        *(f"{name} = {code}" for code, name in draft.variables.items()),
        "",
        "FEATURES = {",
        *draft.lines,
        "}",
    ]
    reasons = {"prose": "it is free text, and there is no query to match it with"}
    left_out = {
        f"{column.log}.{column.name}": reasons.get(column.role, "other columns made better keys")
        for column in usable
        if (column.log, column.name) not in draft.used
    }
    return Drafted("\n".join(lines) + "\n", draft.names, left_out)


def _groups(usable: Sequence[Column]) -> list[Column]:
    """What items have in common. An event takes single values from its exposure, but not lists."""
    found = [
        column
        for column in usable
        if column.of_item and (column.role in ("category", "key") or (column.role, column.log) == ("tags", "items"))
    ]
    return sorted(found, key=lambda column: not any(word in column.name for word in _GROUP_WORDS))[:_MOST_GROUPS]


def _has(evidence: Evidence, name: str) -> bool:
    return bool(name in evidence.rows.column_names and evidence.codes(name).any())


def _returns(evidence: Evidence, name: str) -> bool:
    """Whether enough lists come after an earlier one of the same user, session or query."""
    if not _has(evidence, name):
        return False
    first = np.unique(evidence.lists, return_index=True)[1]
    keys = columns.text(evidence.rows[name]).codes[first]
    return bool(np.count_nonzero(keys >= 0) - len(np.unique(keys[keys >= 0])) > 0.03 * len(first))


def _columns(draft: _Draft, usable: Sequence[Column], evidence: Evidence) -> None:
    draft.heading = "The logs' own columns. A score that lists were sorted by counts as a percentile of its list."
    if _has(evidence, "upstream_score"):
        draft.add("upstream_percentile", "f.upstream()")
    for column in sorted(usable, key=lambda column: (column.log, column.name)):
        name = f"user_{column.name}" if column.log == "users" and "user" not in column.name else column.name
        if column.role in ("number", "category"):
            draft.add(name, draft.inline(column))
        elif column.role == "score":
            draft.add(f"{name}_percentile", f"f.list_percentile({draft.inline(column)})")
        elif column.role == "time":
            draft.add(f"days_since_{name}", f"f.age({draft.inline(column)})")


def _matches(draft: _Draft, usable: Sequence[Column], evidence: Evidence) -> None:
    draft.heading = "How well the item suits the query and the user."
    of_items, of_lists = ([column for column in usable if column.of_item == side] for side in (True, False))
    if _has(evidence, "query"):
        prose = [column for column in of_items if column.role == "prose"]
        for column in prose[:3]:
            code = draft.inline(column)
            if column.log == "items":
                draft.add(f"{column.name}_bm25", f"f.bm25({quoted(column.name)})")
            draft.add(f"{column.name}_overlap", f'f.cosine(f.words("query"), f.words({code}))')
        asked = " ".join(columns.text(evidence.rows["query"]).values.to_pylist()).lower().split()
        for column in of_items:
            if column.role in ("category", "key", "tags") and {v.lower() for v in column.vocabulary()} & set(asked):
                draft.add(f"{column.name}_in_query", f'f.cosine(f.words("query"), f.words({draft.inline(column)}))')
    for wish, item in product(of_lists, of_items):
        name, roles = f"{wish.name}_matches_{item.name}", {wish.role, item.role}
        if roles == {"vector"}:
            if len({len(column.values.drop_null()[0]) for column in (wish, item)}) == 1:
                draft.add(name, f"f.cosine({draft.inline(wish)}, {draft.inline(item)})")
        elif roles <= {"category", "key", "tags"}:
            wanted, offered = wish.vocabulary(), item.vocabulary()
            if len(wanted & offered) > max(min(len(wanted), len(offered)) / 2, 1):
                left, right = draft.inline(wish), draft.inline(item)
                if "tags" not in roles:
                    draft.add(name, f"f.same({left}, {right})")
                else:
                    draft.add(name, f"f.cosine(f.words({left}), f.words({right}))")


def _popularity(
    draft: _Draft, usable: Sequence[Column], groups: Sequence[Column], evidence: Evidence, labels: LabelSettings
) -> None:
    draft.heading = "What everyone did before."
    item, long, short = '"item_id"', draft.timing.long, draft.timing.short
    draft.add(f"item_ctr_{long}", draft.rate(item, smoothing=10))
    draft.add("item_ctr_z", f"f.list_zscore({draft.rate(item, smoothing=10)})")
    if short:
        draft.add(f"item_ctr_{short}", draft.rate(item, window=short))
        draft.add(f"item_clicks_{short}", f"f.count(clicks, {draft.over(item, window=short)})")
    if len({rule.grade for rule in labels.events.values()} - {0}) > 1:
        draft.add("item_conversion", f"f.rate(conversions, per=clicks, {draft.over(item)}, smoothing=20)")
    for group in groups:
        if group.role != "category":
            draft.add(f"{group.name}_ctr", draft.rate(draft.variable(group), smoothing=20))
    contexts = [("query", '"query"')] if _returns(evidence, "query") else []
    shared = [column for column in usable if not column.of_item and column.role in ("key", "category")]
    shared = sorted((c for c in shared if c.name != "device"), key=lambda column: column.role != "key")
    contexts += [(column.name, draft.variable(column)) for column in shared[:_MOST_CONTEXTS]]
    for name, key in contexts:
        if name == "query" or "query" not in dict(contexts):
            draft.add(f"{name}_item_ctr", draft.rate(key, item))
        for group in groups[: 2 if name == "query" else 1]:
            draft.add(f"{name}_{group.name}_ctr", draft.rate(key, draft.variable(group), smoothing=10))


def _tastes(draft: _Draft, usable: Sequence[Column], groups: Sequence[Column], evidence: Evidence) -> None:
    draft.heading = "What this user, and this session, did before."
    user, session, item = '"user_id"', '"session_id"', '"item_id"'
    users, sessions = _returns(evidence, "user_id"), _returns(evidence, "session_id")
    if users and sessions and draft.timing.live:  # a live count by user already holds the session's
        sessions = False
    if users:
        draft.add("user_item_clicks", f"f.count(clicks, {draft.over(user, item)})")
        draft.add("user_item_shown", f"f.count(f.exposures(), {draft.over(user, item)})")
        draft.add("user_ctr", draft.rate(user, smoothing=10))
        for group in groups:
            key = draft.variable(group)
            draft.add(f"user_{group.name}_clicks", f"f.count(clicks, {draft.over(user, key)})")
            draft.add(f"user_{group.name}_ctr_z", f"f.list_zscore({draft.rate(user, key)})")
    if sessions:
        for group in groups[: 2 if users else None]:
            keys = draft.over(session, draft.variable(group), window="1d", live=True)
            draft.add(f"session_{group.name}_clicks", f"f.count(clicks, {keys})")
    if users or sessions:
        # A logged score belongs to one query, and says nothing of taste.
        for column in [c for c in _compared(usable) if c.log == "items" or "score" not in c.name][:_MOST_GAPS]:
            value = f"f.log({draft.variable(column)})" if column.is_skewed else draft.variable(column)
            keys = draft.over(user) if users else draft.over(session, window="1d", live=True)
            draft.add(f"{column.name}_gap", f"{value} - f.mean(clicks, {value}, {keys})")


def _within_list(draft: _Draft, usable: Sequence[Column], groups: Sequence[Column]) -> None:
    draft.heading = "How the item stands among the others in its list."
    for column in _compared(usable)[:_MOST_COMPARED]:
        draft.add(f"{column.name}_z", f"f.list_zscore({draft.inline(column)})")
    for group in [group for group in groups if group.role != "tags"][:1]:
        draft.add(f"{group.name}_share", f"f.list_share({draft.variable(group)})")
    for column in [c for c in usable if c.of_item and c.role in ("vector", "tags")][:2]:
        draft.add(f"{column.name}_likeness", f"f.list_similarity({draft.inline(column)})")


def _compared(usable: Sequence[Column]) -> list[Column]:
    """Items' numbers that take more than a few values: the price, and then the strongest."""
    found = [c for c in usable if c.of_item and c.role == "number" and len(c.values.unique()) > 5]
    return sorted(found, key=lambda column: "price" not in column.name)
