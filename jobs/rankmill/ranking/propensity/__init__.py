"""The chance that a row is examined at each position, estimated from click counts."""

from rankmill.ranking.propensity.counts import ClickCounts
from rankmill.ranking.propensity.curve import Curve, Estimate
from rankmill.ranking.propensity.estimate import estimate_propensity

__all__ = ["ClickCounts", "Curve", "Estimate", "estimate_propensity"]
