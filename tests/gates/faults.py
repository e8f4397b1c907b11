"""Faults that real logging pipelines have had, each as a change to the newest hour's or day's records."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

HOURS = pd.Timedelta(hours=1)


@dataclass
class Logs:
    """The newest records. `catalogue` has the items as first logged."""

    exposures: pd.DataFrame
    events: pd.DataFrame
    items: pd.DataFrame
    catalogue: pd.DataFrame
    start: pd.Timestamp
    end: pd.Timestamp

    def per_list(self, column):
        return self.exposures.groupby(["session_id", "query"])[column]

    def clicked(self):
        clicks = pd.MultiIndex.from_frame(self.events[["session_id", "item_id"]])
        return pd.MultiIndex.from_frame(self.exposures[["session_id", "item_id"]]).isin(clicks)

    def keep_sessions(self, sessions):
        self.exposures = self.exposures[self.exposures.session_id.isin(sessions)]
        self.events = self.events[self.events.session_id.isin(sessions)]

    def reload_items(self, **changes):
        early = self.start - pd.Timedelta(seconds=1)
        self.items = pd.concat([self.catalogue.assign(ts=early, available_at=early), self.items]).assign(**changes)

    def copies(self, count):
        """Every list again, under new sessions."""
        return pd.concat(self.exposures.assign(session_id=self.exposures.session_id + f"-{n}") for n in range(count))


@dataclass(frozen=True)
class Fault:
    name: str
    kind: str  # the run that meets it
    result: str  # "repaired", "quarantined" or "blocked"
    says: tuple[str, ...]
    inject: Callable[[Logs], None]


FAULTS = []


def fault(kind, result, *says):
    def add(inject):
        FAULTS.append(Fault(inject.__name__.replace("_", " "), kind, result, says, inject))

    return add


@fault("hourly", "blocked", "click rate has fallen", "clicks are lost")
def clicks_lost(logs):
    logs.events = logs.events.iloc[:0]


@fault("daily", "blocked", "click rate has fallen")
def half_the_clicks_lost(logs):
    logs.events = logs.events[logs.events.session_id.isin(logs.events.session_id.unique()[::2])]


@fault("hourly", "blocked", "Clicks are being logged twice")
def clicks_doubled_a_moment_apart(logs):
    logs.events = pd.concat([logs.events, logs.events.assign(ts=logs.events.ts + pd.Timedelta(milliseconds=40))])


@fault("hourly", "repaired")
def every_record_delivered_twice(logs):
    logs.exposures, logs.events = pd.concat([logs.exposures] * 2), pd.concat([logs.events] * 2)


@fault("hourly", "repaired")
def rows_out_of_order(logs):
    logs.exposures, logs.events = (rows.sample(frac=1, random_state=0) for rows in (logs.exposures, logs.events))


@fault("hourly", "repaired")
def times_as_epoch_milliseconds_and_positions_as_text(logs):
    millis = (logs.exposures.ts - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(milliseconds=1)
    logs.exposures = logs.exposures.assign(ts=millis, position=logs.exposures.position.astype(str))


@fault("hourly", "repaired")
def names_and_event_types_in_capitals(logs):
    logs.events = logs.events.assign(event_type=logs.events.event_type.str.upper()).rename(columns=str.upper)


@fault("hourly", "quarantined", "item_id is missing")
def a_few_rows_without_an_item(logs):
    logs.exposures.loc[::200, "item_id"] = None


@fault("hourly", "quarantined", "ts is not a time")
def a_few_unreadable_times(logs):
    logs.events["ts"] = logs.events.ts.astype(str)
    logs.events.loc[::100, "ts"] = "yesterday"


@fault("hourly", "blocked", "Too many records are unusable", "session_id is missing")
def a_third_of_the_events_without_a_session(logs):
    logs.events.loc[::3, "session_id"] = None


@fault("daily", "blocked", "match no exposure", "8.0 hours after")
def event_times_8_hours_ahead(logs):
    logs.events[["ts", "available_at"]] += 8 * HOURS


@fault("daily", "blocked", "match no exposure", "8.0 hours before")
def event_times_8_hours_behind(logs):
    logs.events["ts"] -= 8 * HOURS


@fault("daily", "blocked", "logs stop early", "wrong clock")
def all_times_8_hours_behind(logs):
    logs.exposures["ts"] -= 8 * HOURS
    logs.events[["ts", "available_at"]] -= 8 * HOURS


@fault("hourly", "blocked", "clicks are lost, late")
def events_arrive_hours_late(logs):
    logs.events["available_at"] += 3 * HOURS


@fault("hourly", "blocked", "Positions seem to count from 0")
def positions_from_0(logs):
    logs.exposures["position"] -= 1


@fault("hourly", "blocked", "positions are reversed")
def positions_reversed(logs):
    logs.exposures["position"] = logs.per_list("position").transform("max") + 1 - logs.exposures.position


@fault("daily", "blocked", "reversed or scrambled")
def positions_follow_the_item_id(logs):
    logs.exposures["position"] = logs.per_list("item_id").rank(method="first").astype("int32")


@fault("daily", "blocked", "two items at one position")
def every_position_is_1(logs):
    logs.exposures["position"] = 1


@fault("hourly", "blocked", "Lists have changed length")
def lists_cut_to_the_top_5(logs):
    logs.exposures = logs.exposures[logs.exposures.position <= 5]


@fault("hourly", "blocked", "Lists have lost rows")
def a_fifth_of_the_rows_dropped(logs):
    logs.exposures = logs.exposures.sample(frac=0.8, random_state=0)


@fault("hourly", "blocked", "same item more than once")
def a_join_repeats_each_item(logs):
    twice = pd.concat([logs.exposures.assign(position=2 * logs.exposures.position - n) for n in (0, 1)])
    logs.exposures = twice[twice.position <= 20]


@fault("hourly", "blocked", "Part of the logs is missing", "were due")
def half_an_hour_missing(logs):
    minutes = (logs.exposures.ts - logs.start) / pd.Timedelta(minutes=1)
    logs.exposures = logs.exposures[(minutes < 12) | (minutes >= 42)]


@fault("daily", "blocked", "Part of the logs is missing", "no list from")
def three_hours_missing(logs):
    logs.exposures = logs.exposures[~logs.exposures.ts.dt.hour.between(18, 20)]


@fault("daily", "blocked", "logs stop early")
def the_export_stops_early(logs):
    logs.exposures = logs.exposures[logs.exposures.ts < logs.end - 2 * HOURS]


@fault("daily", "blocked", "far fewer lists")
def one_of_four_servers_logs(logs):
    logs.keep_sessions(logs.exposures.session_id.unique()[::4])


@fault("hourly", "blocked", "match no exposure", "Their item_id, such as 'SKU-i")
def item_ids_reformatted_in_events(logs):
    logs.events["item_id"] = "SKU-" + logs.events.item_id


@fault("hourly", "blocked", "match no exposure", "Their session_id")
def session_ids_reformatted_in_exposures(logs):
    logs.exposures["session_id"] = logs.exposures.session_id.str.upper()


@fault("hourly", "blocked", "gone null", "the ids that join it", "price")
def item_ids_reformatted_in_both_logs(logs):
    for rows in (logs.exposures, logs.events):
        rows["item_id"] = "SKU-" + rows.item_id


@fault("hourly", "blocked", "One user or session floods")
def one_bot_floods_the_logs(logs):
    logs.exposures = pd.concat([logs.exposures, logs.copies(1).assign(user_id="crawler")])


@fault("hourly", "blocked", "bots fill the logs")
def a_flood_of_anonymous_bots(logs):
    logs.exposures = pd.concat([logs.exposures, logs.copies(4).assign(user_id=None)])


@fault("hourly", "blocked", "click rate has jumped")
def impressions_logged_as_clicks(logs):
    seen = logs.exposures.loc[logs.exposures.position <= 6, ["session_id", "item_id", "ts"]]
    logs.events = pd.concat([logs.events, seen.assign(event_type="click", available_at=seen.ts)])


@fault("hourly", "blocked", "One type of event has dried up", "click is 0.0%")
def clicks_renamed(logs):
    logs.events["event_type"] = logs.events.event_type.replace("click", "tap")


@fault("daily", "blocked", "One type of event has dried up", "order is 0.0%")
def orders_lost(logs):
    logs.events = logs.events[logs.events.event_type != "order"]


@fault("hourly", "blocked", "unit of an event's value", "dwell")
def dwell_in_milliseconds(logs):
    logs.events.loc[logs.events.event_type == "dwell", "value"] *= 1000


@fault("hourly", "blocked", "stopped being logged", "query is null")
def the_query_column_dropped(logs):
    logs.exposures = logs.exposures.drop(columns="query")


@fault("hourly", "blocked", "marked as randomized")
def every_list_marked_as_shuffled(logs):
    logs.exposures["randomized"] = True


@fault("hourly", "blocked", "text_score is not a number")
def a_number_column_turns_to_text(logs):
    logs.exposures["text_score"] = "high"


@fault("hourly", "blocked", "upstream ranker has a new version", "v2")
def a_new_upstream_version(logs):
    logs.exposures["upstream_version"] = "v2"


@fault("hourly", "blocked", "unit or meaning changed", "price in")
def prices_in_cents(logs):
    logs.reload_items(price=lambda items: items.price * 100)


@fault("hourly", "blocked", "unit or meaning changed", "category in")
def categories_renamed(logs):
    logs.reload_items(category=lambda items: items.category.str.upper())


@fault("hourly", "blocked", "gone null", "text_score in")
def a_score_turns_to_NaN(logs):
    logs.exposures["text_score"] = np.nan


@fault("hourly", "blocked", "gone constant", "text_score in")
def a_score_stuck_at_its_default(logs):
    logs.exposures["text_score"] = 8.0


@fault("daily", "blocked", "too well to have been known in time", "text_score in")
def an_outcome_logged_as_a_feature(logs):
    logs.exposures["text_score"] += 20 * logs.clicked()
