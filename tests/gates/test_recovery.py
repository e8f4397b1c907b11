"""What happens after a run is blocked."""

import json
from dataclasses import replace

import numpy as np

from gates import faults
from gates.logs import MONDAY, each_day, failed, gated, logs_at, project
from rankmill.steps.pipeline import discard, run_all
from rankmill.steps.promote import promote_version
from rankmill.steps.run import Workspace
from rankmill.steps.training_set import TrainingSet
from rankmill.times import DAY, HOUR, format_time

INJECT = {fault.name: fault.inject for fault in faults.FAULTS}


def training_set(project, kind, at):
    space = Workspace(project)
    run = run_all(space, kind, at, until="train")
    assert run.outcome is None, run.reason
    training = TrainingSet(space.scratch(run))
    lists = training.load()
    discard(space, run)
    return run, training.times, lists


def test_a_faulty_hour_blocks_its_own_runs_and_is_then_left_out_until_mended(shop, spoil):
    faulty = shop.now, shop.now + HOUR
    mend = spoil(shop, INJECT["positions reversed"])
    shop.advance()

    run, times, _ = training_set(shop.project(), "hourly", shop.now)
    assert run.left_out == [faulty]
    assert times.min() < faulty[0] < faulty[1] < times.max()
    assert not ((faulty[0] <= times) & (times < faulty[1])).any()
    assert any(g.message.startswith("Left out of training: Clicks have moved down") for g in run.gates)

    assert shop.run("daily")["outcome"] == "blocked"
    setting = f"gates.leave_out={json.dumps([[*map(format_time, faulty)]])}"
    assert gated(shop.project(setting), "daily", shop.now).outcome is None

    shop.advance(24)
    run, times, _ = training_set(shop.project(), "daily", shop.now)
    assert run.left_out == [faulty]
    assert not ((faulty[0] <= times) & (times < faulty[1])).any()

    mend()
    assert gated(shop.project(), "daily", shop.now).left_out == []


def test_an_hour_of_bad_feature_values_stays_out_under_later_champions(tmp_path):
    faulty = MONDAY + 2 * DAY + 5 * HOUR, MONDAY + 2 * DAY + 6 * HOUR

    def price(ts, quality):
        return (1 + quality) * np.where((faulty[0] <= ts) & (ts < faulty[1]), 100, 1)

    logs = logs_at(each_day(range(5), 2000), price=price)
    sandbox = project(
        tmp_path, logs, "promotion.confidence=1", "promotion.max_ndcg_drop=1", features='{"price": f.logged("price")}'
    )
    runs = [run_all(Workspace(sandbox.project), "daily", MONDAY + day * DAY) for day in (2, 3, 4, 5)]
    assert [run.outcome for run in runs] == ["promoted", "blocked", "promoted", "promoted"]
    assert [run.left_out for run in runs[2:]] == [[faulty], [faulty]]


def test_a_lasting_change_stays_blocked_until_it_is_declared_normal(tmp_path):
    changed = MONDAY + 3 * DAY
    sandbox = project(tmp_path, logs_at(each_day(range(3), 600), price=lambda _, quality: 1 + quality))
    (tmp_path / "feature_defs/price.py").write_text(
        'from rankmill import features as f\nFEATURES = {"p": f.logged("price")}'
    )
    assert run_all(Workspace(sandbox.project), "daily", changed).outcome == "promoted"
    sandbox.add(**logs_at(each_day(range(3, 12), 600), lambda quality: quality**2 / 5, price=lambda _, q: 100 + q))

    blocked = gated(sandbox.project, "daily", MONDAY + 12 * DAY)  # by now most of the history is like this
    assert blocked.outcome == "blocked"
    assert "click rate has fallen" in blocked.reason
    assert any("gates.new_normal_from" in note for note in blocked.notes)

    sandbox.overrides.append(f"gates.new_normal_from={format_time(changed)}")
    retrained = run_all(Workspace(sandbox.project), "daily", changed + 6 * HOUR)  # on data that is mostly old
    promote_version(sandbox.project, retrained.version)
    accepted = gated(sandbox.project, "daily", MONDAY + 12 * DAY)
    assert (accepted.outcome, accepted.left_out) == (None, []), accepted.reason

    lost = logs_at(each_day([12], 600), price=lambda _, quality: 100 + quality)
    sandbox.add(exposures=lost["exposures"])
    assert "click_rate_change" in failed(gated(sandbox.project, "daily", MONDAY + 13 * DAY).gates)


def test_after_a_long_fault_the_first_sound_days_pass_and_the_faulty_ones_stay_out(tmp_path):
    sandbox = project(
        tmp_path, logs_at(each_day([0, 1, 2], 500)), "promotion.confidence=1", "promotion.max_ndcg_drop=1"
    )
    assert run_all(Workspace(sandbox.project), "daily", MONDAY + 3 * DAY).outcome == "promoted"
    sandbox.add(**logs_at(each_day(range(3, 9), 500), lambda quality: quality**2 / 10))
    sandbox.add(**logs_at(each_day([9, 10], 500)))
    for day in (10, 11):
        run = run_all(Workspace(sandbox.project), "daily", MONDAY + day * DAY)
        assert (run.outcome, run.left_out) == ("promoted", [(MONDAY + 3 * DAY, MONDAY + 9 * DAY)]), run.reason


def test_a_new_upstream_version_blocks_appends_until_a_retrain_that_keeps_the_scales_apart(shop):
    (shop.root / "feature_defs/raw.py").write_text(
        'from rankmill import features as f\nFEATURES = {"raw_score": f.logged("upstream_score")}'
    )
    lenient = "promotion.confidence=1", "promotion.max_ndcg_drop=1", "promotion.max_order_value_drop=1"
    changed = shop.now
    shop.shop = replace(shop.shop, upstream_changes_at=changed)
    shop.advance(2)
    assert "upstream ranker has a new version" in shop.run("hourly")["reason"]

    run, times, lists = training_set(shop.project(), "daily", shop.now)
    old, names = np.repeat(times < changed, lists.sizes), list(run.card.inputs)
    raw, percentile = (lists.features[:, names.index(name)] for name in ("raw_score", "upstream_percentile"))
    assert run.card.upstream_versions == ["v1", "v2"]
    assert np.isnan(raw[old]).all()
    assert np.median(raw[~old]) > 40
    assert np.isfinite(percentile).mean() > 0.99

    assert shop("promote", shop.run("daily", *lenient)["version"])["exit_code"] == 0
    shop.advance()
    resumed = gated(shop.project(), "hourly", shop.now)
    assert (resumed.outcome, resumed.left_out) == (None, []), resumed.reason
