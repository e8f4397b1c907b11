"""Searches the model's parameters with Optuna, on a daily run's training set and time split."""

import logging
from dataclasses import dataclass
from typing import Any

import optuna
import tomli_w

from rankmill.config.model import ModelSettings
from rankmill.errors import ConfigError, InputError
from rankmill.models.lambdamart import search_space
from rankmill.steps.fit import fit_lists
from rankmill.steps.pipeline import discard, run_all
from rankmill.steps.run import Run, Workspace
from rankmill.steps.training_set import TrainingSet
from rankmill.times import format_time

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuned:
    trials: int
    current_score: float
    best_score: float
    best: dict[str, Any]  # the `[model]` settings to change; empty if no trial beat the present ones
    toml: str
    run_id: str


def tune(space: Workspace, at: int | None, trials: int) -> tuple[Run, Tuned | None]:
    """Registers nothing. The holdout plays no part, so it can still judge the tuned model fairly."""
    if trials < 1:
        raise ConfigError(f"--trials must be at least 1, not {trials}")
    run = run_all(space, "daily", at, as_of_only=True, until="train")
    try:
        return run, None if run.outcome else _search(space, run, trials)
    finally:
        discard(space, run)


def _search(space: Workspace, run: Run, trials: int) -> Tuned:
    training, registry, current = TrainingSet(space.scratch(run)), space.registry, space.settings.model
    lists = training.load()

    def score(changes: dict[str, Any]) -> float:
        assert run.card
        values = current.model_dump() | changes | {"params": current.params | changes.get("params", {})}
        fitted = fit_lists(lists, training.times, run.valid_from, run.card, ModelSettings(**values), refit=False)
        if fitted.validation_score is None:
            raise InputError(f"{len(lists)} lists with a click leave too few in the validation window to tune on")
        return fitted.validation_score

    def as_params(changes: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in changes.items() if name != "params"} | changes.get("params", {})

    best: dict[str, Any] = {}
    best_score = current_score = score(best)
    parent = registry.log_run(
        f"tune {format_time(run.end)}", {"kind": "tune"}, {"current_ndcg_at_10": current_score}, {}
    )
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=current.seed))
    for number in range(1, trials + 1):
        trial = study.ask()
        changes = search_space(trial)
        study.tell(trial, found := score(changes))
        registry.log_run(
            f"trial {number}", {"mlflow.parentRunId": parent}, {"valid_ndcg_at_10": found}, as_params(changes)
        )
        log.info("trial %d of %d: %.4f", number, trials, found)
        if found > best_score:
            best, best_score = changes, found
    registry.log_results(parent, {"valid_ndcg_at_10": best_score}, as_params(best))
    return Tuned(trials, current_score, best_score, best, tomli_w.dumps({"model": best}), parent)
