"""Splits users between the champion and a canary, and judges the result.

The logs are looked at once an hour. The chance of a false alarm is divided evenly over all the looks that a canary can
get, and over the tests of each look, so it holds however the looks depend on each other.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from rankmill.config.promotion import CanarySettings
from rankmill.times import HOUR, format_duration

MEASURES = ("clicks", "conversion", "order value")  # per user
Action = Literal["hold", "ramp", "promote", "roll back", "reject"]

_CAPPED_AT = 0.995  # of the users who have any, so that one wholesale order decides nothing
_FEWEST_EVENTS = 10  # users with any that the smaller arm should have, for the normal approximation


def is_in_canary(user: str, version: int, share: float) -> bool:
    """A user stays in as the share grows. Each canary draws other users first."""
    drawn = hashlib.blake2b(f"{version}:{user}".encode(), digest_size=8).digest()
    return int.from_bytes(drawn) < share * 2**64


class Effect(NamedTuple):
    """Per user. The change and its bounds are shares of the champion's mean."""

    champion: float
    canary: float
    change: float
    low: float
    high: float


class Decision(NamedTuple):
    action: Action
    reason: str
    users: dict[str, int]
    effects: dict[str, Effect]  # a measure that too few users have is absent


def decide(
    in_canary: np.ndarray,
    outcomes: Mapping[str, np.ndarray],
    *,
    share: float,
    stage_age: int,
    age: int,
    settings: CanarySettings,
) -> Decision:
    """On the users of the present stage: their arms, and their totals of each measure."""
    from scipy.special import bdtr, bdtrc, ndtri

    level = settings.false_alarms / (math.ceil(settings.max_duration / HOUR) * (len(MEASURES) + 1))
    total, treated = len(in_canary), int(in_canary.sum())
    users = {"champion": total - treated, "canary": treated}
    found = {name: _effect(in_canary, values, -float(ndtri(level))) for name, values in outcomes.items()}
    effects = {name: effect for name, effect in found.items() if effect}
    figures = "; ".join(f"{n} {e.change:+.1%} ({e.low:+.1%} to {e.high:+.1%})" for n, e in effects.items())
    figures = f"At {share:.0%}, {treated:,} of {total:,} users" + (f": {figures}." if figures else ".")

    def decision(action: Action, why: str) -> Decision:
        return Decision(action, f"{why} {figures}", users, effects)

    if total and min(bdtr(treated, total, share), bdtrc(treated - 1, total, share)) < level / 2:
        return decision("roll back", "The users are not split as they should be, so one arm's logs are being lost.")
    if worse := [name for name, effect in effects.items() if effect.high < 0]:
        return decision("roll back", f"The canary is worse than the champion in {' and '.join(worse)}.")
    is_last = share >= settings.shares[-1]
    ripe = stage_age >= settings.min_stage and min(users.values()) >= settings.min_users
    # A measure that no user has, such as orders where none are logged, cannot have been harmed.
    doubts = [
        name
        for name, values in outcomes.items()
        if (name == MEASURES[0] or values.any()) and (name not in effects or effects[name].low <= -settings.margin)
    ]
    if ripe and is_last and not doubts:
        return decision("promote", f"The canary is surely no more than {settings.margin:.0%} worse in anything.")
    if age >= settings.max_duration:
        action: Action = settings.unproven if ripe and is_last else "reject"
        return decision(
            action, f"After {format_duration(settings.max_duration)}, neither harm nor its absence is sure."
        )
    if ripe and not is_last:
        return decision("ramp", "No harm is seen.")
    needs = f"{format_duration(settings.min_stage)} and {settings.min_users:,} users in each arm"
    return decision("hold", f"More users must settle {' and '.join(doubts)}." if ripe else f"A stage needs {needs}.")


def _effect(in_canary: np.ndarray, values: np.ndarray, deviations: float) -> Effect | None:
    """The variance is that of all users, which is right when the arms are alike however small one of them is."""
    treated, positive = int(in_canary.sum()), values[values > 0]
    if not len(positive) or len(positive) * min(treated, len(values) - treated) < _FEWEST_EVENTS * len(values):
        return None
    values = np.minimum(values, np.quantile(positive, _CAPPED_AT))
    champion, canary = float(values[~in_canary].mean()), float(values[in_canary].mean())
    error = deviations * float(values.std(ddof=1)) * math.sqrt(1 / treated + 1 / (len(values) - treated))
    base = champion or canary
    change = (canary - champion) / base
    return Effect(champion, canary, change, change - error / base, change + error / base)
