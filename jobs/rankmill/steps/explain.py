"""For one row: each feature's value, and for each window in it, the cutoff and the records that it saw."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, files, tables
from rankmill.errors import ConfigError
from rankmill.features.engine.frame import Frame
from rankmill.features.engine.keys import Keys, key_rows, match
from rankmill.features.engine.lookup import Lookup, key_parts
from rankmill.features.engine.plan import Plan, columns_read, output
from rankmill.features.engine.sources import TABLE_OF
from rankmill.steps.indexes import Indexes, Unit, days_seen
from rankmill.steps.ingest import ingest
from rankmill.steps.run import Workspace
from rankmill.store import Table
from rankmill.times import DAY, NEVER, format_time

Question = tuple[Keys, int]  # the row's keys and cutoff
Seen = tuple[int, list[tuple[tuple[int, int], dict[str, Any]]]]  # how many records, and the newest with their times


def explain(space: Workspace, list_id: str, item_id: str, names: Sequence[str] | None, limit: int) -> dict[str, Any]:
    if unknown := [name for name in names or () if name not in space.features]:
        raise ConfigError(f"there is no feature {unknown[0]}; `rankmill features` lists them")
    features = {name: space.features[name] for name in names or space.features}
    clean = ingest(space.project, space.cluster).tables
    exposures = clean["exposures"]
    part, row, list_ts = _locate(exposures, list_id, item_id)
    indexes = Indexes(space.project, space.cluster, clean, Plan(space.features))
    lookups = {name: [n for n in feature.row_walk() if isinstance(n, Lookup)] for name, feature in features.items()}
    distinct = list(dict.fromkeys(lookup for own in lookups.values() for lookup in own))

    with space.project.lock("tables"):
        wanted = tuple(features.values())
        unit = Unit(
            "exposures", part.day, (part,), exposures.select({*columns_read(wanted), "pinned"}), wanted, None, True
        )
        ((values, questions),) = indexes.run("compute", partial(_ask, list(features), distinct, row), [unit])
        seen = _search(indexes, clean, questions, part.day, space.settings.lists.max_span, limit)

    def window(lookup: Lookup) -> dict[str, Any]:
        cutoff, (count, newest) = questions[lookup][1], seen[lookup]
        return {
            "definition": lookup.describe(),
            "from": None if lookup.window == NEVER else format_time(cutoff - lookup.window),
            "cutoff": format_time(cutoff),
            "count": count,
            "records": [record for _, record in newest],
        }

    described = [
        {
            "name": name,
            "value": values[name],
            "definition": feature.describe(),
            "windows": list(map(window, lookups[name])),
        }
        for name, feature in features.items()
    ]
    return {"list_id": list_id, "item_id": item_id, "list_ts": format_time(list_ts), "features": described}


def _locate(exposures: Table, list_id: str, item_id: str) -> tuple[tables.Part, int, int]:
    written = list_id.rpartition("@")[2].partition(".")[0]
    list_ts = int(written) if written.isdecimal() else 0
    for part in exposures.parts([list_ts // DAY]):
        rows = files.read_parquet([part.url], exposures.select(["list_id", "item_id", "pinned"]))
        rows = rows.filter(~tables.is_pinned(rows))
        if len(in_list := np.flatnonzero(pc.equal(rows["list_id"], list_id))):
            items = rows["item_id"].take(in_list).to_pylist()
            if item_id not in items:
                raise ConfigError(
                    f"list {list_id} has no item {item_id} that a model ranked; it starts with {', '.join(items[:10])}"
                )
            return part, int(in_list[items.index(item_id)]), list_ts
    raise ConfigError(f"there is no list {list_id}; take a list_id from `rankmill dataset` or `rankmill score`")


def _ask(
    names: list[str], lookups: list[Lookup], row: int, unit: Unit, frame: Frame
) -> tuple[dict[str, Any], dict[Lookup, Question]]:
    one = np.array([row])
    values = {name: output(frame, frame.plan.features[name], one).to_pylist()[0] for name in names}
    return values, {
        lookup: (
            key_rows(key_parts(frame, lookup.row_inputs()), one).keys,
            int(lookup.clock.cutoffs(frame.time[one])[0]),
        )
        for lookup in lookups
    }


def _search(
    indexes: Indexes,
    clean: Mapping[str, Table],
    questions: dict[Lookup, Question],
    day: int,
    list_span: int,
    limit: int,
) -> dict[Lookup, Seen]:
    """Reads the clean tables and not the indexes, so its counts are a second opinion on theirs."""
    asked: dict[tuple[str, tables.Part], dict[Lookup, Question]] = {}
    for lookup, question in questions.items():
        kind, request = lookup.measure.source.kind, indexes.plan.request_of[lookup]
        table = clean[TABLE_OF[kind]]
        for part in table.parts(days_seen(request, day, table.days, list_span)):
            asked.setdefault((kind, part), {})[lookup] = question
    units = []
    for (kind, part), own in asked.items():
        inputs = tuple(feature for lookup in own for feature in lookup.record_inputs())
        read = {"session_id", "item_id", "user_id", "position", "value", *columns_read(inputs)}
        units.append(Unit(kind, part.day, (part,), clean[TABLE_OF[kind]].select(read), inputs, own))
    found = indexes.run("find records", partial(_records, limit), units)
    return {
        lookup: (
            sum(part[lookup][0] for part in found if lookup in part),
            sorted((r for part in found for r in part.get(lookup, (0, []))[1]), key=lambda r: r[0], reverse=True)[
                :limit
            ],
        )
        for lookup in questions
    }


def _records(limit: int, unit: Unit, frame: Frame) -> dict[Lookup, Seen]:
    seen = {}
    for lookup, (keys, cutoff) in unit.order.items():
        records = frame.plan.request_of[lookup].index.records(frame)
        in_window = (cutoff - lookup.window <= records.ts) & (records.ts < cutoff) & (records.known < cutoff)
        records = records.where(in_window & lookup.measure.source.keeps(records))
        parts = [columns.take(part, records.rows) for part in key_parts(frame, lookup.by)]
        keyed = key_rows(parts, np.arange(len(records.rows)))
        chosen = np.unique(keyed.rows[np.isin(keyed.ids, match(keys, keyed.keys)[:, 1])])
        newest = chosen[np.lexsort((records.known[chosen], records.ts[chosen]))[::-1][:limit]]
        rows = records.rows[newest]
        shown = {
            name: frame.rows[name].take(rows)
            for name in ("session_id", "item_id", "event_type")
            if name in frame.rows.schema.names
        }
        if lookup.measure.value is not None:
            value = columns.take(frame[lookup.measure.value], rows)
            shown["value"] = (
                columns.to_arrow(value) if isinstance(value, columns.Coded) else pa.array(value, from_pandas=True)
            )
        listed = {
            name: [v if isinstance(v, float | None) else str(v) for v in column.to_pylist()]
            for name, column in shown.items()
        }
        times = list(zip(records.ts[newest].tolist(), records.known[newest].tolist(), strict=True))
        seen[lookup] = (
            len(chosen),
            [
                (
                    (ts, known),
                    {"ts": format_time(ts), "known_at": format_time(known)}
                    | {name: column[n] for name, column in listed.items()},
                )
                for n, (ts, known) in enumerate(times)
            ],
        )
    return seen
