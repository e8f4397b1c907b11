"""A user's project: its folder, settings, and where everything it stores lives."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from rankmill.config.settings import Settings, load_settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings

    @classmethod
    def load(cls, folder: str | Path, overrides: Sequence[str] = ()) -> "Project":
        root = Path(folder).resolve()
        return cls(root, load_settings(root, overrides))

    def resolve(self, location: str) -> str:
        """A URL as it is, or a path made absolute from the project's folder."""
        return location.rstrip("/") if "://" in location else os.path.abspath(self.root / Path(location).expanduser())

    def stored(self, name: str) -> str:
        return f"{self.resolve(self.settings.store.url)}/{name}"

    @property
    def home(self) -> Path:
        """Locks, and by default the store and MLflow."""
        return self.root / ".rankmill"

    @property
    def tracking_uri(self) -> str:
        named = self.settings.mlflow.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        return named or self.own_registry

    @property
    def own_registry(self) -> str:
        return f"sqlite:///{self.home / 'mlflow.db'}"

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """One holder at a time across processes. The system frees it when a holder dies."""
        lock = FileLock(self.home / "locks" / f"{name}.lock")
        try:
            lock.acquire(timeout=2)
        except Timeout:
            log.info("waiting for another run to finish with the %s", name)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
