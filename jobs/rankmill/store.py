"""Delta tables partitioned by day. Spark tasks write the files, and the driver commits them."""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, Schema
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, PostCommitHookProperties, create_table_with_add_actions

from rankmill import files
from rankmill.errors import StoreError, StoreFormatError
from rankmill.tables import PARTITION, STORE_FORMAT, Part
from rankmill.times import format_day

LOG_FOLDER = "_delta_log"
_FORMAT_KEY = "rankmill format "
# Delta would drop commits after 30 days, even those that the champion names; `rankmill prune` does it instead.
_KEEP_HISTORY = PostCommitHookProperties(cleanup_expired_logs=False)


def write_part(
    table_url: str, day: int, rows: pa.Table, stamp: str, digests: tuple[int, int] = (0, 0), **facts: Any
) -> Part:
    """Writes a file that no reader sees until it is committed."""
    name = f"{stamp}-{digests[0]:016x}-{digests[1]:016x}-{uuid.uuid4().hex[:12]}"
    url = f"{table_url}/{PARTITION}={format_day(day)}/{name}.parquet"
    return Part(url, day, len(rows), files.write_parquet(url, rows, facts=facts), stamp, *digests)


def drop_table(url: str) -> None:
    """Its log goes first and at once, so that it is never a table with files missing."""
    filesystem, path = files.locate(url)
    if filesystem.type_name == "local" and files.listing(f"{url}/{LOG_FOLDER}"):
        filesystem.move(f"{path}/{LOG_FOLDER}", f"{path}/_{uuid.uuid4().hex}")
    files.remove(f"{url}/{LOG_FOLDER}")
    files.remove(url)


def _storage_options() -> dict[str, str] | None:
    """deltalake reads the same AWS variables as Arrow, but must be told that an http:// endpoint is meant."""
    endpoint = files.s3_endpoint()
    return {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": str(endpoint.startswith("http:"))} if endpoint else None


class Table:
    """One version of a table: the newest unless another is named. A table never written is empty, at version -1."""

    def __init__(self, url: str, version: int | None = None) -> None:
        self.url = url
        self._load(version)

    def _load(self, version: int | None) -> None:
        self._delta: DeltaTable | None = None
        self.version, self.schema = -1, pa.schema([])
        self.days: dict[int, list[Part]] = {}
        if version == -1 or not files.listing(f"{self.url}/{LOG_FOLDER}"):
            return
        try:
            self._delta = delta = DeltaTable(self.url, version, _storage_options())
        except TableNotFoundError:  # its first commit was cut short
            return
        except DeltaError as error:
            raise StoreError(f"{self.url} cannot be opened: {error}") from error
        if (stored := delta.metadata().description) != f"{_FORMAT_KEY}{STORE_FORMAT}":
            raise StoreFormatError(f"{self.url} is marked {stored!r}, and this rankmill reads format {STORE_FORMAT}")
        self.version = delta.version()
        self.schema = pa.schema(field for field in pa.schema(delta.schema().to_arrow()) if field.name != PARTITION)
        days = defaultdict(list)
        actions = pa.table(delta.get_add_actions(flatten=True))
        for action in actions.select(["path", "size_bytes", "num_records", f"partition.{PARTITION}"]).to_pylist():
            path, size, rows, written = action.values()
            day = (written - date(1970, 1, 1)).days
            stamp, facts, labels, _ = path.rpartition("/")[2].split("-")
            days[day].append(Part(f"{self.url}/{path}", day, rows, size, stamp, int(facts, 16), int(labels, 16)))
        self.days = {day: sorted(parts, key=lambda part: (part.facts, part.url)) for day, parts in sorted(days.items())}

    def parts(self, days: Iterable[int] | None = None) -> list[Part]:
        """The files that have rows."""
        return [part for day in (self.days if days is None else days) for part in self.days.get(day, ()) if part.rows]

    def stamps(self, day: int) -> set[str]:
        return {part.stamp for part in self.days.get(day, ())}

    def read(self, days: Iterable[int] | None = None, names: Sequence[str] | None = None) -> pa.Table:
        return files.read_parquet([part.url for part in self.parts(days)], self.select(names or self.schema.names))

    def select(self, names: Iterable[str]) -> pa.Schema:
        """The schema of those of the named columns that the table has."""
        wanted = set(names)
        return pa.schema(field for field in self.schema if field.name in wanted)

    def replace(self, days: Iterable[int], parts: Sequence[Part], schema: pa.Schema) -> None:
        """Swaps these days for `parts` in one commit, which is refused if the table changed since it was opened."""
        now = int(time.time() * 1000)
        actions: list[Any] = [
            AddAction(
                part.url.removeprefix(f"{self.url}/"),
                part.size,
                {PARTITION: format_day(part.day)},
                now,
                True,
                json.dumps({"numRecords": part.rows}),
            )
            for part in parts
        ]
        schema = schema.append(pa.field(PARTITION, pa.date32()))
        try:
            if self._delta is None:
                description = f"{_FORMAT_KEY}{STORE_FORMAT}"
                create_table_with_add_actions(
                    self.url,
                    Schema.from_arrow(schema),
                    actions,
                    partition_by=[PARTITION],
                    description=description,
                    storage_options=_storage_options(),
                )
            else:
                replaced = [(PARTITION, "in", [format_day(day) for day in days])]
                self._delta.create_write_transaction(
                    actions, "overwrite", schema, [PARTITION], replaced, post_commithook_properties=_KEEP_HISTORY
                )
        except CommitFailedError as error:
            raise StoreError(f"{self.url} was changed by another run meanwhile; run again. ({error})") from error
        except DeltaError as error:
            raise StoreError(f"{self.url} cannot be written: {error}") from error
        self._load(None)
