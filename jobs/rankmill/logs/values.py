"""Converts a log's column to a type. A value that cannot be converted becomes null."""

import ast
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, grouping
from rankmill.columns import TIMESTAMP
from rankmill.config.logs import LogSettings
from rankmill.logs import dates
from rankmill.logs.numbers import flags, look_like_numbers, matches, parse_numbers, where
from rankmill.logs.objects import column_of
from rankmill.times import DAY

# What a column outside the contract can be, by its name in `logs.types`.
KINDS = {
    "text": pa.string(),
    "number": pa.float64(),
    "time": TIMESTAMP,
    "list": pa.list_(pa.string()),
    "vector": pa.list_(pa.float64()),
}
_EXACT = 2**53  # float64 holds every whole number below this
_LATEST = 230 * 365 * DAY
_BLANK = r"(?i)^\s*(|-|\?|na[nt]?|n/a|null|none|\\n|-?inf(inity)?|#(n/a|div/0!|value!|ref!|num!|name\?))\s*$"
_CODE = r"^\s*(0\d+|\d{16,})\s*$"  # a number would lose its leading zero, or its last digits
_JUDGED, _NEARLY_ALL = 1_000, 0.98


@dataclass(frozen=True)
class Spelling:
    settings: LogSettings
    typed: bool = True
    decimal: str | None = "."


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_string(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_blank(array: pa.Array) -> np.ndarray:
    """Null, or one of the ways to write that there is no number or time."""
    if pa.types.is_nested(array.type):
        return columns.filled(array.is_null(), True)
    return columns.filled(matches(array.cast(pa.string()), _BLANK), True)


def convert(array: pa.Array, wanted: pa.DataType, spelling: Spelling) -> pa.Array:
    """Text comes back dictionary-encoded, and blank text is null."""
    if pa.types.is_null(array.type):
        array = array.cast(pa.string())
    if pa.types.is_list(wanted):
        lists = as_lists(array, spelling.settings.list_separator)
        return lists_like(lists, convert(lists.flatten(), wanted.value_type, spelling).cast(wanted.value_type))
    if pa.types.is_nested(array.type):
        raise TypeError(f"it holds {array.type}, not single values")
    if wanted == pa.string():
        return _text(array)
    if pa.types.is_dictionary(array.type):
        return convert(array.dictionary, wanted, spelling).take(array.indices)
    if is_string(array.type):
        array = array.cast(pa.string())
    if wanted == TIMESTAMP:
        return _time(array, spelling.settings)
    if is_string(array.type):
        array = parse_numbers(array, spelling.settings.decimal, spelling.decimal)
    elif pa.types.is_temporal(array.type):
        raise TypeError("it holds times, not numbers")
    numbers = array.cast(pa.float64(), safe=False)
    if wanted == pa.bool_():
        return where(pc.is_in(numbers, pa.array([0.0, 1.0])), numbers).cast(wanted)
    if wanted == pa.int32():
        whole = pc.and_(pc.equal(numbers, pc.floor(numbers)), pc.less(pc.abs(numbers), 2**31 - 1))
        return where(whole, numbers).cast(wanted)
    return where(pc.is_finite(numbers), numbers)


def infer(array: pa.Array, name: str, spelling: Spelling) -> pa.DataType | None:
    """Which of KINDS a column outside the contract is. None if it is empty, or none of them."""
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if array.null_count == len(array):
        return None
    if is_list(kind):
        inner = (
            None if pa.types.is_nested(kind.value_type) else infer(array.flatten(), name.removesuffix("s"), spelling)
        )
        return pa.list_(inner) if inner in (pa.string(), pa.float64()) else None
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return TIMESTAMP
    if is_string(kind):
        return pa.string() if spelling.typed or name.endswith("_id") else _infer_from_text(array, name, spelling)
    if not (_is_number(kind) or pa.types.is_boolean(kind)):
        return None
    largest = 0 if pa.types.is_floating(kind) else pc.max(pc.abs(convert(array, pa.float64(), spelling))).as_py()
    return pa.string() if largest >= _EXACT or name.endswith("_id") else pa.float64()


def some_words(array: pa.Array) -> pa.Array:
    """Values from all over a column, as text, with no blank one."""
    array = array.drop_null()
    words = array.take(np.arange(0, len(array), len(array) // _JUDGED + 1)).cast(pa.string())
    return words.filter(~is_blank(words))


def _infer_from_text(array: pa.Array, name: str, spelling: Spelling) -> pa.DataType | None:
    if not len(words := some_words(array)):
        return None

    def nearly_all(found: pa.Array) -> bool:
        return pc.sum(found).as_py() >= min(_NEARLY_ALL * len(words), max(len(words) - 1, 9))

    if nearly_all(look_like_numbers(words)):
        return pa.string() if pc.any(matches(words, _CODE)).as_py() else pa.float64()
    if nearly_all(pc.and_(flags(words).is_valid(), pc.greater(pc.utf8_length(words), 1))):
        return pa.float64()
    if nearly_all(matches(words, dates.LOOKS_LIKE_A_TIME)):
        return TIMESTAMP
    if nearly_all(matches(words, r"(?s)^\s*\[.*\]\s*$")):
        return infer(as_lists(words, spelling.settings.list_separator), name, spelling)
    return pa.string()


def as_lists(array: pa.Array, separator: str) -> pa.Array:
    """Lists as they are. Text is a list in brackets, as JSON or Python writes one, or values between separators."""
    if is_list(array.type):
        return array.cast(pa.list_(array.type.value_type))
    distinct = pc.dictionary_encode(array.cast(pa.string()))
    words = pc.utf8_trim_whitespace(distinct.dictionary)
    words = where(pc.not_equal(words, ""), words)
    if not pc.any(pc.starts_with(words, "[")).as_py():
        lists = pc.split_pattern(words, separator)
        return lists_like(lists, pc.utf8_trim_whitespace(lists.flatten())).take(distinct.indices)
    lists = column_of([word and _bracketed(word, separator) for word in words.to_pylist()])
    return (lists if is_list(lists.type) else pa.nulls(len(words), KINDS["list"])).take(distinct.indices)


def _bracketed(word: str, separator: str) -> list[Any] | None:
    if not word.startswith("["):
        return [part.strip() for part in word.split(separator)]
    if not word.endswith("]"):
        return None
    if "'" not in word and '"' not in word:  # bare values, which stay as they were written
        return [part.strip() for part in word[1:-1].split("," if "," in word else None)]
    try:
        return json.loads(word)
    except (ValueError, RecursionError):
        try:  # NumPy prints no commas, and Python would join its strings
            found = ast.literal_eval(word.replace("' '", "', '"))
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return None
    return found if isinstance(found, list) else None


def lists_like(lists: pa.Array, elements: pa.Array) -> pa.Array:
    sizes = columns.filled(pc.list_value_length(lists), 0)
    return pa.ListArray.from_arrays(pa.array(grouping.offsets_of(sizes), pa.int32()), elements, mask=lists.is_null())


def tidy(text: pa.Array, *, is_id: bool) -> pa.Array:
    """Undoes what exports do to text: padding, and whole-number ids written as floats."""
    codes, words = columns.from_arrow(text)
    tidied = pc.utf8_trim_whitespace(words)
    if is_id and pc.any(pc.match_substring(tidied, ".")).as_py():
        if len(lost := tidied.filter(matches(tidied, r"^\d\.\d+[eE]\+\d+$"))):
            raise TypeError(f"the id {lost[0].as_py()} has lost digits to scientific notation; export ids as text")
        if pc.all(matches(tidied, r"^(\d{1,15}\.0)?$")).as_py():
            tidied = pc.utf8_slice_codeunits(tidied, 0, -2)
    return text if tidied.equals(words) else columns.to_arrow(columns.text(columns.Coded(codes, tidied)))


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _text(array: pa.Array) -> pa.Array:
    if pa.types.is_floating(array.type):  # whole-number ids, once a null has turned them into floats
        array = where(pc.is_finite(array), array)
        if (pc.max(pc.abs(array)).as_py() or 0) >= 2 ** (np.finfo(array.type.to_pandas_dtype()).nmant + 1):
            raise TypeError("its ids were saved as floating-point numbers too large to be exact; export them as text")
        if pc.all(pc.equal(array, pc.floor(array))).as_py():
            array = array.cast(pa.int64())
    coded = columns.from_arrow(array if pa.types.is_dictionary(array.type) else pc.dictionary_encode(array))
    words = coded.values.cast(pa.string())
    usable = columns.filled(pc.not_equal(pc.utf8_trim_whitespace(words), ""), False)
    codes = coded.codes if usable.all() else np.where(coded.spread(usable, False), coded.codes, -1)
    return columns.to_arrow(columns.Coded(codes, words.fill_null("")))


def _time(array: pa.Array, settings: LogSettings) -> pa.Array:
    if is_string(array.type):
        array = dates.parse_times(array, settings.timezone, settings.date_order)
    elif _is_number(array.type):
        array = dates.from_epoch(array, settings.timezone)
    else:
        array = array.cast(pa.timestamp("us", getattr(array.type, "tz", None)), safe=False)
        array = dates.in_zone(array, settings.timezone) if array.type.tz is None else array.cast(TIMESTAMP)
    since_1970 = array.cast(pa.int64())
    return where(pc.and_(pc.greater_equal(since_1970, -_LATEST), pc.less(since_1970, _LATEST)), array)
