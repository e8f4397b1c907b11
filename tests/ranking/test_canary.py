from collections import Counter

import numpy as np
import pytest

from rankmill.config.promotion import CanarySettings
from rankmill.ranking.canary import MEASURES, decide, is_in_canary
from rankmill.times import DAY, HOUR
from support.canaries import without_effect


def judged(users=200_000, clicks=1.0, value=1.0, share=0.5, actual=None, stage_age=DAY, age=2 * DAY, **settings):
    random = np.random.default_rng(1)
    treated = random.random(users) < (actual or share)
    ordered = random.random(users) < 0.3 * np.where(treated, clicks, 1)
    spent = ordered * random.lognormal(3, 0.6, users) * np.where(treated, value / clicks, 1)
    found = random.poisson(np.where(treated, 2 * clicks, 2)).astype(float), ordered.astype(float), spent
    outcomes = dict(zip(MEASURES, found, strict=True))
    return decide(treated, outcomes, share=share, stage_age=stage_age, age=age, settings=CanarySettings(**settings))


@pytest.mark.parametrize(
    ("given", "action", "words"),
    [
        ({"clicks": 1.05, "value": 1.05}, "promote", "no more than 2% worse"),
        ({"clicks": 1.1, "value": 0.9}, "roll back", "worse than the champion in order value."),
        ({"clicks": 1.1, "value": 0.97, "users": 20_000}, "hold", "must settle order value"),
        ({"clicks": 0.7, "share": 0.01, "stage_age": HOUR}, "roll back", "in clicks"),
        ({"share": 0.01}, "ramp", "No harm"),
        ({"share": 0.01, "users": 5_000}, "hold", "200 users in each arm"),
        ({"clicks": 1.05, "value": 1.05, "stage_age": HOUR}, "hold", "needs 6h"),
        ({"clicks": 1.05, "value": 1.05, "actual": 0.49}, "roll back", "not split"),
        ({"users": 5_000, "age": 7 * DAY}, "reject", "After 7d"),
        ({"users": 5_000, "age": 7 * DAY, "unproven": "promote"}, "promote", "After 7d"),
        ({"users": 0, "age": 7 * DAY, "unproven": "promote"}, "reject", "0 of 0 users"),
    ],
)
def test_decisions(given, action, words):
    decision = judged(**given)
    assert decision.action == action
    assert words in decision.reason


def test_the_split_is_even_stable_and_new_for_each_canary():
    users = [f"user {number}" for number in range(20_000)]
    few, many, other = ({u for u in users if is_in_canary(u, v, s)} for v, s in ((7, 0.1), (7, 0.5), (8, 0.1)))
    assert few < many
    assert (len(few), len(many), len(few & other)) == pytest.approx((2_000, 10_000, 200), rel=0.15)


def test_a_model_as_good_as_the_champion_is_rarely_rolled_back_however_often_one_looks():
    random = np.random.default_rng(0)
    keenness, hours = random.lognormal(0, 0.8, 3_000), []
    for _ in range(24):
        users = random.choice(len(keenness), 800, p=keenness / keenness.sum())
        clicks = random.poisson(keenness[users] / 2)
        hours.append((users, clicks, (random.binomial(clicks, 0.1) > 0) * random.lognormal(3, 1.2, len(users))))
    settings = CanarySettings(max_duration="24h", min_stage="2h", min_users=10)
    endings = Counter(without_effect(hours, version, settings) for version in range(150))
    assert endings["roll back"] <= 0.05 * 150
    assert endings["reject"] >= 0.9 * 150  # so nearly all had every look
