"""Decides from an evaluation whether the challenger may become champion."""

from dataclasses import dataclass

from rankmill.config.promotion import PromotionSettings
from rankmill.ranking.evaluation.results import CHALLENGER, CHAMPION, DECIDING_METRIC, LOGGED, Comparison, Evaluation


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    reason: str  # one sentence, with the figures


def judge(evaluation: Evaluation, settings: PromotionSettings) -> Verdict:
    """A challenger has seen fresher data, so it need not prove itself better: it passes unless it looks worse."""
    found = evaluation.overall
    needed = max(settings.min_lists, 1)
    too_few = f"only {found.with_positive} held-out lists have a positive, and a comparison needs {needed}"
    if CHAMPION in found.metrics:
        if found.with_positive < needed:
            return Verdict(False, f"The champion stays: {too_few} (promotion.min_lists).")
        return _against_champion(found, settings)
    if found.with_positive < needed:
        return Verdict(True, f"The first model, accepted untested: {too_few}.")
    figures = _figures(found, LOGGED, "the logged order")
    if not evaluation.corrected:
        return Verdict(True, f"The first model, accepted since uncorrected clicks favour the logged order: {figures}.")
    if found.lifts[LOGGED][DECIDING_METRIC].high < 0:
        return Verdict(False, f"Clearly worse than the logged order: {figures}.")
    return Verdict(True, f"The first model: {figures}.")


def _against_champion(found: Comparison, settings: PromotionSettings) -> Verdict:
    lifts, figures = found.lifts[CHAMPION], _figures(found, CHAMPION, "the champion")
    ndcg = lifts[DECIDING_METRIC]

    def change(metric: str) -> float:
        base = abs(found.metrics[CHAMPION][metric].value)
        return lifts[metric].value / base if base else 0.0

    if ndcg.value < 0 and "auc" in lifts and lifts["auc"].low > 0:
        return Verdict(False, f"AUC rises by {lifts['auc'].value:.4f} while NDCG falls: {figures}.")
    if ndcg.value < 0 and ndcg.chance_lower >= settings.confidence:
        return Verdict(False, f"Worse than the champion in {ndcg.chance_lower:.0%} of resamples: {figures}.")
    if change(DECIDING_METRIC) < -settings.max_ndcg_drop:
        return Verdict(
            False,
            f"It looks {-change(DECIDING_METRIC):.1%} worse, which may be noise but is past the limit of "
            f"{settings.max_ndcg_drop:.1%}: {figures}.",
        )
    if lifts["order_value"].high < 0 and change("order_value") < -settings.max_order_value_drop:
        return Verdict(
            False,
            f"Estimated order value falls {-change('order_value'):.1%}, past the guardrail of "
            f"{settings.max_order_value_drop:.1%}, while clicks {'rise' if change('clicks') > 0 else 'fall'} "
            f"{abs(change('clicks')):.1%}: {figures}.",
        )
    standing = "Better than" if ndcg.low > 0 else "A little worse than" if ndcg.high < 0 else "Within noise of"
    return Verdict(True, f"{standing} the champion: {figures}.")


def _figures(found: Comparison, rival: str, called: str) -> str:
    ours, theirs = (found.metrics[ranker][DECIDING_METRIC].value for ranker in (CHALLENGER, rival))
    lift = found.lifts[rival][DECIDING_METRIC]
    return (
        f"NDCG@10 is {ours:.4f} against {called}'s {theirs:.4f} "
        f"({lift.value:+.4f}, 95% interval {lift.low:+.4f} to {lift.high:+.4f}, on {found.with_positive:,} lists)"
    )
