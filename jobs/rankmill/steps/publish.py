"""Publishes the feature snapshot that the reranker serves from."""

import logging
from collections.abc import Iterator, Mapping

from rankmill import ledger, snapshots, tables
from rankmill.errors import ConfigError, StoreError
from rankmill.features import Feature
from rankmill.features.engine.plan import Plan
from rankmill.features.kinds.attributes import every_attribute
from rankmill.steps.indexes import Indexes
from rankmill.steps.run import Run, Workspace
from rankmill.steps.window import newest_list
from rankmill.store import Table
from rankmill.times import DAY, days_between

log = logging.getLogger(__name__)

_ANSWERS_BACK = 7 * DAY  # before its cutoff, for requests that replay the past


def publish_for(space: Workspace, run: Run) -> None:
    """A backfill or a trial run leaves serving alone."""
    if not run.as_of_only and (manifest := publish(space, run.end)):
        run.snapshot = manifest.version


def publish(space: Workspace, until: int) -> snapshots.Manifest | None:
    """Of the tables as they are now, for every model that may be served. None while there are no lists."""
    project, plans = space.project, [Plan(features) for features in _feature_sets(space)]
    space.cluster.await_executors()
    with project.lock("tables"):
        clean = {name: Table(project.stored(name)) for name in tables.REQUIRED}
        until = max([until, *(manifest.until for manifest in snapshots.readable(project))])
        if (newest := newest_list(clean["exposures"], until)) is None:
            return None
        log.info("publishing the feature snapshot")
        days = days_between(until - _ANSWERS_BACK, until + 1)
        # Rules may name any attribute, and a change can be logged before it takes effect.
        attributes = Plan(every_attribute({name: table.schema for name, table in clean.items()}))
        ahead = (until + space.settings.serving.max_snapshot_age) // DAY
        found = Indexes(project, space.cluster, clean, attributes).segments(attributes.request_of.values(), [ahead])
        for plan in plans:
            requests = {request for request in plan.request_of.values() if request.index.kind not in tables.ENTITY_KEY}
            try:
                found |= Indexes(project, space.cluster, clean, plan).segments(requests, days)
            except ConfigError as error:
                log.warning("the snapshot leaves out features that these logs cannot give: %s", error)
        manifest = snapshots.Manifest(
            since=days[0] * DAY,
            until=until,
            newest_list=newest,
            schemas={name: ledger.pack_schema(table.schema) for name, table in clean.items()},
            segments={
                index.fingerprint: [url.removeprefix(project.stored("")) for url in urls]
                for index, urls in found.items()
            },
        )
        return snapshots.write(project, manifest)


def _feature_sets(space: Workspace) -> Iterator[Mapping[str, Feature]]:
    """The project's, and those of the champion, the rollback target, the shadow and any version with an alias."""
    registry, seen = space.registry, [set(space.features.values())]
    yield space.features
    numbers = {*registry.history()[-2:], *registry.aliases().values()}
    waiting = registry.versions(status="awaiting_review")[-1:]
    for name in [*sorted(numbers), *(version.number for version in waiting), space.settings.serving.shadow]:
        try:
            features = space.ranker(registry.named(name)).card.features if name else None
        except (ConfigError, StoreError):  # what cannot be loaded cannot be served
            continue
        if features and set(features.values()) not in seen:
            seen.append(set(features.values()))
            yield features
