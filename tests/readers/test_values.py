from datetime import datetime

import pyarrow as pa
import pytest

from rankmill.columns import TIMESTAMP
from rankmill.config.logs import LogSettings
from rankmill.logs.numbers import Ambiguous
from rankmill.logs.values import KINDS, Spelling, convert, infer
from rankmill.times import parse_time


def converted(values, wanted, decimal=".", **settings):
    found = convert(pa.array(values), wanted, Spelling(LogSettings(**settings), False, decimal))
    return (found.cast(pa.int64()) if wanted == TIMESTAMP else found).to_pylist()


NOON = parse_time("2026-03-14T12:05:00Z")
ZONED = [
    "2026-03-14T12:05:00Z",
    "2026-03-14T12:05:00.000000000Z",
    "2026-03-14 20:05:00+08:00",
    "2026-03-14T07:05:00-0500",
    "2026-03-14 13:05:00+01",
    "2026-03-14 12:05:00 UTC",
    "2026-03-14T13:05:00+01:00[Europe/Paris]",
    "Sat, 14 Mar 2026 12:05:00 GMT",
    *(str(NOON * 1000 // unit) for unit in (10**9, 10**6, 10**3, 1)),
    f"{NOON // 10**6}.0",
]
LOCAL = [
    "2026-03-14 20:05",
    " 2026-03-14T20:05:00 ",
    "2026-03-14 20:05:00,000",
    "2026/3/14 20:05:00",
    "2026年3月14日 20:05:00",
    "14.03.2026 20:05",
    "14/03/26 20:05",
    "14-Mar-2026 20:05:00",
    "March 14, 2026 8:05 PM",
    "20260314200500",
    "20260314T200500",
]


@pytest.mark.parametrize("written", [*ZONED, *LOCAL, "3/14/2026 8:05:00 PM"])
def test_each_spelling_of_a_time(written):
    assert converted([written], TIMESTAMP, timezone="Asia/Shanghai") == [NOON]


def test_spellings_and_zones_can_be_mixed_in_one_column():
    written = [*ZONED, *LOCAL, "soon", "2026-02-30", None]
    assert converted(written, TIMESTAMP, timezone="Asia/Shanghai") == [NOON] * (len(written) - 3) + [None] * 3


def test_twelve_am_is_midnight():
    found = converted(["3/14/2026 12:05 AM", "3/14/2026 12:05 PM"], TIMESTAMP)
    assert found == [parse_time("2026-03-14T00:05"), NOON]


def test_a_zoneless_timestamp_takes_the_configured_zone():
    assert converted([datetime.fromisoformat("2026-03-14T13:05")], TIMESTAMP, timezone="Europe/Berlin") == [NOON]


def test_nanosecond_epochs_keep_their_microsecond():
    assert converted([NOON * 1000 + 1999], TIMESTAMP) == [NOON + 1]


def test_a_date_that_reads_both_ways_needs_the_setting():
    with pytest.raises(Ambiguous, match=r"01/02/2026.*day-first or month-first.*logs\.date_order"):
        converted(["01/02/2026", "03/03/2026"], TIMESTAMP)
    assert converted(["01/02/2026"], TIMESTAMP, date_order="dmy") == [parse_time("2026-02-01")]
    assert converted(["01/02/2026"], TIMESTAMP, date_order="mdy") == [parse_time("2026-01-02")]
    assert converted(["01/02/2026", "13/02/2026"], TIMESTAMP)[0] == parse_time("2026-02-01")
    with pytest.raises(Ambiguous):
        converted(["13/02/2026", "02/13/2026"], TIMESTAMP)


@pytest.mark.parametrize(
    ("written", "numbers"),
    [
        (["1,5", "1.234,56", "1.234", "-7"], [1.5, 1234.56, 1234, -7]),
        (["1.5", "1,234.56", "1,234", "1e3"], [1.5, 1234.56, 1234, 1000]),
        (["1 234,5", "12,50 €", "−3"], [1234.5, 12.5, -3]),
        (["$1,200.00", "50%", "true", "no"], [1200, 0.5, 1, 0]),
        (["0,123", "abc", "1,2,3"], [0.123, None, None]),
    ],
)
def test_a_column_shows_its_own_decimal_mark(written, numbers):
    assert converted(written, pa.float64(), decimal=None) == numbers


def test_a_mark_that_reads_both_ways_needs_the_setting():
    with pytest.raises(Ambiguous, match=r"1\.234.*logs\.decimal"):
        converted(["1.234", "12"], pa.float64(), decimal=None)
    assert converted(["1.234"], pa.float64(), decimal=",") == [1234]


@pytest.mark.parametrize(
    ("written", "kind"),
    [
        (["1", "2.5", "NaN"], "number"),
        (["true", "False"], "number"),
        (["00123", "456"], "text"),
        (["9007199254740993"], "text"),
        (["38", "40", "XL"], "text"),
        (["1.2.10", "1.3.11"], "text"),
        (["2026-03-14", "2026-03-15 10:00"], "time"),
        (['["a", "b"]', "['c' 'd']", "[]"], "list"),
        (["[0.5, 1]", "[2 3]"], "vector"),
    ],
)
def test_the_type_that_text_suggests(written, kind):
    assert infer(pa.array(written), "x", Spelling(LogSettings(), typed=False)) == KINDS[kind]


def test_lists_in_text():
    written = ['["a,b", "c"]', "['d', 'e']", "[007, 8]", "f|g", "[]", None]
    assert converted(written, KINDS["list"]) == [["a,b", "c"], ["d", "e"], ["007", "8"], ["f", "g"], [], None]
