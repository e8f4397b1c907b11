"""What becomes of files as they arrive, change and go. On Spark."""

import gzip
import subprocess
import sys

import pytest

from rankmill.errors import InputError
from rankmill.steps.ingest import ingest
from support.log_files import json_lines, small_shop
from support.projects import Sandbox, at, event, shown

HEADER = "session_id,item_id,position,ts"


def write(box, name, content):
    path = box.root / "logs" / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def sessions(box):
    return sorted({row["session_id"] for row in box.rows("exposures")})


def test_every_row_is_kept_a_duplicate_or_quarantined(tmp_path, cli):
    box = Sandbox(tmp_path, "spark.task_rows=3000")
    frame = small_shop()["exposures"]
    lines = frame.to_csv(index=False).splitlines(keepends=True)
    write(box, "exposures/a.csv", "".join([*lines, *lines[1:11], "s,u,q,x,0,2026-03-13,\n", "short,line\n"]))
    write(
        box,
        "exposures/b.jsonl",
        json_lines([{"session_id": "big", "item_id": list(range(10_001)), "ts": "2026-03-13"}]),
    )
    write(box, "events/a.jsonl", json_lines([event("s", "a", at("10:00"))] * 2 + [{"item_id": "a"}]) + "oops\n")
    write(box, "items/a.csv", "item_id,price\na,1\na,1\n,3\n")
    box.ingest()
    found = cli("status", "--project", tmp_path)
    assert found["logs"] == {
        "exposures": {"files": 2, "rows": 2400 + 12 + 10_001, "kept": 2400, "duplicates": 10, "quarantined": 10_003},
        "events": {"files": 1, "rows": 4, "kept": 1, "duplicates": 1, "quarantined": 2},
        "items": {"files": 1, "rows": 3, "kept": 1, "duplicates": 1, "quarantined": 1},
    }
    examples = {reason["reason"]: (reason["file"], reason["row"]) for reason in found["quarantine"]}
    assert examples["its list has more than 10000 rows"] == ("logs/exposures/b.jsonl", 1)
    assert examples["the line does not have the header's 7 cells"] == ("logs/exposures/a.csv", 2413)


@pytest.mark.parametrize("name", ["b.csv", "b.jsonl", "b.csv.gz", "b.parquet"])
def test_a_file_cut_short_is_reported_and_read_whole_once_complete(name, tmp_path, cli):
    frame = small_shop(lists=3000, minutes=0)["exposures"]
    text = (frame.to_json(orient="records", lines=True) if "json" in name else frame.to_csv(index=False)).encode()
    content = frame.to_parquet() if "parquet" in name else gzip.compress(text) if "gz" in name else text
    box = Sandbox(tmp_path, exposures=shown("s", "ab", at("10:00")))
    write(box, f"exposures/{name}", content[:-45])
    for _ in "twice":
        ingested = ingest(box.project, box.cluster)
        assert any(name in note and "cut short" in note for note in ingested.notes)
    assert len(ingested.tables["exposures"].read()) == (2 if name.endswith(("gz", "parquet")) else 2 + len(frame) - 1)
    assert list(cli("status", "--project", tmp_path)["incomplete_files"]) == [f"logs/exposures/{name}"]

    write(box, f"exposures/{name}", content)
    ingested = ingest(box.project, box.cluster)
    assert (len(ingested.tables["exposures"].read()), ingested.notes) == (2 + len(frame), [])
    assert not len(ingested.tables["quarantine"].read())


def test_a_file_being_rewritten_keeps_its_rows_meanwhile(tmp_path):
    box = Sandbox(tmp_path)
    path = write(box, "exposures/a.parquet", b"PAR1 and no more")
    with pytest.raises(InputError, match=r"a\.parquet.*still being written"):
        box.ingest()
    box.add("a", exposures=shown("s", "ab", at("10:00")))
    assert sessions(box) == ["s"]
    path.write_bytes(path.read_bytes()[:100])
    assert sessions(box) == sessions(box) == ["s"]
    box.add("a", exposures=shown("t", "ab", at("10:00")))
    assert sessions(box) == ["t"]


def test_only_a_file_that_ages_out_keeps_its_rows(tmp_path):
    box = Sandbox(tmp_path)
    for day in range(2, 6):
        box.add(f"day{day}", exposures=shown(f"s{day}", "ab", at("10:00", day)))
    box.ingest()
    for day in (2, 4):
        (tmp_path / f"logs/exposures/day{day}.parquet").unlink()
    assert sessions(box) == ["s2", "s3", "s5"]
    box.add("day1", exposures=shown("s1", "ab", at("10:00", 1)))  # an older file does not undo that
    assert sessions(box) == ["s1", "s2", "s3", "s5"]

    (tmp_path / "other").mkdir()
    (tmp_path / "other/a.csv").write_text(f"{HEADER}\nnew,a,1,2026-03-09\n")
    box.overrides.append("logs.exposures=other")
    assert sessions(box) == ["new"]


def test_a_column_has_one_type_whatever_each_file_suggests(tmp_path):
    box = Sandbox(tmp_path)
    write(box, "exposures/a.csv", f"{HEADER},zip,price\na,x,1,2026-03-01,90210,\n")
    write(box, "exposures/b.csv", f"{HEADER},zip,price\nb,x,1,2026-03-01,02134,3\n")
    box.ingest()
    write(
        box, "exposures/c.csv", f"{HEADER},added,zip,price\nc,x,1,2026-03-01,new,10001,4.5\nd,x,1,2026-03-01,,,free\n"
    )
    rows = sorted(box.rows("exposures"), key=lambda row: row["session_id"])
    assert [(row["zip"], row["price"], row["added"]) for row in rows] == [
        ("90210", None, None),
        ("02134", 3, None),
        ("10001", 4.5, "new"),
    ]
    assert [row["reason"] for row in box.rows("quarantine")] == [
        "price is not a number (logs.types.exposures can change its type)"
    ]
    box.overrides.append("logs.types.exposures.price=text")
    assert sorted(row["price"] or "" for row in box.rows("exposures")) == ["", "3", "4.5", "free"]


CAPPED = """
import gzip, resource, sys, tempfile
from rankmill.errors import InputError
from support.log_files import read_file

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
megabyte, header = gzip.compress(b"x" * 2**20), b"session_id,item_id,position,ts\\n"
row = b'{"session_id": "s", "item_id": "a", "position": 1, "ts": "2026-03-01", "more": %s}\\n'
for content in (
    gzip.compress(header + b"s,a,1,2026-03-01\\n" * 9999) + megabyte * 8000,
    gzip.compress(b'{"query": "') + megabyte * 8000,
    row % (b"[" * 2**22 + b"]" * 2**22) + row % b"1",
    row.replace(b'"a"', b"[%s1]" % (b"1," * 2**22)) % b"1",
    row % (b'"%s"' % (b"x" * 15 * 2**20)),
):
    try:
        rows, sample = read_file(tempfile.mkdtemp(dir=sys.argv[1]), content)
        print(len(rows), *(reason for _, reason in sample.set_aside))
    except InputError as error:
        print(str(error).partition(", ")[2])
"""


def test_the_limits_hold_under_a_memory_cap(tmp_path):
    script = f"import sys; sys.path = {sys.path!r}\n{CAPPED}"
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "line 10001: longer than the limit of 16 MiB",
        "line 1: longer than the limit of 16 MiB",
        "1 the line is nested more than 32 deep",
        "0 its list has more than 100,000 items",
        "1",
    ], done.stderr
