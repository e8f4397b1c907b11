"""Times from text and from epoch numbers. What is not a time becomes null."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns
from rankmill.columns import TIMESTAMP
from rankmill.logs.numbers import Ambiguous, cast_all, matches, where

_LOCAL = pa.timestamp("us")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"({'|'.join(_MONTHS)})[a-z]*"
_YEAR_LAST = r"^(?P<first>\d\d?)[-./](?P<second>\d\d?)[-./](?:\d\d){1,2}(?:$|[ T,])"
LOOKS_LIKE_A_TIME = (
    rf"(?i)^\s*(\d{{4}}[-/年]\d\d?[-/月]\d\d?|\d\d?[-./]\d\d?[-./]\d{{4}}|\d\d?/\d\d?/\d\d"
    rf"|(\w+,? )?(\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?, )\d{{4}})($|[ T,日])"
)
# Each other spelling is rewritten as ISO 8601, in this order.
_REWRITES = (
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
    (r"(?i) ?(UTC|GMT)([-+]\d)", r"\2"),
    (r"(?i) ?(UTC|GMT)$", "Z"),
    (r"\[[\w/+-]+\]$", ""),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3"),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)T?(\d\d)(\d\d)(\d\d|$)", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d{4})[./年](\d\d?)[./月](\d\d?)日? ?", r"\1-\2-\3 "),
    (r"^(\d{4}-\d\d?-\d\d?)[, ]+", r"\1 "),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"[: ]$", ""),
)


def in_zone(local: pa.Array, zone: str) -> pa.Array:
    if zone != "UTC":
        local = pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest")
    return local.cast(TIMESTAMP)


def from_epoch(numbers: pa.Array, zone: str) -> pa.Array:
    """Seconds, milliseconds, microseconds or nanoseconds: only one of them gives a date between 1973 and 2200."""
    values = columns.filled(numbers.cast(pa.float64(), safe=False), 0.0)
    values = np.where(np.isfinite(values), values, 0)
    scale = np.select([values < 1e11, values < 1e14, values < 1e17], [1e6, 1e3, 1], 1e-3)
    micros = np.rint(np.clip(values * scale, 0, 2**62)).astype(np.int64)
    if numbers.type == pa.int64():  # a float cannot hold nanoseconds
        micros = np.where(scale < 1, columns.filled(numbers, 0) // 1000, micros)
    times = columns.timestamps(micros, values < 1e8)
    # 20240102, 202401021030 and 20240102103000 would be no likely epoch.
    compact = np.any([(values >= 1.9 * size) & (values < 2.1 * size) for size in (1e7, 1e11, 1e13)], axis=0)
    if compact.any():
        digits = pa.array(np.where(compact, values, 0).astype(np.int64), mask=~compact).cast(pa.string())
        times = pc.if_else(compact, _spelled(digits, zone, None), times)
    return times


def parse_times(words: pa.Array, zone: str, order: str | None) -> pa.Array:
    """`order` is "dmy" or "mdy", for dates that end in the year."""
    if (times := cast_all(words, TIMESTAMP)) is not None:
        return times
    if (times := cast_all(words, _LOCAL)) is not None:
        return in_zone(times, zone)
    for kind in (pa.int64(), pa.float64()):
        if (numbers := cast_all(words, kind)) is not None:
            return from_epoch(numbers, zone)
    distinct = pc.dictionary_encode(words)
    words = pc.utf8_trim_whitespace(distinct.dictionary)
    is_number = matches(words, r"^\d+([.,]\d*)?$")
    numbers = pc.replace_substring(where(is_number, words), ",", ".").cast(pa.float64())
    spelled = _spelled(where(pc.invert(is_number), words), zone, order)
    return pc.coalesce(spelled, from_epoch(numbers, zone)).take(distinct.indices)


def date_order(words: pa.Array) -> str | None:
    """The order that a day past the 12th shows; None if no date ends in its year, or if none can be misread."""
    words = words.filter(matches(words, _YEAR_LAST))
    first, second = (part.cast(pa.int32()).to_numpy() for part in pc.extract_regex(words, _YEAR_LAST).flatten())
    day_first, month_first = (first > 12) & (second <= 12), (second > 12) & (first <= 12)
    if day_first.any() != month_first.any():
        return "dmy" if day_first.any() else "mdy"
    if len(unsure := words.filter((first != second) & (np.maximum(first, second) <= 12))):
        raise Ambiguous(unsure[0].as_py(), "could be day-first or month-first", "logs.date_order", ("dmy", "mdy"))
    if day_first.any():
        raise Ambiguous(
            words.filter(day_first)[0].as_py(),
            "is day-first among month-first dates",
            "logs.date_order",
            ("dmy", "mdy"),
        )
    return None


def _spelled(words: pa.Array, zone: str, order: str | None) -> pa.Array:
    import pandas as pd

    def rewrite(pattern: str, replacement: str) -> pa.Array:
        return (
            pc.replace_substring_regex(words, pattern, replacement)
            if pc.any(matches(words, pattern)).as_py()
            else words
        )

    words = rewrite(*_REWRITES[0])
    day_and_month = r"\2-\1" if (order or date_order(words)) == "dmy" else r"\1-\2"
    words = rewrite(r"^(\d\d?)[-./](\d\d?)[-./](\d{4})", rf"\3-{day_and_month}")
    words = rewrite(r"^(\d\d?)[-./](\d\d?)[-./]([0-6]\d)($|[ T,])", rf"20\3-{day_and_month}\4")
    words = rewrite(r"^(\d\d?)[-./](\d\d?)[-./]([7-9]\d)($|[ T,])", rf"19\3-{day_and_month}\4")
    for number, month in enumerate(_MONTHS if pc.any(matches(words, f"(?i){_MONTH}")).as_py() else (), 1):
        words = rewrite(rf"(?i)^(\d\d?)[- ]{month}[a-z]*[- ](\d{{4}})", rf"\2-{number}-\1")
        words = rewrite(rf"(?i)^{month}[a-z]* (\d\d?),? (\d{{4}})", rf"\2-{number}-\1")
    for pattern, replacement in _REWRITES[1:]:
        words = rewrite(pattern, replacement)
    afternoon = columns.filled(matches(words, r"(?i)[ T](0?\d|1[0-2]):[\d:.]+\s?PM"), False)
    words = rewrite(r"(?i)([ T])12(:[\d:.]+\s?[AP]M)", r"\100\2")
    words = rewrite(r"(?i)(\d)\s?[AP]M", r"\1")

    words = where(matches(words, r"^\d{4}-\d\d?-\d\d?"), words)
    zoned = matches(words, r":\d\d(\.\d+)? ?(Z|[-+]\d\d?(:?\d\d)?)$")
    # Parsed among zoned times, one with no zone would take the offset of the time before it.
    found = []
    for part in (where(zoned, words), where(pc.invert(zoned), words)):
        parsed = pd.to_datetime(part.to_pandas(), format="ISO8601", errors="coerce", utc=True)
        found.append(pa.array(parsed + pd.to_timedelta(12 * afternoon, "h")).cast(TIMESTAMP, safe=False))
    return pc.if_else(zoned, found[0], in_zone(found[1].cast(_LOCAL), zone))
