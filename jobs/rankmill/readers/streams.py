"""What the formats that mix several logs in one stream of JSON lines have in common."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from rankmill.logs.objects import table_of
from rankmill.logs.raw import Records, set_aside
from rankmill.readers.json_lines import Decoded

Row = dict[str, Any]
# A record's log and its rows, or else a log and the reason that the record has none.
Sorted = tuple[str, list[Row] | str]


def sort_out(blocks: Iterable[Decoded], sort: Callable[[Row], Sorted | None]) -> Iterator[Records]:
    """`sort` gives None for a line that is no record."""
    for objects, lines, broken in blocks:
        rows: dict[str, list[Row]] = defaultdict(list)
        places: dict[str, list[int]] = defaultdict(list)
        aside: dict[tuple[str, str], dict[int, bytes]] = defaultdict(dict)
        for record, line in zip(objects, lines, strict=True):
            try:
                log, found = sort(record) or ("", [])
            except (AttributeError, KeyError, TypeError):
                log, found = "exposures", "the record does not have the fields of its format"
            if isinstance(found, str):
                aside[log, found][line] = json.dumps(record).encode()
            elif found:
                rows[log] += found
                places[log] += [line] * len(found)
        yield from (Records(log, table_of(rows[log]), np.array(places[log]), complete=False) for log in rows)
        yield from (set_aside(log, reason, found) for (log, reason), found in aside.items())
        yield from broken
