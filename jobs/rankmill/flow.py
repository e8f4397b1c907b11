"""The steps of a run, in order. Airflow makes a task of each; the command line runs them in one process."""

from typing import Literal, NamedTuple

Kind = Literal["daily", "hourly"]
Outcome = Literal["promoted", "awaiting_review", "rejected", "skipped", "blocked", "as_of"]


class Step(NamedTuple):
    name: str
    uses_spark: bool
    doc: str


STEPS = (
    Step("ingest", True, "Reads new log files, updates the clean tables, and fixes the run's window and parent."),
    Step("check_logs", True, "Runs the Great Expectations gates on the clean logs."),
    Step("build", True, "Computes features, as of each list's cutoff, for the days whose inputs changed."),
    Step("assemble", True, "Estimates propensities, writes the training set and its checksums, and gates it."),
    Step("train", True, "Checks group order, fits LightGBM, compares with the champion and registers in MLflow."),
    Step("promote", False, "Moves the champion alias, if the model was accepted and the champion is still the same."),
)
