"""Looks at a canary's users, and ramps it, holds it, promotes it or rolls it back."""

import time
from functools import partial

import numpy as np
import pyarrow as pa

from rankmill import columns, hashing, tables
from rankmill.ranking.canary import MEASURES, Decision, decide
from rankmill.registry import CANARY, Canary
from rankmill.steps.ingest import ingest
from rankmill.steps.promote import crown
from rankmill.steps.run import Run, Workspace
from rankmill.steps.selection import Selection
from rankmill.steps.window import newest_list
from rankmill.times import HOUR

_READ = ["user_id", "session_id", "arm", "canary_version", "canary_share", "label", "order_value"]
_STATUS = {"promote": "promoted", "roll back": "rolled_back", "reject": "rejected"}


def canary(space: Workspace, run: Run) -> None:
    run.end = run.at or 0
    if not run.as_of_only and (steered := steer(space, run.at)):
        run.notes.append(describe(*steered))


def describe(state: Canary, decision: Decision) -> str:
    return f"Canary of version {state.version}: {decision.action}. {decision.reason}"


def steer(space: Workspace, at: int | None) -> tuple[Canary, Decision] | None:
    """Gives the canary as it was, and what was done. It looks at whole hours, so more runs make no more looks."""
    registry, settings = space.registry, space.settings.canary
    if (state := registry.serving()[1]) is None:
        return None
    exposures = ingest(space.project, space.cluster).tables["exposures"]
    if at is None:
        at = (newest_list(exposures, time.time_ns() // 1000) or state.began) + 1
    end = at // HOUR * HOUR
    totals = partial(_by_user, state, space.settings.labels.top_grade)
    stage = Selection(state.stage_began, end, known_by=end)
    parts = (
        stage.map(space.cluster, "measure the canary", exposures, totals, _READ)
        if "arm" in exposures.schema.names
        else []
    )
    _, sums = _summed(
        np.concatenate([np.empty(0, np.uint64), *(users for users, _ in parts)]),
        np.concatenate([np.empty((4, 0)), *(sums for _, sums in parts)], axis=1),
    )
    outcomes = dict(zip(MEASURES, (sums[1], np.sign(sums[2]), sums[3]), strict=True))
    ages = {"stage_age": end - state.stage_began, "age": end - state.began}
    decision = decide(sums[0] > 0, outcomes, share=state.share, **ages, settings=settings)

    with space.project.lock("promotion"):
        if registry.serving()[1] != state:  # a person, or a run beside this one, was quicker
            return None
        version = registry.get(state.version)
        if decision.action == "promote":
            crown(registry, version, registry.history(), automatic=True)
        elif decision.action == "ramp":
            share = next(share for share in settings.shares if share > state.share)
            registry.set_canary(state.model_copy(update={"share": share, "stage_began": end}))
            decision = decision._replace(reason=f"{decision.reason} It now serves {share:.0%}.")
        elif decision.action != "hold":
            registry.set_canary(None)
        registry.settle(version, _STATUS.get(decision.action, CANARY), describe(state, decision))
    return state, decision


def _by_user(state: Canary, order_grade: int, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """For the users served in this stage: their hashes, and their canary rows, clicks, orders and order value."""
    stage = {"canary_version": state.version, "canary_share": state.share}
    for name, value in stage.items():
        rows = rows.filter(columns.filled(rows[name], 0) == value) if name in rows.schema.names else rows.slice(0, 0)
    users = hashing.hash_column(columns.to_arrow(tables.optional_text(rows, "user_id")))
    users = np.where(users == 0, hashing.hash_column(rows["session_id"]), users)
    arms, labels = columns.text(rows["arm"]), columns.filled(rows["label"], 0)
    in_canary = arms.spread(np.array([arm == CANARY for arm in arms.values.to_pylist()], np.bool_), False)
    ordered = labels >= order_grade
    return _summed(users, np.array([in_canary, labels > 0, ordered, ordered * columns.filled(rows["order_value"], 0)]))


def _summed(users: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, places = np.unique(users, return_inverse=True)
    return distinct, np.array([np.bincount(places, amount, len(distinct)) for amount in amounts])
