"""What an evaluation finds. A figure that the lists cannot give is absent, never NaN."""

import re
from dataclasses import asdict, dataclass
from typing import Any

CHALLENGER, CHAMPION, LOGGED = "challenger", "champion", "logged"
DECIDING_METRIC = "ndcg_at_10"


@dataclass(frozen=True)
class Interval:
    value: float
    low: float  # of a 95% interval
    high: float


@dataclass(frozen=True)
class Lift(Interval):
    """The challenger's figure less a rival's, on the same lists."""

    chance_lower: float  # the share of resamples in which the challenger is behind


@dataclass(frozen=True)
class Comparison:
    """All rankers on one set of lists."""

    lists: int
    without_positive: int  # of those lists; they count only in clicks, orders and order value per list
    metrics: dict[str, dict[str, Interval]]  # by ranker, then by metric
    lifts: dict[str, dict[str, Lift]]  # by the challenger's rival, then by metric

    @property
    def with_positive(self) -> int:
        return self.lists - self.without_positive


@dataclass(frozen=True)
class Following:
    """How closely a model repeats the upstream order, on lists that were not shuffled."""

    kendall_tau: float  # 1 is the same order, 0 unrelated, −1 the reverse
    same_top: float  # the share of lists in which it puts the upstream's first item first


@dataclass(frozen=True)
class Evaluation:
    overall: Comparison
    shuffled: Comparison
    segments: dict[str, Comparison]
    following: dict[str, Following]  # by model
    corrected: bool  # False when all propensities are equal, so that any position bias favours the logged order

    def flat(self) -> dict[str, float]:
        """Figures under names that MLflow accepts: all the overall ones, and NDCG@10 for each part of the traffic."""
        figures = {
            "holdout_lists": float(self.overall.lists),
            "holdout_lists_without_positive": float(self.overall.without_positive),
        }
        for ranker, metrics in self.overall.metrics.items():
            figures |= {_prefix(ranker) + metric: interval.value for metric, interval in metrics.items()}
        for rival, lifts in self.overall.lifts.items():
            if lift := lifts.get(DECIDING_METRIC):
                name = f"{DECIDING_METRIC}_over_{rival}"
                figures |= {name: lift.value, f"{name}_low": lift.low, f"{name}_high": lift.high}
        parts = {"shuffled": self.shuffled} | {f"segment_{name}": part for name, part in self.segments.items()}
        for name, part in parts.items():
            plain = re.sub(r"\W+", "_", name)[:100].strip("_")
            for ranker, metrics in part.metrics.items():
                if DECIDING_METRIC in metrics:
                    figures[f"{_prefix(ranker)}{plain}_{DECIDING_METRIC}"] = metrics[DECIDING_METRIC].value
        for model, following in self.following.items():
            figures |= {f"{_prefix(model)}upstream_{name}": value for name, value in asdict(following).items()}
        return figures

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Evaluation":
        return cls(
            overall=_comparison(data["overall"]),
            shuffled=_comparison(data["shuffled"]),
            segments={name: _comparison(part) for name, part in data["segments"].items()},
            following={model: Following(**fields) for model, fields in data["following"].items()},
            corrected=data["corrected"],
        )


def _prefix(ranker: str) -> str:
    return "" if ranker == CHALLENGER else f"{ranker}_"


def _comparison(data: dict[str, Any]) -> Comparison:
    def table(key: str, kind: type) -> dict[str, dict[str, Any]]:
        return {ranker: {name: kind(**fields) for name, fields in row.items()} for ranker, row in data[key].items()}

    return Comparison(data["lists"], data["without_positive"], table("metrics", Interval), table("lifts", Lift))
