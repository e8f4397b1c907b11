"""The two commands work from a wheel and from a git URL, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from support.log_files import outcomes_of, small_shop

ROOT = Path(__file__).parent.parent
UV = shutil.which("uv", path=f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}")
PROJECT = ("rankmill.toml", "dags", "feature_defs", "expectations")

pytestmark = pytest.mark.skipif(UV is None, reason="uv is not installed: run make setup")


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_below(root, *names):
    paths = (path for name in names for path in (root / name, *(root / name).rglob("*")))
    return {path.relative_to(root).as_posix() for path in paths if path.is_file() and "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed, with the caches that a used checkout has lying about."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", ".gitignore", "jobs", *PROJECT):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, copy / name, symlinks=True)
        else:
            shutil.copy(ROOT / name, copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        run("git", *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built as for a release: by way of the source archive."""
    out = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--python", sys.executable, "--out-dir", out, cwd=repository)
    return next(out.glob("*.whl"))


def test_the_wheel_has_the_package_and_the_template_and_nothing_else(wheel, repository):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    package = {name for name in files_below(repository / "jobs", "rankmill") if "/template/" not in name}
    assert names == package | {f"rankmill/template/{name}" for name in files_below(repository, *PROJECT)}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_two_commands_give_a_champion(source, wheel, repository, tmp_path):
    environment = tmp_path / "environment"
    run(UV, "venv", "--python", sys.executable, environment, cwd=tmp_path)
    wanted = wheel if source == "wheel" else f"rankmill @ git+{repository.as_uri()}"
    run(UV, "pip", "install", "--no-deps", "--link-mode=copy", "--python", environment, wanted, cwd=tmp_path)
    # The locked dependencies are borrowed. A folder named in a .pth file does not bring its editable installs along.
    (installed,) = environment.glob("lib/*/site-packages")
    (installed / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = run(environment / "bin/python", "-c", "import rankmill; print(rankmill.__file__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(installed)
    # So are Numba's compiled kernels, which it takes if their source has the same size and time.
    for kernel in (repository / "jobs").glob("rankmill/**/__pycache__/*.nb[ic]"):
        cache = kernel.parent.relative_to(repository / "jobs")
        (installed / cache).mkdir(exist_ok=True)
        shutil.copy(kernel, installed / cache)
        if (module := repository / "jobs" / cache.parent / f"{kernel.name.partition('.')[0]}.py").exists():
            shutil.copystat(module, installed / cache.parent / module.name)

    logs = small_shop()
    logs["exposures"].assign(clicked=outcomes_of(logs, "click")).to_csv(tmp_path / "searches.csv.gz", index=False)
    rankmill = environment / "bin/rankmill"
    run(rankmill, "init", "plain", cwd=tmp_path)
    assert files_below(tmp_path / "plain", *PROJECT) == files_below(repository, *PROJECT)
    assert "rankmill daily --project shop" in run(rankmill, "init", "shop", "--logs", "searches.csv.gz", cwd=tmp_path)
    reply = json.loads(run(rankmill, "daily", "--project", "shop", "--json", cwd=tmp_path))
    assert (reply["outcome"], reply["version"]) == ("promoted", 1)
