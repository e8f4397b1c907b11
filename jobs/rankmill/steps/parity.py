"""Compares the features that the reranker logged with those that training has for the same lists."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rankmill import columns, files, tables
from rankmill.errors import ConfigError, InputError, StoreFormatError
from rankmill.features import Feature
from rankmill.quality.gates import Checked
from rankmill.readers.discover import is_hidden
from rankmill.steps.build import build
from rankmill.steps.gating import built_in
from rankmill.steps.ingest import CLEAN_TABLES, ingest
from rankmill.steps.parity_causes import Causes, advice
from rankmill.steps.parity_results import Difference, Parity
from rankmill.steps.run import Run, Workspace
from rankmill.steps.selection import Selection
from rankmill.store import Table
from rankmill.times import DAY, HOUR, NEVER, SECOND, days_between, format_day

_MOST_ROWS = 200_000  # the newest are compared
_SAME_MOMENT = 10 * SECOND
_IDS = ["session_id", "request_id", "item_id"]
_LOGGED = pa.schema(
    dict.fromkeys([*_IDS, "list_id", "query", "arm", "user_id"], pa.string()) | {"list_ts": columns.TIMESTAMP}
)


class Sample(NamedTuple):
    rows: pa.Table
    facts: dict[str, Any]


def parity(space: Workspace, span: tuple[int, int] | None) -> Parity:
    """For every model that served, and by default over the newest two days that have samples."""
    days = sorted(files.listing(root := _root(space)))
    if not (samples := _samples(space, days if span else days[-2:], Selection(*span or (0, NEVER)))):
        raise InputError(f"{root} has no served features{' in that range' * bool(days)}; the reranker logs them")
    space.cluster.warm_up()
    clean, found, by_features = ingest(space.project, space.cluster).tables, Parity(), defaultdict(list)
    for sample in samples:
        by_features[str(sample.facts["fingerprints"])].append(sample)
    for alike in by_features.values():
        try:
            features = space.ranker(max(sample.facts["model_version"] for sample in alike)).card.features
        except ConfigError:  # retention has removed the version
            features = space.features
        lists = _span(alike)
        table = build(space.project, space.cluster, clean, features, days_between(lists.start, lists.end))
        _compare(space, clean, table, features, alike, found)
    if not found.requests:
        raise InputError("no sampled request is among the exposures: log each list with the reply's request_id")
    return found


def parity_gates(space: Workspace, run: Run, table: Table) -> list[Checked]:
    """On the run's own hour or day, for the features that it trains on. None where nothing was served."""
    own = Selection(run.end - (DAY if run.kind == "daily" else HOUR), run.end, without=run.left_out)
    if not (samples := _samples(space, list(map(format_day, days_between(own.start, own.end))), own)):
        return []
    found, tolerance = Parity(), space.settings.serving.parity_tolerance
    _compare(
        space, {name: space.table(run, name) for name in CLEAN_TABLES}, table, space.features_of(run), samples, found
    )
    grave = [one for one in found.differences if one.large_faults > tolerance * one.values]
    notable = [one for one in found.differences if one.faults or one.causes.total() > 10 * tolerance * one.values]
    told = " ".join([found.summary, *map(str, (grave or notable)[:3])])
    gates = [built_in("parity", not (grave or notable), told, blocking=bool(grave) or not notable)]
    if 2 * found.logged_twice > len(found.requests):
        twice = (
            f"{found.logged_twice:,} of {len(found.requests):,} served lists are in logs.exposures too, so each counts "
            "twice. Log them with the reply's request_id, or not at all, or set serving.train = false."
        )
        gates.append(built_in("served_once", False, twice))
    return gates


def _root(space: Workspace) -> str:
    return space.project.resolve(f"{space.settings.serving.log_to}/samples")


def _samples(space: Workspace, days: list[str], selection: Selection) -> list[Sample]:
    """Those of one model and snapshot are joined."""

    def newest_first() -> Iterator[str]:
        for folder in (f"{_root(space)}/{day}" for day in reversed(days)):
            yield from (
                f"{folder}/{name}" for name in sorted(files.listing(folder), reverse=True) if not is_hidden(name)
            )

    alike: dict[tuple[int, int], list[Sample]] = defaultdict(list)
    count = 0
    for url in newest_first():
        try:
            file = pq.ParquetFile(files.open_file(url))
            times = columns.micros(file.read(["ts"], use_threads=False)["ts"])
            if (wanted := selection.covers(times)).any():
                facts, count = files.read_facts(url), count + int(wanted.sum())
                if facts["format"] > tables.SAMPLE_FORMAT:
                    raise StoreFormatError(f"{url} has format {facts['format']}; upgrade rankmill")
                alike[facts["model_version"], facts["snapshot_until"]].append(Sample(file.read().filter(wanted), facts))
        except (pa.ArrowException, LookupError, TypeError) as error:
            raise InputError(f"{url} is not a sample of served features: {error}") from None
        if count >= _MOST_ROWS:
            break
    return [Sample(pa.concat_tables(one.rows for one in group), group[0].facts) for group in alike.values()]


def _span(samples: list[Sample]) -> Selection:
    times = np.concatenate([columns.micros(sample.rows["ts"]) for sample in samples])
    return Selection(int(times.min()) - _SAME_MOMENT, int(times.max()) + _SAME_MOMENT)


def _compare(
    space: Workspace,
    clean: Mapping[str, Table],
    table: Table,
    features: Mapping[str, Feature],
    samples: list[Sample],
    found: Parity,
) -> None:
    """Adds to `found`. A served feature that is not among `features` is passed over."""
    logged = _of_sampled_sessions(space, clean["exposures"], _LOGGED, samples)
    rebuilt = _of_sampled_sessions(space, table, table.select(["list_id", "session_id", "item_id", *features]), samples)
    found.logged_twice += _logged_twice(logged)
    numbered = rebuilt.select(["list_id", "item_id"]).append_column("rebuilt", pa.array(np.arange(len(rebuilt))))
    places = logged.select([*_IDS, "list_id"]).join(numbered, ["list_id", "item_id"], join_type="inner")
    causes, name_of = Causes(clean, logged, _span(samples)), {one.fingerprint: name for name, one in features.items()}

    for rows, facts in samples:
        own = rows.select(_IDS).append_column("served", pa.array(np.arange(len(rows))))
        pairs = own.join(places, _IDS, join_type="inner").sort_by("served")
        found.not_in_logs += len(rows) - len(pc.unique(pairs["served"]))
        served, offline = rows.take(pairs["served"]), rebuilt.take(pairs["rebuilt"])
        sessions, times = served["session_id"].to_pylist(), columns.micros(served["ts"]).tolist()
        found.requests.update(zip(sessions, served["request_id"].to_pylist(), strict=True))
        asked = [(session, time, facts["snapshot_until"]) for session, time in zip(sessions, times, strict=True)]
        for name, words in facts["inputs"].items():
            if stored_as := name_of.get(facts["fingerprints"][name]):
                feature, sides = (
                    features[stored_as],
                    {"served": served[f"feature.{name}"], "rebuilt": offline[stored_as]},
                )
                difference = found.features.setdefault(name, Difference(name, advice=advice(feature)))
                difference.add(served.select(_IDS), sides, words, partial(causes.of_row, feature, asked))


def _of_sampled_sessions(space: Workspace, table: Table, schema: pa.Schema, samples: list[Sample]) -> pa.Table:
    sessions = pc.unique(pa.concat_arrays([columns.whole(sample.rows["session_id"]) for sample in samples]))

    def chosen(rows: pa.Table) -> pa.Table:
        return files.conform(rows.filter(pc.is_in(rows["session_id"], sessions)), schema)

    parts = _span(samples).map(space.cluster, "find served lists", table, chosen, schema.names)
    return pa.concat_tables([schema.empty_table(), *parts])


def _logged_twice(logged: pa.Table) -> int:
    """The served lists that have a twin from the user's own logs: the same session and query, moments apart."""
    lists = logged.group_by(["session_id", "query", "list_id", "list_ts"]).aggregate([("arm", "count")])
    times: dict[tuple[str, str, bool], list[int]] = defaultdict(list)
    for row, time in zip(lists.drop_columns("list_ts").to_pylist(), columns.micros(lists["list_ts"]), strict=True):
        times[row["session_id"], row["query"], row["arm_count"] > 0].append(time)
    return sum(
        any(abs(time - other) < _SAME_MOMENT for other in times.get((session, query, False), ()))
        for (session, query, is_served), own in times.items()
        for time in own * is_served
    )
