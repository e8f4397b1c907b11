"""Gathers what a reviewer needs to know of a model into its report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rankmill import columns
from rankmill.models.ranker import Fitted, Ranker
from rankmill.models.scorer import TreeScorer, encode
from rankmill.ranking.evaluation.credit import METRICS, Responses
from rankmill.ranking.evaluation.results import CHALLENGER, CHAMPION, DECIDING_METRIC
from rankmill.ranking.lists import Lists
from rankmill.ranking.propensity import Curve
from rankmill.report.charts import Chart, Line
from rankmill.report.examples import examples
from rankmill.report.pages import render
from rankmill.steps import gate_results
from rankmill.steps.compare import Compared
from rankmill.steps.run import Run, Workspace
from rankmill.steps.training_set import lists_of
from rankmill.steps.variety import Variety, attributes_of

_METRIC_NAMES = {
    **{f"ndcg_at_{k}": f"NDCG@{k}" for k in (10, 5, 3, 1)},
    **{f"recall_at_{k}": f"Recall@{k}" for k in (10, 5, 3, 1)},
    "mrr": "MRR",
    "auc": "AUC",
    "clicks": "Clicks per list, estimated",
    "orders": "Orders per list, estimated",
    "order_value": "Order value per list, estimated",
}
_SEGMENTS_DRAWN, _CURVE_POINTS = 5, 8


def report(
    space: Workspace,
    run: Run,
    ranker: Ranker,
    fitted: Fitted,
    compared: Compared,
    variety: Variety,
    settings: Mapping[str, object],
) -> str:
    card, holdout, labels = ranker.card, compared.holdout, space.settings.labels
    lists, gains = lists_of(holdout, card, np.empty((len(holdout), 0), np.float32)), np.array(labels.gains)
    before = compared.scores.get(CHAMPION, -lists.positions.astype(float))
    shown = examples(holdout, lists, gains, before, compared.scores[CHALLENGER])

    total = sum(fitted.importance.values()) or 1
    health = {row["feature"]: row for row in gate_results.own_measures(space, run, "feature_health")}
    features: list[dict[str, Any]] = [
        {"name": name, "share": fitted.importance.get(name, 0) / total, "health": health.get(name)}
        | {"definition": feature.describe(), "fingerprint": card.fingerprints[name]}
        for name, feature in card.features.items()
    ]
    if curve := fitted.learning_curve:
        note = "NDCG@10 on the validation days, which stop the training. The model is then refitted through them."
    elif curve := _held_out_curve(space, run, ranker, holdout, lists, gains):
        note = f"NDCG@10 on the held-out lists as trees are {'appended' if run.parent else 'added'}."
    elif card.network and run.parent:
        note = "Fine-tuning is a single pass, so it has none."
    else:
        note = "Too few lists have a click to draw one."
    step = "epochs" if card.network else "trees"
    return render(
        "report.html",
        model=space.settings.model.name,
        policy=space.settings.promotion.policy,
        run=run,
        verdict=compared.verdict,
        evaluation=compared.evaluation,
        metric_names=_METRIC_NAMES,
        curve=card.propensity,
        propensity_chart=_propensity_chart(card.propensity),
        learning_chart=Chart([Line("", list(curve), list(curve.values()))], step, "NDCG@10") if curve else None,
        kind=card.kind,
        variety=variety,
        learning_note=note,
        features=sorted(features, key=lambda feature: -feature["share"]),
        examples=shown,
        titles=_titles(space, run, [row.item_id for example in shown for row in (*example.before, *example.after)]),
        grade_names={
            grade: " or ".join(name for name, rule in labels.events.items() if rule.grade == grade)
            for grade in range(1, labels.top_grade + 1)
        },
        settings=settings,
    )


def _propensity_chart(curve: Curve) -> Chart:
    pooled = Line("all", curve.positions, curve.pooled.values, (curve.pooled.low, curve.pooled.high))
    segments = [Line(name, curve.positions, estimate.values) for name, estimate in curve.segments.items()]
    return Chart([pooled, *segments[:_SEGMENTS_DRAWN]], "position", "propensity", from_zero=True)


def _held_out_curve(
    space: Workspace, run: Run, ranker: Ranker, holdout: pa.Table, lists: Lists, gains: np.ndarray
) -> dict[int, float]:
    """For a model that had no validation days: an append, or a retrain on a small log."""
    responses, column = Responses(lists, gains, len(gains), np.zeros(len(holdout))), METRICS.index(DECIDING_METRIC)
    if not responses.has_positive.any() or not run.trees:
        return {}
    first = space.registry.get(run.parent).trees if run.parent else 1
    matrix, possible = encode(holdout, ranker.card.inputs), responses.possible()[:, column].sum()
    booster, scores, done, curve = TreeScorer(ranker.model_text).booster, np.zeros(len(holdout)), 0, {}
    for trees in np.unique(np.linspace(first, run.trees, _CURVE_POINTS).astype(int)).tolist():
        scores += booster.predict(matrix, raw_score=True, start_iteration=done, num_iteration=trees - done)
        done, curve[trees] = trees, float(responses.earned(scores)[:, column].sum() / possible)
    return curve


def _titles(space: Workspace, run: Run, item_ids: list[str]) -> dict[str, str]:
    found = attributes_of(space, run, pa.array(item_ids, pa.string()), ["title", "name"])
    titles: list[str] = next(
        (columns.to_arrow(column).to_pylist() for column in found.values() if columns.is_text(column)), []
    )
    return {item: title or "" for item, title in zip(item_ids, titles, strict=False)}
