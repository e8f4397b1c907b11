"""Searches the model's parameters with Optuna on a daily run's time split, and traces relevance against diversity."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
import tomli_w

from rankmill import columns
from rankmill.errors import ConfigError, InputError
from rankmill.models import lambdamart
from rankmill.models.ranker import Fitted, Ranker
from rankmill.ranking.evaluation.results import CHALLENGER, DECIDING_METRIC
from rankmill.report.charts import Chart, Line
from rankmill.report.pages import render
from rankmill.steps.compare import evaluate_rows
from rankmill.steps.run import Workspace
from rankmill.steps.trials import Trials, trials_at
from rankmill.steps.variety import Shelves, Variety
from rankmill.times import format_time

log = logging.getLogger(__name__)

CURVE_COLUMNS = {
    "relevance": ("λ", "g"),
    DECIDING_METRIC: ("NDCG@10", ".4f"),
    "dissimilarity": ("Dissimilarity", ".3f"),
}
CURVE_COLUMNS |= {name: Variety.FIGURES[name] for name in ("category_entropy", "brand_entropy", "same_brand_share")}
_RELEVANCES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)


@dataclass(frozen=True)
class Tuned:
    trials: int
    current_score: float | None
    best_score: float | None
    best: dict[str, Any]  # the settings of `[model]` or `[neural]` to change; empty if no trial beat the present ones
    toml: str
    run_id: str
    diversity_by: list[str]
    diversity: list[
        dict[str, float]
    ]  # by `relevance`: NDCG@10 on the holdout, `dissimilarity`, and the report's figures


def tune(space: Workspace, at: int | None, count: int, out: Path | None = None) -> Tuned:
    """Registers nothing. The holdout plays no part in the search, so it can still judge the tuned model fairly."""
    if count < 0:
        raise ConfigError(f"--trials must be 0 or more, not {count}")
    registry, is_neural = space.registry, space.settings.model.kind != "lambdamart"
    table, search_space = ("neural", _neural_space) if is_neural else ("model", lambdamart.search_space)
    with trials_at(space, at) as trials:
        ranker, fitted = trials.fit({}, refit=False)
        best: dict[str, Any] = {}
        best_score = current_score = _score(trials, fitted) if count else fitted.validation_score
        current = {} if current_score is None else {"current_ndcg_at_10": current_score}
        parent = registry.log_run(f"tune {format_time(trials.run.end)}", {"kind": "tune"}, current, {})
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=space.settings.model.seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for number in range(1, count + 1):
            changes = search_space(trial := study.ask())
            tried, fitted = trials.fit({table: changes}, refit=False)
            study.tell(trial, found := _score(trials, fitted))
            registry.log_run(
                f"trial {number}", {"mlflow.parentRunId": parent}, {"valid_ndcg_at_10": found}, _flat(changes)
            )
            log.info("trial %d of %d: %.4f", number, count, found)
            if found > (best_score or 0):
                best, best_score, ranker = changes, found, tried
        registry.log_results(parent, {} if best_score is None else {"valid_ndcg_at_10": best_score}, _flat(best))
        by, curve = _diversity_curve(trials, ranker)
        if curve:
            trials.publish(parent, "diversity.html", _page(space, by, curve), out)
    return Tuned(count, current_score, best_score, best, tomli_w.dumps({table: best}), parent, by, curve)


def _score(trials: Trials, fitted: Fitted) -> float:
    if fitted.validation_score is None:
        raise InputError(f"{len(trials.training)} lists with a click leave too few in the validation window to tune on")
    return fitted.validation_score


def _neural_space(trial: Any) -> dict[str, Any]:
    return {
        "loss": trial.suggest_categorical("loss", ["listnet", "lambdarank", "ranknet", "listmle"]),
        "layers": trial.suggest_int("layers", 1, 4),
        "learning_rate": trial.suggest_float("learning_rate", 3e-4, 1e-2, log=True),
        "weight_decay": trial.suggest_float("weight_decay", 0.01, 1, log=True),
    }


def _flat(changes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in changes.items() if name != "params"} | changes.get("params", {})


def _diversity_curve(trials: Trials, ranker: Ranker) -> tuple[list[str], list[dict[str, float]]]:
    """Over `diversity.by`, or else the category and the brand. Empty where the items have none of them."""
    rows, settings = trials.holdout, trials.space.settings
    if not columns.filled(rows["label"], 0).any():
        return [], []
    shelves, own = Shelves(trials.space, trials.run, rows), settings.diversity
    by, scores, curve = (
        [n for n in own.by or (own.category, own.brand) if n in shelves.attributes],
        ranker.score(rows),
        [],
    )
    for relevance in sorted({*_RELEVANCES, own.relevance}, reverse=True) if by else ():
        served = shelves.diversified(scores, by, relevance)
        ndcg = evaluate_rows(rows, {CHALLENGER: served}, ranker.card, settings).overall.metrics[CHALLENGER][
            DECIDING_METRIC
        ]
        point = {
            "relevance": relevance,
            DECIDING_METRIC: ndcg.value,
            "dissimilarity": shelves.dissimilarity(served, by),
        }
        curve.append(point | shelves.figures(served))
    return by, curve


def _page(space: Workspace, by: list[str], curve: list[dict[str, float]]) -> str:
    x, y = ([point[name] for point in curve] for name in ("dissimilarity", DECIDING_METRIC))
    line = Line("", x, y, marks=[f"{point['relevance']:g}" for point in curve])
    return render(
        "trials.html",
        title="Relevance against diversity",
        note=f"{space.settings.diversity.method.upper()} over {', '.join(by)}, on the held-out lists. Each point is "
        "marked with its λ. Dissimilarity is 1 less the mean similarity of two items in the top 10. Logged clicks "
        "cannot show what users would gain from variety, only the relevance that it costs.",
        charts=[Chart([line], "dissimilarity in the top 10", "NDCG@10", least_x_step=0.001)],
        columns={name: how for name, how in CURVE_COLUMNS.items() if name in curve[0]},
        rows=curve,
    )
