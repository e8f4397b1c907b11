"""Records as a reader found them, before they have the contract's names and types."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

# Records that are sound, but neither an exposure, an event nor an attribute: counted, and not kept.
OTHER = "other"
MOST_COLUMNS = 2_000
_SHOWN = 1_000  # characters of a line that could not be read


@dataclass(frozen=True)
class Records:
    log: str
    table: pa.Table
    rows: np.ndarray  # where each is in its file, from 1: the line of text, or the row of Parquet
    typed: bool = False  # text in it is meant as text, and never as a number or a time
    decimal: str | None = "."  # the mark that the rest of the file suggests, if any
    complete: bool = True  # it has every column of its file, whereas JSON leaves out what is null
    reason: str = ""  # why all of them are set aside

    def where(self, keep: np.ndarray) -> "Records":
        return self if keep.all() else replace(self, table=self.table.filter(keep), rows=self.rows[keep])


def set_aside(log: str, reason: str, lines: dict[int, bytes]) -> Records:
    text = [line[:_SHOWN].decode(errors="replace").strip() for line in lines.values()]
    return Records(log, pa.table({"line": pa.array(text, pa.string())}), np.fromiter(lines, np.int64), reason=reason)
