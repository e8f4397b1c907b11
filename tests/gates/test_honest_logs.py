"""The default gates let honest logs through, whatever their shape."""

import numpy as np
import pytest

from gates.logs import MONDAY, each_day, failed, gated, logs_at, project, spread
from rankmill.steps.pipeline import run_all
from rankmill.steps.run import Workspace
from rankmill.times import DAY, HOUR, MINUTE

WEEKDAYS = [day for day in range(12) if day % 7 < 5]
OFFICE = 9 * HOUR, 17 * HOUR


def bursts(starts, counts):
    days = enumerate(zip(starts, counts, strict=True))
    return np.concatenate([each_day([day], n, at * HOUR, at * HOUR + 20 * MINUTE) for day, (at, n) in days])


def joined(*parts):
    return np.concatenate(parts)


SHAPES = {
    "six lists": (spread(6, MONDAY, MONDAY + HOUR), None),
    "twenty minutes": (spread(1500, MONDAY, MONDAY + 20 * MINUTE), None),
    "three years": (spread(1500, MONDAY - 1100 * DAY, MONDAY), None),
    "a few lists a day": (each_day(range(12), 5), MONDAY + 12 * DAY),
    "the second day, after half a first": (spread(2000, MONDAY + 13 * HOUR, MONDAY + 2 * DAY), MONDAY + 2 * DAY),
    "ending in mid-hour": (spread(6000, MONDAY, MONDAY + 3 * DAY + 7 * MINUTE), None),
    "ending in a rush, whose clicks come after it": (
        joined(each_day(range(3), 1000), MONDAY + 3 * DAY + np.arange(400)),
        None,
    ),
    "office hours, on a Monday": (each_day(WEEKDAYS[:6], 1000, *OFFICE), MONDAY + 7 * DAY + 12 * HOUR),
    "office hours, on the first Saturday": (each_day(range(5), 1000, *OFFICE), MONDAY + 5 * DAY + 14 * HOUR),
    "office hours, on the second Saturday": (each_day(WEEKDAYS, 600, *OFFICE), MONDAY + 12 * DAY + 14 * HOUR),
    "office hours, when the clocks change": (
        joined(each_day(range(3), 1500, *OFFICE), each_day([3], 1500, 10 * HOUR, 18 * HOUR)),
        MONDAY + 4 * DAY,
    ),
    "a burst each noon": (bursts([12] * 4, [400, 900, 300, 350]), MONDAY + 4 * DAY),
    "a burst at another hour": (bursts([12, 12, 12, 3], [500] * 4), MONDAY + 4 * DAY),
    "traffic that doubles daily": (joined(*(each_day([day], 200 * 2**day) for day in range(5))), MONDAY + 5 * DAY),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_no_shape_of_traffic_is_blocked_or_left_out(tmp_path, shape):
    times, at = SHAPES[shape]
    run = gated(project(tmp_path, logs_at(times)).project, "daily", at)
    assert (run.outcome, run.left_out) == (None, []), run.reason
    assert {gate.suite for gate in run.gates} >= {"log_health", "feature_health"}


def test_strong_constant_null_and_time_like_features_at_most_warn(tmp_path):
    def logs(times):
        return logs_at(
            times,
            appeal=lambda quality: quality > 0.85,  # only these are ever clicked, so the AUC is nearly 1
            one=lambda ts, _: np.ones(len(ts)),
            hour=lambda ts, _: ts // HOUR % 24,
            sold=lambda ts, quality: (ts - MONDAY) / HOUR + quality,
        )

    named = '{name: f.logged(name) for name in ("quality", "one", "hour", "sold")}'
    features = (
        named + ' | {"null": f.logged("one") / 0, "weekday": f.day_of_week(), "good": f.logged("quality") > 0.85}'
    )
    sandbox = project(tmp_path, logs(each_day(range(3), 1500)), features=features)
    daily = run_all(Workspace(sandbox.project), "daily", MONDAY + 3 * DAY)
    assert daily.outcome == "promoted", daily.reason
    constant = next(gate for gate in daily.gates if gate.name.startswith("always_constant"))
    assert "for one in the day" in constant.message
    assert "for null in the day" in constant.message

    sandbox.add(**logs(spread(600, MONDAY + 3 * DAY, MONDAY + 3 * DAY + HOUR)))  # ten times the usual traffic
    hourly = gated(sandbox.project, "hourly", MONDAY + 3 * DAY + HOUR)
    assert (hourly.outcome, hourly.left_out) == (None, []), hourly.reason
    assert {"volume_change", "drift"} <= set(failed(hourly.gates))


def test_the_first_hour_after_a_silent_night_is_not_blocked(tmp_path):
    sandbox = project(tmp_path, logs_at(each_day(range(4), 1500, *OFFICE)))
    assert run_all(Workspace(sandbox.project), "daily", MONDAY + 3 * DAY).outcome == "promoted"
    run = gated(sandbox.project, "hourly", MONDAY + 3 * DAY + 10 * HOUR)
    assert run.outcome is None, run.reason
    assert "gone_constant" in failed(run.gates)  # no item had a click in the hour before


def test_events_that_always_come_in_a_nightly_batch_are_not_missed(tmp_path):
    logs = logs_at(each_day(range(4), 1500))
    next_night = (logs["events"]["ts"].cast("int64").to_numpy() // DAY + 1) * DAY + 2 * HOUR
    logs["events"] = logs["events"].append_column("available_at", [next_night])
    run = gated(project(tmp_path, logs).project, "daily", MONDAY + 4 * DAY)
    assert (run.outcome, run.left_out) == (None, []), run.reason
