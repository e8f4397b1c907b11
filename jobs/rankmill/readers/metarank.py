"""Reads Metarank's event format."""

from collections.abc import Iterator
from functools import partial

from rankmill.config.logs import LogSettings
from rankmill.logs.raw import OTHER, Records
from rankmill.readers import json_lines
from rankmill.readers.section import Section
from rankmill.readers.streams import Row, Sorted, sort_out

_ENTITIES = {"item": "item", "metadata": "item", "user": "user"}


def is_record(record: Row) -> bool:
    kind = str(record.get("event"))
    return "timestamp" in record and (kind in ("ranking", "interaction") or (kind in _ENTITIES and "fields" in record))


def read(section: Section, settings: LogSettings, size: int) -> Iterator[Records]:
    return sort_out(json_lines.decoded(section, settings, size), partial(_sort, settings.first_position, {}))


def _fields(holder: Row) -> Row:
    return {str(field["name"]): field.get("value") for field in holder.get("fields") or ()}


def _sort(first_position: int, earlier: dict[tuple[str, str], Row], record: Row) -> Sorted:
    kind, own = record.get("event"), _fields(record) | {"ts": record.get("timestamp")}
    if entity := _ENTITIES.get(kind or ""):
        # An update names only the fields that changed, and the others stand.
        key = entity, str(record.get(entity))
        before = earlier.get(key, {})
        is_later = _order(before.get("ts", "")) <= _order(own["ts"])
        row = (before if is_later else {}) | own | {f"{entity}_id": record.get(entity)}
        earlier[key] = row if is_later else before
        return f"{entity}s", [row]
    if kind not in ("ranking", "interaction"):
        return "events", "the record is not a ranking, interaction, item or user"
    request = record.get("id" if kind == "ranking" else "ranking")
    session = next((key for key in (record.get("session"), record.get("user")) if key not in (None, "")), request)
    own |= {"session_id": session, "request_id": request, "user_id": record.get("user")}
    if kind == "interaction":
        return "events", [own | {"item_id": record.get("item"), "event_type": record.get("type")}]
    rows = []
    for position, item in enumerate(record.get("items") or (), first_position):
        score = {"relevancy": item["relevancy"]} if "relevancy" in item else {}
        rows.append(score | _fields(item) | own | {"item_id": item.get("id"), "position": position})
    return ("exposures", rows) if rows else (OTHER, "a list with no items")


def _order(timestamp: object) -> tuple[int, str]:
    """Times that are written alike sort as their text does."""
    return len(str(timestamp)), str(timestamp)
