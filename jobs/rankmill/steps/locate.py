"""Works out where each log is below the path that `init --logs` is given, and reads their first raw records."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from rankmill import columns, files
from rankmill.config.logs import LOGS, LogSettings
from rankmill.drafting.labels import kind_of
from rankmill.drafting.mapping import squashed
from rankmill.errors import InputError
from rankmill.logs.raw import Records
from rankmill.logs.shapes import flattened
from rankmill.readers import blocks, metarank, records, ubi
from rankmill.readers.discover import LogFile, files_at, is_delta, is_hidden
from rankmill.steps.sample import Sample, sampled_records

_NAMES = {
    "exposures": (
        "exposures",
        "impressions",
        "searches",
        "rankings",
        "lists",
        "requests",
        "results",
        "recommendations",
    ),
    "events": ("events", "interactions", "actions", "feedback"),
    "items": ("items", "products", "catalog", "catalogue", "documents", "listings", "movies", "articles"),
    "users": ("users", "customers", "members", "profiles"),
}
_RAW_ROWS = 60_000


def locate_logs(url: str, logs: dict[str, Any]) -> list[str]:
    """Adds the locations and format that `logs` lacks. Gives what was assumed."""
    entries = {} if files.describe(url).is_file or is_delta(url) else files.listing(url)
    stems = {name: squashed(name.partition(".")[0]) for name in sorted(entries) if not is_hidden(name)}
    found: dict[str, str] = {}
    for log, known in _NAMES.items():
        named = next(filter(None, ([n for n, stem in stems.items() if stem in (k, k[:-1])] for k in known)), [])
        if len(named) > 1 and log not in logs:
            raise InputError(f"the {log} could be {' or '.join(named)} in {url}. Choose with --set logs.{log}=PATH")
        found |= {log: named[0]} if named else {}
    assumed = []
    if "exposures" not in found and "exposures" not in logs:
        # Then the path itself is one log: a flat table, or a stream of all kinds of records.
        logs["exposures"] = url
        if logs.setdefault("format", _format(url, logs)) == "table" and found:
            raise InputError(
                f"{url} has {', '.join(found.values())}, but no exposures. Name them with --set logs.exposures=PATH"
            )
    else:
        for log, name in found.items():
            logs.setdefault(log, f"{url}/{name}")
        others = [name for name in stems if f"{url}/{name}" not in logs.values()]
        if "events" not in logs and "events_by_type" not in logs:
            by_type = {kind: name for name in others if (kind := kind_of(name.partition(".")[0]))}
            logs |= {"events_by_type": {kind: f"{url}/{name}" for kind, name in by_type.items()}} if by_type else {}
            assumed += [f"each record of {name} is one {kind}" for kind, name in by_type.items()]
            others = [name for name in others if name not in by_type.values()]
        assumed += [f"{name} is none of the logs, and is not read" for name in others]
        logs.setdefault("format", _format(logs["exposures"], logs))
    if logs["format"] == "table":
        del logs["format"]
    else:
        assumed.append(f"the records are in {'Metarank' if logs['format'] == 'metarank' else 'OpenSearch UBI'} format")
    return assumed


def _format(url: str, logs: dict[str, Any]) -> str:
    settings = LogSettings.model_validate(logs)
    if not (found := [file for file in files_at("exposures", url, url, "--logs") if file.size]):
        raise InputError(f"{url} has no log file in it")
    if (section := records.whole(found[0], settings)).kind != "json":
        return "table"
    with blocks.opened(section, settings.encoding) as stream:
        lines = stream.read(1 << 18).splitlines()[:50]
    for line in lines:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            continue
        for name, reader in (("metarank", metarank), ("ubi", ubi)):
            if isinstance(record, dict) and reader.is_record(record):
                return name
    return "table"


def raw_records(found: Sequence[LogFile], settings: LogSettings) -> dict[str, Records]:
    """Some of each log's records as one table, with the files' own names and types."""
    parts: dict[str, list[Records]] = {log: [] for log in LOGS}
    for log in LOGS:
        sample, own = Sample(), [file for file in found if file.log == log]
        for url, batch in sampled_records(own, settings, _RAW_ROWS, sample):
            if not batch.reason and len(batch.rows):
                try:
                    parts[batch.log].append(replace(batch, table=flattened(batch.table)))
                except TypeError as error:
                    raise InputError(f"{url}: {error}") from None
        if sample.incomplete and not parts[log]:
            raise InputError(sample.incomplete[0])
    return {log: _joined(batches) for log, batches in parts.items() if batches}


def _joined(batches: Sequence[Records]) -> Records:
    """A column that differs in type is text, or else the first batch's."""
    found: dict[str, pa.Array] = {}
    for name in dict.fromkeys(name for batch in batches for name in batch.table.column_names):
        arrays = [b.table[name] if name in b.table.column_names else pa.nulls(len(b.rows)) for b in batches]
        kinds = list(dict.fromkeys(array.type for array in arrays if array.null_count < len(array))) or [pa.string()]
        is_mixed = (len(kinds) > 1 and not any(map(pa.types.is_nested, kinds))) or pa.types.is_dictionary(kinds[0])
        kind = pa.string() if is_mixed else kinds[0]
        found[name] = pa.concat_arrays(
            [columns.whole(a).cast(kind) if is_mixed or a.type == kind else pa.nulls(len(a), kind) for a in arrays]
        )
    rows = np.concatenate([batch.rows for batch in batches])
    return replace(batches[0], table=pa.table(found), rows=rows, typed=all(batch.typed for batch in batches))
