"""The steps of a run, in order. Airflow makes a task of each; the command line runs them in one process."""

from typing import Literal, NamedTuple

Kind = Literal["daily", "hourly"]
Outcome = Literal["promoted", "awaiting_review", "rejected", "skipped", "blocked", "as_of"]


class Step(NamedTuple):
    name: str
    uses_spark: bool
    doc: str


_CANARY = Step("canary", True, "Ramps, holds, promotes or rolls back the canary, if there is one.")
STEPS = (
    Step("ingest", True, "Reads new log files, updates the clean tables, and fixes the run's window and parent."),
    Step("check_logs", True, "Runs the Great Expectations gates on the clean logs."),
    Step("build", True, "Computes features, as of each list's cutoff, for the days whose inputs changed."),
    Step("assemble", True, "Gates the features and parity, publishes the snapshot, and writes the training set."),
    Step("train", True, "Checks group order, fits the model, compares with the champion and registers in MLflow."),
    Step("promote", False, "Moves the champion alias, if the model was accepted and the champion is still the same."),
)


def steps_under(policy: str) -> tuple[Step, ...]:
    """The canary comes first, so that one that does harm is rolled back even when that harm fails a gate."""
    return (_CANARY, *STEPS) if policy == "canary" else STEPS
