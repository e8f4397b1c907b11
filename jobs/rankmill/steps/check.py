"""Checks a project's settings, definitions and suites against a sample of its logs, without Spark."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, tables
from rankmill.config.logs import LOGS
from rankmill.config.settings import Settings
from rankmill.definitions import load_features
from rankmill.drafting.bias import sample_curve
from rankmill.drafting.leaks import Evidence
from rankmill.errors import ConfigError, InputError
from rankmill.features import Feature
from rankmill.features.engine.plan import Plan, columns_read
from rankmill.logs import clean
from rankmill.logs.normalize import unify
from rankmill.logs.raw import OTHER
from rankmill.project import Project
from rankmill.quality.gates import load_suites
from rankmill.readers.discover import discover
from rankmill.steps.sample import Sample, take_sample
from rankmill.times import format_time

_FEW_POSITIVES = 30


def check(project: Project) -> dict[str, Any]:
    """Raises what a run would be refused for. Whatever is only doubtful is a warning."""
    settings, features, suites = project.settings, load_features(project.root), load_suites(project.root)
    found = discover(project)
    has_own = any(file.log == "exposures" and not file.served for file in found)
    sample = take_sample([file for file in found if not (file.served and has_own)], settings)
    cleaned = sample.cleaned(settings)
    evidence = evidence_of(sample, cleaned)
    warnings = findings(sample, cleaned, settings)
    try:
        landed = {log: unify({log: rows.schema}) for log, rows in sample.logs.items()}
        Plan(features).blanks(clean.clean_schemas(landed, settings.labels))
    except ConfigError as error:
        if min(sample.share.values()) == 1 or "has no values" not in str(error):
            raise
        warnings.append(f"in the sample, {error}")
    warnings += _leaks(features, evidence)

    from rankmill.quality.validate import parse
    from rankmill.steps.fit import check_model

    check_model(settings, list(features))
    for name, suite in suites.items():
        parse(name, suite)
    curve, times = sample_curve(evidence.rows, settings.debias), columns.micros(evidence.rows["ts"])
    return {
        "features": len(features),
        "expectations": sum(len(suite["expectations"]) for suite in suites.values()),
        "whole": min(sample.share.values()) == 1,
        "logs": _accounts(sample, cleaned),
        "lists": int(evidence.lists.max()) + 1,
        "from": format_time(times.min()),
        "to": format_time(times.max()),
        "labels": {str(grade): int(rows) for grade, rows in enumerate(np.bincount(evidence.label))},
        "debiasing": {"supported": curve.identified, "method": curve.method, "note": curve.note},
        "warnings": warnings,
    }


def evidence_of(sample: Sample, cleaned: Mapping[str, clean.Cleaned]) -> Evidence:
    evidence = Evidence(cleaned["exposures"].rows)
    if not len(evidence.rows):
        reasons = [*sample.incomplete, *_set_aside(sample, cleaned), "the logs have none"]
        raise InputError(f"no exposure can be used: {reasons[0]}")
    return evidence


def findings(sample: Sample, cleaned: Mapping[str, clean.Cleaned], settings: Settings) -> list[str]:
    """What in a sample would make for a poor model, or for none."""
    found = [*sample.incomplete, *_set_aside(sample, cleaned)]
    if sample.set_aside["exposures", tables.POSITION_BELOW.format(1)]:
        found.append("if positions count from 0, set logs.first_position = 0")
    exposures, events = cleaned["exposures"].rows, cleaned["events"].rows
    if (positives := np.count_nonzero(columns.filled(exposures["label"], 0))) < _FEW_POSITIVES:
        found.append(f"only {positives} sampled rows have a graded event: too few to tell outcomes from features by")
    graded = events.filter(pc.is_in(events["event_type"].cast(pa.string()), pa.array(list(settings.labels.events))))
    if sample.share["exposures"] == 1 and graded["credited_at"].null_count > 0.2 * len(graded):
        found.append(
            f"{graded['credited_at'].null_count:,} of {len(graded):,} graded events match no exposure of their item "
            "in their session and window: compare the two logs' ids and clocks"
        )
    for log, key in tables.ENTITY_KEY.items():
        if sample.share.get(log, 1) < 1 or not len(known := sample.logs[log]) or key not in exposures.column_names:
            continue
        shown = exposures[key].cast(pa.string()).drop_null()
        if len(shown) and (share := pc.mean(pc.is_in(shown, known[key].cast(pa.string()))).as_py()) < 0.5:
            found.append(f"only {share:.0%} of the exposures' {key}s are in the {log} log")
        if np.quantile(tables.known_at(known), 0.01) > np.median(columns.micros(exposures["ts"])):
            found.append(
                f"the {log} are dated after most lists, which therefore cannot see them. If their attributes "
                f'held all along, take that date as an attribute: logs.columns.{log}.dated = "ts"'
            )
    return found


def _set_aside(sample: Sample, cleaned: Mapping[str, clean.Cleaned]) -> list[str]:
    found = [
        f"{rows:,} sampled {log} are quarantined: {reason}, as in {sample.examples[log, reason]}"
        for (log, reason), rows in sample.set_aside.most_common()
        if log != OTHER
    ]
    of_lists = Counter(cleaned["quarantine"].rows["reason"].to_pylist())
    return found + [f"{rows:,} sampled exposures are quarantined: {reason}" for reason, rows in of_lists.most_common()]


def _accounts(sample: Sample, cleaned: Mapping[str, clean.Cleaned]) -> dict[str, dict[str, int]]:
    accounts: dict[str, dict[str, int]] = {}
    for log in (log for log in LOGS if sample.read[log]):
        quarantined = sum(rows for (own, _), rows in sample.set_aside.items() if own == log)
        own = cleaned.get(log) or clean.clean_entities(sample.logs[log], tables.ENTITY_KEY[log])
        accounts[log] = {
            "rows": sample.read[log],
            "kept": len(own.rows),
            "duplicates": len(own.duplicate_days),
            "quarantined": quarantined + (len(cleaned["quarantine"].rows) if log == "exposures" else 0),
        }
    return accounts


def _leaks(features: Mapping[str, Feature], evidence: Evidence) -> list[str]:
    fixed = {*tables.REQUIRED["exposures"], *tables.OPTIONAL["exposures"], *tables.RESERVED}
    read = sorted(columns_read(features.values()) & set(evidence.rows.column_names) - fixed)
    reasons = {name: evidence.against_logged(name) for name in read}
    return [f"a feature reads the column {name}, but {reason}" for name, reason in reasons.items() if reason]
