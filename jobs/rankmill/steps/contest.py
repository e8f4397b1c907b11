"""Trains several kinds of model on one split, and sets their quality and cost side by side."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rankmill import columns
from rankmill.errors import InputError
from rankmill.models.ranker import Ranker
from rankmill.models.scorer import encode
from rankmill.ranking.evaluation.results import CHALLENGER, CHAMPION, DECIDING_METRIC, LOGGED
from rankmill.report.charts import Chart, Line
from rankmill.report.pages import render
from rankmill.steps.compare import evaluate_rows
from rankmill.steps.fit import import_trainer
from rankmill.steps.run import Workspace
from rankmill.steps.trials import trials_at
from rankmill.times import format_time

log = logging.getLogger(__name__)

COLUMNS = {
    "kind": ("Kind", ""),
    DECIDING_METRIC: ("NDCG@10", ".4f"),
    "lift": ("Against the first", "+.4f"),
    "lift_low": ("95% from", "+.4f"),
    "lift_high": ("to", "+.4f"),
    "train_seconds": ("Training, s", ".1f"),
    "median_ms": ("Scoring, median ms", ".3f"),
    "p99_ms": ("p99 ms", ".3f"),
}
_TIMED_LISTS = 300


def contest(
    space: Workspace, kinds: Sequence[str], at: int | None, candidates: int, out: Path | None
) -> dict[str, Any]:
    """Registers nothing. Each kind is judged against the first, on the same held-out lists."""
    for kind in kinds:
        if kind != "lambdamart":
            import_trainer(kind)  # so that no kind's time includes PyTorch's start
    with trials_at(space, at) as trials:
        rows, first = trials.holdout, None
        found: list[dict[str, Any]] = []
        if not columns.filled(rows["label"], 0).any():
            raise InputError("no held-out list has a click, so there is nothing to judge the models on")
        for kind in kinds:
            log.info("training a %s model", kind)
            began = time.perf_counter()
            ranker, _ = trials.fit({"model": {"kind": kind}}, refit=True)
            seconds, scores = time.perf_counter() - began, ranker.score(rows)
            first = scores if first is None else first
            overall = evaluate_rows(rows, {CHALLENGER: scores, CHAMPION: first}, ranker.card, space.settings).overall
            lift, times = overall.lifts[CHAMPION][DECIDING_METRIC], _milliseconds(ranker, rows, candidates)
            values = (
                overall.metrics[CHALLENGER][DECIDING_METRIC].value,
                lift.value,
                lift.low,
                lift.high,
                seconds,
                *times,
            )
            found.append(dict(zip(COLUMNS, (kind, *values), strict=True)))
        logged = overall.metrics[LOGGED][DECIDING_METRIC].value
        metrics = {f"{row['kind']}_{name}": row[name] for row in found for name in COLUMNS if name != "kind"}
        run_id = space.registry.log_run(f"compare {format_time(trials.run.end)}", {"kind": "compare"}, metrics, {})
        note = (
            f"Trained on {len(trials.training):,} lists with a click, and judged on {overall.with_positive:,} "
            f"held-out ones, where the logged order has {logged:.4f}. Scoring is of {candidates} candidates on one "
            "core, without their features."
        )
        charts = [
            Chart([Line(r["kind"], [r[x]], [r[DECIDING_METRIC]]) for r in found], title, "NDCG@10", least_x_step=0.001)
            for x, title in (("median_ms", "milliseconds to score a list"), ("train_seconds", "seconds to train"))
        ]
        page = render("trials.html", title="Kinds of model", note=note, charts=charts, columns=COLUMNS, rows=found)
        trials.publish(run_id, "compare.html", page, out)
    return {"models": found, "logged_ndcg_at_10": logged, "note": note, "run_id": run_id}


def _milliseconds(ranker: Ranker, rows: pa.Table, candidates: int) -> list[float]:
    """The median and the 99th percentile."""
    matrix, times = encode(rows.slice(0, _TIMED_LISTS * candidates), ranker.card.inputs), []
    for own in np.arange(_TIMED_LISTS * candidates).reshape(-1, candidates) % len(matrix):
        one, began = matrix[own], time.perf_counter()
        ranker.scorer.score(one)
        times.append(1000 * (time.perf_counter() - began))
    return np.percentile(times, [50, 99]).tolist()
