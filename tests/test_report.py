import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from gates.logs import MONDAY, each_day, logs_at, project, spread
from rankmill.report.charts import Chart, Line
from rankmill.steps.pipeline import run_all
from rankmill.steps.run import Workspace
from rankmill.times import DAY, HOUR

SECTIONS = [
    "Metrics against",
    "Propensity",
    "Learning curve",
    "importance and drift",
    "Lists before",
    "Gates",
    "Lineage",
]
MARKUP = '"><img src=x onerror=alert(1)>'


class Page(HTMLParser):
    def __init__(self, project, version, name="report.html"):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        registry = Workspace(project).registry
        self.html = registry.load(registry.get(version), lambda path: Path(path).read_text("utf-8"), name)
        self.feed(self.html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += f" {data}"

    def assert_self_contained(self):
        assert not {"script", "link", "img", "iframe", "object"} & set(self.tags)
        assert not [name for name in self.attributes if name in ("src", "href") or name.startswith("on")]
        assert not re.search(r"url\(|@import|\bnan\b|\bNone\b", self.html.split("<summary>Settings")[0])


def test_a_report_has_all_that_a_reviewer_needs(shop):
    shop.advance()
    reply = shop.run("hourly")
    first, append = Page(shop.project(), 1), Page(shop.project(), 2)

    for page in (first, append):
        page.assert_self_contained()
        assert [section for section in SECTIONS if section not in page.text] == []
        assert page.tags.count("polyline") == 5  # all devices, each of three, and the learning curve
        assert page.tags.count("path") == 2 * 16  # each feature's distribution, before and now
        assert "A typical change" in page.text
    metrics = reply["metrics"]
    lift = [metrics[f"ndcg_at_10_over_champion{end}"] for end in ("", "_low", "_high")]
    row = "{:.4f} {:.4f} {:+.4f} {:+.4f} to {:+.4f}".format(
        metrics["ndcg_at_10"], metrics["champion_ndcg_at_10"], *lift
    )
    assert f"NDCG@10 decides {row}" in append.text
    assert reply["reason"] in append.text
    assert "Parent version 1" in append.text
    assert all(gate["message"] in append.text for gate in reply["gates"])

    docs = Page(shop.project(), 2, "data_docs/index.html")
    docs.assert_self_contained()
    assert f"of {len(reply['gates'])} gates passed" in docs.text


def test_logged_text_stays_text(tmp_path):
    logs = logs_at(
        each_day(range(2), 600),
        **{
            name: lambda ts, _, name=name: [name + MARKUP] * len(ts) for name in ("query", "device", "upstream_version")
        },
    )
    for log, rows in logs.items():
        for name in ("session_id", "item_id"):
            marked = [f"{MARKUP}{value}" for value in rows[name].to_pylist()]
            logs[log] = rows = rows.set_column(rows.schema.get_field_index(name), name, [marked])
    items = [{"item_id": f"{MARKUP}{item}", "title": f"title{MARKUP}"} for item in range(40)]
    features = f'{{"quality": f.logged("quality"), {"feature" + MARKUP!r}: f.logged("device")}}'
    sandbox = project(tmp_path, logs | {"items": items}, features=features)
    run = run_all(Workspace(sandbox.project), "daily", MONDAY + 2 * DAY)

    page = Page(sandbox.project, run.version)

    page.assert_self_contained()
    Page(sandbox.project, run.version, "data_docs/index.html").assert_self_contained()
    places = ("query", "device", "upstream_version", "title", "feature", "list ")
    assert [place for place in places if place + MARKUP not in page.text] == []


def test_a_model_with_nothing_held_out_still_has_a_report(tmp_path):
    sandbox = project(tmp_path, logs_at(spread(5, MONDAY, MONDAY + HOUR)), "promotion.holdout=0.0001")
    page = Page(sandbox.project, run_all(Workspace(sandbox.project), "daily", None).version)
    page.assert_self_contained()
    assert "accepted untested" in page.text
    assert "No list was held out" in page.text


@pytest.mark.parametrize("values", [[0.5], [0.5, 0.5], [0.41, 0.4137, 0.4801], [0, 1], [1.3, 0.01]])
def test_a_charts_axes_enclose_its_points(values):
    chart = Chart([Line("", np.arange(len(values)) * 70 + 1, values)], "", "")
    assert chart.y_ticks[0] <= min(values) <= max(values) <= chart.y_ticks[-1] + 1e-9
    assert 2 <= len(chart.y_ticks) <= 7
    assert chart.y(chart.y_ticks[0]) == chart.bottom
