"""Drafts a project from a sample of its logs."""

import json
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rankmill import columns
from rankmill.config.logs import LOGS
from rankmill.config.settings import FILE_NAME, Settings
from rankmill.drafting import bias
from rankmill.drafting.features import draft_features
from rankmill.drafting.labels import draft_rules
from rankmill.drafting.leaks import Evidence
from rankmill.drafting.profile import profile
from rankmill.drafting.suites import draft_expectations
from rankmill.drafting.timing import fit_timing
from rankmill.drafting.toml import as_toml
from rankmill.project import Project
from rankmill.steps.sample import take_sample
from rankmill.steps.scaffold import template_files, write_project


@dataclass
class Draft:
    files: list[str]
    features: list[str]
    left_out: dict[str, str]


def draft_project(folder: Path, logs: str) -> Draft:
    contents = {name: text for name, text in template_files().items() if not name.startswith("feature_defs/")}
    values = tomllib.loads(contents[FILE_NAME])
    found = {path.name.partition(".")[0]: str(path.resolve()) for path in Path(logs).iterdir()}
    values["logs"] = {log: found[log] for log in LOGS if log in found}
    sample = take_sample(Project(folder.resolve(), Settings.model_validate(values)))
    values["labels"]["events"] = draft_rules(Counter(sample.logs["events"]["event_type"].to_pylist()), {})
    times = columns.micros(sample.logs["exposures"]["ts"])
    timing = fit_timing(int(times.max() - times.min()), sample.estimated_rows["exposures"])
    values["windows"] |= {"train": timing.train, "valid": timing.valid}
    settings = Settings.model_validate(values)
    evidence = Evidence(sample.cleaned(settings)["exposures"].rows)
    usable, left_out = profile(sample.logs, evidence)
    steepness = bias.steepness(evidence.rows, bias.sample_curve(evidence.rows, settings.debias))
    features = draft_features(usable, evidence, settings.labels, timing, steepness)
    for log, drafted in draft_expectations(usable, evidence.rows).items():
        suite = json.loads(contents.get(f"expectations/{log}.json", "{}"))
        suite |= {"name": log, "expectations": [*suite.get("expectations", []), *drafted]}
        contents[f"expectations/{log}.json"] = json.dumps(suite, indent=2, ensure_ascii=False) + "\n"
    contents[FILE_NAME] = as_toml(values, "Drafted from a sample of the logs.")
    contents["feature_defs/features.py"] = features.source
    return Draft(write_project(folder, contents), features.names, left_out | features.left_out)
