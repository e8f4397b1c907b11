"""The gates on the features and labels, before the training set is written."""

import logging
from functools import partial

from rankmill.quality import samples
from rankmill.quality.feature_health import FeatureHealth
from rankmill.quality.gates import Summary
from rankmill.quality.periods import Periods
from rankmill.quality.profile import Profile
from rankmill.steps import gate_results
from rankmill.steps.gating import champion_profile, check_rows, check_summary, new_normal
from rankmill.steps.run import Run, Workspace
from rankmill.steps.selection import Batch, Selection
from rankmill.store import Table
from rankmill.times import DAY

log = logging.getLogger(__name__)


def check_features(space: Workspace, run: Run, table: Table) -> Profile | None:
    """Gives the profile of what a retrain will train on, or None if a gate blocks."""
    log.info("checking the features")
    health, summary = measure_features(space, run, table)
    checked = check_summary(space, run, "feature_health", summary)
    training = Selection(run.start, run.end, run.known_by, run.closed_by, run.left_out)
    checked += check_rows(space, "training_set", table, training)
    if not gate_results.settle(space, run, checked, {"feature_health": summary.table}):
        return None
    return Profile() if run.parent else health.profile(run.left_out, new_normal(space, run))


def measure_features(space: Workspace, run: Run, table: Table) -> tuple[FeatureHealth, Summary]:
    """In one Spark job."""
    features = space.features_of(run)
    start = max(min(run.start, run.compare_from), min(table.days, default=0) * DAY)
    periods = Periods(run.end, max(-((start - run.end) // DAY), 1), run.kind == "daily")
    # A features table has no `available_at`, so only a closed list is sure to have been known.
    selection = Selection(start, run.end, run.known_by, run.closed_by, run.left_out)
    names = ["list_id", "label", "list_upstream_version", *features]
    found = selection.map(space.cluster, "sample the features", table, partial(samples.sample, periods), names)
    found = found or [samples.sample(periods, selection.read(Batch((), table.schema, 0)))]
    health = FeatureHealth(periods, features, samples.merge(periods, found))
    return health, health.summary(champion_profile(space, run), new_normal(space, run))
