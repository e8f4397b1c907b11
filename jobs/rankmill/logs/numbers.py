"""Numbers from text, as programs and spreadsheets write them. What is not a number becomes null."""

import pyarrow as pa
import pyarrow.compute as pc

_FLAGS = {"true": True, "t": True, "yes": True, "y": True, "false": False, "f": False, "no": False, "n": False}
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_DECORATION = r"^\s+|\s+$|\s*[$€£¥₹]\s*|\s*%$"


class Ambiguous(ValueError):
    """The text can be read in two ways, and only a setting can say which."""

    def __init__(self, value: str, doubt: str, setting: str, choices: tuple[str, ...]) -> None:
        super().__init__(f"{value!r} {doubt}; set " + " or ".join(f'{setting} = "{choice}"' for choice in choices))
        self.value = value


def where(keep: pa.Array, array: pa.Array) -> pa.Array:
    return array if pc.all(keep).as_py() else pc.if_else(keep, array, None)


def matches(words: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(words, pattern)


def cast_all(words: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Arrow's own fast parsing, if it takes every value. It is slow to fail, so a few are tried first."""
    try:
        words[:64].cast(kind)
        return words.cast(kind)
    except pa.ArrowInvalid:
        return None


def flags(words: pa.Array) -> pa.Array:
    lowered = pc.utf8_lower(pc.utf8_trim_whitespace(words))
    return pa.array(_FLAGS.values()).take(pc.index_in(lowered, pa.array(_FLAGS.keys())))


def _written_with(mark: str) -> str:
    other = "," if mark == "." else "."
    whole = rf"\d+|[1-9]\d{{0,2}}([{other} '\x{{a0}}\x{{202f}}]\d{{3}})+"
    return rf"^[-+]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


def _bare(words: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.replace_substring_regex(words, _DECORATION, ""), "−", "-")


def look_like_numbers(words: pa.Array) -> pa.Array:
    bare = _bare(words)
    return pc.or_(matches(bare, _written_with(".")), matches(bare, _written_with(",")))


def decimal_mark(words: pa.Array) -> str | None:
    """The mark that these numbers can only have been written with: 1,5 says, and 1,500 does not."""
    bare = _bare(words)
    with_point, with_comma = (pc.sum(matches(bare, _written_with(mark))).as_py() or 0 for mark in ".,")
    return None if with_point == with_comma else "." if with_point > with_comma else ","


def parse_numbers(words: pa.Array, chosen: str | None, likely: str | None) -> pa.Array:
    """The decimal mark is the `chosen` one, else the one that the column shows, else the `likely` one."""
    if (chosen or likely) == "." and (numbers := cast_all(words, pa.float64())) is not None:
        return numbers
    distinct = pc.dictionary_encode(words)
    words, bare = distinct.dictionary, _bare(distinct.dictionary)
    mark = chosen or decimal_mark(words) or likely
    if mark is None and len(unsure := words.filter(pc.and_(look_like_numbers(words), matches(bare, "[.,]")))):
        doubt = "could have a decimal mark or a thousands mark"
        raise Ambiguous(unsure[0].as_py(), doubt, "logs.decimal", (".", ","))
    mark = mark or "."
    digits = pc.replace_substring_regex(where(matches(bare, _written_with(mark)), bare), rf"[^-+\deE{mark}]", "")
    digits = pc.replace_substring(digits, ",", ".")
    numbers = where(matches(digits, _PLAIN), digits).cast(pa.float64())
    numbers = pc.if_else(matches(words, r"%\s*$"), pc.divide(numbers, 100), numbers)
    return pc.coalesce(numbers, flags(words).cast(pa.float64())).take(distinct.indices)
