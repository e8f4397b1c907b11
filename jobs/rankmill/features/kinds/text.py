"""Features of words."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from rankmill import columns
from rankmill.columns import Coded, Column
from rankmill.features.engine.feature import Feature, feature
from rankmill.features.engine.frame import Frame
from rankmill.features.engine.keys import distinct_elements
from rankmill.features.engine.lookup import Measure, clock
from rankmill.features.engine.sources import Source
from rankmill.features.kinds.attributes import item
from rankmill.features.kinds.windows import Total
from rankmill.times import NEVER

# Scripts that are written without spaces: Chinese, Japanese kana, Thai.
_UNSPACED = "\u3400-\u9fff\U00020000-\U0002ffff\u3040-\u30ff\u0e00-\u0e7f"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # vowel signs, which `\w` would split at
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_MARKS}])+)")


@lru_cache(maxsize=1 << 18)
def split_words(text: str, pairs: bool) -> tuple[str, ...]:
    """Lower-cased words. Unspaced text gives each character, and with `pairs` each two neighbours too."""
    words: list[str] = []
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        words += [word] if word else unspaced
        if pairs and unspaced:
            words += [unspaced[at : at + 2] for at in range(len(unspaced) - 1)]
    return tuple(words)


class Words(Feature):
    """The words of one or more texts together; null if all of them are."""

    texts: tuple[Feature, ...]
    pairs: bool = True

    def compute(self, frame: Frame) -> Column:
        parts = [_as_sentence(frame[text]) for text in self.texts]
        sentences = parts[0]
        if len(parts) > 1:
            taken = [columns.to_arrow(part).cast(pa.string()).fill_null("") for part in parts]
            sentences = columns.text(pc.binary_join_element_wise(*taken, " "))
            absent = np.all([part.codes < 0 for part in parts], axis=0)
            sentences = Coded(np.where(absent, -1, sentences.codes), sentences.values)
        codes, distinct = columns.used_only(sentences)
        return Coded(
            codes, pa.array([split_words(text, self.pairs) for text in distinct.to_pylist()], pa.list_(pa.string()))
        )

    def describe(self) -> str:
        return f"words({', '.join(text.describe() for text in self.texts)})"


class Length(Feature):
    lists: Feature

    def compute(self, frame: Frame) -> Column:
        lists = frame[self.lists]
        if not isinstance(lists, Coded) or not columns.is_list(lists):
            raise TypeError("it needs lists, and is given single values")
        return columns.numbers(Coded(lists.codes, pc.list_value_length(lists.values)))


class Bm25(Feature):
    """Σ over the query's distinct words of idf × tf × (k1 + 1) / (tf + k1), where

    tf = Σ over fields of weight × occurrences / (1 − b + b × length / mean length)
    idf = ln(1 + (items − items with the word + ½) / (items with the word + ½))
    """

    query: Words
    fields: tuple[Words, ...]
    weights: tuple[float, ...]
    total_lengths: tuple[Total, ...]
    items: Total
    items_with_word: Total
    k1: float
    b: float

    def compute(self, frame: Frame) -> Column:
        queries = frame[self.query]
        assert isinstance(queries, Coded)
        starts, sizes, words = distinct_elements(queries)
        offsets, _, having = columns.ragged(frame[self.items_with_word])
        items, frequencies = frame.numbers(self.items), np.zeros(len(having))
        for field, weight, total_length in zip(self.fields, self.weights, self.total_lengths, strict=True):
            field_starts, lengths, elements = columns.ragged(frame[field])
            as_asked = columns.filled(pc.index_in(elements, words.values), -1).astype(np.int64)
            total = frame.numbers(total_length)
            relative = np.divide(lengths * items, total, out=np.ones(len(frame)), where=total > 0)
            worth = weight / np.maximum(1 - self.b + self.b * relative, 1e-9)
            asked = starts, sizes, words.codes.astype(np.int64)
            _add_occurrences(asked, (field_starts, lengths, as_asked), worth, offsets, frequencies)
        rows, having = np.repeat(np.arange(len(frame)), sizes), having.to_numpy()
        idf = np.log1p((items[rows] - having + 0.5) / (having + 0.5))
        scores = np.bincount(rows, idf * frequencies * (self.k1 + 1) / (frequencies + self.k1), len(frame))
        return np.where(queries.codes < 0, np.nan, scores)

    def describe(self) -> str:
        fields = (f"{field.texts[0].describe()} × {w:g}" for field, w in zip(self.fields, self.weights, strict=True))
        return f"bm25({self.query.texts[0].describe()} in {', '.join(fields)})"


class HasAny(Feature):
    lists: Feature

    def compute(self, frame: Frame) -> Column:
        return (columns.ragged(frame[self.lists]).sizes > 0).astype(np.float64)


@njit(cache=True)
def _add_occurrences(
    query: tuple[np.ndarray, np.ndarray, np.ndarray],
    field: tuple[np.ndarray, np.ndarray, np.ndarray],
    worth: np.ndarray,
    offsets: np.ndarray,
    frequencies: np.ndarray,
) -> None:
    (query_starts, query_sizes, query_words), (starts, sizes, words) = query, field
    for row in range(len(worth)):
        for term in range(query_sizes[row]):
            word, found = query_words[query_starts[row] + term], 0
            for at in range(starts[row], starts[row] + sizes[row]):
                found += words[at] == word
            frequencies[offsets[row] + term] += found * worth[row]


def _as_sentence(column: Column) -> Coded:
    if isinstance(column, Coded) and columns.is_list(column):
        column = Coded(column.codes, pc.binary_join(column.values.cast(pa.list_(pa.string())), " "))
    return columns.text(column)


def words(text: Feature | str) -> Feature:
    """The text's words, to use as a list-valued key or in a cosine."""
    return Words((feature(text),))


def length(lists: Feature | str) -> Feature:
    """The number of elements in a list-valued feature."""
    return Length(feature(lists))


def query_length(query: Feature | str = "query") -> Feature:
    """The number of words, with each Chinese character as one."""
    return Length(Words((feature(query),), pairs=False))


def bm25(
    fields: str | Mapping[str, float],
    *,
    query: Feature | str = "query",
    k1: float = 1.2,
    b: float = 0.75,
    refresh: str = "1h",
    delay: str = "15m",
) -> Feature:
    """BM25F of the query against item attributes, given as `{"title": 3, "tags": 1}`.

    Word frequencies and mean lengths are those of the catalogue as it stood at the cutoff.
    """
    weights = {fields: 1.0} if isinstance(fields, str) else dict(sorted(fields.items()))
    if not weights or min(weights.values()) <= 0 or k1 <= 0 or not 0 <= b <= 1:
        raise ValueError("bm25 needs at least one field, positive weights and k1, and b from 0 to 1")
    texts = tuple(item(name) for name in weights)
    asked, everything = Words((feature(query),)), Words(texts)

    def catalogue(value: Feature | None) -> Total:
        return Total(Measure(Source("catalogue"), value), (), NEVER, clock(refresh, delay))

    with_word = replace(catalogue(None), by=(everything,), ask=(asked,), combine="each")
    each = tuple(Words((text,)) for text in texts)
    lengths = tuple(catalogue(Length(field)) for field in each)
    items = catalogue(HasAny(everything))
    return Bm25(asked, each, tuple(map(float, weights.values())), lengths, items, with_word, float(k1), float(b))
