"""The fast measures against naive ones."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from gates.logs import MONDAY, each_day, logs_at, project
from rankmill.quality import history, samples, tallies
from rankmill.quality.leaks import label_agreement
from rankmill.quality.periods import Periods
from rankmill.quality.profile import shape_of
from rankmill.times import DAY, HOUR, NEVER

PERIODS = Periods(MONDAY + 2 * DAY, 2, daily=True)


@pytest.fixture(scope="module")
def exposures(tmp_path_factory):
    logs = logs_at(each_day(range(2), 400), user_id=lambda ts, _: (ts % 5).astype(str))
    return project(tmp_path_factory.mktemp("tally"), logs).ingest()["exposures"].read()


def test_tallies_match_counting_row_by_row(exposures):
    naive = {name: Counter() for name in ("lists", "rows", "clicks", "low_clicks", "by_user")}
    times = exposures["list_ts"].cast("int64").to_pylist()
    for row, time in zip(exposures.select(["position", "label", "user_id"]).to_pylist(), times, strict=True):
        hour = (PERIODS.end - 1 - time) // HOUR
        naive["lists"][hour] += row["position"] == 1
        naive["by_user"][hour, row["user_id"]] += row["position"] == 1
        naive["rows"][hour] += 1
        naive["clicks"][hour] += row["label"]
        naive["low_clicks"][hour] += row["label"] and row["position"] > 4
    users = naive.pop("by_user")
    naive["busiest"] = {hour: max(users[hour, str(user)] for user in range(5)) for hour in range(48)}

    found = tallies.tally_exposures(PERIODS, [], NEVER, False, exposures)

    for name, counts in naive.items():
        assert found[name][:, :24].ravel().tolist() == [counts[hour] for hour in range(48)], name
        assert found[name][:, 24].tolist() == found[name][:, :24].sum(axis=1).tolist()


def test_a_sample_is_the_same_however_the_lists_are_cut(exposures):
    whole = samples.merge(PERIODS, [samples.sample(PERIODS, exposures)])
    pieces = [samples.sample(PERIODS, exposures.slice(start, 800)) for start in range(5600, -1, -800)]
    for one, other in zip(whole, samples.merge(PERIODS, pieces), strict=True):
        assert sorted(one["quality"].to_pylist()) == sorted(other["quality"].to_pylist())
    assert len(whole.picks) == 800


@pytest.mark.parametrize("seed", range(5))
def test_label_agreement_is_the_best_correlation_over_all_thresholds(seed):
    random = np.random.default_rng(seed)
    labels = random.choice(3, 600, p=[0.6, 0.2, 0.2])
    values = np.round((-1) ** seed * labels + random.normal(0, 0.2 * seed, 600), 1)
    values[random.random(600) < 0.1 * (labels == 0)] = np.nan
    best = 0
    for grade, null, threshold in ((g, n, t) for g in (1, 2) for n in (-99, 99) for t in np.arange(-5, 5, 0.1) + 0.05):
        for side in (np.nan_to_num(values, nan=null) > threshold, np.nan_to_num(values, nan=null) < threshold):
            doubted = np.append(side, [1, 0] * 3), np.append(labels >= grade, [0, 1] * 3)
            best = max(best, np.corrcoef(*doubted)[0, 1])
    assert label_agreement(pa.chunked_array([values]), labels) == pytest.approx(best)


def test_an_outcome_is_seen_through_nulls_and_categories():
    labels = (np.arange(4000) % 10 == 0).astype(int)
    dwell = pa.chunked_array([pa.array(np.arange(4000.0), mask=labels == 0)])
    status = pa.chunked_array([pa.array(np.where(labels, "b", ["a", "c"] * 2000)).dictionary_encode()])
    assert min(label_agreement(dwell, labels), label_agreement(status, labels)) > 0.99
    assert np.isnan(label_agreement(dwell[:100], labels[:100]))


@pytest.mark.parametrize("shift", [0, 0.5, -3])
def test_distance_is_near_the_exact_one(shift):
    from scipy.stats import ks_2samp

    before, now = np.random.default_rng(0).normal([[0], [shift]], 1, (2, 3000))
    shape = shape_of("", pa.chunked_array([before]))
    [distance] = shape.distance(shape.histograms(pa.chunked_array([now]), np.zeros(3000, int), 1))
    assert 0 <= ks_2samp(before, now).statistic - distance < 0.05


@pytest.mark.parametrize("lists", [3, 100, 10_000])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_chance_and_a_noisy_history_do_not_look_like_a_change(lists, noise):
    random, periods = np.random.default_rng(lists), Periods(MONDAY + 300 * DAY, 300, daily=True)
    hours = np.arange(300 * 24)
    tries = random.poisson(lists, len(hours))
    hits = random.poisson(tries * 0.5 * random.lognormal(0, noise, len(hours)))
    hits[24 * 100 : 24 * 101] = 0
    past = history.History(history.past_days(periods, [], 0, 0), np.ones((300, 25), bool))
    with np.errstate(all="ignore"):
        found = past.change(periods.count(hours, hits), periods.count(hours, tries)).measure
    assert set(np.nonzero((found < 0.6) | (found > 2))[0]) == {100}
