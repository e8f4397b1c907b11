"""From landed records to the rows of the clean tables."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, grouping, hashing, tables
from rankmill.config.logs import LabelSettings, ListSettings
from rankmill.logs import credit
from rankmill.logs.lists import assemble
from rankmill.logs.normalize import quarantine_rows
from rankmill.times import DAY


class Cleaned(NamedTuple):
    """Rows in order of their day. The hashes sum to a partition's digests."""

    rows: pa.Table
    days: np.ndarray
    fact_hashes: np.ndarray
    label_hashes: np.ndarray
    duplicate_days: np.ndarray  # the day of each row that was dropped


def reach(lists: ListSettings, labels: LabelSettings) -> tuple[int, int]:
    """How long before a day's start, and after its end, a record can lie and still change the day's clean rows."""
    return max(lists.max_span + lists.max_pause, labels.longest_window), lists.max_span + labels.longest_window


def clean_sessions(
    exposures: pa.Table, events: pa.Table, lists: ListSettings, labels: LabelSettings
) -> dict[str, Cleaned]:
    """The exposures, events and quarantine rows of whole sessions."""
    assembly = assemble(exposures, lists, labels.click_window)
    order, list_day = assembly.order, assembly.list_ts // DAY
    row_hash = columns.micros(exposures["row_hash"])

    distinct = credit.distinct_events(events)
    event_day = columns.micros(events["ts"]) // DAY
    by_time = np.flatnonzero(distinct)[np.argsort(columns.micros(events["ts"])[distinct])]
    events = events.take(by_time)
    credited = credit.credit(events, exposures, labels)
    # The row after the last stands for "no exposure".
    kept_as = np.full(len(exposures) + 1, -1)
    kept_as[order] = np.arange(len(order))
    graded = credit.label(events, kept_as[np.append(assembly.stands_for, -1)[credited]], len(order), labels)
    graded["closes_at"] = columns.timestamps(assembly.closes_at)
    list_ids = columns.to_arrow(assembly.list_ids)
    rows = exposures.drop_columns(list(tables.LANDING)).take(order)
    for name, values in {"list_id": list_ids, "list_ts": columns.timestamps(assembly.list_ts[order]), **graded}.items():
        rows = rows.append_column(name, values)

    rejected = np.flatnonzero(assembly.reasons.codes >= 0)
    rejected = rejected[np.argsort(list_day[rejected], kind="stable")]
    bad = exposures.take(rejected)
    reasons = columns.to_arrow(columns.take(assembly.reasons, rejected))
    repeated = (assembly.reasons.codes < 0) & (kept_as[:-1] < 0)
    return {
        "exposures": Cleaned(
            rows,
            list_day[order],
            hashing.combine(row_hash[order], hashing.hash_column(list_ids)),
            hashing.combine(row_hash[order], hashing.hash_rows(pa.table(graded))),
            list_day[repeated],
        ),
        "events": _unlabelled(
            credit.with_context(events.drop_columns(["source", "source_row", "bucket"]), exposures, credited),
            event_day[by_time],
            hashing.combine(columns.micros(events["row_hash"]), np.append(row_hash, 0)[credited]),
            event_day[~distinct],
        ),
        "quarantine": quarantined(
            quarantine_rows(
                "exposures",
                bad["source"],
                bad["source_row"],
                reasons,
                bad.drop_columns(list(tables.LANDING)),
                assembly.list_ts[rejected],
                tables.known_at(bad),
            ),
            list_day[rejected],
        ),
    }


def clean_entities(records: pa.Table, key: str) -> Cleaned:
    """A row per change, on the day it became known. Of rows with one id and time, the last one logged stands."""
    ids, file = columns.text(records[key]), columns.text(records["source"])
    ts, known = columns.micros(records["ts"]), tables.known_at(records)
    available = columns.micros(records["available_at"]) if "available_at" in records.schema.names else ts
    logged = file.spread(pc.rank(file.values).to_numpy(), 0), columns.micros(records["source_row"])
    order, _ = grouping.sort_within(ids.codes, len(ids.values), ts, known, available, *logged)
    last = np.roll(grouping.changes(ids.codes[order], ts[order], known[order]), -1)
    kept = order[last][np.argsort(known[order[last]], kind="stable")]
    rows = records.take(kept)
    return _unlabelled(
        rows, known[kept] // DAY, columns.micros(rows["row_hash"]).view(np.uint64), known[order[~last]] // DAY
    )


def quarantined(rows: pa.Table, days: np.ndarray) -> Cleaned:
    return _unlabelled(rows, days, hashing.hash_rows(rows), days[:0])


def _unlabelled(rows: pa.Table, days: np.ndarray, hashes: np.ndarray, duplicate_days: np.ndarray) -> Cleaned:
    rows = rows.drop_columns([name for name in tables.LANDING if name in rows.schema.names])
    return Cleaned(rows, days, hashes, np.zeros_like(hashes), duplicate_days)


def clean_schemas(landed: dict[str, pa.Schema], labels: LabelSettings) -> dict[str, pa.Schema]:
    """Each clean table's columns, given those of the logs."""
    exposures, events = landed["exposures"], landed["events"]
    lent = [field for field in credit.lent_columns(exposures, events) if field.name not in events.names]
    return landed | {
        "exposures": pa.schema([*exposures, *tables.list_columns(labels.top_grade).items()]),
        "events": pa.schema([*events, *lent, *tables.CREDIT.items()]),
        "quarantine": tables.QUARANTINE,
    }
