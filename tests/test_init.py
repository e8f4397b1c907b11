"""`init --logs` and `check`."""

import re
import tomllib

import numpy as np
import pandas as pd
import pytest

from rankmill.definitions import load_features
from rankmill.features.engine.plan import Plan
from rankmill.logs.clean import clean_schemas
from rankmill.logs.normalize import unify
from support.log_files import START, labelled, outcomes_of, plain, sampled, small_shop, write_logs

SHOP = small_shop()
EXPOSURES, EVENTS, ITEMS = SHOP.values()
FLAT = EXPOSURES.assign(clicked=outcomes_of(SHOP, "click"), booked=outcomes_of(SHOP, "order"))
EXPECTED = [
    (row.session_id, row.item_id, row.position, row.ts.value // 1000, max(row.clicked, 3 * row.booked))
    for row in FLAT.itertuples()
]


@pytest.fixture
def init(tmp_path, cli):
    """Drafts a project, and checks that its features fit its logs."""

    def run(logs, suffix="parquet", *settings, **options):
        folder = write_logs(tmp_path / "logs", logs if isinstance(logs, dict) else {"log": logs}, suffix, **options)
        path = folder if isinstance(logs, dict) else folder / f"log.{suffix}"
        found = cli("init", tmp_path / "p", "--logs", path, *(word for s in settings for word in ("--set", s)))
        if not found["exit_code"]:
            sample, loaded = sampled(tmp_path / "p")
            landed = {log: unify({log: rows.schema}) for log, rows in sample.logs.items()}
            Plan(load_features(tmp_path / "p")).blanks(clean_schemas(landed, loaded.labels))
            found["source"] = (tmp_path / "p/feature_defs/features.py").read_text()
            found["settings"] = tomllib.loads((tmp_path / "p/rankmill.toml").read_text())
        return found

    return run


def per_list(rows, **arrays):
    lists = rows.groupby(["session_id", "user_id", "query", "ts"], sort=False)
    return lists.agg(**{name: (column, list) for name, column in arrays.items()}).reset_index()


def as_objects(rows):
    objects = [
        {"id": r.item_id, "text_score": r.text_score, "clicked": r.clicked, "booked": r.booked}
        for r in rows.itertuples()
    ]
    return per_list(rows.assign(one=objects), results="one")


def with_ids(rows, join):
    lists = per_list(rows, items="item_id", clicks="clicked", bookings="booked")
    for name in ("clicks", "bookings"):
        lists[name] = [
            join([i for i, had in zip(*pair, strict=True) if had])
            for pair in zip(lists["items"], lists[name], strict=True)
        ]
    return lists.assign(items=lists["items"].map(join))


FOREIGN = {"session_id": "Visit ID", "item_id": "productId", "position": "Rank", "ts": "Timestamp", "query": "keyword"}
HOTELS = {
    "session_id": "srch_id",
    "item_id": "prop_id",
    "ts": "date_time",
    "clicked": "click_bool",
    "booked": "booking_bool",
}
SHAPES = {
    "the contract": (SHOP, "parquet"),
    "other names": (
        {
            "Impressions": EXPOSURES.assign(position=EXPOSURES["position"] - 1).rename(columns=FOREIGN),
            "interactions": EVENTS.rename(columns=FOREIGN | {"event_type": "action"}).replace({"order": "Purchase"}),
            "products": ITEMS.rename(columns={"item_id": "id"}),
        },
        "csv",
    ),
    "a file for each type of event": (
        {"exposures": EXPOSURES}
        | {f"{k}s": rows.drop(columns="event_type") for k, rows in EVENTS.groupby("event_type")},
        "csv.gz",
    ),
    "one stream": (pd.concat([EXPOSURES.assign(event_type="impression"), EVENTS]), "jsonl"),
    "arrays": (SHOP | {"exposures": per_list(EXPOSURES, item_ids="item_id", text_scores="text_score")}, "jsonl"),
    "arrays in csv": (SHOP | {"exposures": per_list(EXPOSURES, items="item_id")}, "csv"),
    "arrays of objects": (as_objects(FLAT), "parquet"),
    "arrays of flags": (per_list(FLAT, items="item_id", clicked="clicked", booked="booked"), "jsonl"),
    "arrays of clicked ids": (with_ids(FLAT, list), "jsonl"),
    "ids between bars": (with_ids(FLAT, "|".join), "csv"),
    "flat": (FLAT, "csv"),
    "flat, true and false": (FLAT.astype({"clicked": bool, "booked": bool}), "csv"),
    "flat, with click times": (
        FLAT.assign(click_time=FLAT["ts"].where(FLAT["clicked"] > 0)).drop(columns="clicked"),
        "csv",
    ),
    "flat, no session, query or user": (FLAT.drop(columns=["user_id", "query"]).rename(columns=HOTELS), "parquet"),
    "flat, graded": (EXPOSURES.assign(label=[row[-1] for row in EXPECTED]), "csv"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_labelled_lists(shape, init, tmp_path):
    found = init(*SHAPES[shape])
    assert found["exit_code"] == 0, found
    assert [tuple(row.values()) for row in labelled(tmp_path / "p")] == EXPECTED
    assert not re.search(r'logged\("[^"]*(click|book|label|position|rank)', found["source"])


def test_the_draft_uses_each_column_for_what_it_is(init):
    items = ITEMS.assign(tags=[f"t{n % 4}|s{n % 7}" for n in range(40)], barcode=[f"0{n}" for n in range(40)])
    exposures = EXPOSURES.assign(upstream_score=-EXPOSURES["position"], trace=[f"x{n}" for n in range(2400)], site="a")
    found = init(SHOP | {"exposures": exposures, "items": items}, "csv", sep=";", decimal=",")
    wanted = {"price", "brand", "text_score", "title_bm25", "query_item_ctr", "user_brand_clicks", "user_tags_clicks"}
    assert {*wanted, "upstream_percentile", "price_z"} <= set(found["features"])
    assert set(found["left_out"]) == {"exposures.trace", "exposures.site", "items.barcode"}
    assert found["settings"]["logs"]["decimal"] == ","


def test_nothing_known_only_afterwards_is_drafted_whatever_its_name(init):
    random, clicked, booked = np.random.default_rng(1), FLAT["clicked"], FLAT["booked"]
    noise = random.random(len(FLAT))
    leaks = {
        "a": (noise * 90).round(1) * clicked,
        "b": np.where(booked, noise * 500, np.nan),
        "c": noise + 3 * clicked,
        "d": np.where(clicked, "x", random.choice(["y", "z"], len(FLAT))),
        "e": (FLAT["ts"] + pd.Timedelta("9s")).where(clicked > 0),
        "f": booked.groupby(FLAT["session_id"]).transform("sum"),
        "g": (FLAT["position"] - 1) // 4,
        "h": FLAT["position"] + 10 * (FLAT.index // 8 % 3),
        "i": 1 - clicked,
        "j": np.where(clicked * (noise < 0.3), [f"id{n}" for n in FLAT.index], None),
        "refund_amount": noise,
    }
    honest = {"k": FLAT["item_id"].map(ITEMS.set_index("item_id")["quality"]), "clicks_last_7d": noise * 10}
    totals = ITEMS["item_id"].map(clicked.groupby(FLAT["item_id"]).sum())
    items = ITEMS.assign(
        m=totals, total_sales=noise[:40], last_seen=FLAT["ts"].max() - pd.to_timedelta(noise[:40], "h")
    )
    found = init({"exposures": EXPOSURES.assign(**leaks, **honest), "events": EVENTS, "items": items})
    assert set(found["left_out"]) == {f"exposures.{n}" for n in leaks} | {
        "items.m",
        "items.total_sales",
        "items.last_seen",
    }
    assert set(honest) <= set(found["features"])


def test_outcomes_become_events_known_only_after_their_windows(init, tmp_path):
    found = init(FLAT.assign(revenue=FLAT["booked"] * 12.5, dwell_ms=FLAT["clicked"] * 40_000), "csv")
    sample, _ = sampled(tmp_path / "p")
    events = {
        (row["event_type"], (row["available_at"] - row["ts"]) / 6e7, row["value"])
        for row in plain(sample.logs["events"])
    }
    assert events == {("click", 30, None), ("dwell", 24 * 60, 40_000), ("order", 24 * 60, 12.5)}
    assert found["settings"]["labels"]["events"]["dwell"]["min_value"] == 30_000
    assert not {"clicked", "booked", "revenue", "dwell_ms"} & set(sample.logs["exposures"].column_names)


def test_positions_keep_their_gaps(init, tmp_path):
    init(FLAT.assign(position=2 * FLAT["position"] - 2))
    assert [row["position"] for row in labelled(tmp_path / "p")][:4] == [1, 3, 5, 7]


@pytest.mark.parametrize(("minutes", "train", "live"), [(0.05, 30, True), (60, 30, False), (5000, 800, False)])
def test_windows_fit_the_span(minutes, train, live, init):
    found = init(small_shop(minutes=minutes))
    assert train <= int(found["settings"]["windows"]["train"].removesuffix("d")) < 1.1 * train
    assert ('refresh="live"' in found["source"]) == live


@pytest.mark.parametrize(
    ("logs", "setting"),
    [
        (FLAT.rename(columns={"position": "p"}), "logs.columns.exposures.position=p"),
        (FLAT.rename(columns={"position": "rank"}).assign(slot=1), "logs.columns.exposures.position=rank"),
        (FLAT.rename(columns={"session_id": "k", "user_id": "w"}), "logs.columns.exposures.session_id=k"),
        (EXPOSURES.assign(z=FLAT["clicked"]), "logs.outcomes.click=z"),
        (FLAT.assign(ts=(FLAT["ts"] - pd.Timedelta("9d")).dt.strftime("%d/%m/%Y %H:%M")), "logs.date_order=dmy"),
        (SHOP | {"events": EVENTS.replace({"click": "e1", "order": "e2"})}, "labels.events.e1.grade=1"),
    ],
    ids=range(6),
)
def test_an_unsafe_guess_asks_for_its_setting(logs, setting, init, tmp_path):
    refused = init(logs, "csv")
    assert refused["exit_code"] == 2
    assert setting.partition("=")[0].replace("e1", "NAME") in refused["error"]
    assert not (tmp_path / "p").exists()
    assert init(logs, "csv", setting)["exit_code"] == 0
    assert sum(row["label"] > 0 for row in labelled(tmp_path / "p")) == FLAT["clicked"].sum()


@pytest.mark.parametrize("grade", ["31", "2.5"])
def test_a_grade_out_of_range_is_refused(grade, init):
    refused = init(SHOP, "parquet", f"labels.events.order.grade={grade}")
    assert (refused["exit_code"], "labels.events.order.grade" in refused["error"]) == (2, True)


def test_items_dated_after_the_lists_get_a_warning_whose_advice_works(init, tmp_path, cli):
    logs = SHOP | {"items": ITEMS.assign(ts=START + pd.Timedelta("9d"))}
    assert any("logs.columns.items.dated" in warning for warning in init(logs)["warnings"])
    again = cli("init", tmp_path / "q", "--logs", tmp_path / "logs", "--set", "logs.columns.items.dated=ts")
    assert "price" in again["features"]
    assert not any("dated" in warning for warning in again["warnings"])


def test_init_overwrites_nothing(init):
    assert init(SHOP)["exit_code"] == 0
    assert "exists already" in init(SHOP)["error"]


def test_check(init, tmp_path, cli):
    init(small_shop(lists=4000))
    found = cli("check", "--project", tmp_path / "p")
    assert found["logs"]["exposures"] == {"rows": 32_000, "kept": 32_000, "duplicates": 0, "quarantined": 0}
    assert (found["debiasing"]["supported"], found["lists"], found["warnings"]) == (True, 4000, [])

    fixed = EXPOSURES.assign(item_id=EXPOSURES["position"].map("{:04d}".format), secret=EXPOSURES["position"] // 2)
    write_logs(
        tmp_path / "logs",
        {"exposures": fixed, "events": fixed[::7][["session_id", "item_id", "ts"]].assign(event_type="click")},
    )
    more = tmp_path / "p/feature_defs/more.py"
    more.write_text('from rankmill import features as f\nFEATURES = {"x": f.logged("secret")}')
    found = cli("check", "--project", tmp_path / "p")
    assert not found["debiasing"]["supported"]
    assert found["warnings"] == ["a feature reads the column secret, but it follows from the position"]

    more.write_text(more.read_text().replace("secret", "absent"))
    refused = cli("check", "--project", tmp_path / "p")
    assert (refused["exit_code"], "absent" in refused["error"]) == (2, True)


def test_names_and_values_with_quotes_stay_text_all_the_way_to_a_model(init, tmp_path, cli):
    odd = ['a"b', "it's_`x`", "<img_src=x>", "价格", "a.b\\", "{0}%s", "class", 'x"""+1#']
    random = np.random.default_rng(0)
    flat = FLAT.assign(**{name: random.random(len(FLAT)) for name in odd[:4]})
    flat = flat.assign(**{name: random.choice(odd, len(FLAT)) for name in odd[4:]})
    assert set(odd) <= set(init(flat, "csv")["features"])
    run = cli("daily", "--project", tmp_path / "p", "--set", "model.trees=5")
    assert run["outcome"] == "promoted", run
    out = tmp_path / "rows.parquet"
    cli("dataset", "--project", tmp_path / "p", "--from", "2026-03-01", "--to", "2026-04-01", "--out", out)
    rows = pd.read_parquet(out).sort_values(["ts", "position"])
    assert list(rows[odd[-1]]) == list(flat[odd[-1]])
    assert list(rows["label"]) == [row[-1] for row in EXPECTED]


def test_a_log_of_minutes_gets_a_click_window_that_can_close(init):
    logs = small_shop(minutes=0.05)
    assert init(logs)["settings"]["labels"]["events"]["click"]["window"] == "40s"  # its clicks come after 20 s
