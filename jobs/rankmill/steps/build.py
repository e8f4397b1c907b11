"""Builds the features table of a set of definitions, for the days whose inputs have changed."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from rankmill import columns, files, hashing, tables
from rankmill.features import Feature
from rankmill.features.engine.frame import Frame
from rankmill.features.engine.plan import Plan, blame, columns_read, output
from rankmill.project import Project
from rankmill.spark.cluster import Cluster
from rankmill.steps.indexes import Indexes, Unit, bundles
from rankmill.store import Table, write_part
from rankmill.tables import Part

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Order:
    stamp: str
    column_stamps: dict[str, str]
    reused: dict[str, dict[str, str]]  # file -> feature -> its name in that file


def build(
    project: Project,
    cluster: Cluster,
    clean: Mapping[str, Table],
    features: Mapping[str, Feature],
    days: Collection[int],
    *,
    force: bool = False,
) -> Table:
    """Each set of definitions has a table of its own, and copies the columns that another has already computed."""
    settings, exposures = project.settings, clean["exposures"]
    indexes = Indexes(project, cluster, clean, Plan(features), rebuild=set(days) if force else ())
    sources = "query", settings.debias.segment_by, "upstream_version", "randomized", "upstream_score"
    context = dict(zip(tables.CONTEXT, sources, strict=True))
    carried = exposures.select([*tables.CARRIED, *tables.label_columns(30)])
    schema = pa.schema([*carried, *tables.CONTEXT.items(), *indexes.output_schema])
    identity = [[name, feature.fingerprint] for name, feature in features.items()], str(schema), context

    cluster.await_executors()
    with project.lock("tables"):
        table = Table(project.stored(f"features/{hashing.digest(identity)}"))
        stale: dict[int, tuple[str, dict[str, str]]] = {}
        for day in (day for day in days if exposures.parts([day])):
            inputs = {name: indexes.inputs_digest((feature,), day) for name, feature in features.items()}
            stamp = hashing.digest(inputs, Part.content(exposures.parts([day]), labels=True))
            if force or table.stamps(day) != {stamp}:
                stale[day] = stamp, inputs
        emptied = [day for day in table.days if not exposures.parts([day])]

        root = project.stored("features")
        donors = [Table(f"{root}/{name}") for name in files.listing(root)] if stale and not force else []
        units, left_out = [], exposures.select(["pinned"]).names
        for day, (stamp, inputs) in stale.items():
            computed = {
                column_stamp: (part.url, name)
                for part in (part for donor in donors for part in donor.parts([day]))
                for name, column_stamp in files.read_facts(part.url)["columns"].items()
            }
            for parts in bundles(exposures.parts([day]), settings.spark.task_rows):
                rows = [part.facts for part in parts]
                made_from = {n: hashing.digest(f.fingerprint, inputs[n], rows, *left_out) for n, f in features.items()}
                order = _Order(stamp, made_from, {})
                fresh = []
                for name, column_stamp in order.column_stamps.items():
                    if column_stamp in computed:
                        url, stored_as = computed[column_stamp]
                        order.reused.setdefault(url, {})[name] = stored_as
                    else:
                        fresh.append(features[name])
                read = exposures.select({*columns_read(fresh), *carried.names, *context.values(), *left_out})
                units.append(Unit("exposures", day, parts, read, tuple(fresh), order, as_ranked=True))
        if units:
            most = max(len(unit.features) for unit in units)
            log.info("computing %d of %d features on %d days", most, len(features), len(stale))
        written = indexes.run("build features", partial(_write_features, table.url, schema, context), units)
        if written or emptied:
            table.replace([*stale, *emptied], written, schema)
    table.schema = schema
    return table


def _write_features(url: str, schema: pa.Schema, context: dict[str, str], unit: Unit, frame: Frame) -> Part:
    order: _Order = unit.order
    shown = tables.flag(frame.rows, "shown", True)
    rows, logged = (slice(None), frame.rows) if shown.all() else (np.flatnonzero(shown), frame.rows.filter(shown))
    found = {name: logged[name] for name in logged.column_names if name in tables.NOT_FEATURE_NAMES}
    for name, source in context.items():
        if tables.CONTEXT[name] == pa.string():
            found[name] = columns.to_arrow(tables.optional_text(logged, source))
        elif tables.CONTEXT[name] == pa.bool_():
            found[name] = pa.array(tables.flag(logged, source, False))
        else:
            found[name] = files.conform(logged, pa.schema({source: tables.CONTEXT[name]}))[source]
    for donor, names in order.reused.items():
        stored = files.read_parquet([donor], pa.schema({old: schema.field(new).type for new, old in names.items()}))
        found |= {new: stored[old] for new, old in names.items()}
    for name, feature in frame.plan.features.items():
        if name not in found:
            with blame(name):
                found[name] = output(frame, feature, rows)
    return write_part(url, unit.day, pa.table(found).select(schema.names), order.stamp, columns=order.column_stamps)
