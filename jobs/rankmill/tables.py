"""The store's tables: their names, grain and fixed columns. Each also keeps any further column that is logged."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rankmill.columns import TIMESTAMP, Coded, filled, micros, text
from rankmill.config.logs import column_name as column_name
from rankmill.hashing import digest
from rankmill.times import NEVER

# Stamped into the store. Raise it, with a migration, when stored files change their meaning.
STORE_FORMAT = 1
SAMPLE_FORMAT = 1  # of the files in which the reranker logs features

_TEXT, _TIME = pa.string(), TIMESTAMP

# The log contract. A file must have the required columns, and a row must have values in them.
REQUIRED = {
    "exposures": {"session_id": _TEXT, "item_id": _TEXT, "position": pa.int32(), "ts": _TIME},
    "events": {"session_id": _TEXT, "item_id": _TEXT, "event_type": _TEXT, "ts": _TIME},
    "items": {"item_id": _TEXT},
    "users": {"user_id": _TEXT},
}
OPTIONAL = {
    "exposures": {
        "request_id": _TEXT,
        "query": _TEXT,
        "user_id": _TEXT,
        "device": _TEXT,
        "randomized": pa.bool_(),
        "shown": pa.bool_(),
        "upstream_score": pa.float64(),
        "upstream_version": _TEXT,
        "available_at": _TIME,
    },
    "events": {"request_id": _TEXT, "query": _TEXT, "user_id": _TEXT, "value": pa.float64(), "available_at": _TIME},
    "items": {"ts": _TIME, "available_at": _TIME},
    "users": {"ts": _TIME, "available_at": _TIME},
}
ENTITY_KEY = {"items": "item_id", "users": "user_id"}
# The `ts` of attributes that were logged without one.
CONSTANT_TS = 0

# Added to a log's rows when they are landed.
LANDING = {"source": _TEXT, "source_row": pa.int64(), "row_hash": pa.int64(), "bucket": pa.int32()}


def grade_column(grade: int) -> str:
    """When the row's first event of this grade became known. These give its label as of any time."""
    return f"grade_{grade}_at"


def list_columns(top_grade: int) -> dict[str, pa.DataType]:
    """Added to exposures, a row per item in a list, partitioned by the day of `list_ts`."""
    return {"list_id": _TEXT, "list_ts": _TIME, "closes_at": _TIME} | label_columns(top_grade)


def label_columns(top_grade: int) -> dict[str, pa.DataType]:
    grades = {grade_column(grade): _TIME for grade in range(1, top_grade + 1)}
    return {"label": pa.int8(), "order_value": pa.float64()} | grades


# Added to events, a row per event, partitioned by the day of `ts`. Null where the event matches no exposure.
CREDIT = {"credited_at": _TIME}

POSITION_BELOW = "position is below {}"  # a quarantine reason that the gates and `check` look for
# A row per unusable record, with the record as JSON. Its `ts` is its own, or else its neighbours'.
QUARANTINE = pa.schema(
    {"log": _TEXT, "file": _TEXT, "row": pa.int64(), "reason": _TEXT, "record": _TEXT}
    | {"ts": _TIME, "available_at": _TIME}
)

# Copied from exposures into each features table, which has a row per shown item.
CARRIED = ("list_id", "list_ts", "closes_at", "session_id", "item_id", "position", "ts")
# Copied too, under these names, which leave "query" or "device" free for a feature. Null where they are not logged.
CONTEXT = {"list_query": _TEXT, "list_segment": _TEXT, "list_upstream_version": _TEXT, "list_randomized": pa.bool_()}
CONTEXT |= {"list_upstream_score": pa.float64()}

# What the reranker logs beside the contract's columns and the request's own.
SERVED = {
    "pinned": pa.float64(),  # 1 where a rule placed the item, or it was past the cut, so that no model scored it
    "served_score": pa.float64(),
    "served_fallback": _TEXT,  # why the list is in upstream order
    "model_version": pa.float64(),
    "arm": _TEXT,
    "canary_version": pa.float64(),
    "canary_share": pa.float64(),
    "shadow_version": pa.float64(),
    "shadow_position": pa.float64(),
}

PARTITION = "day"
# Logged columns with these names are kept as `logged_<name>`.
RESERVED = frozenset({PARTITION, *LANDING, *CREDIT, *list_columns(30)})
NOT_FEATURE_NAMES = frozenset({PARTITION, *CARRIED, *CONTEXT, *list_columns(30), "propensity", "score"})


@dataclass(frozen=True)
class Part:
    """One Parquet file of a table. Its name carries the three digests, so they commit together with the data."""

    url: str
    day: int
    rows: int
    size: int
    stamp: str  # of everything it was built from: it is stale when that changes
    facts: int  # the sum of its rows' hashes, labels left out
    labels: int  # the same sum over the labels

    @staticmethod
    def content(parts: "list[Part]", *, labels: bool = False) -> str:
        """The same for the same rows, however they are spread over files."""
        return digest(sum(part.facts for part in parts) % 2**64, labels and sum(p.labels for p in parts) % 2**64)


def known_at(rows: pa.Table) -> np.ndarray:
    """When each record could first be used: once it has happened, and is available."""
    ts = micros(rows["ts"])
    return np.maximum(ts, micros(rows["available_at"])) if "available_at" in rows.schema.names else ts


def flag(rows: pa.Table, name: str, default: bool) -> np.ndarray:
    return filled(rows[name], default) if name in rows.schema.names else np.full(len(rows), default)


def is_pinned(rows: pa.Table) -> np.ndarray:
    """Such rows count as exposures and take credit, but are no part of the list that a model sees."""
    if "pinned" not in rows.schema.names or rows["pinned"].type != SERVED["pinned"]:
        return np.zeros(len(rows), np.bool_)
    return filled(rows["pinned"], 0) > 0


def optional_text(rows: pa.Table, name: str) -> Coded:
    return text(rows[name] if name in rows.schema.names else pa.nulls(len(rows), _TEXT))


def grade_times(rows: pa.Table) -> np.ndarray:
    """Row `g - 1` says when each exposure's label was first known to be `g` or more."""
    names = [name for grade in range(1, 31) if (name := grade_column(grade)) in rows.schema.names]
    return np.minimum.accumulate([micros(rows[name], NEVER) for name in reversed(names)])[::-1]


def labels_as_of(rows: pa.Table, time: int) -> np.ndarray:
    return (grade_times(rows) < time).sum(axis=0, dtype=np.int8)
