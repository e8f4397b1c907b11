"""Small logs as people have them, and what rankmill reads from them without Spark."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from rankmill import tables
from rankmill.project import Project
from rankmill.readers.discover import discover
from rankmill.steps.sample import take_sample
from support.projects import rows_of

START = pd.Timestamp("2026-03-13 08:00", tz="UTC")


def small_shop(lists=300, items=40, size=8, minutes=7, seed=0):
    """Frames by log, in the contract's names. Clicks depend on an item's quality and on its position."""
    random = np.random.default_rng(seed)
    catalogue = pd.DataFrame(
        {
            "item_id": [f"{n:04d}" for n in range(items)],
            "title": [f'{["red", "blue", "红色"][n % 3]} shoes, model "{n}"' for n in range(items)],
            "brand": [f"brand {n % 5}" for n in range(items)],
            "price": random.uniform(5, 2500, items).round(2),
            "quality": random.random(items).round(3),
        }
    )
    owner, position = np.repeat(np.arange(lists), size), np.tile(np.arange(1, size + 1), lists)
    item = np.concatenate([random.choice(items, size, replace=False) for _ in range(lists)])
    exposures = pd.DataFrame(
        {
            "session_id": (2**60 + owner).astype(str),
            "user_id": np.char.add("u", (owner % 37).astype(str)),
            "query": np.array(["red shoes", "红色 跑鞋", '<b>it\'s "blue"; `x`</b>'])[owner % 3],
            "item_id": catalogue["item_id"].to_numpy()[item],
            "position": position,
            "ts": START + pd.to_timedelta(owner * minutes, "min"),
            "text_score": np.where(random.random(len(item)) < 0.1, np.nan, random.normal(size=len(item)).round(3)),
        }
    )
    clicked = random.random(len(item)) < catalogue["quality"].to_numpy()[item] ** 2 / np.sqrt(position)
    ordered = clicked & (random.random(len(item)) < 0.25)
    keys = exposures[["session_id", "item_id", "ts"]]
    clicks = keys[clicked].assign(event_type="click", ts=keys["ts"] + pd.Timedelta("20s"))
    orders = keys[ordered].assign(event_type="order", ts=keys["ts"] + pd.Timedelta("200s"))
    return {"exposures": exposures, "events": pd.concat([clicks, orders], ignore_index=True), "items": catalogue}


def outcomes_of(logs, kind):
    """1 for each exposure with an event of this kind, else 0."""
    events, keys = logs["events"], ["session_id", "item_id"]
    had = pd.MultiIndex.from_frame(events.loc[events["event_type"] == kind, keys])
    return pd.MultiIndex.from_frame(logs["exposures"][keys]).isin(had).astype(int)


def write_logs(folder, logs, suffix="parquet", **options):
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in logs.items():
        path = folder / f"{name}.{suffix}"
        if suffix == "parquet":
            frame.to_parquet(path, **options)
        elif suffix.startswith("json"):
            frame.to_json(path, orient="records", lines=True, **{"date_format": "iso"} | options)
        else:
            frame.to_csv(path, **{"index": False} | options)
    return folder


def json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def sampled(project, *settings):
    loaded = Project.load(project, settings)
    return take_sample(discover(loaded), loaded.settings), loaded.settings


def read_file(folder, content, *settings, name="log.csv"):
    """Reads one file as the exposures. Gives its usable rows, and the sample with what was set aside."""
    path = Path(folder) / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    (path.parent / "no events").mkdir(exist_ok=True)
    (path.parent / "rankmill.toml").write_text(f'[logs]\nexposures = "{name}"\nevents = "no events"\n')
    sample, _ = sampled(folder, *settings)
    return plain(sample.logs["exposures"]), sample


def plain(table):
    return rows_of(table.drop_columns([name for name in tables.LANDING if name in table.column_names]))


def labelled(project, names=("session_id", "item_id", "position", "ts", "label")):
    """The project's clean exposures, in order."""
    sample, settings = sampled(project)
    rows = sample.cleaned(settings)["exposures"].rows
    return plain(rows.select(names) if names else rows.select(sorted(rows.column_names)))


def as_text(values):
    return pa.array(values, pa.string())
