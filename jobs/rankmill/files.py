"""Arrow tables to and from the store's files, by path or URL. Used on the driver and in Spark tasks."""

import json
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq

from rankmill import columns

_FACTS = "rankmill"


def s3_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


@cache
def _filesystem(root: str) -> pafs.FileSystem:
    if root.startswith("s3://") and (endpoint := s3_endpoint()):  # from a URL alone, Arrow asks AWS for the region
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        return pafs.S3FileSystem(endpoint_override=endpoint, region=region)
    return pafs.FileSystem.from_uri(root)[0]


def locate(url: str) -> tuple[pafs.FileSystem, str]:
    scheme, is_url, path = url.partition("://")
    if not is_url or scheme == "file":
        return pafs.LocalFileSystem(), path or url
    return _filesystem(f"{scheme}://{path.split('/')[0]}"), path


def listing(url: str, *, recursive: bool = False) -> dict[str, pafs.FileInfo]:
    """What a folder holds, by path below it. A missing folder is empty."""
    filesystem, path = locate(url)
    found = filesystem.get_file_info(pafs.FileSelector(path, allow_not_found=True, recursive=recursive))
    return {info.path[len(path) :].lstrip("/"): info for info in found}


def describe(url: str) -> pafs.FileInfo:
    filesystem, path = locate(url)
    return filesystem.get_file_info(path)


def remove(url: str) -> None:
    filesystem, path = locate(url)
    kind = filesystem.get_file_info(path).type
    if kind != pafs.FileType.NotFound:
        (filesystem.delete_dir if kind == pafs.FileType.Directory else filesystem.delete_file)(path)


@contextmanager
def create(url: str) -> Iterator[pa.NativeFile]:
    """A file that appears whole or not at all."""
    filesystem, path = locate(url)
    if filesystem.type_name != "local":
        # An object appears only when its upload completes, so it is sent once it is whole.
        buffer = pa.BufferOutputStream()
        yield buffer
        with filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(buffer.getvalue())
        return
    folder = path.rpartition("/")[0]
    filesystem.create_dir(folder)
    draft = f"{folder}/.{uuid.uuid4().hex}.tmp"
    try:
        with filesystem.open_output_stream(draft) as stream:
            yield stream
        filesystem.move(draft, path)
    finally:
        remove(draft)


def open_file(url: str) -> pa.NativeFile:
    filesystem, path = locate(url)
    return pa.memory_map(path) if filesystem.type_name == "local" else filesystem.open_input_file(path)


def write_arrow(url: str, table: pa.Table) -> None:
    with create(url) as stream, pa.ipc.new_file(stream, table.schema) as writer:
        writer.write_table(table.combine_chunks())


def read_arrow(url: str) -> pa.Table:
    """On a local disk this maps the file and reads only what is then touched."""
    return pa.ipc.open_file(open_file(url)).read_all()


def write_parquet(
    url: str,
    table: pa.Table,
    *,
    facts: dict[str, Any] | None = None,
    group_rows: int = 1 << 20,
    after_group: Callable[[], None] = lambda: None,
) -> int:
    """Returns the file's size. `facts` go into the footer."""
    text = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    # Statistics let readers skip row groups; for other columns they cost more time than they save.
    ranged = [field.name for field in table.schema if field.name in ("ts", "list_ts", "bucket")]
    with create(url) as stream:
        with pq.ParquetWriter(
            stream, table.schema, use_dictionary=text, write_statistics=ranged, store_schema=False
        ) as writer:
            for start in range(0, len(table), group_rows):
                writer.write_table(compact(table.slice(start, group_rows)), group_rows)
                after_group()
            writer.add_key_value_metadata({_FACTS: json.dumps(facts or {})})
        return stream.tell()


def compact(table: pa.Table) -> pa.Table:
    """Drops unused dictionary entries, which would all be written."""
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            used = columns.used_only(columns.from_arrow(table[index]))
            table = table.set_column(index, field, columns.to_arrow(used))
    return table


def read_facts(url: str) -> dict[str, Any]:
    return json.loads(pq.read_metadata(open_file(url)).metadata[_FACTS.encode()])


def read_parquet(
    urls: Sequence[str], schema: pa.Schema, keep_group: Callable[[pq.RowGroupMetaData], bool] | None = None
) -> pa.Table:
    """The schema's columns from all files, with text dictionary-encoded and null where a file lacks a column."""
    schema = pa.schema(map(columns.as_read, schema))
    text = [field.name for field in schema if field.type == columns.TEXT]
    tables = [schema.empty_table()]
    for url in urls:
        source = open_file(url)
        footer = pq.read_metadata(source)
        present = set(footer.schema.to_arrow_schema().names)
        groups = [g for g in range(footer.num_row_groups) if not keep_group or keep_group(footer.row_group(g))]
        file = pq.ParquetFile(source, metadata=footer, read_dictionary=[name for name in text if name in present])
        table = file.read_row_groups(groups, [name for name in schema.names if name in present], use_threads=False)
        tables.append(conform(table, schema))
    return pa.concat_tables(tables).combine_chunks()


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly the schema's columns."""

    def column(field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if field.name not in table.schema.names or table[field.name].null_count == len(table):
            return pa.nulls(len(table), field.type)
        return table[field.name].cast(field.type, safe=False)

    return pa.Table.from_arrays([column(field) for field in schema], schema=schema)
