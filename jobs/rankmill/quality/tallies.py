"""Counts, by hour, what the measures of the logs' health are made from. Spark tasks run these; the counts add up."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from rankmill import columns, grouping, tables
from rankmill.config.logs import LabelSettings
from rankmill.quality.periods import Periods, with_days
from rankmill.times import DAY, HOUR, MINUTE, NEVER

Tally = dict[str, np.ndarray]

STEP = 5 * MINUTE  # gaps are measured in these
CONTEXT = ("query", "user_id", "device", "upstream_version")
EXPOSURE_COLUMNS = ("list_id", "session_id", "item_id", "position", "shown", "randomized", *CONTEXT)
EVENT_COLUMNS = ("session_id", "item_id", "event_type", "value", "credited_at")


def total(tallies: Iterable[Tally], periods: Periods) -> Tally:
    """What nothing counted is zero."""
    found: Tally = defaultdict(lambda: periods.count(np.empty(0, int)))
    for tally in tallies:
        for name, counts in tally.items():
            found[name] = found[name] + counts if name in found else counts
    return found


def _horizons(periods: Periods, times: np.ndarray, as_of: int, as_then: bool) -> np.ndarray | int:
    """With `as_then`, an earlier day is seen as it stood at its own end, since today's late records are missing too."""
    return as_of - (periods.end - 1 - times) // DAY * DAY if as_then else as_of


def tally_exposures(periods: Periods, versions: Sequence[str], as_of: int, as_then: bool, rows: pa.Table) -> Tally:
    """`versions` are the upstream versions that are not new."""
    horizon = _horizons(periods, columns.micros(rows["list_ts"]), as_of, as_then)
    keep = tables.flag(rows, "shown", True) & (tables.known_at(rows) < horizon)
    clicked = (tables.grade_times(rows)[0] < horizon)[keep]
    rows = rows if keep.all() else rows.filter(keep)
    if not len(rows):
        return {}
    offsets = grouping.run_offsets(columns.from_arrow(rows["list_id"]).codes)
    sizes, lists = np.diff(offsets), rows.take(offsets[:-1])
    times = columns.micros(lists["list_ts"])
    hours, owners = periods.hour_of(times), grouping.owners_of(sizes)
    clicks = np.flatnonzero(clicked)
    clicked_list = owners[clicks]
    items = columns.text(rows["item_id"])
    pairs = np.sort(owners * len(items.values) + items.codes)
    version = tables.optional_text(lists, "upstream_version")

    found = {
        "lists": periods.count(hours),
        "rows": periods.count(hours, sizes),
        "clicks": periods.count(hours[clicked_list]),
        "low_clicks": periods.count(hours[clicked_list], 2 * (clicks - offsets[clicked_list]) >= sizes[clicked_list]),
        "gapped": periods.count(hours, columns.filled(rows["position"], 0)[offsets[1:] - 1] != sizes),
        "repeating": periods.count(hours[np.unique(pairs[1:][pairs[1:] == pairs[:-1]] // len(items.values))]),
        "shuffled": periods.count(hours, tables.flag(lists, "randomized", False)),
        "busiest": np.maximum(*(_busiest(periods, hours, lists, name) for name in ("user_id", "session_id"))),
        "arrivals": np.bincount((periods.end - 1 - times) // STEP, None, periods.days * DAY // STEP).reshape(
            periods.days, 24 * HOUR // STEP
        ),
    }
    for name in CONTEXT:
        found[f"null {name}"] = periods.count(hours, tables.optional_text(lists, name).codes < 0)
    new = [(code, name) for code, name in enumerate(version.values.to_pylist()) if versions and name not in versions]
    found["new_versions"] = periods.count(hours, np.isin(version.codes, [code for code, _ in new]))
    return found | {f"version {name}": periods.count(hours, version.codes == code) for code, name in new[:5]}


def _busiest(periods: Periods, hours: np.ndarray, lists: pa.Table, name: str) -> np.ndarray:
    """The most lists that one user or session had in each hour."""
    codes = tables.optional_text(lists, name).codes
    width = int(codes.max()) + 2
    keys, counts = np.unique((hours * width + codes)[codes >= 0], return_counts=True)
    most = np.zeros(periods.days * 24)
    np.maximum.at(most, keys // width, counts)
    return with_days(most.reshape(periods.days, 24))


def tally_events(periods: Periods, labels: LabelSettings, as_of: int, as_then: bool, rows: pa.Table) -> Tally:
    horizon = _horizons(periods, columns.micros(rows["ts"]), as_of, as_then)
    keep = tables.known_at(rows) < horizon
    matched = (columns.micros(rows["credited_at"], NEVER) < horizon)[keep]
    rows = rows.filter(keep)
    hours, kinds = periods.hour_of(columns.micros(rows["ts"])), columns.text(rows["event_type"])
    names = kinds.values.to_pylist()
    grades = kinds.spread(np.array([labels.events[n].grade if n in labels.events else -1 for n in names], int), -1)
    is_click = grades == min(rule.grade for rule in labels.events.values() if rule.grade)
    ids = (columns.text(rows[name]).codes[is_click] for name in ("session_id", "item_id"))
    _, distinct = grouping.dense_ids(*ids, kinds.codes[is_click], hours[is_click])
    found = {
        "events": periods.count(hours),
        "unknown_events": periods.count(hours, grades < 0),
        "graded_events": periods.count(hours, grades > 0),
        "unmatched": periods.count(hours, (grades > 0) & ~matched),
        "click_events": periods.count(hours, is_click),
        "unmatched_clicks": periods.count(hours, is_click & ~matched),
        "repeated_clicks": periods.count(hours, is_click) - periods.count(hours[is_click][distinct]),
    }
    values = np.abs(columns.filled(rows["value"], 0.0)) if "value" in rows.schema.names else np.zeros(len(rows))
    for code, name in enumerate(names):
        if name in labels.events:
            own = (kinds.codes == code) & matched
            valued = own & (values > 0)
            found[f"events {name}"], found[f"valued {name}"] = periods.count(hours[own]), periods.count(hours[valued])
            logs = np.log(values[valued])
            found[f"log {name}"] = periods.count(hours[valued], logs)
            found[f"square {name}"] = periods.count(hours[valued], logs**2)
    return found


def tally_quarantine(periods: Periods, rows: pa.Table) -> Tally:
    hours, logs, reasons = periods.hour_of(columns.micros(rows["ts"])), rows["log"], columns.text(rows["reason"])
    found = {}
    for code, log in enumerate((logs := columns.text(logs)).values.to_pylist()):
        found[f"quarantined {log}"] = periods.count(hours, logs.codes == code)
        for number, reason in enumerate(reasons.values.to_pylist()):
            found[f"reason {log}: {reason}"] = periods.count(hours, (logs.codes == code) & (reasons.codes == number))
    return found


def named(tally: Tally, prefix: str) -> Tally:
    return {name.removeprefix(prefix): counts for name, counts in sorted(tally.items()) if name.startswith(prefix)}
