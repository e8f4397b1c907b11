import json
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from rankmill.config.debias import DebiasSettings
from rankmill.ranking.propensity import ClickCounts, Curve, Estimate, estimate_propensity
from rankmill.ranking.propensity.likelihood import Likelihood

AUTO = DebiasSettings()
POSITIONS = np.arange(1, 9)
FALLING = POSITIONS**-0.8
COLUMNS = ("pair", "segment", "position", "randomized", "shown", "clicked")


def logs(
    curves=(FALLING,),
    *,
    shares=None,
    lists=30_000,
    queries=100,
    shuffled=0.05,
    noise=0.7,
    insight=0.0,
    seed=0,
    names=("",),
):
    """Counts from a ranker that mostly puts attractive items first, so that CTR by position is far too steep."""
    random, curves = np.random.default_rng(seed), np.array(curves)
    depth = curves.shape[1]
    query, segment = random.integers(queries, size=lists), random.choice(len(curves), lists, p=shares)
    appeal, mood = random.normal(size=(queries, depth))[query], random.normal(size=(lists, depth))
    randomized = random.random(lists) < shuffled
    ranker = appeal + insight * mood + noise * random.normal(size=mood.shape)
    item = np.argsort(-np.where(randomized[:, None], random.random(mood.shape), ranker), axis=1)
    relevance = 1 / (1 + np.exp(1.2 - appeal - 0.7 * mood))
    clicks = random.random(mood.shape) < np.take_along_axis(relevance, item, axis=1) * curves[segment]

    shape = (queries * depth, len(curves), depth, 2)
    keys = (query[:, None] * depth + item, segment[:, None], np.arange(depth), randomized[:, None])
    cells, cell, shown = np.unique(np.ravel_multi_index(keys, shape).ravel(), return_inverse=True, return_counts=True)
    pair, segment, slot, randomized = np.unravel_index(cells, shape)
    return ClickCounts(pair, segment, slot + 1, randomized == 1, shown, np.bincount(cell, clicks.ravel()), names)


def select(counts, cells):
    return replace(counts, **{name: getattr(counts, name)[cells] for name in COLUMNS})


def error(estimate, truth=FALLING):
    return np.abs(np.array(estimate.values) / truth - 1)[1:].mean()


def width(estimate):
    return np.log(np.divide(estimate.high, estimate.low))[1:].mean()


def look(curve, *positions, segment=""):
    return curve.lookup([segment], np.zeros(len(positions), int), np.array(positions))


def test_the_fast_likelihood_matches_a_naive_one():
    random = np.random.default_rng(0)
    pair, slot, shown = random.integers(12, size=80), random.integers(5, size=80), random.integers(1, 9, 80)
    clicked, curve = random.binomial(shown, 0.08), random.normal(size=5)
    gradient, information, scatter = np.zeros(5), np.zeros((5, 5)), np.zeros((5, 5))
    for own in (pair == number for number in np.unique(pair)):
        clicks, examined = (
            np.bincount(slot[own], clicked[own], 5),
            np.bincount(slot[own], shown[own], 5) * np.exp(curve),
        )
        chances = examined / examined.sum()
        residual = clicks - clicks.sum() * chances
        gradient += residual
        scatter += np.outer(residual, residual)
        information += clicks.sum() * (np.diag(chances) - np.outer(chances, chances))

    likelihood = Likelihood(pair, slot, shown, clicked, 5)
    evidence = likelihood.evidence(curve)
    assert evidence.information == pytest.approx(information)
    assert evidence.pull - information @ curve == pytest.approx(gradient)
    assert likelihood.scatter(curve) == pytest.approx(scatter)


@pytest.mark.parametrize(
    ("world", "method", "chosen", "tolerance"),
    [
        ({}, "auto", "combined", 0.04),
        ({"shuffled": 0}, "auto", "moves", 0.04),
        ({"shuffled": 1}, "auto", "shuffled", 0.04),
        ({"noise": 0, "shuffled": 0.3}, "auto", "combined", 0.07),
        ({"shuffled": 0.3}, "shuffled", "shuffled", 0.07),
        ({}, "moves", "moves", 0.04),
    ],
)
def test_it_recovers_the_curve_from_what_the_logs_have(world, method, chosen, tolerance):
    curve = estimate_propensity(logs(**world), DebiasSettings(method=method))
    assert (curve.method, curve.identified, curve.segments) == (chosen, True, {})
    assert error(curve.pooled) < tolerance


def test_items_that_move_because_they_suit_the_user_do_not_steepen_the_curve():
    counts = logs(insight=0.7, shuffled=0.2)
    curve = estimate_propensity(counts, AUTO)
    assert curve.method == "anchored"
    assert "not random" in curve.note
    assert error(curve.pooled) < 0.08
    assert error(estimate_propensity(counts, DebiasSettings(method="moves")).pooled) > 0.25


def test_shuffled_lists_suffice_when_no_query_repeats():
    curve = estimate_propensity(logs(queries=10**6, shuffled=0.3), AUTO)
    assert error(curve.pooled) < 0.08


def test_lists_shuffled_only_at_the_top_say_nothing_of_the_rest():
    counts = logs(noise=0, shuffled=0)
    top = logs([FALLING[:3]], shuffled=1)
    rest = select(counts, counts.position > 3)
    rest = replace(rest, pair=rest.pair + top.pair.max() + 1, randomized=~rest.randomized)
    both = ClickCounts(*(np.concatenate([getattr(top, name), getattr(rest, name)]) for name in COLUMNS))
    curve = estimate_propensity(both, AUTO)
    assert curve.pooled.values[:3] == pytest.approx(FALLING[:3], rel=0.05)
    assert curve.pooled.low[-1] < FALLING[-1] < curve.pooled.high[-1]


@pytest.mark.parametrize(
    ("counts", "method", "words"),
    [
        (logs(noise=0, shuffled=0), "auto", "cannot tell position from relevance"),
        (logs([FALLING, FALLING**2], names=("a", "b"), noise=0, shuffled=0), "auto", "cannot tell position"),
        (logs(lists=15), "auto", "cannot tell position from relevance"),
        (logs(lists=500, shuffled=0), "shuffled", "no shuffled list has a click"),
        (logs([0 * FALLING], lists=50), "auto", "no clicks"),
        (logs(lists=0), "auto", "no clicks"),
        (logs([[1.0]], lists=50), "auto", "the same position"),
        (logs(lists=500), "none", 'method = "none"'),
    ],
)
def test_where_position_cannot_be_told_from_relevance_the_curve_is_flat_and_says_so(counts, method, words):
    curve = estimate_propensity(counts, DebiasSettings(method=method))
    assert (curve.method, curve.identified) == ("none", False)
    assert words in curve.note
    assert list(look(curve, 1, 5, 20_000)) == [1, 1, 1]
    assert curve.effective_sample_size == pytest.approx(counts.clicked.sum())


def test_a_curve_may_turn_up():
    truth = FALLING * np.where(POSITIONS == 5, 1.6, 1)
    curve = estimate_propensity(logs([truth]), AUTO)
    assert curve.pooled.values[4] > 1.2 * curve.pooled.values[3]
    assert error(curve.pooled, truth) < 0.05


def test_large_segments_get_their_own_curve_and_a_tiny_one_borrows_from_them():
    truths, names = [POSITIONS**-1.0, POSITIONS**-0.5, FALLING], ("mobile", "desktop", "tv", "unused")
    curve = estimate_propensity(logs(truths, shares=[0.5, 0.499, 0.001], names=names, lists=60_000), AUTO)
    assert set(curve.segments) == {"mobile", "desktop", "tv"}
    assert error(curve.segments["mobile"], truths[0]) < 0.05
    assert error(curve.segments["desktop"], truths[1]) < 0.05
    assert error(curve.segments["tv"], curve.pooled.values) < 0.3
    assert width(curve.segments["tv"]) > 3 * width(curve.segments["mobile"])


def test_unknown_segments_and_those_past_the_largest_six_take_the_pooled_curve():
    counts = logs([FALLING] * 10, shares=np.arange(1, 11) / 55, names=tuple("abcdefghij"))
    curve = estimate_propensity(replace(counts, segment=np.where(counts.segment == 9, -1, counts.segment)), AUTO)
    assert set(curve.segments) == set("defghi")
    assert error(curve.pooled) < 0.04


def test_positions_may_start_late_skip_and_run_deep():
    counts, shown_at = logs(), np.array([3, 4, 7, 60, 200, 3_000, 20_000, 2**31 - 1])
    curve = estimate_propensity(replace(counts, position=shown_at[counts.position - 1].astype(np.int32)), AUTO)
    assert curve.positions == tuple(shown_at)
    assert look(curve, *shown_at) == pytest.approx(FALLING, rel=0.08)
    assert list(look(curve, 1, 2)) == [1, 1]


def test_deep_positions_share_bands():
    truth = np.arange(1, 1001) ** -0.5
    curve = estimate_propensity(logs([truth], lists=1_000, queries=3, shuffled=0.5), AUTO)
    assert len(curve.positions) < 80
    assert look(curve, 900) / look(curve, 100) == pytest.approx(9**-0.5, rel=0.15)


def test_intervals_cover_the_truth_and_are_not_slack():
    estimates = [estimate_propensity(logs(lists=4_000, seed=seed), AUTO).pooled for seed in range(15)]
    low, value, high = (
        np.log([getattr(e, name) for e in estimates] / FALLING)[:, 1:] for name in ("low", "values", "high")
    )
    assert ((low < 0) & (high > 0)).mean() > 0.85
    assert (high - low).mean() / (2 * 1.96) < 2 * np.sqrt((value**2).mean())


def test_the_order_of_cells_and_the_numbering_of_pairs_change_nothing():
    counts, random = logs(lists=5_000), np.random.default_rng(0)
    other = select(counts, random.permutation(len(counts.pair)))
    other = replace(other, pair=random.permutation(other.pair.max() + 1)[other.pair])
    assert estimate_propensity(other, AUTO) == estimate_propensity(counts, AUTO)


def test_lookup_interpolates_clips_and_falls_back_to_the_pooled_curve():
    segments = {"tv": Estimate.exactly([1, 2, 0.001])}
    curve = Curve("combined", True, "", (1, 4, 16), Estimate.exactly([1, 1 / 4, 1 / 16]), segments, clip=0.05)
    codes, positions = np.array([0, -1, 0, 1, 1, 1]), np.array([2, 8, 99_999, 1, 4, 16])
    expected = [1 / 2, 1 / 8, 1 / 16, 1 / 2, 1, 0.05]
    found = curve.lookup(["phone", "tv"], codes, positions)
    assert found.dtype == np.float32
    assert found == pytest.approx(expected)
    assert curve.lookup(["phone", "tv"], np.tile(codes, 20_000), np.tile(positions, 20_000))[:6] == pytest.approx(
        expected
    )
    assert len(curve.lookup([], codes[:0], positions[:0])) == 0
    assert Curve.from_json(json.loads(json.dumps(curve.to_json()))) == curve


def test_a_supplied_curve_is_used_as_given_with_its_sample_size():
    counts = ClickCounts(*np.array([[0, 1], [0, 0], [1, 2], [0, 0], [50, 50], [30, 10]]))
    curve = estimate_propensity(counts, DebiasSettings(curve=[0.9, 0.1], clip=0.2))
    assert (curve.method, curve.identified, curve.clicks) == ("supplied", True, 40)
    assert look(curve, 1, 2, 3) == pytest.approx([0.9, 0.2, 0.2])
    assert curve.effective_sample_size == pytest.approx((30 / 0.9 + 10 / 0.2) ** 2 / (30 / 0.9**2 + 10 / 0.2**2))
    assert curve.clipped_share == 10 / 40

    curve = estimate_propensity(counts, DebiasSettings(curve={"mobile": [1, 0.4, 0.2], "desktop": [1, 0.6]}))
    assert [look(curve, 3, segment=name)[0] for name in ("mobile", "desktop", "tv")] == pytest.approx([0.2, 0.6, 0.4])


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "supplied"},
        {"method": "moves", "curve": [1, 0.5]},
        {"curve": [1, 0]},
        {"curve": []},
        {"curve": {}},
        {"curve": {"mobile": [1]}, "segment_by": ""},
        {"clip": 0},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValidationError):
        DebiasSettings(**settings)


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [("position", 0, "from 1"), ("clicked", 99, "between 0"), ("segment", 1, "not an index")],
)
def test_bad_counts_are_refused(column, value, words):
    counts = logs(lists=5)
    with pytest.raises(ValueError, match=words):
        replace(counts, **{column: np.full(len(counts.pair), value)})
