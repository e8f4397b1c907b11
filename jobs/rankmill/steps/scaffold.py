"""Writes a new project from the one at the repository's root, which the package ships as its template."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from rankmill.errors import ConfigError

TEMPLATE = Path(__file__).parent.parent / "template"
_PARTS = ("rankmill.toml", "dags/*.py", "feature_defs/*.py", "expectations/*.json")


def template_files() -> dict[str, str]:
    paths = (path for pattern in _PARTS for path in sorted(TEMPLATE.glob(pattern)))
    contents = {path.relative_to(TEMPLATE).as_posix(): path.read_text(encoding="utf-8") for path in paths}
    return contents | {".gitignore": ".rankmill/\nserved/\n__pycache__/\n"}


def write_project(folder: Path, contents: Mapping[str, str] | None = None) -> list[str]:
    """Never overwrites a file."""
    contents = dict(template_files() if contents is None else contents)
    if (folder / ".gitignore").exists():
        contents.pop(".gitignore", None)
    refuse_to_overwrite(folder, contents)
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")
    return list(contents)


def refuse_to_overwrite(folder: Path, names: Iterable[str]) -> None:
    if taken := [name for name in names if name != ".gitignore" and (folder / name).exists()]:
        raise ConfigError(f"{folder / taken[0]} exists already, so nothing was written; choose another folder")
