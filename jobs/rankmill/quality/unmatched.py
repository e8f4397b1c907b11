"""Says why events match no exposure, from a few of them and the exposures of their sessions and items."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns
from rankmill.times import HOUR, NEVER

COLUMNS = ("session_id", "item_id")


class Found(NamedTuple):
    """For each of the events."""

    sessions: np.ndarray  # whether its session is among the exposures
    items: np.ndarray
    shown_at: np.ndarray  # when its session was first shown its item
    example: dict[str, str]  # an exposure's ids


def strays(types: Sequence[str], known_by: int, most: int, events: pa.Table) -> pa.Table:
    """Some events of these types that match no exposure, from all through the period."""
    graded = columns.filled(pc.is_in(events["event_type"], pa.array(types)), False)
    rows = np.flatnonzero(graded & (columns.micros(events["credited_at"], NEVER) >= known_by))
    chosen = events.take(rows[:: len(rows) // most + 1])
    return pa.table({"ts": chosen["ts"], **{name: chosen[name].cast(pa.string()) for name in COLUMNS}})


def look_for(events: pa.Table, exposures: pa.Table) -> Found:
    known = [pc.is_in(events[name], columns.used_only(columns.text(exposures[name])).values) for name in COLUMNS]
    near = exposures.filter(pc.is_in(exposures["session_id"], columns.whole(events["session_id"])))
    times: dict[tuple[str, str], int] = {}
    for pair, time in zip(_pairs(near), columns.micros(near["ts"]), strict=True):
        times.setdefault(pair, time)
    example = exposures.select(COLUMNS).slice(0, 1).to_pylist()
    shown_at = np.array([times.get(pair, NEVER) for pair in _pairs(events)])
    return Found(columns.filled(known[0], False), columns.filled(known[1], False), shown_at, next(iter(example), {}))


def cause(events: pa.Table, found: Sequence[Found]) -> str:
    shown_at = np.min([part.shown_at for part in found], axis=0)
    if (shown := shown_at < NEVER).mean() > 0.5:
        hours = np.median((columns.micros(events["ts"]) - shown_at)[shown]) / HOUR
        side = "after" if hours > 0 else "before"
        return f"Their clock is off: they are stamped {abs(hours):.1f} hours {side} their exposures."
    example = next((part.example for part in found if part.example), {})
    for number, name in enumerate(COLUMNS):
        known = np.any([np.asarray(part[number]) for part in found], axis=0)
        if known.mean() < 0.5:
            stray = events[name][int(np.argmin(known))].as_py()
            return (
                f"Their {name}, such as {stray[:80]!r}, is in no exposure. Unless exposures were lost, the two logs "
                f"write it differently: an exposure has {example.get(name, '')[:80]!r}."
            )
    return "Their sessions and items are known, but those sessions were not shown those items."


def _pairs(rows: pa.Table) -> list[tuple[str, str]]:
    return list(zip(*(rows[name].to_pylist() for name in COLUMNS), strict=True))
