"""The part of a log file that one task reads."""

from dataclasses import dataclass
from typing import Literal

from rankmill.errors import InputError
from rankmill.readers.discover import LogFile

CUT_SHORT = "the file ends in the middle of this line: it is still being written, or was cut short"


class Incomplete(InputError):
    """A file that can only be read whole has no end yet."""

    def __init__(self, file: LogFile) -> None:
        super().__init__(f"{file.url} is still being written, or was cut short; it will be read once it is complete")


@dataclass(frozen=True)
class Header:
    """Of a delimited file."""

    names: tuple[str, ...]
    delimiter: str
    line: int
    decimal: str | None
    padded: bool


@dataclass(frozen=True)
class Section:
    file: LogFile
    kind: Literal["parquet", "json", "delimited"]
    rows: int  # about
    first_row: int = 0  # how many of the file's rows, or lines of text, come before it
    start: int = 0  # in row groups, or in bytes
    stop: int | None = None
    compression: str | None = None
    header: Header | None = None
