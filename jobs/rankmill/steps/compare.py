"""Judges a new model against the champion, on lists that neither has trained on."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rankmill import columns
from rankmill.config.settings import Settings
from rankmill.errors import GroupOrderError
from rankmill.models.ranker import Card, Ranker
from rankmill.ranking import metrics
from rankmill.ranking.evaluation import Evaluation, Verdict, evaluate, judge
from rankmill.ranking.lists import Lists
from rankmill.steps.run import Run, Workspace
from rankmill.steps.training_set import lists_of, read_holdout
from rankmill.times import MINUTE, format_time

_MOST_SEGMENTS = 6
_SLICE = 30 * MINUTE


@dataclass(frozen=True)
class Compared:
    evaluation: Evaluation
    verdict: Verdict
    holdout: pa.Table
    scores: dict[str, np.ndarray]


def compare(space: Workspace, run: Run, challenger: Ranker) -> Compared:
    settings, folder = space.settings, space.scratch(run)
    champion = space.ranker(run.champion) if run.champion else None
    share = min(ranker.card.holdout for ranker in (challenger, champion) if ranker)
    holdout = read_holdout(folder, share)
    scores = {"challenger": challenger.score(holdout)}
    if champion:
        same_features = run.champion_features_table == run.features_table
        seen_by_champion = holdout if same_features else read_holdout(f"{folder}/champion", share)
        for name in ("list_id", "item_id"):
            if not holdout[name].cast(pa.string()).equals(seen_by_champion[name].cast(pa.string())):
                raise GroupOrderError(f"the champion's held-out rows differ from the new model's in {name}")
        scores["champion"] = champion.score(seen_by_champion)
    if run.teacher:
        scores["teacher"] = space.ranker(run.teacher).score(holdout)
    evaluation = evaluate_rows(holdout, scores, challenger.card, settings)
    return Compared(evaluation, judge(evaluation, settings.promotion), holdout, scores)


def evaluate_rows(rows: pa.Table, scores: dict[str, np.ndarray], card: Card, settings: Settings) -> Evaluation:
    """On whole lists of a features table, with the card's propensities."""
    lists = lists_of(rows, card, np.empty((len(rows), 0), np.float32))
    firsts = rows.select(["list_query", "list_segment", "list_randomized"]).take(lists.offsets[:-1])
    return evaluate(
        lists,
        scores,
        gains=np.array(settings.labels.gains),
        order_grade=settings.labels.top_grade,
        order_values=columns.filled(rows["order_value"], np.nan),
        randomized=columns.filled(firsts["list_randomized"], False),
        segments=_segments(firsts, settings.debias.segment_by),
        seed=settings.model.seed,
    )


def _segments(lists: pa.Table, segment_by: str) -> dict[str, np.ndarray]:
    """The largest segments; and head queries, the commonest that make up half of the lists, against the rest."""

    def by_frequency(name: str) -> tuple[np.ndarray, list[str], np.ndarray]:
        words = columns.used_only(columns.text(lists[name]))
        names, counts = words.values.to_pylist(), np.bincount(words.codes + 1)[1:]
        order = sorted(range(len(names)), key=lambda code: (-counts[code], names[code]))
        return words.spread(np.argsort(order), -1), [names[code] for code in order], counts[order]

    ranks, names, _ = by_frequency("list_segment")
    found = {f"{segment_by}={name}": ranks == rank for rank, name in enumerate(names[:_MOST_SEGMENTS])}
    ranks, names, counts = by_frequency("list_query")
    if len(names) > 1:
        last_head = np.searchsorted(np.cumsum(counts), counts.sum() / 2)
        found |= {"head queries": (ranks >= 0) & (ranks <= last_head), "tail queries": ranks > last_head}
    return found


def contradiction(lists: Lists, times: np.ndarray, parent_scores: np.ndarray, usual_auc: float | None) -> str | None:
    """Says where fresh clicks go against what the parent ranks well. Held-out lists of that time share the fault,
    so the comparison alone would reward a model for learning it.
    """
    if usual_auc is None or usual_auc < 0.55:
        return None
    aucs = metrics.auc(parent_scores, lists.labels, sizes=lists.sizes, propensities=lists.propensities)
    slices, floor = times // _SLICE, (usual_auc + 0.5) / 2
    for number in np.unique(slices):
        found = aucs[(slices == number) & ~np.isnan(aucs)]
        if len(found) >= 5 and found.mean() + 3 * max(found.std(), 0.2) / np.sqrt(len(found)) < floor:
            return (
                f"Clicks in the half hour from {format_time(number * _SLICE)} contradict the champion: its AUC there "
                f"is {found.mean():.2f} on {len(found)} lists, against {usual_auc:.2f} when it was registered. "
                "Check how clicks and positions are being logged."
            )
    return None
