"""Logs what was served: exposures in the log contract, and the features of a sample of requests."""

import logging
import math
import random
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rankmill import columns, files, grouping, tables
from rankmill.project import Project
from rankmill.serve.deployment import Served
from rankmill.serve.schema import MOST_COLUMNS
from rankmill.serve.values import Converter, kind_of
from rankmill.times import DAY, SECOND, format_day, format_time

log = logging.getLogger(__name__)

_ALWAYS_SAMPLED = 200  # requests after each swap, which is where a fault would begin
_BATCH, _BACKLOG = 64, 2_048  # requests
_FILE_ROWS, _MOST_ROWS_HELD = 500_000, 5_000_000
_GROUP_ROWS = 4_096
_TURN_SECONDS, _PAUSE_SECONDS = 0.001, 0.002
_OWN = {"ts", "available_at", "position", "shown", "randomized", *tables.SERVED, *tables.RESERVED}
_CONTRACT = tables.REQUIRED["exposures"] | tables.OPTIONAL["exposures"]


class Journal:
    """A request only joins a queue. `tend`, on another thread, turns the queue into columns and then files."""

    def __init__(self, project: Project) -> None:
        self._settings, self._converter = project.settings.serving, Converter(project.settings.logs)
        self._root = project.resolve(self._settings.log_to)
        self._queue: deque[tuple[Served, bool]] = deque()
        self._held: dict[tuple[Any, ...], list[pa.Table]] = defaultdict(list)  # by folder, and what else parts files
        self._facts: dict[tuple[Any, ...], dict[str, Any]] = {}
        self._new_kinds: dict[str, pa.DataType] = {}
        self._lock, self._written_at = threading.Lock(), time.monotonic()
        self._pause_at = math.inf
        self.problem: str | None = None
        self.rows_lost = 0

    def add(self, served: Served) -> None:
        deployment = served.deployment
        deployment.requests += 1
        share = self._settings.feature_sample
        sampled = share > 0 and (deployment.requests <= _ALWAYS_SAMPLED or random.random() < share)
        self._queue.append((served, sampled and served.matrix is not None))
        if len(self._queue) > _BACKLOG:  # the other thread is getting no time, or waits for a disk
            self.tend(hurry=True, wait=len(self._queue) > 8 * _BACKLOG)

    def tend(self, *, flush: bool = False, hurry: bool = False, wait: bool = True) -> None:
        if not self._lock.acquire(blocking=wait):
            return
        try:
            self._pause_at = math.inf if flush or hurry else time.perf_counter() + _TURN_SECONDS
            for size in np.diff([*range(0, waiting := len(self._queue), _BATCH), waiting]):
                self._take([self._queue.popleft() for _ in range(size)])
            due = time.monotonic() - self._written_at >= self._settings.log_every / SECOND
            if flush or due or (self._rows_held() >= _FILE_ROWS and not self.problem):
                self._write()
        finally:
            self._lock.release()

    def _give_way(self) -> None:
        """Where requests share the core, none waits for more than a short turn of this work."""
        if time.perf_counter() > self._pause_at:
            time.sleep(_PAUSE_SECONDS)
            self._pause_at = time.perf_counter() + _TURN_SECONDS

    def _rows_held(self) -> int:
        return sum(len(table) for held in self._held.values() for table in held)

    def _take(self, batch: list[tuple[Served, bool]]) -> None:
        together = defaultdict(list)
        for served, sampled in batch:
            together[served.request.time // DAY, served.deployment].append(served)
            if sampled:
                self._sample(served)
                self._give_way()
        for (day, deployment), alike in together.items():
            rows = self._exposures(alike, deployment.lookups.kinds)
            snapshot = deployment.parts.snapshot  # which says what type each column is
            self._held["exposures", day, snapshot and snapshot.version].append(rows)
            self._give_way()

    def _exposures(self, batch: Sequence[Served], known: dict[str, dict[str, pa.DataType]]) -> pa.Table:
        owner = grouping.owners_of(np.array([len(served.request.ids) for served in batch]))
        position, shadow, pinned = np.zeros(len(owner), np.int32), np.zeros(len(owner)), np.ones(len(owner))
        starts, kept = grouping.offsets_of(np.bincount(owner, minlength=len(batch))), []
        for start, served in zip(starts, batch, strict=False):
            places = np.arange(1, len(served.order) + 1)
            position[start + served.order[: served.shown]], pinned[start + served.rows] = places[: served.shown], 0
            if served.shadow_order is not None:
                shadow[start + served.shadow_order] = places
            kept.append(start + served.order)
        rows = np.concatenate(kept)
        rows = rows[(position[rows] > 0) | (pinned[rows] == 0)]  # others were neither seen nor part of the model's list
        owner, position, shadow = owner[rows], position[rows], shadow[rows]

        def per_list(values: list[Any], kind: pa.DataType) -> pa.Array:
            return _coded(pa.array(values, kind)).take(owner)

        self._give_way()
        parts = batch[0].deployment.parts
        common = {"canary_version": parts.canary and parts.canary.version, "shadow_version": parts.shadow}
        common |= {"canary_share": parts.canary and parts.canary.share}  # type: ignore[dict-item]
        found = {
            "position": pa.array(position, mask=position == 0),
            "ts": per_list([served.request.time for served in batch], columns.TIMESTAMP),
            "shown": pa.array(position > 0),
            "randomized": per_list([served.randomized for served in batch], pa.bool_()),
            "pinned": pa.array(pinned[rows]),
            "served_score": pa.array(np.concatenate([served.scores for served in batch])[rows], from_pandas=True),
            "served_fallback": per_list([served.fallback for served in batch], pa.string()),
            "model_version": per_list([served.model and served.model.version for served in batch], pa.float64()),
            "arm": per_list([served.arm for served in batch], pa.string()),
            "shadow_position": pa.array(shadow, mask=shadow == 0),
            **{name: per_list([value] * len(batch), pa.float64()) for name, value in common.items()},
        }
        requests = [served.request for served in batch]
        of_candidates = set().union(*(request.names for request in requests), ["item_id"])
        for name in sorted(of_candidates.union(*(request.context for request in requests)) - _OWN):
            self._give_way()
            kind = _CONTRACT.get(name) or known["exposures"].get(name)
            if kind is None and (name in known["items"] or name in known["users"]):
                continue
            if name in of_candidates:
                values, chosen = [value for request in requests for value in request.values(name)], rows
            else:
                values, chosen = [request.context.get(name) for request in requests], owner
            if kind := kind or self._kind_of_new(name, values):
                found[name] = _coded(self._converter.leniently(values, kind)).take(chosen)
        return pa.table(found)

    def _kind_of_new(self, name: str, values: list[Any]) -> pa.DataType | None:
        """Its first values settle it, so that callers cannot make the files disagree, or ever wider."""
        if name and name not in self._new_kinds and len(self._new_kinds) < MOST_COLUMNS and (kind := kind_of(values)):
            self._new_kinds[name] = kind
        return self._new_kinds.get(name)

    def _sample(self, served: Served) -> None:
        request, snapshot = served.request, served.deployment.parts.snapshot
        assert served.model
        assert served.matrix is not None
        assert snapshot
        card, seen = served.model.ranker.card, np.isin(served.rows, served.order[: served.shown])
        key = "samples", request.time // DAY, served.model.version, snapshot.version
        self._facts[key] = {
            "format": tables.SAMPLE_FORMAT,
            "model_version": served.model.version,
            "inputs": card.inputs,
        }
        self._facts[key] |= {"fingerprints": card.fingerprints, "snapshot_until": snapshot.manifest.until}
        count, matrix = int(seen.sum()), served.matrix[seen]
        found = {name: pa.repeat(request.context[name], count) for name in ("session_id", "request_id")}
        found["item_id"] = pa.array([request.ids[row] for row in served.rows[seen]], pa.string())
        found["ts"] = columns.timestamps(np.full(count, request.time))
        found["features"] = pa.ListArray.from_arrays(
            np.arange(count + 1, dtype=np.int32) * len(card.inputs), matrix.ravel()
        )
        self._held[key].append(pa.table(found))

    def _write(self) -> None:
        self._written_at = time.monotonic()
        try:
            for key in list(self._held):
                rows, facts = pa.concat_tables(self._held[key], promote_options="default"), self._facts.get(key)
                name = f"{format_time(time.time_ns() // 1000)[:19].replace(':', '')}-{uuid.uuid4().hex[:12]}.parquet"
                url = f"{self._root}/{key[0]}/{format_day(key[1])}/{name}"
                if len(rows):
                    files.write_parquet(
                        url,
                        _named(rows, facts["inputs"]) if facts else rows,
                        facts=facts,
                        group_rows=_GROUP_ROWS,
                        after_group=self._give_way,
                    )
                del self._held[key]
                self._facts.pop(key, None)
            self.problem = None
        except OSError as error:
            self.problem = f"{self._root} cannot be written: {error}"
            log.warning("%s", self.problem)
            if (held := self._rows_held()) > _MOST_ROWS_HELD:
                log.error("dropping %s rows that could not be logged", f"{held:,}")
                self.rows_lost += held
                self._held.clear()
                self._facts.clear()


def _coded(array: pa.Array) -> pa.Array:
    return array.dictionary_encode() if array.type == pa.string() else array


def _named(samples: pa.Table, inputs: dict[str, list[str] | None]) -> pa.Table:
    """The model's matrix as a column for each feature, with its categories as text."""
    matrix = columns.whole(samples["features"]).flatten().to_numpy().reshape(len(samples), -1)
    for (name, words), values in zip(inputs.items(), matrix.T, strict=True):
        column = pa.array(values, from_pandas=True)
        column = column if words is None else pa.array(words, pa.string()).take(column.cast(pa.int32()))
        samples = samples.append_column(f"feature.{name}", column)
    return samples.drop_columns("features")
