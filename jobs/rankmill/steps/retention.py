"""Removes what is old and no longer needed. What a model in use or a run under way depends on always stays."""

import json
import time
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from pyarrow.fs import FileInfo

from rankmill import files, ledger, snapshots
from rankmill.definitions import load_features
from rankmill.features.engine.plan import Plan
from rankmill.models.ranker import Ranker
from rankmill.project import Project
from rankmill.registry import Registry, Version
from rankmill.steps.ingest import CLEAN_TABLES
from rankmill.store import LOG_FOLDER, Table, drop_table

Listing = dict[str, FileInfo]


@dataclass
class Pruned:
    files: Counter[str] = field(default_factory=Counter)  # by kind
    bytes: Counter[str] = field(default_factory=Counter)
    versions: list[int] = field(default_factory=list)


@dataclass
class _Needed:
    since: int  # a table version that was the newest at any time from this one on may still be read
    models: set[int] = field(default_factory=set)
    tables: set[tuple[str, int]] = field(default_factory=set)
    indexes: set[str] = field(default_factory=set)


def prune(project: Project, *, dry_run: bool = False) -> Pruned:
    settings, now = project.settings.retention, time.time_ns() // 1000
    registry, sweeper = Registry(project), _Sweeper(project, dry_run)
    needed = _Needed(now, indexes=_indexes_of(Plan(load_features(project.root))))
    # All tables, landed pieces and indexes are written under the first lock, so a file that none names is dead.
    with project.lock("tables"), project.lock("promotion"):
        needed.indexes.update(index for manifest in snapshots.readable(project) for index in manifest.segments)
        sweeper.runs(needed, now - max(settings.tables, project.settings.airflow.run_timeout))
        for version in _expendable_models(registry, needed, now - settings.hourly_models):
            if not dry_run:
                registry.remove(version)
            sweeper.pruned.versions.append(version.number)
        needed.since = min(needed.since, now - settings.tables)
        for name in ("sources", *CLEAN_TABLES):
            sweeper.table(name, needed)
        sweeper.landed(needed)
        sweeper.features(needed, min(needed.since, now - settings.features))
        sweeper.indexes(needed, min(needed.since, now - settings.features))
    return sweeper.pruned


def _expendable_models(registry: Registry, needed: _Needed, before: int) -> list[Version]:
    """Adds what the models in use were made from to `needed`. One that cannot be read stops all removal."""
    versions = {version.number: version for version in registry.versions()}
    serving = [number for number in registry.history() if number in versions][-2:]  # the rollback target, the champion
    waiting = [number for number, version in versions.items() if version.status == "awaiting_review"]
    for number in {*serving, *waiting, *registry.aliases().values()}:
        needed.models.add(number)
        if versions[number].kind != "foreign":
            lineage = registry.load(versions[number], lambda path: json.loads(path.read_bytes()), "lineage.json")
            needed.tables.update(lineage["table_version"].items())
    for number in serving:
        if versions[number].kind != "foreign":
            needed.indexes |= _indexes_of(Plan(registry.load(versions[number], Ranker.load).card.features))
    # A rolled-back version is the record by which its descendants are refused.
    needed.models.update(number for number, version in versions.items() if version.status == "rolled_back")
    for number, version in sorted(versions.items(), reverse=True):
        if number in needed.models:
            needed.models.update(filter(None, (version.parent, version.teacher)))
    return [
        version
        for number, version in versions.items()
        if version.kind == "hourly" and number not in needed.models and version.created < min(before, needed.since)
    ]


def _indexes_of(plan: Plan) -> set[str]:
    return {index.fingerprint for stage in plan.stages() for index in stage}


class _Sweeper:
    def __init__(self, project: Project, dry_run: bool) -> None:
        self._project, self._dry_run, self.pruned = project, dry_run, Pruned()

    def runs(self, needed: _Needed, dead_before: int) -> None:
        for name, found in self._folders("runs").items():
            if _written(found.values()) < dead_before:
                self._remove_folder("runs' folders", f"runs/{name}", found)
                continue
            try:
                saved = [info for path, info in found.items() if "/" not in path and path.endswith(".json")]
                url = self._project.stored(f"runs/{name}")
                states = [json.loads(files.open_file(f"{url}/{info.base_name}").read()) for info in saved]
            except FileNotFoundError:  # the run has just ended
                continue
            if not any(state["outcome"] for state in states):
                needed.since = min([needed.since, *(_written([info]) for info in saved)])
                for state in states:
                    needed.tables.update(state["table_versions"].items())
                    needed.models.update(
                        filter(None, (state["champion"], state["parent"], state["version"], state.get("teacher")))
                    )

    def table(self, name: str, needed: _Needed) -> None:
        url, found = self._project.stored(name), self._listing(name)
        log = {path: int(info.base_name[:20]) for path, info in found.items() if _is_log_entry(path, info)}
        commits = {version: _written([found[path]]) for path, version in log.items() if path.endswith(".json")}
        kept = {version for version in commits if commits.get(version + 1, needed.since) >= needed.since}
        kept |= {version for table, version in needed.tables if table == name and version in commits}
        named = {
            part.url.removeprefix(f"{url}/")
            for version in kept
            for parts in Table(url, version).days.values()
            for part in parts
        }
        # A version is read from the checkpoint before it and the commits since.
        checkpoints = [version for path, version in log.items() if path.endswith(".checkpoint.parquet")]
        first = max((version for version in checkpoints if version <= min(kept, default=0)), default=0)
        named |= {path for path in found if path.startswith(f"{LOG_FOLDER}/") and log.get(path, first) >= first}
        self._remove_others("old table versions", name, found, named, needed.since)

    def landed(self, needed: _Needed) -> None:
        found = self._listing("landed")
        pieces = {entry.piece for entry in ledger.entries_of(Table(self._project.stored("sources")).read())}
        self._remove_others("landed pieces", "landed", found, pieces, needed.since)

    def features(self, needed: _Needed, unused_before: int) -> None:
        for digest, found in self._folders("features").items():
            name = f"features/{digest}"
            if _written(found.values()) >= unused_before or any(table == name for table, _ in needed.tables):
                self.table(name, needed)
            else:
                self._count("unused feature tables", found.values())
                if not self._dry_run:
                    drop_table(self._project.stored(name))

    def indexes(self, needed: _Needed, unused_before: int) -> None:
        for name, found in self._folders("indexes").items():
            if _written(found.values()) >= unused_before or name in needed.indexes:
                whole = {path for path in found if not path.endswith(".tmp")}
                self._remove_others("unused indexes", f"indexes/{name}", found, whole, needed.since)
            else:
                self._remove_folder("unused indexes", f"indexes/{name}", found)

    def _listing(self, name: str) -> Listing:
        try:
            found = files.listing(self._project.stored(name), recursive=True)
        except FileNotFoundError:  # a run removed its scratch files meanwhile
            return self._listing(name)
        return {path: info for path, info in found.items() if info.is_file}

    def _folders(self, name: str) -> dict[str, Listing]:
        """Those with files. An empty one may be about to get its first."""
        folders = (folder for folder, info in files.listing(self._project.stored(name)).items() if not info.is_file)
        return {folder: found for folder in folders if (found := self._listing(f"{name}/{folder}"))}

    def _remove_others(self, kind: str, name: str, found: Listing, kept: Container[str], before: int) -> None:
        for path, info in sorted(found.items()):
            if path not in kept and _written([info]) < before:
                self._count(kind, [info])
                if not self._dry_run:
                    files.remove(self._project.stored(f"{name}/{path}"))

    def _remove_folder(self, kind: str, name: str, found: Listing) -> None:
        self._count(kind, found.values())
        if not self._dry_run:
            files.remove(self._project.stored(name))

    def _count(self, kind: str, found: Iterable[FileInfo]) -> None:
        for info in found:
            self.pruned.files[kind] += 1
            self.pruned.bytes[kind] += info.size


def _is_log_entry(path: str, info: FileInfo) -> bool:
    return path == f"{LOG_FOLDER}/{info.base_name}" and info.base_name[:20].isdecimal()


def _written(found: Iterable[FileInfo]) -> int:
    return max(info.mtime_ns // 1000 for info in found)
