"""The measures that the `log_health` suite is run on: a row for each hour and day."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rankmill.config.settings import Settings
from rankmill.quality.gates import Summary
from rankmill.quality.history import Compared, History, least_share
from rankmill.quality.periods import WHOLE_DAY, Periods
from rankmill.quality.tallies import CONTEXT, Tally, named
from rankmill.quality.volume import Gap, Volume
from rankmill.tables import POSITION_BELOW
from rankmill.times import format_time

Place = tuple[int, int]  # in a grid of periods


class Measure(NamedTuple):
    values: np.ndarray
    evidence: Callable[[Place], str] = lambda place: ""


def log_health(
    periods: Periods, history: History, then: Tally, now: Tally, judged: np.ndarray, settings: Settings, timed: bool
) -> Summary:
    """The last day is judged on the tally `then`, in which each day stands as at its own end; the others on `now`.

    `judged` marks the periods that get a row. A run that is not `timed` ends with the logs, so they cannot be stale.
    """
    with np.errstate(all="ignore"):  # 0 / 0 is how a measure comes to be unknown
        latest = _comparisons(history, then, settings)
        earlier = _comparisons(history, now, settings) if periods.daily else latest
        own = _volume(periods, history, then, judged, settings.logs.timezone, timed) | _quarantine(periods, now, judged)
    fresh = periods.starts >= periods.fresh_from
    at = periods.listed(judged & (fresh | (now["lists"] > 0)))
    values = {name: np.where(at[0] == 0, latest[name].values[at], earlier[name].values[at]) for name in latest}
    # An earlier hour that only lacks some records has nothing wrong with those that it has.
    values |= {name: np.where(fresh, measure.values, np.nan)[at] for name, measure in own.items()}

    def evidence(name: str, row: int) -> str:
        place = int(at[0][row]), int(at[1][row])
        measure = (own | (earlier if place[0] else latest)).get(name)
        return measure.evidence(place) if measure else ""

    arrays = {name: pa.array(found, from_pandas=True) for name, found in (periods.describe(at) | values).items()}
    return Summary(pa.table(arrays), evidence)


def _comparisons(history: History, tally: Tally, settings: Settings) -> dict[str, Measure]:
    lists, clicks, events = tally["lists"], tally["clicks"], tally["click_events"]

    def rise(name: str, tries: np.ndarray, what: str) -> Measure:
        return _said(history.rise(tally[name], tries), f"{{:.0%}} {what}, where {{:.0%}} is usual")

    graded = tally["graded_events"] - tally["unmatched"]
    kinds = {kind: history.change(tally[f"events {kind}"], graded) for kind in settings.labels.events}
    for found in kinds.values():  # in a surge, the events that follow a click are still to come
        found.measure[graded > 2 * np.fmax.reduce(history.past(graded), axis=1)] = np.nan
    values = {kind: history.scale(*(tally[f"{part} {kind}"] for part in ("log", "square", "valued"))) for kind in kinds}
    nulls = {name: history.rise(tally[f"null {name}"], lists) for name in CONTEXT}
    at_zero, versions = tally[f"reason exposures: {POSITION_BELOW.format(1)}"], named(tally, "version ")
    return {
        "position_zero_share": _share(at_zero, lists, "rows with a position below 1 to {:,.0f} lists"),
        "new_upstream_lists": Measure(
            tally["new_versions"], lambda place: "version " + ", ".join(v for v, n in versions.items() if n[place])
        ),
        "unmatched_click_share": _share(tally["unmatched_clicks"], events, "of {:,.0f} clicks match nothing"),
        "unmatched_event_rise": rise("unmatched", tally["graded_events"], "of events match nothing"),
        "unknown_event_rise": rise("unknown_events", tally["events"], "of events are of such types"),
        "repeated_click_rise": rise("repeated_clicks", events, "of clicks are repeats"),
        "busiest_visitor_rise": rise("busiest", lists, "of lists are one visitor's"),
        "null_rise": _worst(nulls, 1, "{} is null in {:.0%} of lists, where {:.0%} is usual"),
        "gapped_list_rise": rise("gapped", lists, "of lists skip a position"),
        "repeated_item_rise": rise("repeating", lists, "of lists repeat an item"),
        "shuffled_rise": rise("shuffled", lists, "of lists are marked so"),
        "lower_half_click_rise": rise("low_clicks", clicks, "of clicks are in the lower half"),
        "lower_half_click_share": _share(tally["low_clicks"], clicks, "of {:,.0f} clicks are in the lower half"),
        "list_length_change": _said(history.change(tally["rows"], lists), "{:.1f} rows a list, where {:.1f} is usual"),
        "click_rate_change": _said(history.change(clicks, lists), "{:.3f} clicks a list, where {:.3f} is usual"),
        "event_rate_change": _worst(kinds, -1, "{} is {:.1%} of graded events, where {:.1%} is usual"),
        "value_scale_change": _worst(values, 1, "the typical value of {} is {:,.4g}, where {:,.4g} is usual"),
    }


def _said(found: Compared, sentence: str) -> Measure:
    return Measure(found.measure, lambda place: sentence.format(found.seen[place], found.usual[place]))


def _share(hits: np.ndarray, tries: np.ndarray, sentence: str) -> Measure:
    return Measure(least_share(hits, tries), lambda place: f"{hits[place]:,.0f} {sentence.format(tries[place])}")


def _worst(found: Mapping[str, Compared], sign: int, sentence: str) -> Measure:
    def evidence(place: Place) -> str:
        name = max(found, key=lambda name: np.nan_to_num(sign * found[name].measure[place], nan=-np.inf))
        return sentence.format(name, found[name].seen[place], found[name].usual[place])

    return Measure(sign * np.fmax.reduce([sign * compared.measure for compared in found.values()]), evidence)


def _volume(
    periods: Periods, history: History, tally: Tally, judged: np.ndarray, zone: str, timed: bool
) -> dict[str, Measure]:
    lists = tally["lists"]
    volume = Volume(periods, history, lists, judged[0], zone)
    gaps = volume.gaps(tally["arrivals"])

    def longest(chosen: list[Gap] | None) -> Measure:
        """On the row of the run's own period."""
        gap = max(chosen or [], key=lambda gap: gap.minutes, default=Gap(0, 0, 0, 0))
        between = f"no list from {format_time(gap.start)[:16]}Z to {format_time(gap.end)[:16]}Z"
        minutes = _own_period(periods, np.nan if chosen is None else gap.minutes)
        return Measure(minutes, lambda place: f"{between}, when at least {gap.lists:,.0f} were due")

    def evidence(place: Place) -> str:
        seen, low, high = (figures[place[1]] for figures in (volume.seen, volume.low, volume.high))
        return f"{seen:,.0f} lists, where {low:,.0f} to {high:,.0f} are usual"

    return {
        "stale_minutes": longest(gaps and [gap for gap in gaps if gap.end == periods.end] if timed else None),
        "missing_minutes": longest(gaps and [gap for gap in gaps if periods.fresh_from < gap.end < periods.end]),
        "volume_change": Measure(np.broadcast_to(volume.change(), lists.shape), evidence),
        "lists": Measure(lists),
        "events": Measure(tally["events"]),
        "rows_per_list": Measure(tally["rows"] / lists),
        "clicks_per_list": Measure(tally["clicks"] / lists),
    }


def _quarantine(periods: Periods, tally: Tally, judged: np.ndarray) -> dict[str, Measure]:
    """A record with no usable time is filed beside its neighbours, so only long periods' shares mean much."""

    def share(chosen: np.ndarray) -> Measure:
        kept = np.array([tally[name][chosen].sum() for name in ("rows", "events")])
        lost = np.array([tally[f"quarantined {log}"][chosen].sum() for log in ("exposures", "events")])
        reasons = sorted(((-n[chosen].sum(), why) for why, n in named(tally, "reason ").items() if n[chosen].any()))
        causes = "; ".join(f"{-count:,.0f} {why}" for count, why in reasons[:3])
        return Measure(_own_period(periods, np.fmax.reduce(least_share(lost, kept + lost))), lambda place: causes)

    hours = judged & (np.arange(25) < WHOLE_DAY)
    return {
        "quarantined_share": share(hours & (periods.starts >= periods.fresh_from)),
        "window_quarantined_share": share(hours & periods.daily),
    }


def _own_period(periods: Periods, value: float) -> np.ndarray:
    grid = np.full((periods.days, 25), np.nan)
    grid[0, WHOLE_DAY if periods.daily else 0] = value
    return grid
