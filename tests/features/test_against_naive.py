import random

import pytest

from rankmill import features as f
from rankmill.features.engine.node import Node
from rankmill.times import DAY
from support import naive
from support.catalogue import FEATURES, catalogue
from support.projects import Sandbox
from support.random_logs import START, random_logs


@pytest.fixture(scope="module", params=[1, 2, 3])
def built(request, tmp_path_factory):
    logs = random_logs(request.param)
    rows = Sandbox(tmp_path_factory.mktemp("naive"), **logs).features(FEATURES)
    return logs, {(row["session_id"], row["list_query"], row["item_id"]): row for row in rows}, *catalogue(logs)


def identify(row):
    return row["session_id"], row["query"], row["item_id"]


@pytest.mark.parametrize("name", FEATURES)
def test_feature_matches_its_naive_meaning(built, name):
    _, rows, reference, meanings = built
    expected = {identify(row): meanings[name][1](row) for row in reference.shown}
    assert len({str(value) for value in expected.values()}) > 1, "the logs do not exercise this feature"
    for key, value in expected.items():
        if isinstance(value, set):  # records at one time: any of them may be the last
            assert rows[key][name] in value, key
        elif value is None or isinstance(value, str):
            assert rows[key][name] == value, key
        else:
            assert rows[key][name] == pytest.approx(float(value), rel=1e-5, abs=1e-6), key


def test_lists_and_labels_match(built):
    _, rows, reference, _ = built
    assert {key: (row["label"], row["list_ts"]) for key, row in rows.items()} == {
        identify(row): (naive.label(row), row["time"]) for row in reference.shown
    }


def test_later_records_change_no_earlier_feature(built, tmp_path):
    logs, rows, reference, _ = built
    now = START + 2 * DAY + DAY // 3
    earlier = {log: [record for record in records if naive.known(record) < now] for log, records in logs.items()}
    complete = {identify(row) for row in reference.shown if all(other["ts"] < now for other in row["list"])}
    assert len(complete) > 100
    for row in Sandbox(tmp_path, **earlier).features(FEATURES):
        if (key := (row["session_id"], row["list_query"], row["item_id"])) in complete:
            assert {name: row[name] for name in FEATURES} == {name: rows[key][name] for name in FEATURES}


def test_no_bit_depends_on_task_size_or_partitioned_indexes(built, tmp_path):
    logs, rows, _, _ = built
    sandbox = Sandbox(tmp_path, "spark.task_rows=400", "spark.broadcast_limit=1000", **logs)
    assert sandbox.features(FEATURES) == list(rows.values())


def test_no_bit_of_a_list_feature_depends_on_display_order(built, tmp_path):
    logs, rows, reference, _ = built
    reordered = []
    for members in reference.lists.values():
        positions = [row["position"] for row in members if row["shown"]]
        random.Random(0).shuffle(positions)
        for row in members:
            logged = {name: row[name] for name in logs["exposures"][0]}
            reordered.append(logged | {"position": positions.pop() if row["shown"] else None})
    within = {name: feature for name, feature in FEATURES.items() if "list" in feature.describe().split("(")[0]}
    assert len(within) >= 9
    for row in Sandbox(tmp_path, exposures=reordered, items=logs["items"]).features(within):
        before = rows[row["session_id"], row["list_query"], row["item_id"]]
        assert {name: row[name] for name in within} == {name: before[name] for name in within}


def test_the_catalogue_is_all_covered():
    import inspect

    import support.catalogue

    source = inspect.getsource(support.catalogue)
    assert [name for name in f.__all__ if f"f.{name}(" not in source] == ["Feature", "list_percentile"]


def test_definitions_survive_json():
    for feature in FEATURES.values():
        assert Node.from_json(feature.to_json()).fingerprint == feature.fingerprint
    assert len({feature.fingerprint for feature in FEATURES.values()}) == len(FEATURES)
