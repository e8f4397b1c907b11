import json
from itertools import groupby

from rankmill.times import HOUR, MINUTE, SECOND
from support.projects import Sandbox, at, event, shown

T = at("10:00")


def lists(sandbox):
    rows = sandbox.rows("exposures")
    found = ["".join(row["item_id"] for row in group) for _, group in groupby(rows, lambda row: row["list_id"])]
    assert len(found) == len({row["list_id"] for row in rows})
    return found


def labels(sandbox):
    return [row["label"] for row in sandbox.rows("exposures")]


def test_pages_join_in_display_order_across_midnight_and_files(tmp_path):
    sandbox = Sandbox(tmp_path, exposures=shown("s", "CD", at("00:01", 2), first=3, query="q")[::-1])
    assert lists(sandbox) == ["CD"]
    sandbox.add(exposures=shown("s", "AB", at("23:59"), query="q") + shown("s", "XY", at("00:00", 2), query="other"))
    assert lists(sandbox) == ["ABCD", "XY"]
    assert {row["list_ts"] for row in sandbox.rows("exposures")[:4]} == {at("23:59")}


def test_a_request_id_is_a_list_of_its_own(tmp_path):
    rows = shown("s", "AB", T, query="q", request_id="1") + shown("s", "CD", T, first=3, query="q", request_id="2")
    assert sorted(lists(Sandbox(tmp_path, exposures=rows))) == ["AB", "CD"]


def test_the_same_query_starts_a_new_list_when_reranked_or_after_a_long_pause(tmp_path):
    rows = shown("s", "AB", T) + shown("s", "BA", T + MINUTE) + shown("s", "C", T + 7 * HOUR, first=3)
    assert lists(Sandbox(tmp_path, exposures=rows)) == ["AB", "BA", "C"]


def test_a_page_shown_again_is_one_list_and_its_clicks_count(tmp_path):
    rows = shown("s", "AB", T) * 2 + shown("s", "AB", T + HOUR)
    sandbox = Sandbox(tmp_path, exposures=rows, events=[event("s", "B", T + HOUR + MINUTE)] * 3)
    assert (lists(sandbox), labels(sandbox)) == (["AB"], [0, 1])
    assert len(sandbox.rows("events")) == 1
    assert sandbox.rows("exposures")[0]["closes_at"] == T + HOUR + 30 * MINUTE


def test_a_candidate_that_a_later_page_shows_comes_once(tmp_path):
    candidates = [row | {"position": None} for row in shown("s", "BCC", T, shown=False)]
    rows = shown("s", "A", T, shown=True) + candidates + shown("s", "B", T + SECOND, first=2, shown=True)
    found = Sandbox(tmp_path, exposures=rows).rows("exposures")
    assert [(row["item_id"], row["shown"]) for row in found] == [("A", True), ("B", True), ("C", False)]


def test_grades_follow_the_best_event_within_its_window(tmp_path):
    events = [
        event("s", "A", T + 30 * MINUTE),
        event("s", "B", T + 30 * MINUTE + 1),
        event("s", "C", T - 1),
        event("s", "D", T + MINUTE, "dwell", value=29.0),
        event("s", "E", T + MINUTE, "dwell", value=30.0),
        event("s", "F", T + MINUTE, " Cart"),
        event("s", "G", T + MINUTE),
        event("s", "G", T + 24 * HOUR, "order", value=19.5),
        event("s", "H", T + 24 * HOUR + 1, "order"),
        event("another", "I", T + MINUTE),
        event("s", "J", T + MINUTE, "wishlist"),
    ]
    sandbox = Sandbox(tmp_path, exposures=shown("s", "ABCDEFGHIJ", T), events=events)
    assert labels(sandbox) == [1, 0, 0, 0, 2, 2, 3, 0, 0, 0]
    assert [row["order_value"] for row in sandbox.rows("exposures")][5:7] == [None, 19.5]
    sandbox.overrides = ["labels.events.click.window=1h", "labels.events.wishlist.grade=2"]
    assert labels(sandbox) == [1, 1, 0, 0, 2, 2, 3, 0, 0, 2]


def test_an_event_credits_the_latest_exposure_unless_it_names_its_request(tmp_path):
    rows = shown("s", "AB", T, query="old", request_id="1") + shown("s", "AB", T + MINUTE, query="new", request_id="2")
    events = [event("s", "A", T + 2 * MINUTE), event("s", "B", T + 3 * MINUTE, request_id="1")]
    sandbox = Sandbox(tmp_path, exposures=rows, events=events)
    assert labels(sandbox) == [0, 1, 1, 0]
    assert [row["query"] for row in sandbox.rows("events")] == ["new", "old"]


def test_unusable_rows_are_quarantined_with_their_place_and_reason(tmp_path):
    good = shown("s", "AB", T)
    bad = [good[0] | {"item_id": " "}, good[0] | {"position": 0}, good[0] | {"ts": None}]
    clashing = shown("clash", "A", T) + shown("clash", "B", T)
    endless = [row for hour in range(0, 30, 5) for row in shown("kiosk", "Z", T + hour * HOUR, first=hour + 1)]
    sandbox = Sandbox(tmp_path, "lists.max_rows=5")
    sandbox.add("day", exposures=good + bad + clashing + endless + shown("long", "ABCDEF", T))
    assert sorted(lists(sandbox)) == ["AB", "ZZZZZ"]
    quarantined = sorted(sandbox.rows("quarantine"), key=lambda row: row["row"])
    assert [(row["row"], row["reason"][:22]) for row in quarantined[:7]] == [
        (3, "item_id is missing"),
        (4, "position is below 1"),
        (5, "ts is missing"),
        (6, "its list has two items"),
        (7, "its list has two items"),
        (13, "its list went on for 1"),
        (14, "its list has more than"),
    ]
    assert len(quarantined) == 12
    assert quarantined[1]["file"] == "logs/exposures/day.parquet"
    assert json.loads(quarantined[1]["record"])["position"] == 0
