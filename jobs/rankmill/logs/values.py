"""Converts a log's column to the contract's type. A value that cannot be converted becomes null."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns
from rankmill.columns import TIMESTAMP
from rankmill.times import DAY

_EXACT = 2**53  # float64 holds every whole number below this
_LATEST = 230 * 365 * DAY
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_FLAGS = {"true": True, "t": True, "yes": True, "1": True, "false": False, "f": False, "no": False, "0": False}


def convert(array: pa.Array, wanted: pa.DataType, zone: str) -> pa.Array:
    """Text comes back dictionary-encoded, and blank text is null."""
    if wanted == pa.string():
        return _text(array)
    if pa.types.is_dictionary(array.type):
        return convert(array.dictionary, wanted, zone).take(array.indices)
    if pa.types.is_nested(array.type):
        raise TypeError(f"it holds {array.type}, not single values")
    if wanted == TIMESTAMP:
        return _time(array, zone)
    if wanted == pa.bool_():
        words = pc.utf8_lower(pc.utf8_trim_whitespace(array.cast(pa.string())))
        return pa.array(_FLAGS.values()).take(pc.index_in(words, pa.array(_FLAGS.keys())))
    numbers = _number(array)
    if wanted == pa.int32():
        return _where(pc.and_(pc.equal(numbers, pc.floor(numbers)), pc.less(pc.abs(numbers), 2**31)), numbers).cast(
            wanted
        )
    return numbers


def convert_other(array: pa.Array, name: str, zone: str) -> pa.Array | None:
    """A column outside the contract as text, numbers, times, or lists of text or numbers. None if it is not."""
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        lists = array.cast(pa.list_(kind.value_type))
        inner = (
            None if pa.types.is_nested(kind.value_type) else convert_other(lists.values, name.removesuffix("s"), zone)
        )
        if inner is None or inner.type == TIMESTAMP or not len(inner):
            return None
        inner = inner.cast(pa.string()) if inner.type == columns.TEXT else inner
        sizes = columns.filled(pc.list_value_length(lists), 0)
        offsets = pa.array(np.append(0, np.cumsum(sizes)) + lists.offsets[0].as_py(), pa.int32())
        return pa.ListArray.from_arrays(offsets, inner, mask=lists.is_null())
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return convert(array, TIMESTAMP, zone)
    if _is_string(kind):
        return _text(array)
    if not (_is_number(kind) or pa.types.is_boolean(kind)):
        return None
    numbers = convert(array, pa.float64(), zone)
    too_long = not pa.types.is_floating(kind) and (pc.max(pc.abs(numbers)).as_py() or 0) >= _EXACT
    return _text(array) if too_long or name.endswith("_id") else numbers


def _is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _where(keep: pa.Array, array: pa.Array) -> pa.Array:
    return array if pc.all(keep).as_py() else pc.if_else(keep, array, None)


def _text(array: pa.Array) -> pa.Array:
    if pa.types.is_nested(array.type):
        raise TypeError(f"it holds {array.type}, not single values")
    if pa.types.is_floating(array.type):  # whole-number ids, once a null has turned them into floats
        array = _where(pc.is_finite(array), array)
        if (pc.max(pc.abs(array)).as_py() or 0) >= 2 ** (np.finfo(array.type.to_pandas_dtype()).nmant + 1):
            raise TypeError("its ids were saved as floating-point numbers too large to be exact; export them as text")
        if pc.all(pc.equal(array, pc.floor(array))).as_py():
            array = array.cast(pa.int64())
    coded = columns.from_arrow(array if pa.types.is_dictionary(array.type) else pc.dictionary_encode(array))
    words = coded.values.cast(pa.string())
    usable = pc.fill_null(pc.not_equal(pc.utf8_trim_whitespace(words), ""), False)
    codes = np.where(coded.spread(columns.filled(usable, False), False), coded.codes, -1)
    return columns.to_arrow(columns.Coded(codes, words.fill_null("")))


def _number(array: pa.Array) -> pa.Array:
    if _is_string(array.type):
        array = pc.utf8_trim_whitespace(array.cast(pa.string()))
        array = _where(pc.match_substring_regex(array, _NUMBER), array)
    numbers = array.cast(pa.float64(), safe=False)
    return _where(pc.is_finite(numbers), numbers)


def _time(array: pa.Array, zone: str) -> pa.Array:
    if _is_string(array.type):
        array = pc.coalesce(_iso_time(array.cast(pa.string()), zone), _epoch_time(_number(array)))
    elif _is_number(array.type):
        array = _epoch_time(_number(array))
    else:
        array = array.cast(pa.timestamp("us", getattr(array.type, "tz", None)), safe=False)
        array = _in_zone(array, zone) if array.type.tz is None else array.cast(TIMESTAMP)
    since_1970 = array.cast(pa.int64())
    return _where(pc.and_(pc.greater_equal(since_1970, -_LATEST), pc.less(since_1970, _LATEST)), array)


def _in_zone(local: pa.Array, zone: str) -> pa.Array:
    if zone != "UTC":
        local = pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest")
    return local.cast(TIMESTAMP)


def _epoch_time(numbers: pa.Array) -> pa.Array:
    """Seconds, milliseconds, microseconds or nanoseconds: only one of them gives a date between 1973 and 2200."""
    values = columns.filled(numbers, 0.0)
    scale = np.select([values < 1e11, values < 1e14, values < 1e17], [1e6, 1e3, 1], 1e-3)
    return columns.timestamps(np.rint(np.clip(values * scale, 0, 2**62)).astype(np.int64), values < 1e8)


def _iso_time(words: pa.Array, zone: str) -> pa.Array:
    import pandas as pd

    words = pc.utf8_trim_whitespace(words)
    words = _where(pc.match_substring_regex(words, r"^\d{4}-\d\d-\d\d"), words)
    as_utc = pa.array(pd.to_datetime(words.to_pandas(), format="ISO8601", errors="coerce", utc=True))
    as_utc = as_utc.cast(TIMESTAMP, safe=False)
    zoned = pc.match_substring_regex(words, r":\d\d(\.\d+)? ?(Z|[-+]\d\d(:?\d\d)?)$")
    return pc.if_else(zoned, as_utc, _in_zone(as_utc.cast(pa.timestamp("us")), zone))
