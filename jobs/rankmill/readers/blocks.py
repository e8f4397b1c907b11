"""Reads a text file in blocks of whole records, in bounded memory."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from rankmill import files
from rankmill.errors import InputError
from rankmill.readers.section import Incomplete, Section

LONGEST_LINE = 16 << 20
BLOCK = 8 << 20
Found = TypeVar("Found")
# Given bytes, and whether the file ends with them: how many are whole records, how many lines those are, and more.
Splitter = Callable[[bytes, bool], tuple[int, int, Found]]


class Block(NamedTuple, Generic[Found]):
    data: bytes
    first_line: int  # how many come before it
    found: Found


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


@contextmanager
def opened(section: Section, encoding: str) -> Iterator[pa.NativeFile]:
    """The section as UTF-8. A plain file is read only as far as it reached when it was found."""
    file = section.file
    filesystem, path = files.locate(file.url)
    try:
        with filesystem.open_input_file(path) as source:
            stream = source.get_stream(section.start, (section.stop or file.size) - section.start)
            stream = pa.CompressedInputStream(stream, section.compression) if section.compression else stream
            yield stream if is_utf8(encoding) else pa.transcoding_input_stream(stream, encoding, "utf-8")
    except UnicodeError as error:
        raise InputError(f"{file.url} is not {encoding} text ({error}); set logs.encoding") from None
    except OSError as error:
        if "Truncated compressed stream" in str(error):
            raise Incomplete(file) from None
        raise


def blocks(section: Section, encoding: str, split: Splitter[Found], size: int = BLOCK) -> Iterator[Block[Found]]:
    line, at_start = section.first_row, section.start == 0
    with opened(section, encoding) as stream:
        rest, ended = b"", False
        while not ended:
            if len(rest) > LONGEST_LINE:
                raise InputError(
                    f"{section.file.url}, line {line + 1}: longer than the limit of {LONGEST_LINE >> 20} MiB"
                )
            more = stream.read(min(max(size, len(rest)), LONGEST_LINE + 1 - len(rest)))
            data, ended = rest + more, not more
            if at_start and data.startswith(codecs.BOM_UTF8):
                data = b"   " + data[3:]  # keeps every byte where it is
            length, lines, found = split(data, ended) if data else (0, 0, None)
            if length:
                yield Block(data[:length], line, found)  # type: ignore[arg-type]
            rest, line, at_start = data[length:], line + lines, False


def whole_lines(data: bytes, ended: bool) -> tuple[int, int, int]:
    length = len(data) if ended else data.rfind(b"\n") + 1
    lines = int(np.count_nonzero(np.frombuffer(data, np.uint8, length) == ord("\n"))) + ended
    return length, lines, lines


def require_utf8(data: bytes, url: str, first_line: int) -> None:
    try:
        data.isascii() or codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'{url}, line {line}: not UTF-8 text. Save it as UTF-8, or set logs.encoding, such as "cp1252" or "utf-16"'
        ) from None
