"""Sorts a sample's columns by what they are good for."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, tables
from rankmill.drafting import names
from rankmill.drafting.leaks import Evidence, as_numbers, auc, dense, is_function_of
from rankmill.times import DAY

# A key has too many values to be a category, but items or lists share them. A score is one that lists were sorted by.
Role = Literal["number", "score", "time", "category", "key", "prose", "tags", "vector"]

_MOST_CATEGORIES, _MOST_ID_CATEGORIES = 100, 30
_READ_BY = {"exposures": "logged", "items": "item", "users": "user"}
_CONTRACT = {*tables.REQUIRED["exposures"], *tables.OPTIONAL["exposures"], *tables.RESERVED} - {"device"}


@dataclass(frozen=True)
class Column:
    log: str
    name: str
    role: Role
    of_item: bool  # it differs within a list, unlike the user's or the request's columns
    strength: float  # how well it alone tells the clicked rows from the rest
    values: pa.Array

    @property
    def code(self) -> str:
        return f"f.{_READ_BY[self.log]}({quoted(self.name)})"

    @property
    def is_skewed(self) -> bool:
        numbers = self.values.drop_null().to_numpy()
        return numbers.min() >= 0 and numbers.mean() > 1.2 * np.median(numbers)

    def vocabulary(self) -> set[str]:
        return set(pc.unique(self.values.flatten() if self.role == "tags" else self.values).drop_null().to_pylist())


def quoted(text: str) -> str:
    """As a string of Python or TOML, whatever it holds."""
    plain = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in plain)


def profile(sample: Mapping[str, pa.Table], evidence: Evidence) -> tuple[list[Column], dict[str, str]]:
    """The usable columns, the strongest first, and why each other one is left out."""
    usable, left_out = [], {}
    for log, rows in (("exposures", evidence.rows), *((log, sample[log]) for log in tables.ENTITY_KEY)):
        key = tables.ENTITY_KEY.get(log)
        for name in rows.column_names:
            if name in ({key, "ts", "available_at", *tables.LANDING} if key else _CONTRACT):
                continue
            found = _column(log, name, rows, evidence)
            if isinstance(found, Column):
                usable.append(found)
            else:
                left_out[f"{log}.{name}"] = found
    for name in set(sample["events"].column_names) - {*tables.REQUIRED["events"], *tables.OPTIONAL["events"]}:
        if name not in evidence.rows.column_names and name not in tables.RESERVED:
            left_out[f"events.{name}"] = "it is known only once its event has happened"
    return sorted(usable, key=lambda column: -column.strength), dict(sorted(left_out.items()))


def _column(log: str, name: str, rows: pa.Table, evidence: Evidence) -> Column | str:
    key, values = tables.ENTITY_KEY.get(log), columns.whole(rows[name])
    if key and key not in evidence.rows.column_names:
        return f"the exposures have no {key}"
    places = dense(as_numbers(rows[name]))
    if values.null_count == len(values) or (not places.any() and not pa.types.is_list(values.type)):
        return "it has only one value"
    if reason := evidence.against_attribute(key, name, rows) if key else evidence.against_logged(name):
        return reason
    of_item = log == "items" if key else not is_function_of(places, evidence.lists)
    if key:
        owners = dense(as_numbers(rows[key]))
    else:
        owners = evidence.items if of_item and is_function_of(places, evidence.items) else evidence.lists
        if not of_item and _follows_the_clock(name, places, evidence):
            return "it follows from the list's time"
    role = _role(name, values, places.max() + 1, owners.max() + 1, of_item)
    if role is None:
        return "it is an id or text that rows do not share"
    if role == "number" and not key and evidence.follows_the_order(name):
        role = "score" if not is_function_of(places, evidence.items) and "price" not in name else role
    on_rows = dense(evidence.joined(key, name, rows)) if key else places
    ordered = role in ("number", "score", "time")
    strength = abs(auc(on_rows, evidence.label > 0) - 0.5) if ordered else 0
    return Column(log, name, role, of_item, strength, values)


def _role(name: str, values: pa.Array, distinct: int, owners: int, of_item: bool) -> Role | None:
    if pa.types.is_list(values.type):
        return "tags" if values.type.value_type == pa.string() else "vector" if _is_vector(values) else None
    if values.type != columns.TEXT:
        return "time" if values.type == columns.TIMESTAMP else "number"
    is_id = names.names_an_id(name)
    if distinct <= min(_MOST_ID_CATEGORIES if is_id else _MOST_CATEGORIES, max(owners / 2, 2)):
        return "category"
    spaced = pc.mean(pc.match_substring_regex(values.dictionary, r"\S\s+\S|\p{Han}{3}").cast(pa.int8())).as_py()
    is_title = bool({"title", "description", "text", "headline", "summary"} & set(names.words(name))) or name == "name"
    if of_item and not is_id and (is_title or (spaced > 0.5 and distinct > 0.7 * owners)):
        return "prose"
    return "key" if distinct <= 0.7 * owners else None


def _is_vector(lists: pa.Array) -> bool:
    return len(set(pc.unique(pc.list_value_length(lists)).to_pylist()) - {0, None}) == 1


def _follows_the_clock(name: str, places: np.ndarray, evidence: Evidence) -> bool:
    """A partition's date or a second clock: later lists have values that no model has seen."""
    time = columns.micros(evidence.rows["ts"])
    if evidence.rows[name].type == columns.TIMESTAMP:
        return bool(np.nanmedian(abs(as_numbers(evidence.rows[name]) * 1e6 - time)) < DAY)
    in_time = places[np.argsort(time, kind="stable")]
    return np.count_nonzero(np.diff(in_time)) <= 1.05 * places.max()
