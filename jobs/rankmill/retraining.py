"""Marks the daily runs that are under way, so that scheduled appends can wait for them.

A daily model is refused once the champion has a later cutoff, so an append that went first would waste the retrain.
"""

import hashlib
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rankmill.project import Project
from rankmill.times import SECOND


@contextmanager
def announced(project: Project) -> Iterator[None]:
    """For a run within one process. The system frees the lock if the process dies."""
    draft = _folder(project) / f"{uuid.uuid4().hex}.draft"
    with FileLock(draft):
        mark = draft.rename(draft.with_suffix(".process"))  # never seen unlocked, which would mean dead
        try:
            yield
        finally:
            mark.unlink(missing_ok=True)


def announce(project: Project, run_id: str) -> None:
    """For an Airflow run, which no single process outlasts."""
    (_folder(project) / f"{hashlib.sha256(run_id.encode()).hexdigest()}.airflow").write_text(run_id, encoding="utf-8")


def under_way(project: Project, airflow_is_running: Callable[[str], bool]) -> bool:
    """Clears the marks of runs that have ended, died, or outlasted `airflow.run_timeout`."""
    oldest = time.time() - project.settings.airflow.run_timeout / SECOND
    for mark in _folder(project).iterdir():
        with suppress(FileNotFoundError):  # its run has just ended
            recent = mark.stat().st_mtime > oldest
            if recent and mark.suffix == ".draft":
                continue
            if recent and (
                _is_locked(mark) if mark.suffix == ".process" else airflow_is_running(mark.read_text("utf-8"))
            ):
                return True
            mark.unlink()
    return False


def _is_locked(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


def _folder(project: Project) -> Path:
    folder = project.home / "locks" / "retraining"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
