"""Runs the steps of `flow.STEPS`: all in this process, or one at a time for Airflow."""

import importlib
import uuid
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from rankmill import files, hashing, retraining
from rankmill.errors import ConfigError
from rankmill.features import Feature
from rankmill.flow import Kind, Step, steps_under
from rankmill.steps.assemble import assemble
from rankmill.steps.build import build
from rankmill.steps.check_logs import check_logs
from rankmill.steps.ingest import CLEAN_TABLES, ingest
from rankmill.steps.publish import publish_for
from rankmill.steps.run import Run, Workspace
from rankmill.steps.window import choose_window
from rankmill.times import days_between


def run_all(
    space: Workspace,
    kind: Kind,
    at: int | None,
    *,
    as_of_only: bool = False,
    teacher: int | None = None,
    until: str | None = None,
) -> Run:
    """With `until`, the run stops before that step, and its scratch files are the caller's to discard."""
    run = Run(id=uuid.uuid4().hex, kind=kind, at=at, as_of_only=as_of_only, teacher=teacher)
    space.cluster.warm_up()
    for library in ("rankmill.registry", "rankmill.quality.validate", "rankmill.models.lambdamart"):
        importlib.import_module(library)  # seconds each, spent while Spark starts
    try:
        with retraining.announced(space.project) if kind == "daily" and not as_of_only else nullcontext():
            for step in _steps(space):
                if step.name == until:
                    return run
                if run.outcome is None:
                    _advance(space, run, step.name)
    except BaseException:
        discard(space, run)
        raise
    discard(space, run)
    return run


def run_step(space: Workspace, name: str, run_id: str, kind: Kind, at: int | None, *, as_of_only: bool = False) -> Run:
    """One step, on the state that the step before it left in the store. Running a step again is safe."""
    names = [step.name for step in _steps(space)]
    if name not in names:
        raise ConfigError(f"there is no step {name} under promotion.policy = {space.settings.promotion.policy!r}")
    run = Run(id=hashing.digest(kind, run_id), kind=kind, at=at, as_of_only=as_of_only)
    folder = space.project.stored(f"runs/{run.id}")
    if position := names.index(name):
        if f"{names[position - 1]}.json" not in files.listing(folder):
            raise ConfigError(
                f"run {run_id} has not finished its step {names[position - 1]}, which comes before {name}"
            )
        run = Run.model_validate_json(files.open_file(f"{folder}/{names[position - 1]}.json").read())
    for later in names[position:]:  # what an earlier try left must not be taken for this one's
        files.remove(f"{folder}/{later}.json")
    if run.outcome is None:
        if name == "train" and not files.listing(space.scratch(run)):
            raise ConfigError(f"run {run_id} has ended and its training set is gone; run it again from its first step")
        if _steps(space)[position].uses_spark and name != "train":
            space.cluster.warm_up()
    _advance(space, run, name)
    if run.outcome:
        files.remove(space.scratch(run))
    return run


def _advance(space: Workspace, run: Run, name: str) -> None:
    """The saved state is what the next step starts from, and what tells retention that the run is under way."""

    def save(title: str) -> None:
        with files.create(space.project.stored(f"runs/{run.id}/{title}.json")) as stream:
            stream.write(run.model_dump_json().encode())

    if name == _steps(space)[0].name:
        save("begun")
    if run.outcome is None:
        _STEPS[name](space, run)
        if name == "ingest" and run.outcome == "skipped":  # serving needs fresh features in a quiet hour too
            publish_for(space, run)
    save(name)


def _steps(space: Workspace) -> tuple[Step, ...]:
    return steps_under(space.settings.promotion.policy)


def discard(space: Workspace, run: Run) -> None:
    files.remove(space.project.stored(f"runs/{run.id}"))


def _ingest(space: Workspace, run: Run) -> None:
    from rankmill.steps.fit import check_model
    from rankmill.steps.promote import reconcile

    if run.kind == "daily" and not run.teacher:
        check_model(space.settings, list(space.features))
    ingested = ingest(space.project, space.cluster)
    run.table_versions = {name: table.version for name, table in ingested.tables.items()}
    run.notes += ingested.notes
    if not run.as_of_only:
        reconcile(space.project, space.registry)
    choose_window(space, run, ingested.tables)


def _build(space: Workspace, run: Run) -> None:
    clean = {name: space.table(run, name) for name in CLEAN_TABLES}

    def built(features: Mapping[str, Feature], start: int) -> str:
        table = build(space.project, space.cluster, clean, features, days_between(start, run.end))
        name = table.url.removeprefix(space.project.stored(""))
        run.table_versions[name] = table.version
        return name

    features = space.features_of(run)
    run.champion_features_table = run.features_table = built(features, min(run.start, run.compare_from))
    if run.champion and list((rival := space.ranker(run.champion).card.features).items()) != list(features.items()):
        run.champion_features_table = built(rival, run.compare_from)
    if run.parent and features != space.features:
        run.notes.append(
            "feature_defs/ has changed: appends keep the champion's features until a daily run replaces it"
        )


def _late(module: str) -> Callable[[Workspace, Run], Any]:
    """A step whose imports the other steps should not pay for."""
    return lambda space, run: getattr(importlib.import_module(f"rankmill.steps.{module}"), module)(space, run)


_STEPS: dict[str, Callable[[Workspace, Run], Any]] = {
    "canary": _late("canary"),
    "ingest": _ingest,
    "check_logs": check_logs,
    "build": _build,
    "assemble": assemble,
    "train": _late("train"),
    "promote": _late("promote"),
}
