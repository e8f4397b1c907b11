"""The gates on the training set."""

from rankmill.steps.gating import check_rows
from rankmill.steps.run import Run, Workspace
from rankmill.steps.selection import Selection
from rankmill.store import Table


def check_features(space: Workspace, run: Run, table: Table, window: Selection) -> None:
    run.pass_gates(check_rows(space, "training_set", table, window))
