"""The docs' examples run, their worked numbers hold, and their reference tables are complete."""

import re
from pathlib import Path

import mlflow
import pytest
from pydantic import BaseModel

from rankmill import Reranker
from rankmill import features as f
from rankmill.cli import main
from rankmill.config.settings import Settings
from rankmill.times import parse_time
from support.projects import Sandbox, at

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def tables(page):
    for table in re.findall(r"(?:^\|.*\n)+", page.read_text(), re.MULTILINE):
        header, _, *rows = (
            [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in table.splitlines()
        )
        yield [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch, request, shop):
    request.addfinalizer(lambda: mlflow.set_tracking_uri(None))  # an example sets it, for the whole process
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").symlink_to(shop.root)
    for block in blocks(page, "python"):
        if "rows.parquet" in block:
            shop("dataset", "--from", "2026-01-04", "--to", "2026-01-04T02:00", "--out", "rows.parquet")
        names = {}
        exec(compile(block, page.name, "exec"), names)
        assert len(names) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_feature_catalogues_numbers(tmp_path):
    page = ROOT / "docs/features.md"
    _, lists, events, items, users, *catalogue = tables(page)
    exposures = [
        {name: row[name] for name in ("session_id", "user_id", "query")}
        | {
            "ts": at(row["ts"]),
            "item_id": item,
            "position": n + 1,
            "upstream_score": float(row["upstream_score"].split()[n]),
        }
        for row in lists
        for n, item in enumerate(row["items in order"].split())
    ]
    readers = {
        "ts": at,
        "listed_at": parse_time,
        "tags": str.split,
        "vector": lambda text: list(map(float, text.split())),
    }
    readers |= dict.fromkeys(("value", "price", "age"), float)
    logs = {
        log: [{name: readers.get(name, str)(text) if text else None for name, text in row.items()} for row in rows]
        for log, rows in {"events": events, "items": items, "users": users}.items()
    }
    names = {}
    exec(blocks(page, "python")[0], names)
    examples = [(row["Definition"].strip("`"), row["A, B, C"].split(", ")) for table in catalogue for row in table]
    defined = {f"f{number}": eval(code, names) for number, (code, _) in enumerate(examples)}
    rows = Sandbox(tmp_path, exposures=exposures, **logs).features(defined)[-3:]
    for name, (code, written) in zip(defined, examples, strict=True):
        values = [row[name] for row in rows]
        assert [f"{round(v, 3):g}" if isinstance(v, float) else v or "null" for v in values] == written, code
    assert [name for name in f.__all__ if f"f.{name}(" not in page.read_text()] == ["Feature"]


def test_the_example_rules_and_diversity_are_served(shop):
    diversity, rules = blocks(ROOT / "docs/rules.md", "toml")
    (shop.root / "rules.toml").write_text(rules)
    settings = shop.root / "rankmill.toml"
    settings.write_text(re.sub(r"\[diversity\]\nby = .*\n", diversity, settings.read_text()))
    candidates = [{"item_id": f"i{number}", "bid": number} for number in range(10, 110)]
    request = {"session_id": "s", "query": "Backpack", "device": "mobile", "ts": "2026-01-04T14:30", "shown": 20}
    with Reranker(shop.root, log=False) as reranker:
        reply = reranker.rerank(request | {"candidates": candidates})
    assert (reply["fallback"], reply["loosened_rules"], reply["items"][0]["item_id"]) == (None, [], "i9")
    assert [place for place, item in enumerate(reply["items"], 1) if item.get("pinned")] == [1, 3, 11]


def test_every_setting_is_documented():
    text = (ROOT / "docs/settings.md").read_text()
    for section, field in Settings.model_fields.items():
        assert issubclass(field.annotation, BaseModel)
        documented = text.partition(f"## `[{section}]`")[2].partition("\n## ")[0]
        assert [key for key in field.annotation.model_fields if f"`{key}`" not in documented] == [], section


def test_every_command_is_documented(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    commands = re.findall(r"^    (\w+)  ", capsys.readouterr().out, re.MULTILINE)
    assert len(commands) > 10
    assert [name for name in commands if f"`{name}" not in (ROOT / "docs/commands.md").read_text()] == []
