import os
import subprocess
import sys

import pytest


@pytest.fixture
def project(tmp_path, cli):
    assert cli("init", tmp_path / "new")["exit_code"] == 0
    return tmp_path / "new"


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("feature_defs/bad.py", "from rankmill import features as f\n\nx = f.cuont()", "bad.py:3: AttributeError"),
        ("rankmill.toml", "[model]\ntress = 5", "rankmill.toml: model.tress: unknown key; did you mean trees?"),
    ],
)
def test_a_mistake_exits_2_before_spark_starts(project, file, content, message):
    (project / file).write_text(content)
    java = project / "jdk/bin/java"
    java.parent.mkdir(parents=True)
    java.write_text(f"#!/bin/sh\ntouch {project}/started")
    java.chmod(0o755)
    command = [sys.executable, "-m", "rankmill", "daily", "--project", project]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"JAVA_HOME": str(project / "jdk")})
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert not (project / "started").exists()


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("feature_defs/bad.py", "FEATURES = {", "bad.py:1: '{' was never closed"),
        ("feature_defs/bad.py", "x = 1", "bad.py must give a dict named FEATURES"),
        ("feature_defs/bad.py", "FEATURES = {'a': 3}", "feature a is 3, not something built with"),
        ("feature_defs/z.py", "from rankmill.features import item\nFEATURES = {'Price': item('p')}", "also defined in"),
        ("feature_defs/z.py", "from rankmill.features import item\nFEATURES = {'label': item('p')}", "its own column"),
        ("rankmill.toml", "[model", "rankmill.toml: Expected ']'"),
        ("rankmill.toml", "[windows]\ntrain = 30", "windows.train: 30 is not a duration"),
        ("rankmill.toml", "[labels.events]\nclick = { grad = 1 }", "labels.events.click.grad: unknown key; did you"),
        ("rankmill.toml", "[labels]\ngains = [0, 1]", "gains needs an entry for each grade from 0 to 3"),
    ],
)
def test_each_mistake_names_its_place(project, cli, file, content, message):
    (project / file).write_text(content)
    reply = cli("daily", "--project", project)
    assert reply["exit_code"] == 2
    assert message in reply["error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["daily", "--at", "yesterday"], "--at: 'yesterday' is not an ISO 8601 time"),
        (["daily", "--set", "model.trees"], "write KEY=VALUE"),
        (["daily", "--set", "modle.trees=3"], "--set: modle: unknown key; did you mean model?"),
        (["daily", "--set", "model.params.nonsense=3"], "nonsense"),
        (["daily"], "logs/exposures, which does not exist"),
        (["dataset", "--from", "2026-01-02", "--to", "2026-01-01", "--out", "x"], "must be before"),
        (["score", "--from", "2026-01-01", "--to", "2026-01-02", "--out", "x"], "has no champion"),
    ],
)
def test_bad_usage_exits_2(project, cli, arguments, message):
    reply = cli(*arguments, "--project", project)
    assert reply["exit_code"] == 2
    assert message in reply["error"]


def test_a_new_project_has_no_champion_and_is_never_overwritten(project, cli):
    status = cli("status", "--project", project)
    assert (status["champion"], status["versions"]) == (None, [])
    assert "exists already" in cli("init", project)["error"]


def test_feature_files_may_share_a_helper(project, cli):
    (project / "feature_defs/_common.py").write_text("from rankmill import features as f\nsize = f.item('size')")
    (project / "feature_defs/more.py").write_text("from _common import size\nprint('noise')\nFEATURES = {'size': size}")
    assert cli("features", "--project", project)["features"][0]["definition"] == "item.size"
