"""Drafts a project from a sample of its logs."""

import json
import logging
import os
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, tables
from rankmill.config.logs import LOGS
from rankmill.config.settings import FILE_NAME, Settings, load_settings
from rankmill.drafting import bias
from rankmill.drafting.features import draft_features
from rankmill.drafting.labels import draft_labels
from rankmill.drafting.layout import Layout
from rankmill.drafting.profile import Column, profile
from rankmill.drafting.suites import allow_usual_quarantine, as_json, draft_expectations
from rankmill.drafting.timing import Timing, fit_timing, fit_window
from rankmill.drafting.toml import as_toml
from rankmill.errors import InputError
from rankmill.logs.credit import credit
from rankmill.logs.values import KINDS
from rankmill.project import Project
from rankmill.readers.discover import LogFile, discover
from rankmill.steps.check import evidence_of, findings
from rankmill.steps.locate import locate_logs, raw_records
from rankmill.steps.sample import Sample, take_sample
from rankmill.steps.scaffold import refuse_to_overwrite, template_files, write_project
from rankmill.times import format_duration, format_time

log = logging.getLogger(__name__)

_HEADING = "Drafted from a sample of the logs. Every setting is in rankmill's docs/settings.md."


@dataclass
class Draft:
    files: list[str]
    assumed: list[str]
    features: list[str]
    left_out: dict[str, str]
    warnings: list[str]


def draft_project(folder: Path, path: str, overrides: Sequence[str]) -> Draft:
    """What `overrides` set is never guessed, and is written into the project."""
    contents = {name: text for name, text in template_files().items() if not name.startswith("feature_defs/")}
    refuse_to_overwrite(folder, contents)
    given = _given(overrides)
    logs = given.pop("logs", {})
    _relocate(logs, _absolute)
    values = tomllib.loads(contents[FILE_NAME]) | {"logs": logs}
    values["labels"] = given.pop("labels", {})

    def settings() -> Settings:
        return Settings.model_validate(values | {"logs": {"events": None} | logs})

    def found() -> list[LogFile]:
        return discover(Project(folder.resolve(), settings()))

    log.info("sampling the logs")
    assumed = locate_logs(_absolute(path), logs)
    if logs.get("format") == "ubi" and "ubi_exposures" not in logs:
        logs["ubi_exposures"] = _ubi_exposures(found(), settings())
        assumed.append(f"the exposures are the {logs['ubi_exposures']}, which account for the most events")
    if "exposures" not in (raw := raw_records(found(), settings().logs)):
        raise InputError(f"{logs['exposures']} has no exposure that can be read")
    layout = Layout(logs, raw)
    layout.draft()
    sample = take_sample(found(), settings())
    if not len(sample.logs["exposures"]):
        evidence_of(sample, sample.cleaned(settings()))  # says why
    assumed += layout.assumed
    if "events" not in values["labels"]:
        values["labels"] = draft_labels(sample.logs["events"], logs.get("outcomes", {})) | values["labels"]
        if logs.get("outcomes"):  # their events depend on the rules
            sample = take_sample(found(), settings())
        else:
            assumed += _shorten_windows(values["labels"]["events"], sample, settings())
    timing = _timing(sample, assumed)
    values["windows"] |= {"train": timing.train, "valid": timing.valid}
    for section, chosen in given.items():
        values[section] = values.get(section, {}) | chosen
    assumed += _grading(sample, settings())
    if "timezone" not in logs:
        assumed.append("any time without a zone is UTC (logs.timezone)")

    log.info("drafting features")
    cleaned = sample.cleaned(settings())
    evidence = evidence_of(sample, cleaned)
    usable, left_out = profile(sample.logs, evidence)
    curve = bias.sample_curve(evidence.rows, settings().debias)
    features = draft_features(usable, evidence, settings().labels, timing, bias.steepness(evidence.rows, curve))
    left_out |= {f"exposures.{name}": "it is an outcome" for name in sorted(settings().logs.outcome_columns)}
    warnings = findings(sample, cleaned, settings()) + ([] if curve.identified else [curve.note])

    _pin_types(logs, usable, sample)
    suites = {Path(name).stem: json.loads(text) for name, text in contents.items() if name.endswith(".json")}
    assumed += allow_usual_quarantine(suites["log_health"], len(cleaned["quarantine"].rows) / sample.read["exposures"])
    for name, drafted in draft_expectations(usable, evidence.rows).items():
        suites.setdefault(name, {"name": name, "expectations": []})["expectations"] += drafted
    contents |= {f"expectations/{name}.json": as_json(suite) for name, suite in suites.items()}
    _relocate(logs, partial(_portable, folder))
    contents |= {FILE_NAME: as_toml(values, _HEADING), "feature_defs/features.py": features.source}
    return Draft(write_project(folder, contents), assumed, features.names, left_out | features.left_out, warnings)


def _given(overrides: Sequence[str]) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        (Path(folder) / FILE_NAME).touch()
        return load_settings(Path(folder), overrides).model_dump(mode="json", exclude_unset=True, exclude_none=True)


def _absolute(path: str) -> str:
    return path.rstrip("/") if "://" in path else os.path.abspath(os.path.expanduser(path))


def _relocate(logs: dict[str, Any], move: Callable[[str], str]) -> None:
    for places in (logs, logs.get("events_by_type", {})):
        places |= {key: move(place) for key, place in places.items() if key in LOGS or places is not logs}


def _portable(folder: Path, place: str) -> str:
    """Logs inside the project move with it."""
    root = os.path.abspath(folder)
    return os.path.relpath(place, root) if place.startswith(f"{root}/") else place


def _ubi_exposures(found: Sequence[LogFile], settings: Settings) -> str:
    def credited(source: str) -> tuple[int, int]:
        logs = settings.logs.model_copy(update={"ubi_exposures": source, "first_position": 0})
        sample = take_sample(found, settings.model_copy(update={"logs": logs}))
        events = sample.cleaned(settings)["events"].rows
        return len(events) - events["credited_at"].null_count, len(sample.logs["exposures"])

    return max(("hits", "impressions"), key=credited)


def _timing(sample: Sample, assumed: list[str]) -> Timing:
    times, share = columns.micros(sample.logs["exposures"]["ts"]), sample.share["exposures"]
    first, last = np.quantile(times, [0.001, 0.999], method="nearest")  # a few wrong dates must not stretch it
    timing = fit_timing(int((last - first) / (share if sample.start_only else 1)), int(len(times) / share))
    windows = " and ".join(filter(None, (timing.short, timing.long)))
    assumed.append(
        f"the sample runs from {format_time(first)[:16]} to {format_time(last)[:16]}, so models train on up to "
        f"{timing.train}, and features look back {windows}{', with no wait for a snapshot' if timing.live else ''}"
    )
    return timing


def _shorten_windows(rules: dict[str, dict[str, Any]], sample: Sample, settings: Settings) -> list[str]:
    """A list trains once its click window has closed, which in a log of minutes would be never."""
    exposures, events, labels = sample.logs["exposures"], sample.logs["events"], settings.labels
    times = columns.micros(exposures["ts"])
    if sample.share["exposures"] < 1 or np.ptp(times) > 10 * labels.click_window:
        return []
    weakest = [name for name, rule in labels.events.items() if rule.window == labels.click_window]
    events = events.filter(pc.is_in(events["event_type"].cast(pa.string()), pa.array(weakest)))
    credited = credit(events, exposures, labels)
    delays = (columns.micros(events["ts"]) - times[credited])[credited >= 0]
    if not len(delays) or (window := fit_window(int(delays.max()))) >= labels.click_window:
        return []
    for name in weakest:
        rules[name]["window"] = format_duration(window)
    return [
        f"a {weakest[0]} counts for {format_duration(window)} after its exposure: the log is short, and none came later"
    ]


def _grading(sample: Sample, settings: Settings) -> list[str]:
    rules = settings.labels.events
    grades = (
        f"{name}{'' if rule.min_value is None else f' of {rule.min_value:g} or more'} is {rule.grade}"
        for name, rule in rules.items()
    )
    ungraded = sorted(set(sample.logs["events"]["event_type"].unique().to_pylist()) - rules.keys())
    return [f"grades: {', '.join(grades)}", *([f"no grade for {', '.join(ungraded[:20])}"] if ungraded else [])]


def _pin_types(logs: dict[str, Any], usable: Sequence[Column], sample: Sample) -> None:
    """Text files carry no types, and the features count on the ones that the sample showed."""
    names = {kind: name for name, kind in KINDS.items()} | {columns.TEXT: "text"}
    for column in sorted(usable, key=lambda column: column.name):
        if column.log in sample.untyped and column.name not in tables.OPTIONAL[column.log]:
            kind = column.values.type
            kind = pa.list_(kind.value_type) if pa.types.is_list(kind) else kind
            logs.setdefault("types", {}).setdefault(column.log, {}).setdefault(column.name, names[kind])
