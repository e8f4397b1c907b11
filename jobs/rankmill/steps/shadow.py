"""Sets a challenger's order beside the champion's: as the reranker logged both, or by replaying old lists."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, files, hashing, tables
from rankmill.errors import ConfigError, InputError
from rankmill.ranking import variety
from rankmill.ranking.evaluation import Evaluation, judge
from rankmill.ranking.evaluation.results import CHALLENGER, CHAMPION
from rankmill.steps.build import build
from rankmill.steps.compare import evaluate_rows
from rankmill.steps.ingest import ingest
from rankmill.steps.run import Workspace
from rankmill.steps.selection import Selection, is_held_out
from rankmill.steps.training_set import in_list_order, list_offsets
from rankmill.steps.window import newest_list
from rankmill.store import Table
from rankmill.times import DAY, NEVER, days_between, format_time

_MOST_ROWS = 2_000_000  # past this, sessions are sampled
_LOGGED = ("shadow_version", "shadow_position", "model_version")


@dataclass(frozen=True)
class Shadowed:
    source: str  # "logs" or "replay"
    lists: Selection
    challenger: int
    champions: list[int]
    agreement: dict[str, float]
    evaluation: Evaluation
    verdict: str


def shadow(space: Workspace, span: tuple[int, int] | None, model: str | None, *, replay: bool) -> Shadowed:
    """By default over the logs' last day. It replays when asked to, or when no list has that model as its shadow."""
    space.cluster.warm_up()
    if (champion := space.registry.champion()) is None:
        raise ConfigError("there is no champion to compare with; `rankmill daily` trains the first")
    clean, number = ingest(space.project, space.cluster).tables, space.registry.named(model) if model else None
    newest = (newest_list(clean["exposures"], time.time_ns() // 1000) or 0) + 1
    lists = Selection(*span or (newest - DAY, newest))

    rows = None if replay else _logged(space, clean["exposures"], lists, number)
    if rows is not None:
        source, number, places = (
            "logs",
            int(rows["shadow_version"][0].as_py()),
            columns.filled(rows["shadow_position"], 0),
        )
        scores = {CHALLENGER: -places, CHAMPION: -columns.filled(rows["position"], 0).astype(np.float64)}
        champions = np.unique(columns.filled(rows["model_version"], 0)).astype(int).tolist()
    else:
        source, number, champions = "replay", number or space.registry.named(CHALLENGER), [champion.number]
        rows, scores = _replayed(space, clean, lists, {CHALLENGER: number, CHAMPION: champion.number})

    offsets = list_offsets(rows)
    sizes, firsts = np.diff(offsets), np.repeat(offsets[:-1], np.diff(offsets))
    orders = {name: variety.by_score(own, offsets) for name, own in scores.items()}
    ranks = {name: 1 - variety.places(order) - firsts for name, order in orders.items()}
    if source == "logs":  # its places count unshown candidates too
        ranks[CHALLENGER] = places
    tops = {name: own <= variety.TOP for name, own in ranks.items()}
    agreement = {
        "same_first": float(((ranks[CHALLENGER] == 1) & (ranks[CHAMPION] == 1)).sum() / len(sizes)),
        "top_10_overlap": float((tops[CHALLENGER] & tops[CHAMPION]).sum() / max(tops[CHAMPION].sum(), 1)),
        "swapped_pairs": variety.intervention(scores[CHALLENGER][orders[CHAMPION]], offsets=offsets) or 0.0,
    }
    evaluation = evaluate_rows(rows, scores, space.ranker(champion.number).card, space.settings)
    return Shadowed(
        source, lists, number, champions, agreement, evaluation, judge(evaluation, space.settings.promotion).reason
    )


def _logged(space: Workspace, exposures: Table, lists: Selection, number: int | None) -> pa.Table | None:
    """The champion's lists that had one shadow, by default the latest, with the columns of a features table."""
    if not set(_LOGGED) <= set(exposures.schema.names):
        return None
    context = {"list_query": "query", "list_segment": space.settings.debias.segment_by}
    names = ["list_id", "session_id", "position", "label", "order_value", "shown", "randomized", "pinned", "arm"]

    def usable(rows: pa.Table) -> np.ndarray:
        is_ranked = tables.flag(rows, "shown", True) & ~tables.is_pinned(rows) & ~tables.flag(rows, "randomized", False)
        is_champions = columns.filled(pc.equal(rows["arm"], CHAMPION), False)
        return is_ranked & is_champions & columns.filled(rows["shadow_position"].is_valid(), False)

    rows = _gather(space, exposures, lists, usable, [*names, *_LOGGED, *context.values()])
    if len(rows):
        versions = columns.filled(rows["shadow_version"], 0)
        rows = rows.filter(versions == (number or versions[-1]))
    for name, source in context.items():
        rows = rows.append_column(name, columns.to_arrow(tables.optional_text(rows, source)))
    return rows.append_column("list_randomized", pa.array(np.zeros(len(rows), np.bool_))) if len(rows) else None


def _replayed(
    space: Workspace, clean: dict[str, Table], lists: Selection, numbers: dict[str, int]
) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """On the lists that neither model has learned from: later ones, and those of held-out sessions."""
    rankers, scores = {name: space.ranker(number) for name, number in numbers.items()}, {}
    cutoff = max(space.registry.get(number).cutoff for number in numbers.values())
    unseen = partial(_is_unseen, cutoff, min(ranker.card.holdout for ranker in rankers.values()))
    days = [day for day in clean["exposures"].days if day in days_between(lists.start, lists.end)]
    for name, ranker in rankers.items():
        rows = _gather(space, build(space.project, space.cluster, clean, ranker.card.features, days), lists, unseen)
        if not len(rows):
            raise InputError(
                f"no list from {format_time(lists.start)} to {format_time(lists.end)} is new to both models"
            )
        scores[name] = ranker.score(rows)
    return rows, scores


def _is_unseen(cutoff: int, holdout: float, rows: pa.Table) -> np.ndarray:
    return (columns.micros(rows["list_ts"]) >= cutoff) | is_held_out(rows["session_id"], holdout)


def _gather(
    space: Workspace,
    table: Table,
    lists: Selection,
    keep: Callable[[pa.Table], np.ndarray],
    names: list[str] | None = None,
) -> pa.Table:
    one_in = np.uint64(sum(batch.rows for batch in lists.batches(table, NEVER)) // _MOST_ROWS + 1)

    def kept(rows: pa.Table) -> pa.Table:
        return files.compact(rows.filter(keep(rows) & (hashing.hash_column(rows["session_id"]) % one_in == 0)))

    parts = lists.map(space.cluster, "read lists", table, kept, names)
    return in_list_order(pa.concat_tables(parts).combine_chunks()) if parts else table.read([])
