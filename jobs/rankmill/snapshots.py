"""A feature snapshot names the index segments that serving reads. They are never copied, and stay while it does."""

from pydantic import BaseModel, ValidationError

from rankmill import files
from rankmill.errors import StoreError, StoreFormatError
from rankmill.project import Project

SNAPSHOT_FORMAT = 1
KEPT = 3


class Manifest(BaseModel):
    format: int = SNAPSHOT_FORMAT
    version: int = 0
    since: int  # it can answer for a list from this time on
    until: int  # the cutoff of the run that published it
    newest_list: int  # its age counts from here, so that logs that have stopped do not pass for fresh
    schemas: dict[str, str]  # of the clean tables, packed
    segments: dict[str, list[str]]  # by the fingerprint of their index, as paths in the store


def versions(project: Project) -> list[int]:
    """Oldest first."""
    names = (name.removesuffix(".json") for name in files.listing(project.stored("snapshots")))
    return sorted(int(name) for name in names if name.isdecimal())


def read(project: Project, version: int) -> Manifest:
    try:
        manifest = Manifest.model_validate_json(files.open_file(_url(project, version)).read())
    except (OSError, ValidationError) as error:
        raise StoreError(f"{_url(project, version)} cannot be read: {str(error).splitlines()[0]}") from error
    if manifest.format > SNAPSHOT_FORMAT:
        raise StoreFormatError(f"{_url(project, version)} has format {manifest.format}; upgrade rankmill")
    return manifest


def readable(project: Project) -> list[Manifest]:
    found = []
    for version in versions(project):
        try:
            found.append(read(project, version))
        except StoreError:  # nothing serves it, and the next one replaces it
            continue
    return found


def in_use(project: Project) -> set[str]:
    return {project.stored(path) for one in readable(project) for paths in one.segments.values() for path in paths}


def write(project: Project, manifest: Manifest) -> Manifest:
    """Call it while holding the tables' lock. Gives the newest snapshot, which is not new if nothing has changed."""
    earlier = versions(project)
    manifest.version = max(earlier, default=0)
    if manifest in readable(project):
        return manifest
    manifest.version += 1
    with files.create(_url(project, manifest.version)) as stream:
        stream.write(manifest.model_dump_json().encode())
    for version in earlier[: 1 - KEPT]:
        files.remove(_url(project, version))
    return manifest


def _url(project: Project, version: int) -> str:
    return project.stored(f"snapshots/{version:08d}.json")
