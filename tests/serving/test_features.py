"""Every kind of feature, served and built, on logs with equal times, late records, nulls and lists across midnight."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from rankmill import features as f
from rankmill.config.rules import Rules
from rankmill.models.ranker import Ranker
from rankmill.models.scorer import encode
from rankmill.ranking.rules import RuleBook
from rankmill.serve.deployment import Deployment, Parts
from rankmill.serve.request import Request
from rankmill.serve.snapshot import Snapshot
from rankmill.serve.values import Converter
from rankmill.steps.publish import publish
from rankmill.steps.run import Workspace
from rankmill.times import DAY, format_time
from support import catalogue, naive
from support.catalogue import brand, clicks, price, shown, tags
from support.models import card_of, trees_for
from support.projects import Sandbox
from support.random_logs import START, random_logs

LIVE = {"window": "90m", "refresh": "live"}
FEATURES = catalogue.FEATURES | {
    "session_spent": f.sum(f.events("order", "dwell", min_value=6), by="session_id", **LIVE),
    "session_price": f.mean(clicks, price, by="session_id", window="1d", refresh="live"),
    "session_tags": f.count(clicks, by=("session_id", tags), combine="max", **LIVE),
    "session_since": f.time_since_last(clicks, by=("session_id", "item_id"), **LIVE),
    "session_entropy": f.entropy(f.events(), brand, by="session_id", **LIVE),
    "session_popularity": f.sum(clicks, f.count(shown, by="item_id", window="1d"), by="session_id", **LIVE),
    "session_looks": f.count(f.examinations(catalogue.CURVE), by=("session_id", "item_id"), **LIVE),
    "session_rate": f.rate(clicks, per=shown, by=("session_id", brand), smoothing=0, **LIVE),
    "user_clicks_live": f.count(f.events("cart"), by="item_id", **LIVE),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    logs, root = random_logs(4), tmp_path_factory.mktemp("served")
    sandbox = Sandbox(root, **logs)
    offline = sandbox.features(FEATURES)
    texts = [name for name in FEATURES if any(isinstance(row[name], str) for row in offline)]
    card = card_of(FEATURES, {name: sorted({row[name] for row in offline} - {None}) for name in texts})
    matrix = encode(pa.Table.from_pylist(offline), card.inputs)
    expected = {
        (row["session_id"], row["list_query"], row["item_id"]): own for row, own in zip(offline, matrix, strict=True)
    }

    for folder in ("feature_defs", "expectations"):
        (root / folder).mkdir()
    (root / "feature_defs/all.py").write_text(
        "FEATURES = {'a': __import__('rankmill.features').features.list_length()}"
    )
    space = Workspace(sandbox.project)
    space.features = FEATURES
    snapshot = Snapshot(sandbox.project, publish(space, START + 7 * DAY).version)
    parts = Parts(snapshot, RuleBook(Rules()), 1)
    return logs, expected, Deployment(space.settings, parts, {1: Ranker(card, trees_for(matrix, matrix[:, 6].copy()))})


def as_json(record):
    return {
        name: format_time(v) if name in ("ts", "available_at", "listed_at") and v else v for name, v in record.items()
    }


@pytest.mark.parametrize("given", ["nothing", "session", "attributes"])
@pytest.mark.parametrize("tabulated", [False, True])
def test_served_features_are_trainings_to_the_bit(built, given, tabulated):
    logs, expected, deployment = built
    reference, lists, compared = naive.Naive(logs), defaultdict(list), 0
    for row in logs["exposures"]:
        lists[row["session_id"], row["query"]].append(row)
    for (session, query), rows in sorted(lists.items(), key=lambda pair: pair[1][0]["ts"]):
        time = rows[0]["ts"]
        request = as_json({name: rows[0][name] for name in ("session_id", "user_id", "query", "device", "ts")})
        request["candidates"] = [{name: row[name] for name in ("item_id", "upstream_score")} for row in rows]
        if given == "session":  # with records that are yet to come, which the cutoff must leave out
            request["events"] = [as_json(event) for event in logs["events"] if event["session_id"] == session] * 2
            request["exposures"] = [as_json(r) for r in logs["exposures"] if r["session_id"] == session and r["shown"]]
        if given == "attributes":
            for candidate in request["candidates"][::2]:
                for name in ("price", "brand", "title", "tags", "vector", "listed_at"):
                    candidate |= as_json({name: reference.attribute("items", name, candidate | {"time": time})})
        deployment.prepare([time] * tabulated)
        served = deployment.serve(Request(request, Converter(deployment._settings.logs)))
        assert served.fallback is None, served.failure
        for row, values in zip(served.rows, served.matrix, strict=True):
            if (own := expected.get((session, query, served.request.ids[row]))) is not None:
                differs = (values.view(np.uint32) != own.view(np.uint32)) & ~(np.isnan(values) & np.isnan(own))
                assert not differs.any(), (np.array(list(FEATURES))[differs], values[differs], own[differs], request)
                compared += 1
    assert compared == len(expected) > 300
    assert all(len(np.unique(column)) > 1 for column in np.array(list(expected.values())).T)
