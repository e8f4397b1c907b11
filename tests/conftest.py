import io
import json
import os
import shutil
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from rankmill.cli import main
from rankmill.project import Project
from rankmill.simulator import Shop, simulate
from rankmill.times import DAY, HOUR, format_time

os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["MLFLOW_SQLALCHEMYSTORE_POOLCLASS"] = "NullPool"  # no connection outlives a database that a test replaces

SHOP = Shop(lists_per_day=4_000, items=400, queries=40, users=1_500)
RETRAINED_AT = SHOP.opens + 3 * DAY + 14 * HOUR
QUICK = ["model.trees=30", "model.append_trees=6"]


def run_command(*arguments):
    """Runs `rankmill ... --json` in this process, and gives its object with the `exit_code` added."""
    with redirect_stdout(io.StringIO()) as printed:
        exit_code = main([*map(str, arguments), "--json"])
    return json.loads(printed.getvalue()) | {"exit_code": exit_code}


@pytest.fixture(scope="session")
def cli():
    return run_command


@dataclass
class SimulatedProject:
    root: Path
    now: int = RETRAINED_AT  # the logs reach this time
    shop: Shop = SHOP

    def __call__(self, *arguments, settings=()):
        overrides = [word for setting in (*QUICK, *settings) for word in ("--set", setting)]
        return run_command(*arguments, "--project", self.root, *overrides)

    def run(self, kind, *settings):
        return self(kind, "--at", format_time(self.now), settings=settings)

    def advance(self, hours=1):
        """Adds the next hours' logs, and gives the new files by log."""
        before = set(self.root.glob("logs/*/*.parquet"))
        simulate(self.shop, self.root / "logs", self.root / "truth", self.now, self.now + hours * HOUR)
        self.now += hours * HOUR
        return {path.parent.name: path for path in set(self.root.glob("logs/*/*.parquet")) - before}

    def project(self, *settings):
        return Project.load(self.root, [*QUICK, *settings])


@pytest.fixture(scope="session")
def _trained_shop(tmp_path_factory):
    shop = SimulatedProject(tmp_path_factory.mktemp("shop") / "shop")
    run_command("init", shop.root)
    simulate(SHOP, shop.root / "logs", shop.root / "truth", SHOP.opens, RETRAINED_AT)
    first = shop.run("daily")
    assert first["outcome"] == "promoted", first
    return shop.root, shutil.copytree(shop.root, shop.root.with_name("pristine"))


@pytest.fixture
def shop(_trained_shop):
    """A simulated project with three and a half days of logs and version 1 as champion, fresh for each test."""
    # MLflow records absolute paths, so the copy goes back in the same place.
    root, pristine = _trained_shop
    shutil.rmtree(root)
    shutil.copytree(pristine, root)
    return SimulatedProject(root)
