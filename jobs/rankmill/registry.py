"""Model versions and the champion alias, in MLflow."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from pydantic import BaseModel
from sqlalchemy.exc import SQLAlchemyError

from rankmill.errors import ConfigError, StoreError
from rankmill.project import Project
from rankmill.times import format_time, parse_time

Loaded = TypeVar("Loaded")

CHAMPION, CANARY, CHALLENGER = "champion", "canary", "challenger"
_HISTORY_TAG, _AUTOMATIC_TAG = "champion_history", "last_promoted_by_a_run"
_HISTORY_LENGTH = 200


@dataclass(frozen=True)
class Version:
    """A registered model, as its tags describe it."""

    number: int
    kind: str  # "daily", "hourly" or "distilled"
    cutoff: int  # it knows nothing from this time on
    trees: int
    parent: int | None
    base: int | None  # the daily model that an append descends from
    compared_with: int | None
    key: str  # the same for the same data and settings
    status: str  # "accepted" until promotion is settled; then an outcome, "canary" or "rolled_back"
    reason: str
    run_id: str = ""
    created: int = 0
    model: str = "lambdamart"
    teacher: int | None = None

    def tags(self) -> dict[str, str]:
        values = vars(self) | {"cutoff": format_time(self.cutoff)}
        return {
            name: str(value)
            for name, value in values.items()
            if value is not None and name not in ("number", "run_id", "created")
        }

    @classmethod
    def of(cls, stored: Any) -> "Version":
        tags = stored.tags
        related = ("parent", "base", "compared_with", "teacher")
        parent, base, compared_with, teacher = (int(tags[name]) if name in tags else None for name in related)
        return cls(
            int(stored.version),
            tags.get("kind", "foreign"),
            parse_time(tags.get("cutoff", "1970-01-01")),
            int(tags.get("trees", 0)),
            parent,
            base,
            compared_with,
            tags.get("key", ""),
            tags.get("status", ""),
            tags.get("reason", ""),
            stored.run_id,
            stored.creation_timestamp * 1000,
            tags.get("model", "lambdamart"),
            teacher,
        )


class Canary(BaseModel):
    """A version that serves a share of the users, to be judged against the champion."""

    version: int
    champion: int
    share: float
    began: int
    stage_began: int


class Registry:
    def __init__(self, project: Project) -> None:
        self.name, self._project = project.settings.model.name, project
        self.uri = re.sub(r"://([^/:@]*):[^/]*@", r"://\1:***@", project.tracking_uri)  # safe to print
        # By default a client retries for over four minutes before it says that the server is down.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        with project.lock("registry"), self._reaching():  # two first runs would both create the database
            self.client = MlflowClient(project.tracking_uri, project.tracking_uri)
            self._model()

    @contextmanager
    def _reaching(self, purpose: str = "reached") -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError, OSError) as error:
            cause = str(error).replace(self._project.tracking_uri, self.uri)
            raise StoreError(f"MLflow at {self.uri} could not be {purpose}: {cause}") from error

    def _model(self) -> Any:
        try:
            return self.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def champion(self) -> Version | None:
        return self.aliased(CHAMPION)

    def aliased(self, alias: str) -> Version | None:
        number = self.aliases().get(alias)
        return self.get(number) if number else None

    def aliases(self) -> dict[str, int]:
        with self._reaching():
            model = self._model()
        return {alias: int(number) for alias, number in model.aliases.items()} if model else {}

    def serving(self) -> tuple[int | None, Canary | None]:
        """The champion and the canary, at one moment. A canary ends when either alias is moved."""
        with self._reaching():
            model = self._model()
        if model is None or CHAMPION not in model.aliases:
            return None, None
        champion, aliased = int(model.aliases[CHAMPION]), int(model.aliases.get(CANARY, 0))
        canary = Canary.model_validate_json(model.tags[CANARY]) if aliased and CANARY in model.tags else None
        return champion, canary if canary and (canary.version, canary.champion) == (aliased, champion) else None

    def set_canary(self, canary: Canary | None) -> None:
        """Call it while holding the promotion lock."""
        with self._reaching("written to"):
            if canary:
                self.client.set_registered_model_tag(self.name, CANARY, canary.model_dump_json())
                self.client.set_registered_model_alias(self.name, CANARY, str(canary.version))
            elif (model := self._model()) and CANARY in model.tags:
                self.client.delete_registered_model_alias(self.name, CANARY)
                self.client.delete_registered_model_tag(self.name, CANARY)

    def named(self, given: str | int) -> int:
        """A version's number, an alias, or MLflow's own `models:/NAME/3` or `models:/NAME@alias`.

        Unless it is an alias, "challenger" is the newest version that is on trial, or else newer than the champion.
        """
        name = str(given).removeprefix(f"models:/{self.name}").lstrip("/@")
        if name.removeprefix("v").isdecimal():
            return int(name.removeprefix("v"))
        aliases = self.aliases()
        if name == CHALLENGER and name not in aliases:
            for statuses in (("awaiting_review", CANARY), ("rejected", "as_of")):
                found = [version.number for status in statuses for version in self.versions(status=status)]
                least = aliases.get(CHAMPION, 0) if "rejected" in statuses else 0
                if found := [number for number in found if number > least and number != aliases.get(CHAMPION)]:
                    return max(found)
        if name not in aliases:
            raise ConfigError(f"{self.name} has no {name}: run `rankmill daily`, or name a version")
        return aliases[name]

    def get(self, number: int) -> Version:
        with self._reaching():
            try:
                return Version.of(self.client.get_model_version(self.name, str(number)))
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                raise ConfigError(f"{self.name} has no version {number}; `rankmill status` lists them") from None

    def versions(self, **tags: str) -> list[Version]:
        """Those with these tags, oldest first."""
        query = f"name = '{self.name}'" + "".join(f" and tags.`{name}` = '{value}'" for name, value in tags.items())
        with self._reaching():
            found = page = self.client.search_model_versions(query, 1000)
            while page.token:
                page = self.client.search_model_versions(query, 1000, page_token=page.token)
                found = [*found, *page]
        return sorted(map(Version.of, found), key=lambda version: version.number)

    def register(
        self, version: Version, artifacts: Path, metrics: Mapping[str, float], params: Mapping[str, object]
    ) -> Version:
        """The version comes into being last, whole, so a run that dies leaves none behind."""
        with self._reaching("written to"):
            run_id = self.log_run(f"{version.kind} {format_time(version.cutoff)}", version.tags(), metrics, params)
            self.log_files(run_id, artifacts)
            source = f"{self.client.get_run(run_id).info.artifact_uri}/model"
            with self._project.lock("registry"):
                if same := self.versions(key=version.key):  # a run beside this one was quicker
                    self.client.delete_run(run_id)
                    return same[0]
                if self._model() is None:
                    self.client.create_registered_model(self.name, description="Ranking models trained by rankmill.")
                created = self.client.create_model_version(
                    self.name, source, run_id, version.tags(), description=version.reason
                )
        return self.get(int(created.version))

    def log_run(
        self, name: str, tags: Mapping[str, str], metrics: Mapping[str, float], params: Mapping[str, object]
    ) -> str:
        with self._reaching("written to"):
            run_id = self.client.create_run(self._experiment(), tags=dict(tags), run_name=name).info.run_id
            self.log_results(run_id, metrics, params)
            return run_id

    def log_files(self, run_id: str, folder: Path) -> None:
        with self._reaching("written to"):
            self.client.log_artifacts(run_id, str(folder))

    def log_results(self, run_id: str, metrics: Mapping[str, float], params: Mapping[str, object]) -> None:
        now = int(time.time() * 1000)
        with self._reaching("written to"):
            self.client.log_batch(
                run_id,
                [Metric(name, value, now, 0) for name, value in metrics.items()],
                [Param(re.sub(r"[^\w. -]", "_", name)[:250], str(value)[:6000]) for name, value in params.items()],
            )
            self.client.set_terminated(run_id)

    def _experiment(self) -> str:
        with self._project.lock("registry"):
            if found := self.client.get_experiment_by_name(self.name):
                return found.experiment_id
            # With no server, MLflow would put artifacts under whichever folder the command was run in.
            served = self._project.tracking_uri.startswith(("http", "databricks"))
            artifacts = None if served else str(self._project.home / "artifacts")
            kind = {"mlflow.experimentKind": "custom_model_development"}  # so that its pages open on runs, not traces
            return self.client.create_experiment(self.name, artifacts, kind)

    def load(self, version: Version, read: Callable[[Path], Loaded], artifact: str = "model") -> Loaded:
        try:
            with TemporaryDirectory() as folder:
                return read(Path(self.client.download_artifacts(version.run_id, artifact, folder)))
        except Exception as error:  # each library that reads a part has errors of its own
            raise StoreError(f"the files of {self.name} version {version.number} cannot be read: {error}") from error

    def metrics(self, version: Version) -> dict[str, float]:
        with self._reaching():
            return self.client.get_run(version.run_id).data.metrics if version.run_id else {}

    def settle(self, version: Version, status: str, reason: str) -> None:
        with self._reaching("written to"):
            self.client.update_model_version(self.name, str(version.number), reason)
            for name, value in {"reason": reason, "status": status}.items():
                self.client.set_model_version_tag(self.name, str(version.number), name, value)
                if version.run_id:
                    self.client.set_tag(version.run_id, name, value)

    def remove(self, version: Version) -> None:
        """The version goes first, so that none is ever left without its files."""
        with self._reaching("written to"):
            self.client.delete_model_version(self.name, str(version.number))
            artifacts = self.client.get_run(version.run_id).info.artifact_uri
            get_artifact_repository(artifacts, self._project.tracking_uri).delete_artifacts()
            self.client.delete_run(version.run_id)

    def history(self) -> list[int]:
        """The champions so far, the current one last, even if someone set it in MLflow itself."""
        with self._reaching():
            model = self._model()
        if model is None:
            return []
        known = [int(number) for number in model.tags.get(_HISTORY_TAG, "").split()]
        current = [int(model.aliases[CHAMPION])] if CHAMPION in model.aliases else []
        return known if known[-1:] == current else known + current

    def was_set_by_a_run(self, champion: Version) -> bool:
        with self._reaching():
            return self._model().tags.get(_AUTOMATIC_TAG) == str(champion.number)

    def crown(self, version: Version, earlier: list[int], *, automatic: bool) -> None:
        """Call it while holding the promotion lock. `earlier` is the history that the version is added to."""
        history = " ".join(map(str, [*(n for n in earlier if n != version.number), version.number][-_HISTORY_LENGTH:]))
        with self._reaching("written to"):
            self.client.set_registered_model_alias(self.name, CHAMPION, str(version.number))
            self.client.set_registered_model_tag(self.name, _HISTORY_TAG, history)
            self.client.set_registered_model_tag(self.name, _AUTOMATIC_TAG, str(version.number if automatic else None))
