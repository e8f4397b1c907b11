"""What the pipeline benchmarks share: simulated projects, and contestants timed in processes of their own."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from rankmill.simulator import Shop

WORK = Path(tempfile.gettempdir()) / "rankmill-benchmarks"
_ROWS_PER_LIST = 20.3


def shop_of(rows: int, days: int, seed: int = 7) -> Shop:
    """The catalogue, the queries and the users grow with the traffic."""
    lists = round(rows / days / _ROWS_PER_LIST)
    return Shop(seed=seed, lists_per_day=lists, items=rows // 100, queries=rows // 500, users=rows // 50)


@dataclass(frozen=True)
class Measured:
    seconds: float  # what the contestant reports, or else its whole life
    gigabytes: float  # the peak resident memory of all its processes together
    reply: dict[str, Any]


def measure(command: Sequence[object], limit: float = 3600) -> Measured | None:
    """The command prints a JSON object as its last line. None if it is not done within `limit` seconds."""
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as errors:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=printed, stderr=errors)
        while True:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(psutil.TimeoutExpired):
                exit_code = process.wait(0.25)
                break
            if time.perf_counter() - began > limit:
                for member in family:
                    with suppress(psutil.Error):
                        member.kill()
                return None
        seconds = time.perf_counter() - began
        printed.seek(0)
        errors.seek(0)
        if exit_code:
            raise subprocess.SubprocessError(f"{command} failed:\n{printed.read()[-2000:]}\n{errors.read()[-4000:]}")
        reply = json.loads(printed.read().splitlines()[-1])
    return Measured(reply.get("seconds", seconds), peak / 1e9, reply)


def module(name: str, *arguments: object, python: str = sys.executable) -> list[object]:
    return [python, "-m", name, *arguments]


def report(name: str, measured: Measured | None, ours: Measured | None = None) -> None:
    if measured is None:
        print(f"{name:<44} did not finish", flush=True)
        return
    ratio = f"  {measured.seconds / ours.seconds:5.2f}× rankmill's time" if ours else ""
    print(f"{name:<44} {measured.seconds:7.1f} s {measured.gigabytes:5.1f} GB{ratio}", flush=True)
