"""Fits the model, judges it, and registers it with its lineage."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rankmill import grouping, hashing
from rankmill.errors import GroupOrderError
from rankmill.models.ranker import Fitted, Ranker
from rankmill.ranking.evaluation import Verdict
from rankmill.registry import Version
from rankmill.steps import gate_results
from rankmill.steps.compare import Compared, compare, contradiction
from rankmill.steps.fit import append, retrain, student_of
from rankmill.steps.gating import built_in
from rankmill.steps.reporting import report
from rankmill.steps.run import Run, Workspace
from rankmill.steps.training_set import TrainingSet
from rankmill.steps.variety import Variety, measure_variety
from rankmill.times import format_time

log = logging.getLogger(__name__)


def train(space: Workspace, run: Run) -> None:
    assert run.card
    training = TrainingSet(space.scratch(run))
    kind, source = "distilled" if run.teacher else run.kind, run.parent or run.teacher
    key = hashing.digest(
        kind, run.end, source, run.as_of_only, training.digest, run.card.fingerprints, _deciding(space, run)
    )
    if same := space.registry.versions(key=key):
        return _resume(space, run, same[0])
    try:
        ranker, fitted, objection = _fit(space, run, training)
        compared = compare(space, run, ranker)
    except GroupOrderError as error:
        gate_results.settle(space, run, [built_in("group_order", False, f"The group-order check failed: {error}.")])
        return None
    whole = f"All {len(training):,} groups are the whole lists that Spark wrote, in order."
    gate_results.settle(space, run, [built_in("group_order", True, whole)])
    parent = space.registry.get(run.parent) if run.parent else None
    if parent and fitted.parts == space.ranker(parent.number).parts:
        return run.finish("skipped", f"LightGBM found no split worth adding in {len(training)} lists with a click.")
    if objection:
        compared = replace(compared, verdict=Verdict(False, objection))

    run.trees, run.metrics = fitted.trees, compared.evaluation.flat()
    variety = measure_variety(space, run, compared.holdout, compared.scores)
    run.metrics |= variety.flat()
    run.notes += [run.card.propensity.note, *variety.warnings]
    version = Version(
        number=0,
        kind=kind,
        cutoff=run.end,
        trees=fitted.trees,
        parent=run.parent,
        base=(parent.base or parent.number) if parent else None,
        compared_with=run.champion,
        key=key,
        status="accepted" if compared.verdict.accepted else "rejected",
        reason=compared.verdict.reason,
        model=ranker.card.kind,
        teacher=run.teacher,
    )
    run.version = _register(space, run, version, ranker, fitted, compared, variety).number
    return None


def _deciding(space: Workspace, run: Run) -> dict[str, Any]:
    """The settings that shape this run's model."""
    kind = space.ranker(run.parent).card.kind if run.parent else space.settings.model.kind
    sections = {"labels", "windows", "debias", "model", "promotion"}
    sections |= set() if kind == "lambdamart" or run.teacher else {"neural"}
    idle = {"model": set() if run.teacher else {"student_trees"}, "neural": {"device"}}
    return space.settings.model_dump(mode="json", include=sections, exclude=idle)


def _fit(space: Workspace, run: Run, training: TrainingSet) -> tuple[Ranker, Fitted, str | None]:
    """Also gives any reason to reject the model that the comparison would not see."""
    assert run.card
    count, objection = f"{len(training):,} lists with a click", None
    if run.parent:
        log.info("appending to version %d, from %s", run.parent, count)
        parent, lists = space.ranker(run.parent), training.load()
        usual_auc = space.registry.metrics(space.registry.get(run.parent)).get("auc")
        scores = parent.scorer.score(lists.features, grouping.owners_of(lists.sizes))
        fitted, objection = (
            append(parent, lists, space.settings),
            contradiction(lists, training.times, scores, usual_auc),
        )
    elif run.teacher:
        log.info("distilling version %d, on %s", run.teacher, count)
        fitted = student_of(space.ranker(run.teacher), run.card, training.load(), space.settings)
    else:
        log.info("training on %s", count)
        return *retrain(space.cluster, training, run.valid_from, run.card, space.settings), None
    return Ranker(run.card, fitted.parts), fitted, objection


def _resume(space: Workspace, run: Run, version: Version) -> None:
    """These very data and settings have a version already. Its promotion may have been cut short."""
    run.version, run.trees, run.metrics = version.number, version.trees, space.registry.metrics(version)
    if version.status != "accepted":
        status = version.status.replace("_", " ")
        run.finish("skipped", f"Nothing has changed since version {version.number} ({status}) was trained.")


def _register(
    space: Workspace, run: Run, version: Version, ranker: Ranker, fitted: Fitted, compared: Compared, variety: Variety
) -> Version:
    log.info("registering the model")
    lineage = {
        "kind": version.kind,
        "model": version.model,
        "parent": run.parent,
        "teacher": run.teacher,
        "snapshot": run.snapshot,
        "lists_from": format_time(run.start),
        "lists_to": format_time(run.end),
        "table_version": run.table_versions,
        "fingerprint": ranker.card.fingerprints,
    }
    settings = _deciding(space, run)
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
        page = report(space, run, ranker, fitted, compared, variety, dict(_flatten(settings)))
        (artifacts / "report.html").write_text(page, encoding="utf-8")
        return space.registry.register(version, artifacts, run.metrics | counts, dict(_flatten(lineage | settings)))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
