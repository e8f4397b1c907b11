"""Gates the features, publishes them, estimates propensities, freezes the categories, and writes the training set."""

import logging
from dataclasses import replace

import pyarrow as pa

from rankmill import files
from rankmill.models.ranker import Card
from rankmill.quality.profile import Profile
from rankmill.ranking.propensity import estimate_propensity
from rankmill.steps import gate_results
from rankmill.steps.check_features import check_features
from rankmill.steps.parity import parity_gates
from rankmill.steps.publish import publish_for
from rankmill.steps.run import Run, Workspace
from rankmill.steps.selection import Selection
from rankmill.steps.survey import survey
from rankmill.steps.training_set import TrainingSet, Writer
from rankmill.store import Table
from rankmill.times import format_time

log = logging.getLogger(__name__)


def assemble(space: Workspace, run: Run) -> None:
    settings, table, folder = space.settings, space.table(run, run.features_table), space.scratch(run)
    if (profile := check_features(space, run, table)) is None:
        return None
    publish_for(space, run)  # before parity, which an ageing snapshot could only make worse
    if not run.as_of_only:
        if not gate_results.settle(space, run, parity_gates(space, run, table)):
            return None
        if not run.teacher and (canary := space.registry.serving()[1]):
            serving = f"Version {canary.version} is a canary for {canary.share:.0%} of the users"
            return run.finish("skipped", f"{serving}, and neither model changes until that is settled.")
    window = Selection(run.start, run.end, run.known_by, run.closed_by, run.left_out)
    if run.parent:
        card = space.ranker(run.parent).card
    elif run.teacher:
        own = {"profile": profile.model_dump(mode="json"), "grading": settings.labels.model_dump(mode="json")}
        card = space.ranker(run.teacher).card.for_student().model_copy(update=own)
    else:
        card = _new_card(space, table, window, profile)
    run.card = card

    log.info("writing the training set")
    files.remove(folder)
    writer = Writer(folder, card, max(card.holdout, settings.promotion.holdout), run.start, run.compare_from)
    everything = replace(window, start=min(run.start, run.compare_from))
    written = everything.map(space.cluster, "write training set", table, writer.write)
    run.lists, run.rows = sum(part.lists for part in written), sum(part.rows for part in written)
    training = TrainingSet(folder) if written else None
    count, needed = len(training or ()), settings.windows.min_append_lists if run.parent else 1
    if training is None or count < needed:
        return run.finish(
            "skipped" if run.parent else "blocked",
            f"Too little to learn from: {count} of the {run.lists} closed lists from {format_time(run.start)} to "
            f"{format_time(run.end)} have a click and are not held out, and {needed} must.",
        )
    if not run.parent:
        _split(space, run, training)
    if run.champion and run.champion_features_table != run.features_table:
        # The champion was trained on other definitions, and is judged on those.
        rival = Writer(f"{folder}/champion", space.ranker(run.champion).card, writer.holdout, run.end, run.compare_from)
        rival_table = space.table(run, run.champion_features_table)
        replace(window, start=run.compare_from).map(space.cluster, "write champion's holdout", rival_table, rival.write)
    return None


def _new_card(space: Workspace, table: Table, window: Selection, profile: Profile) -> Card:
    settings = space.settings
    categorical = [name for name in space.features if table.schema.field(name).type == pa.string()]
    log.info("estimating position bias")
    found = survey(space.cluster, table, window, categorical, settings.promotion.holdout)
    return Card(
        inputs={name: found.categories.get(name) for name in space.features},
        definitions={name: feature.to_json() for name, feature in space.features.items()},
        fingerprints={name: feature.fingerprint for name, feature in space.features.items()},
        curve=estimate_propensity(found.counts, settings.debias).to_json(),
        holdout=settings.promotion.holdout,
        grading=settings.labels.model_dump(mode="json"),
        upstream_versions=found.upstream_versions,
        profile=profile.model_dump(mode="json"),
    )


def _split(space: Workspace, run: Run, training: TrainingSet) -> None:
    """The last `windows.valid` stops the training early. A shorter log is split in the same proportion."""
    windows = space.settings.windows
    share = windows.train / (windows.train + windows.valid)
    fills_window = training.times[0] < run.start + (run.end - run.start) // 20
    run.valid_from = run.end - windows.valid if fills_window else int(training.times[int(len(training) * share)])
