"""Finds the columns that a ranker could not have known: outcomes, what follows from one, and the display order."""

import numpy as np
import pyarrow as pa

from rankmill import columns, grouping, tables
from rankmill.drafting import names
from rankmill.features import logged
from rankmill.times import SECOND

_FEWEST = 5  # rows on each side, below which the data says nothing
_SURE = 0.97  # an AUC that no honest feature reaches, since users do not even look at every row
_BY_CHANCE = 1e-5


def as_numbers(column: pa.ChunkedArray) -> np.ndarray:
    """Text as its codes and lists as their lengths; NaN for null."""
    coded = columns.from_arrow(column)
    if columns.is_list(coded):
        return columns.ragged(coded).sizes.astype(np.float64)
    if columns.is_text(coded):
        codes = columns.text(coded).codes
        return np.where(codes < 0, np.nan, codes)
    return columns.numbers(coded)


def dense(values: np.ndarray) -> np.ndarray:
    """Each value's place among the distinct values, with null last."""
    return np.unique(values, return_inverse=True)[1]


def auc(places: np.ndarray, hit: np.ndarray) -> float:
    """The chance that a hit has a higher value than a miss, ties counting half."""
    hits, misses = np.bincount(places, hit), np.bincount(places, ~hit)
    pairs = hits.sum() * misses.sum()
    return float(hits @ (np.cumsum(misses) - misses / 2) / pairs) if pairs else 0.5


def is_function_of(values: np.ndarray, keys: np.ndarray) -> bool:
    """Whether rows with one key nearly always have one value. Both are dense."""
    example = np.zeros(keys.max(initial=0) + 1, values.dtype)
    example[keys] = values
    repeats = len(keys) - np.count_nonzero(np.bincount(keys))
    return bool(repeats > 0 and np.count_nonzero(example[keys] != values) <= 0.01 * repeats)


class Evidence:
    """Judges columns by a sample of labelled lists."""

    def __init__(self, exposures: pa.Table) -> None:
        self.rows = exposures.filter(tables.flag(exposures, "shown", True))
        self.label = columns.filled(self.rows["label"], 0)
        self.position = columns.filled(self.rows["position"], 1)
        self.lists, self.sessions, self.items = (self.codes(name) for name in ("list_id", "session_id", "item_id"))

    def codes(self, name: str) -> np.ndarray:
        return dense(as_numbers(self.rows[name]))

    def against_logged(self, name: str) -> str | None:
        """Why a column of the exposures must not be a feature, if so."""
        try:
            logged(name)
        except ValueError:
            return "it is an outcome or the display order"
        if name in tables.SERVED:
            return "it says how the list was ranked, which a request does not know"
        if names.names_an_outcome(name.removeprefix("logged_")):
            return "its name is that of an outcome"
        places = self.codes(name)
        if self._gives_away_outcome(places, self.rows[name].type == columns.TEXT):
            return "it gives the outcome away, so it was written after the list was shown"
        if is_function_of(places, self.position) and not is_function_of(places, self.lists):
            return "it follows from the position"
        if self._is_a_rank(name):
            return "it is a rank in the list, which gives the display order away"
        return None

    def against_attribute(self, key: str, name: str, entities: pa.Table) -> str | None:
        """An attribute with no date of its own may have been totalled after the very lists that would see it."""
        if (columns.micros(entities["ts"]) != tables.CONSTANT_TS).any():
            return None
        if names.names_a_total(name):
            return "its name is that of an outcome, and no ts says when it was known"
        if entities[name].type not in (pa.float64(), columns.TIMESTAMP):
            return None
        values = self.joined(key, name, entities)
        if entities[name].type == columns.TIMESTAMP:
            is_later = np.mean(values * SECOND > columns.micros(self.rows["ts"])) > 0.05
            past = {"last", "latest", "updated", "modified", "changed", "dated"} & set(names.words(name))
            return "it tells of what happened after the lists were shown" if is_later and past else None
        owners, known = self.codes(key)[~np.isnan(values)], ~np.isnan(values)
        _, first, owners, shown = np.unique(owners, return_index=True, return_inverse=True, return_counts=True)
        for grade in np.unique(self.label[self.label > 0]):
            hits = np.bincount(owners, self.label[known] >= grade)
            for total in (hits, hits / shown):
                if np.count_nonzero(hits) >= 20 and _correlation(values[known][first], total) > 0.98:
                    return "it counts these logs' own outcomes, and no ts says when it was known"
        return None

    def joined(self, key: str, name: str, entities: pa.Table) -> np.ndarray:
        """Each row's attribute, at whatever time: good enough to choose features by, never to train on."""
        both = columns.text(columns.concat([columns.from_arrow(rows[key]) for rows in (entities, self.rows)]))
        values = np.full(len(both.values) + 1, np.nan)
        values[both.codes[: len(entities)]] = as_numbers(entities[name])
        return values[both.codes[len(entities) :]]

    def follows_the_order(self, name: str) -> bool:
        """Whether the lists were sorted by this number, as by the old ranker's score."""
        usual = (self.lists[1:] == self.lists[:-1]) & ~tables.flag(self.rows, "randomized", False)[1:]
        steps = np.diff(as_numbers(self.rows[name]))[usual]
        return int(np.sum(steps < 0)) > max(20 * int(np.sum(steps > 0)), len(steps) / 2, 20)

    def _is_a_rank(self, name: str) -> bool:
        steps = np.diff(as_numbers(self.rows[name]))[self.lists[1:] == self.lists[:-1]]
        return bool(
            self.rows[name].type == pa.float64()
            and np.count_nonzero(abs(steps) == 1) > 0.85 * len(steps) > 20
            and (abs(np.nanmean(np.sign(steps))) > 0.8)
        )

    def _gives_away_outcome(self, places: np.ndarray, is_text: bool) -> bool:
        grades = np.unique(self.label[self.label > 0])
        # A sample can lack some sessions' events, so rows are also judged within the lists that have one.
        answered = (np.bincount(self.lists, self.label) > 0)[self.lists]
        per_list = is_function_of(places, self.lists)
        for rows in (slice(None), answered)[: 1 if per_list else 2]:
            if not per_list and any(_gives_away(places[rows], self.label[rows] >= g, is_text) for g in grades):
                return True
        for groups in (self.lists, self.sessions) if per_list else ():
            first = grouping.dense_ids(groups.astype(np.int32))[1]
            for grade in grades:
                if _gives_away(places[first], (np.bincount(groups, self.label >= grade) > 0)[groups[first]], is_text):
                    return True
        return False


def _gives_away(places: np.ndarray, hit: np.ndarray, is_text: bool) -> bool:
    if min(hit.sum(), (~hit).sum()) < _FEWEST:
        return False
    rows, hits = np.bincount(places), np.bincount(places, hit)

    def only_hits(count: float, found: float) -> bool:
        return (
            found >= max(0.95 * count, _FEWEST)
            and hit.mean() ** found < _BY_CHANCE
            and hit.mean() < found / count - 0.04
        )

    # Revenue and dwell have one value, null or 0, wherever nothing happened.
    blank = np.argmax(rows - hits)
    if only_hits(len(hit) - rows[blank], hit.sum() - hits[blank]):
        return True
    if is_text:
        return len(rows) <= 20 and any(only_hits(count, found) for count, found in zip(rows, hits, strict=True))
    return hit.sum() >= 20 and abs(auc(places, hit) - 0.5) > _SURE - 0.5


def _correlation(left: np.ndarray, right: np.ndarray) -> float:
    return float(np.corrcoef(left, right)[0, 1]) if np.ptp(left) and np.ptp(right) else 0
