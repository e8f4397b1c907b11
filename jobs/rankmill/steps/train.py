"""Fits the model, judges it, and registers it with its lineage."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rankmill import hashing
from rankmill.errors import GroupOrderError
from rankmill.models import lambdamart
from rankmill.models.ranker import Ranker
from rankmill.ranking.evaluation import Verdict
from rankmill.registry import Version
from rankmill.steps import gate_results
from rankmill.steps.compare import Compared, compare, contradiction
from rankmill.steps.fit import arguments, fit_lists, fit_on_executors
from rankmill.steps.gating import built_in
from rankmill.steps.reporting import report
from rankmill.steps.run import Run, Workspace
from rankmill.steps.training_set import TrainingSet
from rankmill.times import format_time

log = logging.getLogger(__name__)

_DECIDING = {"labels", "windows", "debias", "model", "promotion"}


def train(space: Workspace, run: Run) -> None:
    assert run.card
    training = TrainingSet(space.scratch(run))
    settings = space.settings.model_dump(mode="json", include=_DECIDING)
    key = hashing.digest(
        run.kind, run.end, run.parent, run.as_of_only, training.digest, run.card.fingerprints, settings
    )
    if same := space.registry.versions(key=key):
        return _resume(space, run, same[0])
    try:
        fitted, objection = _append(space, run, training) if run.parent else (_retrain(space, run, training), None)
        ranker = Ranker(run.card, fitted.model_text)
        compared = compare(space, run, ranker)
    except GroupOrderError as error:
        gate_results.settle(space, run, [built_in("group_order", False, f"The group-order check failed: {error}.")])
        return None
    whole = f"All {len(training):,} groups are the whole lists that Spark wrote, in order."
    gate_results.settle(space, run, [built_in("group_order", True, whole)])
    parent = space.registry.get(run.parent) if run.parent else None
    if parent and fitted.trees == parent.trees:
        return run.finish("skipped", f"LightGBM found no split worth adding in {len(training)} lists with a click.")
    if objection:
        compared = replace(compared, verdict=Verdict(False, objection))

    run.trees, run.metrics = fitted.trees, compared.evaluation.flat()
    run.notes.append(run.card.propensity.note)
    version = Version(
        number=0,
        kind=run.kind,
        cutoff=run.end,
        trees=fitted.trees,
        parent=run.parent,
        base=(parent.base or parent.number) if parent else None,
        compared_with=run.champion,
        key=key,
        status="accepted" if compared.verdict.accepted else "rejected",
        reason=compared.verdict.reason,
    )
    run.version = _register(space, run, version, ranker, fitted, compared).number
    return None


def _retrain(space: Workspace, run: Run, training: TrainingSet) -> lambdamart.Fitted:
    assert run.card
    settings = space.settings.model
    log.info("training on %s lists with a click", f"{len(training):,}")
    if settings.workers > 1:
        return fit_on_executors(space.cluster, space.scratch(run), run.valid_from, run.card, settings)
    return fit_lists(training.load(), training.times, run.valid_from, run.card, settings)


def _append(space: Workspace, run: Run, training: TrainingSet) -> tuple[lambdamart.Fitted, str | None]:
    assert run.parent
    log.info("appending to version %d, from %s lists with a click", run.parent, f"{len(training):,}")
    parent, lists = space.ranker(run.parent), training.load()
    usual_auc = space.registry.metrics(space.registry.get(run.parent)).get("auc")
    objection = contradiction(lists, training.times, parent.scorer.score_matrix(lists.features), usual_auc)
    return lambdamart.append(parent.model_text, lists, **arguments(parent.card, space.settings.model)), objection


def _resume(space: Workspace, run: Run, version: Version) -> None:
    """These very data and settings have a version already. Its promotion may have been cut short."""
    run.version, run.trees, run.metrics = version.number, version.trees, space.registry.metrics(version)
    if version.status != "accepted":
        status = version.status.replace("_", " ")
        run.finish("skipped", f"Nothing has changed since version {version.number} ({status}) was trained.")


def _register(
    space: Workspace, run: Run, version: Version, ranker: Ranker, fitted: lambdamart.Fitted, compared: Compared
) -> Version:
    log.info("registering the model")
    lineage = {
        "kind": run.kind,
        "parent": run.parent,
        "lists_from": format_time(run.start),
        "lists_to": format_time(run.end),
        "table_version": run.table_versions,
        "fingerprint": ranker.card.fingerprints,
    }
    settings = space.settings.model_dump(mode="json", include=_DECIDING)
    documents = {
        "lineage": lineage | {"settings": settings},
        "gates": [gate.model_dump() for gate in run.gates],
        "evaluation": compared.evaluation.to_json(),
        "training": {"importance": fitted.importance, "learning_curve": fitted.learning_curve},
    }
    counts = {"lists": run.lists, "rows": run.rows, "quarantined": run.quarantined, "trees": fitted.trees}
    counts |= {"gates": len(run.gates), "gate_warnings": sum(not gate.passed for gate in run.gates)}
    with TemporaryDirectory() as temporary:
        artifacts = Path(temporary, "artifacts")
        artifacts.mkdir()
        ranker.save(Path(temporary)).rename(artifacts / "model")
        for name, document in documents.items():
            (artifacts / f"{name}.json").write_text(json.dumps(document, indent=1), encoding="utf-8")
        gate_results.copy_to(space, run, artifacts / "data_docs")
        page = report(space, run, ranker, fitted, compared, dict(_flatten(settings)))
        (artifacts / "report.html").write_text(page, encoding="utf-8")
        return space.registry.register(version, artifacts, run.metrics | counts, dict(_flatten(lineage | settings)))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
