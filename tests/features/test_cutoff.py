import numpy as np
import pyarrow as pa
import pytest

from rankmill import columns, hashing
from rankmill import features as f
from rankmill.errors import ConfigError
from rankmill.features.engine.keys import key_rows, match
from support.projects import Sandbox, at, event, shown

clicks = f.events("click")


def test_a_click_at_exactly_the_cutoff_does_not_count(tmp_path):
    times = [at("08:00") - 1, at("08:00"), at("09:00") - 1, at("09:00"), at("10:00"), at("10:10")]
    events = [event(f"e{n}", "A", ts) for n, ts in enumerate(times)]
    sandbox = Sandbox(tmp_path, exposures=shown("s", "AB", at("10:10")), events=events)
    assert sandbox.values(f.count(clicks, by="item_id", window="1h")) == [2, 0]  # cutoff 09:00
    assert sandbox.values(f.count(clicks, by="item_id", window="1h", delay="0s")) == [1, 0]  # cutoff 10:00
    assert sandbox.values(f.count(clicks, by="item_id", window="10m", refresh="live")) == [1, 0]


def test_a_price_is_not_seen_before_it_is_available(tmp_path):
    items = [
        {"item_id": "A", "ts": at("07:00"), "price": 10.0},
        {"item_id": "A", "ts": at("09:00"), "available_at": at("11:00"), "price": 20.0},
        {"item_id": "A", "ts": at("08:00"), "available_at": at("11:30"), "price": 15.0},
        {"item_id": "A", "ts": at("13:00"), "price": None},
    ]
    exposures = [row for hour in ("06", "10", "11", "12", "14") for row in shown(hour, "A", at(f"{hour}:00"))]
    assert Sandbox(tmp_path, exposures=exposures, items=items).values(f.item("price")) == [None, 10, 10, 20, None]


def test_attributes_without_a_time_are_constant(tmp_path):
    sandbox = Sandbox(tmp_path, exposures=shown("s", "AB", at("10:00")), items=[{"item_id": "A", "Unit Price": 3}])
    assert sandbox.values(f.item("unit price", refresh="1d")) == [3, None]


def test_an_event_lends_no_key_before_its_exposure_is_available(tmp_path):
    late = shown("early", "A", at("08:00"), query="q", available_at=at("11:00"))
    probes = shown("before", "A", at("10:00"), query="q") + shown("after", "A", at("12:00"), query="q")
    sandbox = Sandbox(tmp_path, exposures=late + probes, events=[event("early", "A", at("08:01"))])
    assert sandbox.values(f.count(clicks, by="query", window="1d", refresh="live")) == [0, 0, 1]
    assert sandbox.values(f.count(clicks, by="item_id", window="1d", refresh="live")) == [0, 1, 1]


def test_keys_that_would_run_together_stay_apart(tmp_path):
    history = shown("old", ["bc"], at("01:00"), query="a", seller=2**53)
    rows = shown("s1", ["c"], at("05:00"), query="ab", seller=2**53 + 1) + shown("s2", ["bc"], at("06:00"), query="a")
    sandbox = Sandbox(tmp_path, exposures=history + rows)
    assert sandbox.values(f.count(f.exposures(), by=("query", "item_id"), window="1d")) == [0, 0, 1]
    assert sandbox.values(f.count(f.exposures(), by="seller", window="1d")) == [0, 0, 0]


def test_keys_with_equal_hashes_never_match(monkeypatch):
    true_hash = hashing.hash_bytes
    monkeypatch.setattr(hashing, "hash_bytes", lambda *names: true_hash(*names) % np.uint64(3))
    asked, stored = (
        key_rows([columns.text(pa.array(map(str, numbers)))], np.arange(len(numbers))).keys
        for numbers in (range(0, 200, 2), range(0, 200, 3))
    )
    pairs = match(asked, stored)
    assert asked.names.take(pairs[:, 0]).equals(stored.names.take(pairs[:, 1]))
    assert sorted(map(int, asked.names.take(pairs[:, 0]).to_pylist())) == list(range(0, 200, 6))


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: f.logged("position"), "display order or an outcome"),
        (lambda: f.list_zscore("Label"), "display order or an outcome"),
        (lambda: f.count(clicks, by="position", window="1h"), "display order or an outcome"),
        (lambda: f.count(clicks, by="item_id", window="1 fortnight"), "is not a duration"),
        (lambda: f.count(clicks, by="item_id", window="0h"), "longer than"),
        (lambda: f.count("click", by="item_id", window="1h"), "expected f.exposures"),
        (lambda: max(f.item("a"), f.item("b")), "a value per row"),
    ],
)
def test_a_wrong_definition_is_refused_where_it_is_written(define, message):
    with pytest.raises((ValueError, TypeError), match=message):
        define()


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        (f.item("prize"), "feature x: the items log has no values in a column prize; it has brand, item_id"),
        (f.list_zscore(f.item("brand")), "feature x: it needs numbers, and is given text"),
        (f.item("tags"), "feature x: it holds a list"),
        (f.count(clicks, by="country", window="1h"), "feature x: the exposures log has no values in a column country"),
    ],
)
def test_a_definition_that_does_not_fit_the_logs_is_named(tmp_path, feature, message):
    items = [{"item_id": "A", "brand": "acme", "tags": ["new"]}]
    with pytest.raises(ConfigError, match=message):
        Sandbox(tmp_path, exposures=shown("s", "A", at("10:00")), items=items).values(feature)
