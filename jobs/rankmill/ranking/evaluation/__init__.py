"""Compares a challenger with the champion and the logged order on held-out lists, and says whether it may pass."""

from rankmill.ranking.evaluation.compare import evaluate
from rankmill.ranking.evaluation.results import Comparison, Evaluation, Following, Interval, Lift
from rankmill.ranking.evaluation.verdict import Verdict, judge

__all__ = ["Comparison", "Evaluation", "Following", "Interval", "Lift", "Verdict", "evaluate", "judge"]
