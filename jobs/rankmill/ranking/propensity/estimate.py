"""Chooses what the logs can support, and turns the fit into a curve."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from rankmill.config.debias import DebiasSettings
from rankmill.ranking.propensity.counts import ClickCounts, Grid
from rankmill.ranking.propensity.curve import Curve, Estimate
from rankmill.ranking.propensity.likelihood import Likelihood
from rankmill.ranking.propensity.shapes import Shapes, drift
from rankmill.ranking.propensity.smoothing import Fit, fit, refine

_VAGUEST_SLOPE = 0.15  # the largest standard error, of the slope on log-log axes, at which a curve is used
_DISAGREEMENT = 2.58  # standard errors between two slopes: 1 in 100 by chance
_ADVICE = "Shuffle a small share of lists and log them with randomized = true, or set curve in [debias]."


def estimate_propensity(counts: ClickCounts, settings: DebiasSettings) -> Curve:
    """The supplied curve, else the best that the counts support, else a flat one that says why."""
    if settings.method == "none":
        curve = Curve("none", False, 'Position bias is not corrected, since [debias] has method = "none".')
    elif settings.curve is not None:
        curve = _supplied(settings.curve)
    elif not counts.clicked.any():
        curve = Curve("none", False, "Position bias is not corrected: the logs have no clicks.")
    elif counts.position.min() == counts.position.max():
        curve = Curve("none", False, "Position bias is not corrected: every row was shown at the same position.")
    else:
        # Thousands of small solves: on a busy machine, BLAS threads that wait for each other make them far slower.
        with threadpool_limits(1, "blas"):
            curve = _estimated(counts, settings.method)
    return _with_sample_size(replace(curve, clip=settings.clip), counts)


def _supplied(given: tuple[float, ...] | dict[str, tuple[float, ...]]) -> Curve:
    named = given if isinstance(given, dict) else {"": given}
    length = max(map(len, named.values()))
    padded = {name: (*values, *values[-1:] * (length - len(values))) for name, values in named.items()}
    return Curve(
        "supplied",
        True,
        "The curve is the one set in [debias].",
        positions=tuple(range(1, length + 1)),
        pooled=Estimate.exactly(np.mean(list(padded.values()), axis=0).tolist()),
        segments={name: Estimate.exactly(values) for name, values in padded.items() if name},
    )


def _estimated(counts: ClickCounts, method: str) -> Curve:
    grid, randomized = Grid(counts), counts.randomized.astype(bool)
    shuffled_clicks = int(counts.clicked[randomized].sum())
    ordinary_clicks = int(counts.clicked.sum()) - shuffled_clicks
    sources = {}
    if shuffled_clicks and method != "moves":
        sources["shuffled"] = _shuffled_likelihood(counts, grid, randomized)
    if ordinary_clicks and method != "shuffled":
        sources["moves"] = _likelihood(counts, grid, ~randomized, counts.pair)
    if not sources:
        kind = "shuffled" if method == "shuffled" else "unshuffled"
        return Curve("none", False, f"Position bias is not corrected: no {kind} list has a click. {_ADVICE}")

    shapes, start = Shapes(grid), np.tile(-0.7 * grid.log_positions, grid.shape[0])
    fits = {name: fit(shapes, [source], start) for name, source in sources.items()}
    slope = _slope_contrast(grid)
    if len(fits) == 1:
        [(method, best)] = fits.items()
        note = {
            "shuffled": f"Estimated from {shuffled_clicks:,} clicks on shuffled lists.",
            "moves": f"Estimated from items shown at more than one position, in {ordinary_clicks:,} clicks. No "
            "shuffled list checks it: if items move because they suit the user or the moment, it is too steep.",
        }[method]
    else:
        (by_shuffling, error), (by_moves, other_error) = (fits[name].measure(slope) for name in ("shuffled", "moves"))
        gap_error = np.hypot(error, other_error)
        if method == "auto" and abs(by_shuffling - by_moves) > _DISAGREEMENT * gap_error:
            detail = sources["moves"].evidence(fits["moves"].curve).doubting(drift(grid))
            method, best = "anchored", fit(shapes, [sources["shuffled"], detail], fits["shuffled"].curve)
            note = (
                f"Shuffled lists ({shuffled_clicks:,} clicks) give a slope of {by_shuffling:.2f} and items that move "
                f"give {by_moves:.2f}, so the moves are not random. Shuffled lists set the curve's steepness, and "
                "moves only its fine detail."
            )
        else:
            surer = fits["shuffled" if error < other_error else "moves"]
            method, best = "combined", fit(shapes, list(sources.values()), surer.curve)
            note = f"Estimated from {shuffled_clicks:,} clicks on shuffled lists and {ordinary_clicks:,} on others. "
            if other_error > _VAGUEST_SLOPE:
                note += "Items move too little in the others to add much."
            elif error > _VAGUEST_SLOPE:
                note += "Too few lists are shuffled to check that items move at random, which the intervals assume."
            else:
                note += (
                    f"The intervals assume that items move at random; the slopes by moves and by shuffling differ by "
                    f"{by_moves - by_shuffling:.2f} ± {_DISAGREEMENT * gap_error:.2f}."
                )

    if not best.measure(slope)[1] <= _VAGUEST_SLOPE:
        return Curve(
            "none",
            False,
            f"Position bias is not corrected: these logs cannot tell position from relevance. Shuffled lists have "
            f"{shuffled_clicks:,} clicks, and too few clicked items move at random between positions. {_ADVICE}",
        )
    return _curve(method, note, grid, refine(shapes, best))


def _likelihood(counts: ClickCounts, grid: Grid, cells: np.ndarray, pair: np.ndarray) -> Likelihood:
    return Likelihood(pair[cells], grid.slot[cells], counts.shown[cells], counts.clicked[cells], grid.size)


def _shuffled_likelihood(counts: ClickCounts, grid: Grid, randomized: np.ndarray) -> Likelihood:
    """Compares each pair with itself, which holds however long the lists are and however much of each is shuffled.

    Where most clicks are on pairs shuffled only once, that leaves too little, and those are compared as one crowd.
    """
    once = randomized & (np.bincount(counts.pair, counts.shown * randomized)[counts.pair] == 1)
    if counts.clicked[once].sum() > counts.clicked[randomized].sum() / 2:
        return _likelihood(counts, grid, randomized, np.where(once, int(counts.pair.max()) + 1, counts.pair))
    return _likelihood(counts, grid, randomized, counts.pair)


def _pooling(grid: Grid) -> np.ndarray:
    """Each segment's share of the rows shown."""
    return grid.shown.sum(axis=1) / grid.shown.sum()


def _slope_contrast(grid: Grid) -> np.ndarray:
    """The least-squares slope of the pooled log curve against log position, over the rows shown."""
    rows = grid.shown.sum(axis=0)
    x = grid.log_positions - np.average(grid.log_positions, weights=rows)
    return np.kron(_pooling(grid), rows * x / (rows @ x**2))


def _curve(method: str, note: str, grid: Grid, best: Fit) -> Curve:
    against_first = np.eye(grid.shape[1]) - np.eye(1, grid.shape[1])

    def estimate(mixture: np.ndarray) -> Estimate:
        value, error = best.measure(np.kron(mixture, against_first))
        return Estimate(*(tuple(np.exp(value + z * error).tolist()) for z in (0, -1.96, 1.96)))

    segments = {name: estimate(row) for name, row in zip(grid.segments, np.eye(grid.shape[0]), strict=False)}
    return Curve(method, True, note, tuple(grid.positions.tolist()), estimate(_pooling(grid)), segments)


def _with_sample_size(curve: Curve, counts: ClickCounts) -> Curve:
    cells = np.flatnonzero(counts.clicked)
    if not len(cells):
        return curve
    clicks = counts.clicked[cells]
    propensity = curve.lookup(counts.segment_names, counts.segment[cells], counts.position[cells])
    weight = 1 / propensity.astype(np.float64)
    return replace(
        curve,
        clicks=int(clicks.sum()),
        effective_sample_size=float((clicks @ weight) ** 2 / (clicks @ weight**2)),
        clipped_share=float(clicks[propensity <= np.float32(curve.clip)].sum() / clicks.sum()),
    )
