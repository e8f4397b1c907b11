"""Follows the champion, the snapshot and the rules file. What is new is tried in full before it serves."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from rankmill import files, snapshots
from rankmill.config.rules import Rules, parse_rules
from rankmill.errors import ConfigError, RankmillError, StoreError
from rankmill.models.ranker import Ranker
from rankmill.project import Project
from rankmill.ranking.rules import RuleBook
from rankmill.registry import Registry
from rankmill.serve.deployment import Deployment, Parts
from rankmill.serve.frames import Candidates
from rankmill.serve.request import Request
from rankmill.serve.snapshot import Snapshot
from rankmill.serve.values import Converter
from rankmill.times import HOUR, MINUTE, format_time

log = logging.getLogger(__name__)

_RETRY_SECONDS, _IDLE_SECONDS = 30, 60
_SETTLING_SECONDS = 0.2  # an editor may empty a file before it writes it, and an empty rules file is a valid one


class Loader:
    def __init__(self, project: Project) -> None:
        self._project, self._converter = project, Converter(project.settings.logs)
        self.deployment = Deployment(project.settings, Parts(None, RuleBook(Rules()), None), {})
        self.problems: dict[str, str] = {}  # by part: why the newest one is not served
        self.swaps = 0
        self.latest_request = 0, -math.inf  # its own time, which says which cutoffs are due, and when it came
        self._rankers: dict[int, Ranker] = {}
        self._wanted: dict[str, Any] = {"rules": None, "snapshots": [], "models": (None, None), "shadow": None}
        self._rules_served: bytes | None = None
        self._unreachable: dict[str, str] = {}
        self._refused: dict[str, str] = {}
        self._retry_at = 0.0

    @cached_property
    def _registry(self) -> Registry:
        return Registry(self._project)

    def refresh(self, *, retry: bool = False) -> None:
        """One caller at a time. At the start, unusable rules are an error, since there are no earlier ones to keep."""
        shadow, earlier, self._unreachable = self._project.settings.serving.shadow, dict(self._wanted), {}
        self._look("rules", self._read_rules)
        self._look("snapshots", lambda: snapshots.versions(self._project))
        self._look("models", lambda: self._registry.serving())
        self._look("shadow", lambda: self._registry.named(shadow) if shadow else None)
        if self._rules_served is None and "rules" in self._unreachable:
            raise ConfigError(self._unreachable["rules"])
        if self._wanted != earlier or (self._refused and (retry or time.monotonic() > self._retry_at)):
            self._swap()
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        self.deployment.prepare(self._times(self.deployment))
        problems = self._refused | self._unreachable
        for part, problem in problems.items():
            if self.problems.get(part) != problem:
                log.warning("%s: %s", part, problem)
        self.problems = problems

    def _look(self, part: str, read: Callable[[], Any]) -> None:
        with _noting(self._unreachable, part):
            self._wanted[part] = read()

    def _read_rules(self) -> bytes:
        serving = self._project.settings.serving

        def read() -> bytes:
            filesystem, path = files.locate(self._project.resolve(serving.rules))
            try:
                with filesystem.open_input_stream(path, compression=None) as stream:
                    return stream.read()
            except FileNotFoundError:
                if self._rules_served or "rules" in serving.model_fields_set:
                    raise ConfigError(f"{path} does not exist; for no rules, leave it empty") from None
                return b""

        content = read()
        while content != self._wanted["rules"] and self._rules_served is not None:
            time.sleep(_SETTLING_SECONDS)
            if content == (content := read()):
                break
        return content

    def _swap(self) -> None:
        """Takes as many of the new parts as work together."""
        serving, self._refused = self.deployment.parts, {}
        champion, canary = self._wanted["models"]
        options: tuple[list[tuple[int, Any]], ...] = self._snapshots(), self._champions(champion), self._rule_books()
        failure = ""
        for (_, snapshot), (_, number), (_, rules) in sorted(
            itertools.product(*options), key=lambda choice: sum(cost for cost, _ in choice)
        ):
            try:
                deployment = self._tried(Parts(snapshot, rules, number))
                break
            except Exception as error:
                failure = failure or _told(error)
                if self._rules_served is None and isinstance(error, _RulesError):
                    raise
        else:
            self._refused["models"] = failure
            return
        chosen = {"snapshots": snapshot, "models": number, "rules": rules}
        for (part, value), own in zip(chosen.items(), options, strict=True):
            if value != own[0][1]:
                self._refused.setdefault(part, failure)
        shadow = self._wanted["shadow"]
        for part, extra, version in (("canary", canary, canary and canary.version), ("shadow", shadow, shadow)):
            if version and number == champion:
                with _noting(self._refused, part):
                    self._load(version)
                    deployment = self._tried(replace(deployment.parts, **{part: extra}))

        if deployment.parts != serving:
            self.deployment, self.swaps = deployment, self.swaps + 1
            log.info("serving version %s from snapshot %s", number, snapshot and snapshot.version)
        if "rules" not in self._refused:
            self._rules_served = self._wanted["rules"]
        self._rankers = {version: self._rankers[version] for version in {*deployment.models, number} if version}

    # Each gives its options, best first, with a cost by which the newest parts are tried together first.

    def _snapshots(self) -> list[tuple[int, Snapshot | None]]:
        serving, found = self.deployment.parts.snapshot, []
        for version in reversed(self._wanted["snapshots"][-1 if serving else 0 :]):
            with _noting(self._refused, "snapshots"):
                found.append(serving if serving and serving.version == version else Snapshot(self._project, version))
        return [*enumerate(found), *([] if serving in found else [(1 if serving else 10, serving)])]

    def _champions(self, wanted: int | None) -> list[tuple[int, int | None]]:
        serving = self.deployment.parts.champion
        if wanted is None and serving:
            self._refused["models"] = f"no version has the champion alias, so version {serving} stays"
        elif wanted and wanted != serving:
            with _noting(self._refused, "models"):
                self._load(wanted)
                return [(0, wanted), (2 if serving else 10, serving)]
        return [(0, serving)]

    def _rule_books(self) -> list[tuple[int, RuleBook]]:
        serving, content = self.deployment.parts.rules, self._wanted["rules"]
        if self._rules_served is None:
            return [(0, RuleBook(parse_rules(content, self._project.settings.serving.rules)))]
        if content != self._rules_served:
            with _noting(self._refused, "rules"):
                return [(0, RuleBook(parse_rules(content, self._project.settings.serving.rules))), (1, serving)]
        return [(0, serving)]

    def _load(self, number: int) -> None:
        if number not in self._rankers:
            self._rankers[number] = self._registry.load(self._registry.get(number), Ranker.load)

    def _tried(self, parts: Parts) -> Deployment:
        """Runs requests through it, which also loads every kernel before a user waits for one."""
        deployment = Deployment(self._project.settings, parts, self._rankers)
        now = parts.snapshot.manifest.newest_list if parts.snapshot else 0
        for times in ([], self._times(deployment)):  # from the segments, and then from tables
            deployment.prepare(times)
            probe = self._probe(times[0] if times else now)
            try:
                deployment.check_rules(probe)
            except ConfigError as error:
                raise _RulesError(str(error)) from None
            for model in deployment.models.values():
                model.score(model.matrix(Candidates(probe, deployment.lookups), probe.upstream))
            if failure := deployment.serve(probe).failure:
                raise StoreError(f"a trial request failed: {_told(failure)}")
        return deployment

    def _probe(self, now: int) -> Request:
        earlier = {"item_id": "a", "ts": format_time(max(now - MINUTE, 0))}
        request = {"session_id": "probe", "user_id": "probe", "query": "probe", "ts": format_time(now)}
        records = {"events": [earlier | {"event_type": "click"}], "exposures": [earlier | {"position": 1}]}
        candidates = [{"item_id": item, "upstream_score": 1.0} for item in "abc"]
        return Request(request | records | {"candidates": candidates}, self._converter)

    def _times(self, deployment: Deployment) -> list[int]:
        snapshot, (now, came) = deployment.parts.snapshot, self.latest_request
        now = now if time.perf_counter() - came < _IDLE_SECONDS else time.time_ns() // 1000
        if snapshot and snapshot.unfit_for(now):  # old logs, whose requests will be of their own time
            return [snapshot.manifest.until, snapshot.manifest.until + HOUR]
        return [now, now + 2 * MINUTE]


class _RulesError(ConfigError):
    """The rules do not suit the snapshot."""


@contextmanager
def _noting(problems: dict[str, str], part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever is wrong with a new part, the last good one goes on serving
        problems.setdefault(part, _told(error))


def _told(error: Exception) -> str:
    return str(error) if isinstance(error, RankmillError | OSError) else f"{type(error).__name__}: {error}"
