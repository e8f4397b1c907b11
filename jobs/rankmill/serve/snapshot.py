"""A snapshot opened for serving."""

from collections.abc import Container
from dataclasses import replace
from weakref import WeakValueDictionary

import pyarrow as pa

from rankmill import files, ledger, snapshots, tables
from rankmill.errors import StoreError
from rankmill.features.engine.lookup import Index
from rankmill.features.engine.plan import Plan
from rankmill.features.engine.segment import Segment
from rankmill.features.kinds.attributes import every_attribute
from rankmill.project import Project
from rankmill.serve.shelves import Contents, Shelf, shelved
from rankmill.times import format_duration, format_time

# Most segments of a snapshot were in the one before, and are not mapped or verified again.
_opened: WeakValueDictionary[str, Segment] = WeakValueDictionary()


class Snapshot:
    def __init__(self, project: Project, version: int) -> None:
        self._project, self.version, self.manifest = project, version, snapshots.read(project, version)
        try:
            self.schemas = {name: ledger.unpack_schema(self.manifest.schemas[name]) for name in tables.REQUIRED}
        except (KeyError, ValueError, OSError, pa.ArrowException) as error:
            raise StoreError(f"snapshot {version} has no readable schemas: {error}") from error
        self.kinds = {log: {field.name: field.type for field in schema} for log, schema in self.schemas.items()}
        attributes = Plan(every_attribute(self.schemas)).request_of.values()
        self._whole = {request.index.kind: request.index for request in attributes}
        self._segments: dict[Index, list[Segment]] = {}
        self._shelves: WeakValueDictionary[Contents, Shelf] = WeakValueDictionary()

    def unfit_for(self, time: int) -> str | None:
        """Why a list of this time cannot be scored from it, if so."""
        manifest, oldest = self.manifest, self._project.settings.serving.max_snapshot_age
        if time - manifest.newest_list > oldest:
            return (
                f"stale snapshot: its logs end at {format_time(manifest.newest_list)}, more than "
                f"{format_duration(oldest)} before the request (serving.max_snapshot_age)"
            )
        return (
            f"old request: the snapshot answers from {format_time(manifest.since)}" if time < manifest.since else None
        )

    def open(self, plan: Plan, without: Container[str] = ()) -> dict[str, Shelf]:
        """By fingerprint, the shelf of each of the plan's requests."""
        blanks = plan.blanks(self.schemas)[0]
        found: dict[str, Shelf] = {}
        own = dict.fromkeys(request for request, _ in plan.asking.values() if request.fingerprint not in without)
        segments = {request: [blanks[request.index], *self._stored(request.index)] for request in own}
        for contents in shelved(plan, own):
            shelf = self._shelves[contents] = self._shelves.get(contents) or Shelf(contents, segments)
            found |= {request.fingerprint: shelf for request in contents.requests}
        return found

    def _stored(self, index: Index) -> list[Segment]:
        if (whole := self._whole.get(index.kind, index)) != index:
            chosen = [whole.measures.index(measure) for measure in index.measures]
            return [replace(segment, values=[segment.values[n] for n in chosen]) for segment in self._stored(whole)]
        if index.fingerprint not in self.manifest.segments:
            raise StoreError(
                f"snapshot {self.version} lacks its features; the next run or `rankmill publish` adds them"
            )
        if index not in self._segments:
            self._segments[index] = [_open(self._project.stored(p)) for p in self.manifest.segments[index.fingerprint]]
        return self._segments[index]


def _open(url: str) -> Segment:
    try:
        segment = _opened[url] = _opened.get(url) or Segment.verified(files.read_arrow(url))
    except (OSError, ValueError, LookupError, pa.ArrowException) as error:
        raise StoreError(f"{url} cannot be read: {error}") from error
    return segment
