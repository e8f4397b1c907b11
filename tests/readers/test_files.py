"""Ordinary files give the clean file's result, and broken ones say what is wrong."""

import csv
import gzip
import io
import random
import re
import tomllib
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from rankmill.config.logs import LogSettings
from rankmill.errors import InputError
from rankmill.readers import records
from rankmill.readers.discover import files_at
from rankmill.readers.section import CUT_SHORT
from support.log_files import json_lines, plain, read_file, sampled, small_shop

FRAME = small_shop(lists=12)["exposures"].assign(price=lambda rows: rows["position"] * 432.5)
HEADER = "session_id,item_id,position,ts,note\n"
ROW = {"session_id": "s", "item_id": "a", "position": 1, "ts": "2026-03-01T10:00:00Z"}


def as_csv(frame=FRAME, **options):
    return frame.to_csv(index=False, **options)


def as_json(frame=FRAME, **options):
    return frame.to_json(orient="records", lines=True, **{"date_format": "iso"} | options)


def with_times(spell):
    return FRAME.assign(ts=spell(FRAME["ts"]))


def in_mixed_zones(times):
    return [
        time.tz_convert(["UTC", "Asia/Shanghai", "America/Chicago"][n % 3]).isoformat() for n, time in times.items()
    ]


VARIANTS = {
    "csv": as_csv(),
    "tsv": as_csv(sep="\t"),
    "pipes": as_csv(sep="|"),
    "semicolons and decimal commas": as_csv(sep=";", decimal=","),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "spark's backslashes": as_csv().replace('""', '\\"'),
    "unquoted tsv": as_csv(sep="\t", quoting=csv.QUOTE_NONE, quotechar="\0"),
    "padded": re.sub(r',(?=(?:[^"]*"[^"]*")*[^"]*$)', ", ", as_csv(na_rep="NA")),
    "bom and crlf": "\ufeff" + as_csv(lineterminator="\r\n"),
    "bom and quotes": "\ufeff" + as_csv(quoting=csv.QUOTE_ALL),
    "header case and spaces": as_csv(header=[f" {name.replace('_', ' ').title()}" for name in FRAME]),
    "empty rows": "\n" + as_csv().replace("\n", "\n\n,,,,,,,\n"),
    "title": "Search log, March\nExported 2026-03-14\n\n" + as_csv(),
    "padded title": "Search log;;;;;;;\n;;;;;;;\n" + as_csv(sep=";"),
    "index column": FRAME.to_csv(),
    "trailing delimiter": as_csv().replace("\n", ",\n"),
    "no last newline": as_csv().rstrip(),
    "NULL": as_csv(na_rep="NULL"),
    "NA": as_csv(na_rep="NA"),
    "epoch seconds": as_csv(with_times(lambda ts: ts.astype("int64") // 10**9)),
    "epoch milliseconds": as_csv(with_times(lambda ts: ts.astype("int64") // 10**6)),
    "mixed zones": as_csv(with_times(in_mixed_zones)),
    "day first": as_csv(date_format="%d/%m/%Y %H:%M"),
    "gzip": gzip.compress(as_csv().encode()),
    "json": as_json(),
    "json, epochs and raw text": as_json(date_format="epoch", force_ascii=False),
    "json, bom and blank lines": "\ufeff" + as_json().replace("\n", "\r\n\r\n"),
    "json, numeric ids": as_json(FRAME.astype({"session_id": "int64"})),
    "json, numbers as text": as_json(FRAME.astype({"position": str, "price": str})),
    "json, gzip": gzip.compress(as_json().encode()),
    "parquet, zoneless nanoseconds": with_times(lambda ts: ts.dt.tz_localize(None) + pd.Timedelta(1)).to_parquet(),
    "parquet, int96": FRAME.to_parquet(use_deprecated_int96_timestamps=True),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    rows, _ = read_file(tmp_path_factory.mktemp("clean"), FRAME.to_parquet())
    assert rows[8]["session_id"] == str(2**60 + 1)
    assert rows[8]["query"] == "红色 跑鞋"
    assert [row["item_id"] for row in rows] == list(FRAME["item_id"])
    return rows


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_ordinary_file_gives_the_clean_files_rows(variant, clean, tmp_path):
    rows, sample = read_file(tmp_path, VARIANTS[variant])
    assert (rows, sample.set_aside) == (clean, {})


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_another_encoding_needs_its_setting(encoding, clean, tmp_path):
    with pytest.raises(InputError, match=r"line \d+: not UTF-8.*logs\.encoding"):
        read_file(tmp_path, as_csv().encode(encoding))
    assert read_file(tmp_path, as_csv().encode(encoding), f"logs.encoding={encoding}")[0] == clean


def test_an_ambiguous_date_names_its_line_and_the_setting(tmp_path):
    with pytest.raises(InputError, match=r"log.csv, row 3, column ts: '01/02/2026 10:00' could be day-first"):
        read_file(tmp_path, HEADER + "s,a,1,02/02/2026 10:00,\ns,b,2,01/02/2026 10:00,\n")


def test_ids_that_a_spreadsheet_has_rounded_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"1\.23457E\+18 has lost digits"):
        read_file(tmp_path, HEADER + "1.23457E+18,a,1,2026-03-01,\n")


def test_bad_lines_are_set_aside_with_their_numbers(tmp_path):
    lines = ['s,a,1,2026-03-01,"two\nlines"', "s,b,2", "s,c,x,2026-03-01,", 's,d,4,2026-03-01,"27 inch', "s,e,5,2026-"]
    rows, sample = read_file(tmp_path, HEADER + "\n".join(lines))
    assert [(row["item_id"], row["note"]) for row in rows] == [("a", "two\nlines"), ("d", '"27 inch')]
    assert {reason: example.rpartition(" ")[2] for (_, reason), example in sample.examples.items()} == {
        "the line does not have the header's 5 cells": "4",
        "position is not a whole number": "5",
        CUT_SHORT: "7",
    }


def test_json_lines_of_every_wrong_kind_are_set_aside(tmp_path):
    good, deep = json_lines([ROW]), '{"a":' * 100_000 + "1" + "}" * 100_000
    content = f'{good}null\n{good}[1]\n{{oops\n{deep}\n{{"a":{"[" * 40}{"]" * 40}}}\n{good}{good[:20]}'
    rows, sample = read_file(tmp_path, content)
    assert len(rows) == 3
    assert {reason: count for (_, reason), count in sample.set_aside.items()} == {
        "the line is not a JSON object": 2,
        "the line is not valid JSON": 1,
        "the line is nested more than 32 deep": 2,
        CUT_SHORT: 1,
    }


@pytest.mark.parametrize("late", [2**53 + 1, 2**64 + 1, "x1"])
def test_a_json_value_unlike_the_first_lines_stays_exact(late, tmp_path):
    rows, _ = read_file(tmp_path, json_lines([ROW | {"item_id": 1.0}] * 2000 + [ROW | {"item_id": late}]))
    assert rows[-1]["item_id"] == str(late)


def test_json_text_that_looks_like_a_date_stays_text(tmp_path):
    rows, _ = read_file(tmp_path, json_lines([ROW | {"query": "2026-03-01", "page": {"Kind": "home \ud83d"}}]))
    assert (rows[0]["query"], rows[0]["page.kind"]) == ("2026-03-01", "home ?")


@pytest.mark.parametrize("seed", range(3))
def test_any_cut_into_sections_gives_the_rows_that_pythons_csv_wrote(seed, tmp_path):
    choose = random.Random(seed)
    written = [["x" + "".join(choose.choices('ab,"\n\r ', k=choose.randrange(9))) for _ in "abc"] for _ in range(3000)]
    csv.writer(text := io.StringIO()).writerows([["one", "two", "three"], *written])
    (path := tmp_path / "log.csv").write_bytes(text.getvalue().encode())
    settings, (file,) = LogSettings(), files_at("exposures", "log.csv", str(path), "")
    whole = records.whole(file, settings)
    sections = records.sections(whole, settings, choose.randrange(100, 900))
    batches = [batch for section in sections for batch in records.read(section, settings, 1)]
    assert len(batches) > len(sections) > 3
    assert [list(row.values()) for batch in batches for row in batch.table.to_pylist()] == written
    lines = [[n for batch in found for n in batch.rows] for found in (batches, records.read(whole, settings, 10**6))]
    assert lines[0] == lines[1]


def project_on(folder):
    (folder / "events").mkdir()
    (folder / "rankmill.toml").write_text('[logs]\nexposures = "log"\nevents = "events"\n')
    return folder


def rows_in(folder):
    return sorted(plain(sampled(folder)[0].logs["exposures"]), key=lambda row: (row["session_id"], row["position"]))


def test_hive_folders_give_their_columns(clean, tmp_path):
    pq.write_to_dataset(pa.table(FRAME), tmp_path / "log", ["query", "position"])
    (tmp_path / "log" / "_SUCCESS").touch()
    assert rows_in(project_on(tmp_path)) == clean


def test_a_delta_table_is_read_at_its_current_version(clean, tmp_path):
    table = pa.table(FRAME.astype({"ts": "datetime64[us, UTC]"}))
    write_deltalake(tmp_path / "log", table.slice(0, 5), partition_by=["query"])
    write_deltalake(tmp_path / "log", table, mode="overwrite")
    assert rows_in(project_on(tmp_path)) == clean
    DeltaTable(tmp_path / "log").delete("position > 1")
    assert rows_in(tmp_path) == [row for row in clean if row["position"] == 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "need a column session_id, and the file has a, b"),
        ("1,2\n3,4\n", "no header row"),
        (HEADER.replace("note", "TS") + "s,a,1,2026-03-01,2026-03-02\n", "two columns are named ts"),
        ('[{"session_id": 1}]', "one JSON array"),
        (b"PK\x03\x04....", "Excel"),
        (",".join(f"c{n}" for n in range(2001)) + "\n", "2,001 columns"),
        (json_lines({f"key {n}": 1} for n in range(2001)), "2,001 different fields"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_used_says_why(content, message, tmp_path):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read_file(tmp_path, content)


def test_the_docs_settings_are_valid():
    page = (Path(__file__).parents[2] / "docs/logs.md").read_text()
    blocks = [tomllib.loads(block)["logs"] for block in re.findall(r"```toml\n(.*?)```", page, re.DOTALL)]
    assert [LogSettings.model_validate(block).events for block in blocks] == ["logs/events", "logs/events", None, None]
