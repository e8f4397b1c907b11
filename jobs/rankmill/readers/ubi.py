"""Reads OpenSearch's User Behavior Insights records, with or without the action lines of a bulk file."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from rankmill.config.logs import LogSettings
from rankmill.logs.raw import OTHER, Records
from rankmill.readers import json_lines
from rankmill.readers.section import Section
from rankmill.readers.streams import Row, Sorted, sort_out

_HITS = ("query_response_hit_ids", "query_response_object_ids")


def is_record(record: Row) -> bool:
    record = _unwrapped(record)
    return bool({"action_name", "user_query", *_HITS} & record.keys()) and (
        "event_attributes" in record
        or ({"query_id", "client_id"} <= record.keys() and not {"position", "item_id", "items"} & record.keys())
    )


def read(section: Section, settings: LogSettings, size: int) -> Iterator[Records]:
    queries = {}
    if settings.ubi_exposures == "impressions":  # they need not repeat their query's text, which may come later
        for block in json_lines.decoded(section, settings, size):
            for record in map(_unwrapped, block.objects):
                if "action_name" not in record and record.get("query_id"):
                    queries[str(record["query_id"])] = record.get("user_query")
    return sort_out(json_lines.decoded(section, settings, size), partial(_sort, settings, queries))


def _unwrapped(record: Row) -> Row:
    """A dump of an index has each record under `_source`."""
    return inner if isinstance(inner := record.get("_source"), dict) else record


def _sort(settings: LogSettings, queries: dict[str, Any], record: Row) -> Sorted | None:
    if record.keys() in ({"index"}, {"create"}):
        return None
    record, by_hits = _unwrapped(record), settings.ubi_exposures == "hits"
    attributes, client, request = record.get("event_attributes") or {}, record.get("client_id"), record.get("query_id")
    # A query's record has no session, so where those are the exposures, the client stands for it.
    session = None if by_hits else record.get("session_id") or attributes.get("session_id")
    own = {
        "session_id": session or client or request,
        "request_id": request,
        "user_id": record.get("user_id") or client if not by_hits else client,
        "ts": record.get("timestamp"),
    }
    shown = own | {
        "query": record.get("user_query") or queries.get(str(request)),
        "application": record.get("application"),
    }
    if "action_name" not in record:
        if "query_id" not in record and "user_query" not in record:
            return "events", "the record is neither a query nor an event"
        if not by_hits:
            return OTHER, "a query, which lends only its text to its impressions"
        hits = enumerate(next((record[key] for key in _HITS if record.get(key)), ()), settings.first_position)
        shown = (record.get("query_attributes") or {}) | shown
        rows = [shown | {"item_id": item, "position": position} for position, item in hits]
        return ("exposures", rows) if rows else (OTHER, "a query with no hit ids")
    item, action = (attributes.get("object") or {}).get("object_id"), record["action_name"]
    if str(action).lower() in (settings.exposure_types or ("impression",)):
        if by_hits:
            return OTHER, "an impression, where the queries' hit ids are the exposures"
        position = attributes.get("position")
        return "exposures", [
            shown | {"item_id": item, "position": position.get("ordinal") if isinstance(position, dict) else position}
        ]
    if item in (None, ""):
        return OTHER, "an event on no item, such as a search"
    return "events", [own | {"item_id": item, "event_type": action}]
