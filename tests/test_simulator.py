from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rankmill.simulator import DEVICES, Shop, examination, simulate
from rankmill.simulator.traffic import traffic
from rankmill.simulator.world import World
from rankmill.times import DAY, HOUR

SHOP = Shop(seed=3, lists_per_day=2_000, items=600, queries=60, users=500)
FOLDERS = ("logs/exposures", "logs/events", "logs/items", "logs/users", "truth/relevance")


def run(folder, shop, *hours):
    for start, end in pairwise(hours):
        simulate(shop, folder / "logs", folder / "truth", shop.opens + start * HOUR, shop.opens + end * HOUR)
    return folder


def read(folder, name):
    frame = pq.read_table(folder / name).to_pandas()
    return frame.sort_values([column for column in frame if column != "tags"], ignore_index=True)


def rows(shop, days, *names):
    batches = list(traffic(World(shop), shop.opens, shop.opens + days * DAY))

    def per_row(lists, name):
        return getattr(lists, name)[lists.owner] if name in ("device", "query", "randomized") else getattr(lists, name)

    return pd.DataFrame({name: np.concatenate([per_row(lists, name) for lists in batches]) for name in names})


@pytest.fixture(scope="module")
def shop_logs(tmp_path_factory):
    return run(tmp_path_factory.mktemp("shop"), SHOP, 0, 72)


def test_a_range_in_pieces_gives_the_same_records(shop_logs, tmp_path):
    run(tmp_path, SHOP, 0, 1, 17, 18, 24, 53, 72)
    for name in FOLDERS:
        pd.testing.assert_frame_equal(read(tmp_path, name), read(shop_logs, name))


def test_another_seed_gives_other_records(tmp_path):
    first, second = (read(run(tmp_path / str(seed), replace(SHOP, seed=seed), 0, 1), "logs/items") for seed in (1, 2))
    assert not first.price.equals(second.price)


def test_each_record_is_in_the_file_of_the_time_it_became_available(tmp_path):
    run(tmp_path, SHOP, 0, 18, 19, 30)
    names = sorted(path.name for path in (tmp_path / "logs/events").iterdir())
    assert names == [
        "2026-01-01T00_2026-01-01T18.parquet",
        "2026-01-01T18_2026-01-01T19.parquet",
        "2026-01-01T19_2026-01-02T00.parquet",
        "2026-01-02T00_2026-01-02T06.parquet",
    ]
    for path in tmp_path.rglob("*.parquet"):
        start, end = (pd.Timestamp(text, tz="UTC") for text in path.stem.split("_"))
        table = pq.read_table(path)
        assert table.schema.field("ts").type == pa.timestamp("us", tz="UTC")
        times = table["available_at" if "available_at" in table.column_names else "ts"].to_pandas()
        assert times.between(start, end, inclusive="left").all()
    late = read(tmp_path, f"logs/events/{names[1]}")
    assert (late.ts < pd.Timestamp("2026-01-01T17:30Z")).any()


def test_lists_are_whole_and_a_session_never_repeats_a_query(shop_logs):
    shown = read(shop_logs, "logs/exposures")
    lists = shown.groupby(["session_id", "query"])
    assert (lists.position.max() == lists.size()).all()
    assert (lists.item_id.nunique() == lists.size()).all()
    assert lists.size().mean() == pytest.approx(20, abs=1.5)
    assert lists.ngroups == pytest.approx(3 * SHOP.lists_per_day, rel=0.08)
    assert lists.randomized.first().mean() == pytest.approx(SHOP.shuffled_share, abs=0.01)
    assert ((shown.ts > lists.ts.transform("min")) == (shown.position > SHOP.page_size)).all()
    assert shown.user_id.isna().mean() == pytest.approx(SHOP.anonymous_share, abs=0.03)
    assert "request_id" not in shown
    ordinary = shown[~shown.randomized].sort_values("position").groupby(["session_id", "query"])
    assert (ordinary.upstream_score.diff().dropna() <= 0).all()


def test_events_follow_exposures_and_orders_pay_the_price_of_their_time(shop_logs):
    shown, events = read(shop_logs, "logs/exposures"), read(shop_logs, "logs/events").sort_values("ts")
    first_shown = shown.groupby(["session_id", "item_id"]).ts.min().rename("shown_at")
    assert (events.ts > events.join(first_shown, on=["session_id", "item_id"]).shown_at).all()
    assert (events.available_at >= events.ts).all()
    counts = events.event_type.value_counts()
    assert counts["click"] > counts["cart"] > counts["order"] > 100

    orders = events[events.event_type == "order"]
    paid = pd.merge_asof(orders, read(shop_logs, "logs/items").sort_values("ts"), on="ts", by="item_id")
    settled = paid.ts < paid.ts.max() - pd.Timedelta(hours=2)
    assert (paid.value == paid.price)[settled].all()


def test_an_item_has_a_new_row_only_when_its_price_changes(shop_logs):
    items = read(shop_logs, "logs/items")
    changes = items.groupby("item_id").price.diff().dropna()
    assert items.item_id.nunique() == SHOP.items
    assert len(changes) > 100
    assert (changes != 0).all()


def test_truth_has_a_row_for_each_exposure_and_stays_out_of_the_logs(shop_logs):
    shown, truth = read(shop_logs, "logs/exposures"), read(shop_logs, "truth/relevance")
    assert len(shown.merge(truth, validate="1:1")) == len(shown) == len(truth)
    assert "relevance" not in shown


@pytest.mark.parametrize("bias", [0, 1])
def test_clicks_are_examination_times_relevance(bias):
    shop = replace(SHOP, lists_per_day=30_000, bias=bias)
    shown = rows(shop, 1, "device", "position", "relevance", "clicked").groupby(["device", "position"]).sum()
    for index, device in enumerate(DEVICES):
        cells = shown.loc[index]
        expected = cells.relevance * examination(shop, device, cells.index)
        assert (abs(cells.clicked - expected) < 4 * np.sqrt(expected)).all()


def test_examination_turns_up_at_the_end_of_a_page_and_on_the_next():
    assert examination(SHOP, "mobile", [1, 2, 15, 16, 17]) == pytest.approx([1, 1 / 2, 1 / 15, 1.25 / 16, 1 / 9])


def test_shoppers_who_stop_click_once():
    for lists in traffic(World(replace(SHOP, stop_after_click=1)), SHOP.opens, SHOP.opens + 3 * HOUR):
        assert np.bincount(lists.owner, lists.clicked).max() == 1


def test_without_noise_or_shuffling_no_item_moves():
    shown = rows(replace(SHOP, upstream_noise=0, shuffled_share=0), 1, "query", "item", "position")
    assert shown.groupby(["query", "item"]).position.nunique().max() == 1


def test_a_trend_lasts_a_day():
    catalogue = World(replace(SHOP, items=20_000, trending_share=0.001)).catalogue
    trending = np.array([catalogue.trend(SHOP.opens + hour * HOUR) > 0 for hour in range(72)])
    inside = trending.any(axis=0) & ~trending[0] & ~trending[-1]
    assert set(trending[:, inside].sum(axis=0)) == {24}


def test_request_ids_and_a_new_upstream_version(tmp_path):
    shop = replace(SHOP, request_ids=True, upstream_changes_at=SHOP.opens + HOUR)
    shown = read(run(tmp_path, shop, 0, 2), "logs/exposures")
    assert shown.request_id.nunique() == shown.groupby(["session_id", "query"]).ngroups
    assert set(read(tmp_path, "logs/events").request_id) <= set(shown.request_id)
    scores = shown.groupby("upstream_version").upstream_score
    assert scores.min()["v2"] > scores.max()["v1"]


def test_the_smallest_shop_works(tmp_path):
    shop = Shop(lists_per_day=100, items=1, queries=1, users=1, page_size=1)
    assert set(read(run(tmp_path, shop, 0, 24), "logs/exposures").position) == {1}


@pytest.mark.parametrize(
    ("start", "end", "message"), [(0, 1, "whole hours"), (-HOUR, 0, "opens"), (HOUR, 0, "forwards")]
)
def test_a_bad_range_is_refused(tmp_path, start, end, message):
    with pytest.raises(ValueError, match=message):
        simulate(SHOP, tmp_path, tmp_path, SHOP.opens + start, SHOP.opens + end)


def test_a_bad_knob_is_refused():
    with pytest.raises(ValueError, match="shuffled_share must be between 0 and 1"):
        Shop(shuffled_share=3)
