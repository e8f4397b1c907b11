"""Reranks requests in this process."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from rankmill.errors import RequestError
from rankmill.project import Project
from rankmill.serve.deployment import Served
from rankmill.serve.journal import Journal
from rankmill.serve.loader import Loader
from rankmill.serve.metrics import Metrics
from rankmill.serve.request import Request
from rankmill.serve.schema import Item, RerankReply
from rankmill.serve.values import Converter
from rankmill.times import SECOND

log = logging.getLogger(__name__)

_TENDING_SECONDS = 0.1


class Reranker:
    """Serves a project's champion, and follows it, the snapshot and the rules as they change. Threads may share one.

    `overrides` are settings as `--set` takes them. With `log=False` nothing is logged.
    """

    def __init__(self, project_dir: str | Path = ".", overrides: Sequence[str] = (), *, log: bool = True) -> None:
        project = Project.load(project_dir, overrides)
        self._settings, self._converter = project.settings.serving, Converter(project.settings.logs)
        self._loader, self._journal = Loader(project), Journal(project) if log else None
        self._refresh = partial(_refresh, self._loader, threading.Lock())
        self._refresh()
        self._health = partial(_health, self._loader, self._journal)
        self.metrics = Metrics(self._settings, self._health)
        self._stop, self._failure_told = threading.Event(), 0.0
        # The threads do not refer to this object, so dropping it stops them and writes the log, as leaving Python does.
        self._finalizer = weakref.finalize(self, _finish, self._stop, self._journal)
        self._start()

    def _start(self) -> None:
        chores: list[tuple[Callable[[], None], float]] = [(self._refresh, self._settings.poll / SECOND)]
        chores += [(self._journal.tend, _TENDING_SECONDS)] if self._journal else []
        for chore, pause in chores:
            self._thread = threading.Thread(
                target=_repeat, args=(chore, pause, self._stop), name="rankmill", daemon=True
            )
            self._thread.start()

    def rerank(self, request: Mapping[str, Any] | str | bytes) -> RerankReply:
        """Raises `RequestError` for a malformed request. On any other fault it answers in upstream order."""
        began, deployment = time.perf_counter(), self._loader.deployment
        if self._stop.is_set():
            raise RuntimeError("this Reranker is closed")
        if not self._thread.is_alive():  # the process has forked
            self._start()
        try:
            served = deployment.serve(Request(request, self._converter))
        except RequestError as error:
            self.metrics.refused.labels(error.status).inc()
            raise
        if served.failure and time.monotonic() > self._failure_told:
            self._failure_told = time.monotonic() + 60
            log.error("%s", served.fallback or "the shadow model failed", exc_info=served.failure)
        if not served.fallback:
            self._loader.latest_request = served.request.time, began
        if self._journal and served.request.log:
            self._journal.add(served)
        reply = _reply(served)
        self.metrics.count(served, reply["missing_columns"], time.perf_counter() - began)
        return reply

    def refresh(self) -> None:
        """Looks for a new champion, snapshot and rules now, instead of within `serving.poll`."""
        self._refresh(retry=True)

    def health(self) -> dict[str, Any]:
        return self._health()

    def flush(self) -> None:
        """Writes the log now, instead of within `serving.log_every`."""
        if self._journal:
            self._journal.tend(flush=True)

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _reply(served: Served) -> RerankReply:
    request, model, snapshot = served.request, served.model, served.deployment.parts.snapshot
    ids, scores = request.ids, served.scores.tolist()
    items: list[Item] = [
        {"item_id": ids[row], "score": score if (score := scores[row]) == score else None}
        for row in served.order.tolist()
    ]
    for place in (served.fixed >= 0).nonzero()[0].tolist():
        items[place]["pinned"] = True
    read = model.logged if model and request.offered else ()
    return {
        "items": items,
        "model_version": model.version if model else None,
        "request_id": request.context["request_id"],
        "snapshot": snapshot.version if snapshot else None,
        "arm": served.arm,
        "randomized": served.randomized,
        "fallback": served.fallback,
        "cut": len(served.cut),
        "loosened_rules": served.loosened,
        "missing_columns": [name for name in read if name not in request.names and name not in request.context],
    }


def _health(loader: Loader, journal: Journal | None) -> dict[str, Any]:
    parts, now = loader.deployment.parts, time.time_ns() // 1000
    problems = loader.problems | ({"log": journal.problem} if journal and journal.problem else {})
    if (
        unfit := parts.snapshot.unfit_for(now)
        if parts.snapshot
        else "none has been published; `rankmill daily` does it"
    ):
        problems.setdefault("snapshots", unfit)
    if parts.champion is None:
        problems.setdefault("models", "there is no champion; `rankmill daily` trains the first")
    return {
        "status": "degraded" if problems else "ok",
        "model_version": parts.champion,
        "canary_version": parts.canary and parts.canary.version,
        "canary_share": parts.canary and parts.canary.share,
        "shadow_version": parts.shadow,
        "snapshot": parts.snapshot and parts.snapshot.version,
        "snapshot_age_seconds": parts.snapshot and (now - parts.snapshot.manifest.newest_list) // SECOND,
        "rules": sum(1 for _ in parts.rules.rules.named()),
        "swaps": loader.swaps,
        "log_rows_lost": journal.rows_lost if journal else 0,
        "problems": problems,
    }


def _refresh(loader: Loader, lock: threading.Lock, *, retry: bool = False) -> None:
    with lock:
        loader.refresh(retry=retry)


def _repeat(chore: Callable[[], None], pause: float, stop: threading.Event) -> None:
    while not stop.wait(pause):
        try:
            chore()
        except Exception:
            log.exception("a background task of the reranker failed, and will be tried again")


def _finish(stop: threading.Event, journal: Journal | None) -> None:
    stop.set()
    if journal:
        journal.tend(flush=True)
