"""How mixed each ranker's lists are, and how far they stand from the upstream order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankmill import columns, grouping, tables
from rankmill.columns import Coded
from rankmill.config.serving import DiversitySettings
from rankmill.features.kinds.similarity import profiles
from rankmill.ranking import variety
from rankmill.ranking.diversity import diversify, top_similarity
from rankmill.ranking.evaluation.results import CHALLENGER, LOGGED
from rankmill.steps.run import Run, Workspace
from rankmill.steps.selection import Selection
from rankmill.steps.training_set import list_offsets

_ITEM_ROWS = 1_000_000  # read at a time


@dataclass
class Variety:
    FIGURES: ClassVar = {
        "category_entropy": ("Category entropy, bits", ".2f"),
        "brand_entropy": ("Brand entropy, bits", ".2f"),
        "same_brand_share": ("Share of the commonest brand", ".1%"),
        "longest_brand_run": ("Longest run of one brand", ".2f"),
        "longest_category_run": ("Longest run of one category", ".2f"),
        "intervention_rate": ("Intervention rate", ".1%"),
    }

    rankers: dict[str, dict[str, float]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def flat(self) -> dict[str, float]:
        prefixes = {ranker: "" if ranker == CHALLENGER else f"{ranker}_" for ranker in self.rankers}
        return {prefixes[r] + name: value for r, found in self.rankers.items() for name, value in found.items()}


class Shelves:
    """Whole lists of a features table with their items' attributes, to be put in any order and measured."""

    def __init__(self, space: Workspace, run: Run, rows: pa.Table) -> None:
        self.settings = settings = space.settings.diversity
        self.offsets, names = list_offsets(rows), [*settings.by, settings.category, settings.brand]
        self.attributes = attributes_of(space, run, columns.whole(rows["item_id"]), names)
        self._upstream = variety.by_score(columns.filled(rows["list_upstream_score"], np.nan), self.offsets)

    def diversified(self, scores: np.ndarray, by: Sequence[str], relevance: float) -> np.ndarray:
        """Scores that give the order that the reranker would serve, before its rules."""
        alike, settings = profiles([self.attributes[name] for name in by]), self.settings
        order = variety.by_score(scores, self.offsets)
        return variety.places(
            diversify(
                order,
                scores,
                alike,
                offsets=self.offsets,
                method=settings.method,
                relevance=relevance,
                depth=settings.depth,
            )
        )

    def dissimilarity(self, scores: np.ndarray, by: Sequence[str]) -> float:
        alike = profiles([self.attributes[name] for name in by])
        return 1 - top_similarity(variety.by_score(scores, self.offsets), self.offsets, variety.TOP, alike)

    def figures(self, scores: np.ndarray) -> dict[str, float]:
        order = variety.by_score(scores, self.offsets)
        found: dict[str, float] = {}
        for role in ("category", "brand"):
            column = self.attributes.get(getattr(self.settings, role))
            if column is not None and not columns.is_list(column):
                mix = variety.mix(columns.text(column).codes[order], offsets=self.offsets)
                found |= {f"{role}_entropy": mix.entropy, f"longest_{role}_run": mix.longest_run}
                found |= {"same_brand_share": mix.commonest_share} if role == "brand" else {}
        rate = variety.intervention(scores[self._upstream], offsets=self.offsets)
        return found if rate is None else found | {"intervention_rate": rate}


def measure_variety(space: Workspace, run: Run, rows: pa.Table, scores: Mapping[str, np.ndarray]) -> Variety:
    if not len(rows):
        return Variety()
    shelves, settings = Shelves(space, run, rows), space.settings.diversity
    rankers = {CHALLENGER: scores[CHALLENGER]}
    if by := [name for name in settings.by if name in shelves.attributes]:
        rankers["diversified"] = shelves.diversified(scores[CHALLENGER], by, settings.relevance)
    rankers |= {**scores, LOGGED: -np.arange(len(rows), dtype=np.float64)}
    found = {ranker: shelves.figures(own) for ranker, own in rankers.items()}
    return Variety(found, _warnings(found.get("diversified", found[CHALLENGER]).get("intervention_rate"), settings))


def _warnings(rate: float | None, settings: DiversitySettings) -> list[str]:
    low, high = settings.intervention
    if rate is None or low <= rate <= high:
        return []
    if rate < low:
        return [f"The intervention rate is {rate:.1%}, below {low:.0%}: the model all but repeats the upstream order."]
    return [
        f"The intervention rate is {rate:.1%}, above {high:.0%}: the model goes against the upstream order. "
        "Look at its lists before it takes traffic."
    ]


def attributes_of(space: Workspace, run: Run, item_ids: pa.Array, names: Iterable[str]) -> dict[str, Coded]:
    """Those of the named attributes that the items have, as they stood at the run's end, for each id."""
    items, known, asked = space.table(run, "items"), Selection(0, run.end, run.known_by), columns.text(item_ids)
    names = [name for name in dict.fromkeys(names) if name in items.schema.names]
    parts = (known.read(batch) for batch in known.batches(items, _ITEM_ROWS, ["item_id", *names]) if names)
    if not (found := [part.filter(pc.is_in(part["item_id"], asked.values)) for part in parts]):
        return {}
    rows = pa.concat_tables(found).combine_chunks()
    owners = columns.filled(pc.index_in(rows["item_id"].cast(pa.string()), asked.values), 0)
    order, starts = grouping.sort_within(owners, len(asked.values), columns.micros(rows["ts"]), tables.known_at(rows))
    newest = asked.spread(np.where(np.diff(starts) > 0, np.append(-1, order)[starts[1:]], -1), -1)
    stored = {name: columns.from_arrow(rows[name]) for name in names}
    return {name: Coded(columns.spread(newest, column.codes, -1), column.values) for name, column in stored.items()}
