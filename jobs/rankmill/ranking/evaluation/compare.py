"""Measures every ranker on the same lists: on all of them, on the shuffled ones and on each segment."""

import numpy as np

from rankmill.ranking.evaluation.bootstrap import Bootstrap, interval
from rankmill.ranking.evaluation.credit import METRICS, Responses
from rankmill.ranking.evaluation.following import following
from rankmill.ranking.evaluation.results import CHALLENGER, LOGGED, Comparison, Evaluation, Interval, Lift
from rankmill.ranking.lists import Lists

_ROUNDING = 1e-9  # a difference this small is a tie


def evaluate(
    lists: Lists,
    scores: dict[str, np.ndarray],
    *,
    gains: np.ndarray,
    order_grade: int,
    order_values: np.ndarray,
    randomized: np.ndarray,
    segments: dict[str, np.ndarray],
    seed: int = 0,
) -> Evaluation:
    """Compare the models in `scores` ("challenger", and "champion" if there is one) and the logged order.

    `lists` includes those with no response. A row with a label of `order_grade` or more was ordered, for its entry
    in `order_values` (NaN if unknown). `randomized` and each of `segments` hold a bool per list. NaN scores rank last.
    """
    gains, order_values = np.asarray(gains, np.float64), np.asarray(order_values, np.float64)
    _check(lists, scores, gains, order_values, {**segments, "randomized": randomized})
    randomized = np.asarray(randomized, bool)
    models = {name: np.where(np.isnan(values), -np.inf, values).astype(np.float64) for name, values in scores.items()}
    rankers = {**models, LOGGED: -np.arange(len(lists.labels), dtype=np.float64)}

    responses, bootstrap = Responses(lists, gains, order_grade, order_values), Bootstrap(seed)
    credit = np.hstack([responses.possible(), *map(responses.earned, rankers.values())])

    def compare(chosen: np.ndarray | slice) -> Comparison:
        return _comparison(credit[chosen], responses.has_positive[chosen], list(rankers), bootstrap)

    return Evaluation(
        overall=compare(slice(None)),
        shuffled=compare(randomized),
        segments={name: compare(np.asarray(chosen, bool)) for name, chosen in segments.items()},
        following={name: found for name, values in models.items() if (found := following(lists, values, randomized))},
        corrected=bool((lists.propensities != lists.propensities[:1]).any()),
    )


def _comparison(credit: np.ndarray, has_positive: np.ndarray, rankers: list[str], bootstrap: Bootstrap) -> Comparison:
    metrics: dict[str, dict[str, Interval]] = {ranker: {} for ranker in rankers}
    lifts: dict[str, dict[str, Lift]] = {ranker: {} for ranker in rankers if ranker != CHALLENGER}
    if len(credit):
        possible, *earned = np.hsplit(bootstrap.sums(credit), 1 + len(rankers))
        for column in np.flatnonzero(possible[0] > 0):
            name, defined = METRICS[column], possible[:, column] > 0
            ratios = {
                r: sums[defined, column] / possible[defined, column] for r, sums in zip(rankers, earned, strict=True)
            }
            for ranker in metrics:
                metrics[ranker][name] = Interval(*interval(ratios[ranker]))
            for rival in lifts:
                lift = ratios[CHALLENGER] - ratios[rival]
                lift[np.abs(lift) < _ROUNDING] = 0
                lifts[rival][name] = Lift(*interval(lift), chance_lower=float((lift < 0).mean()))
    return Comparison(len(credit), int((~has_positive).sum()), metrics, lifts)


def _check(
    lists: Lists, scores: dict[str, np.ndarray], gains: np.ndarray, values: np.ndarray, flags: dict[str, np.ndarray]
) -> None:
    # The kernels do not check bounds.
    if CHALLENGER not in scores or LOGGED in scores:
        raise ValueError(f"scores must have {CHALLENGER!r} and not {LOGGED!r}, but has {list(scores)}")
    per_row = {**scores, "labels": lists.labels, "propensities": lists.propensities, "order_values": values}
    for arrays, count, unit in ((per_row, lists.offsets[-1], "rows"), (flags, len(lists), "lists")):
        for name, array in arrays.items():
            if np.shape(array) != (count,):
                raise ValueError(f"{name} has shape {np.shape(array)}, for {count} {unit}")
    if ((lists.labels < 0) | (lists.labels >= len(gains))).any():
        raise ValueError(f"labels must be from 0 to {len(gains) - 1}, one for each gain")
    if not (np.isfinite(lists.propensities) & (lists.propensities > 0)).all():
        raise ValueError("every row needs a finite propensity above 0")
