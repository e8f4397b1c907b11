"""Simulates a shop, runs the pipeline on its logs, and scores the result against the truth that it never saw."""

import json
import logging
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from rankmill import columns, grouping
from rankmill.project import Project
from rankmill.ranking import metrics
from rankmill.simulator import Shop, simulate
from rankmill.steps.export import up_to_date
from rankmill.steps.pipeline import run_all
from rankmill.steps.run import Run, Workspace
from rankmill.steps.scaffold import write_project
from rankmill.steps.selection import Selection
from rankmill.steps.training_set import list_offsets
from rankmill.store import Table
from rankmill.times import DAY, HOUR, NEVER

log = logging.getLogger(__name__)

# Marks a folder as a demo's, which the next demo may replace, and says how its logs go on.
SHOP_FILE = "truth/shop.json"
_DAYS, _APPENDS, _HOURS_SCORED = 8, 3, 6
_SHOP = Shop(lists_per_day=8_000, items=3_000, queries=400, users=8_000)


@dataclass
class Demo:
    runs: list[Run]
    lists: int = 0
    ndcg: dict[str, float] = field(default_factory=dict)


def demo(folder: Path, overrides: Sequence[str], shop: Shop = _SHOP) -> Demo:
    # It ends on a busy afternoon in the past, so that scheduled runs can carry on from there.
    retrain_at = (time.time_ns() // 1000 - DAY) // DAY * DAY + 12 * HOUR
    shop = replace(shop, opens=retrain_at // DAY * DAY - _DAYS * DAY)
    if (folder / SHOP_FILE).exists():
        log.info("replacing the earlier demo's logs and models in %s", folder)
        for made in ("logs", "truth", "served", ".rankmill"):
            shutil.rmtree(folder / made, ignore_errors=True)
    else:
        write_project(folder)
    (folder / SHOP_FILE).parent.mkdir(exist_ok=True)
    (folder / SHOP_FILE).write_text(json.dumps(asdict(shop)))
    # Whatever MLFLOW_TRACKING_URI says, a demo's models must not take the alias in a real registry.
    own_registry = f"mlflow.tracking_uri=sqlite:///{folder.resolve()}/.rankmill/mlflow.db"
    space = Workspace(Project.load(folder, [own_registry, *overrides]))
    space.cluster.warm_up()

    def shop_until(start: int, end: int) -> None:
        simulate(shop, folder / "logs", folder / "truth", start, end)

    log.info("simulating %d days of a shop", _DAYS)
    shop_until(shop.opens, retrain_at)
    shown = Demo([run_all(space, "daily", retrain_at)])
    if shown.runs[0].outcome != "promoted":
        return shown
    log.info("training a model with no position correction, to compare with")
    name = f"model.name={space.settings.model.name}-uncorrected"
    plain = Workspace(
        Project.load(folder, [own_registry, *overrides, name, "model.objective=none", "debias.method=none"])
    )
    uncorrected = run_all(plain, "daily", retrain_at)
    for end in range(retrain_at + HOUR, retrain_at + (_APPENDS + 1) * HOUR, HOUR):
        shop_until(end - HOUR, end)
        shown.runs.append(run_all(space, "hourly", end))

    shop_until(end, end + _HOURS_SCORED * HOUR)
    later = Selection(end, end + _HOURS_SCORED * HOUR)
    rows = with_truth(up_to_date(space, space.features, later.start, later.end), later, folder / "truth")
    champion = space.registry.champion()
    assert champion
    scores = {"logged_order": -columns.filled(rows["position"], 0).astype(float)}
    if uncorrected.version:
        scores["uncorrected_model"] = plain.ranker(uncorrected.version).score(rows)
    scores["rankmill"] = space.ranker(champion.number).score(rows)
    shown.lists = len(list_offsets(rows)) - 1
    shown.ndcg = {name: float(true_ndcg(rows, values).mean()) for name, values in scores.items()}
    return shown


def true_ndcg(rows: pa.Table, scores: np.ndarray) -> np.ndarray:
    """Each list's NDCG@10, with the chance of a click on an examined row as its gain."""
    relevance, sizes = columns.filled(rows["relevance"], 0).astype(float), np.diff(list_offsets(rows))
    reached, ideal = (
        np.bincount(grouping.owners_of(sizes), relevance * metrics.discounts(order, sizes=sizes, k=10))
        for order in (scores, relevance)
    )
    return reached / ideal


def with_truth(table: Table, selection: Selection, truth: Path) -> pa.Table:
    rows = selection.read(selection.batches(table, NEVER)[0])
    keys = ["session_id", "item_id", "ts"]
    first, last = pc.min_max(rows["ts"]).values()
    during = (pc.field("ts") >= first) & (pc.field("ts") <= last)
    known = ds.dataset(truth / "relevance").to_table([*keys, "relevance"], filter=during)
    asked = rows.select(keys).cast(known.select(keys).schema).append_column("row", pa.array(np.arange(len(rows))))
    return rows.append_column("relevance", asked.join(known, keys).sort_by("row")["relevance"])
