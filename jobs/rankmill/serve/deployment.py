"""A snapshot, its models and the rules, checked against each other. It never changes, and is swapped whole."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from rankmill import tables
from rankmill.config.rules import Rule
from rankmill.config.settings import Settings
from rankmill.errors import ConfigError, RequestError
from rankmill.features.kinds.similarity import profiles
from rankmill.models.ranker import Ranker
from rankmill.ranking.canary import is_in_canary
from rankmill.ranking.diversity import diversify
from rankmill.ranking.rules import InForce, RuleBook
from rankmill.registry import Canary
from rankmill.serve.frames import Candidates
from rankmill.serve.lookups import Lookups
from rankmill.serve.model import Model
from rankmill.serve.request import Request
from rankmill.serve.snapshot import Snapshot

_ALWAYS_KNOWN = {*tables.REQUIRED["exposures"], *tables.OPTIONAL["exposures"], "query_type"}


@dataclass(frozen=True)
class Parts:
    snapshot: Snapshot | None
    rules: RuleBook
    champion: int | None
    canary: Canary | None = None
    shadow: int | None = None


@dataclass
class Served:
    """What became of a request. Its arrays have an entry per candidate, or hold their rows."""

    request: Request
    deployment: "Deployment"
    shown: int
    scores: np.ndarray
    order: np.ndarray = field(init=False)
    fixed: np.ndarray = field(init=False)  # for each place, the row that a rule put there, or -1
    rows: np.ndarray = field(init=False)  # the model's list, in the order of `matrix`
    cut: np.ndarray = field(init=False)
    arm: str = "champion"
    model: Model | None = None
    matrix: np.ndarray | None = None
    fallback: str | None = None
    randomized: bool = False
    loosened: list[str] = field(default_factory=list)
    shadow_order: np.ndarray | None = None
    failure: Exception | None = None


class Deployment:
    def __init__(self, settings: Settings, parts: Parts, rankers: Mapping[int, Ranker]) -> None:
        self._settings, self.parts, snapshot = settings, parts, parts.snapshot
        numbers = [n for n in (parts.champion, parts.canary and parts.canary.version, parts.shadow) if n and snapshot]
        named = {name for _, rule in parts.rules.rules.named() for name in rule.attributes}
        features = (feature for number in numbers for feature in rankers[number].card.features.values())
        self.lookups = Lookups(snapshot, features, named | set(settings.diversity.by))
        self.models = {number: Model(number, rankers[number], self.lookups) for number in numbers}
        self.requests = 0

    def prepare(self, times: Iterable[int]) -> None:
        """Tabulates the answers that requests at these times will need."""
        snapshot = self.parts.snapshot
        fit = [time for time in times if snapshot and not snapshot.unfit_for(time)]
        for shelf in set(self.lookups.shelves.values()):
            shelf.prepare(fit)

    def check_rules(self, probe: Request) -> None:
        """Refuses a rule that names what nothing has, or that does not suit its attribute's type."""
        rules, candidates = self.parts.rules.rules, Candidates(probe, self.lookups)
        carried = {*_ALWAYS_KNOWN, *rules.from_request, *self.lookups.kinds["exposures"]}
        needs: list[tuple[str, Rule | None]] = [("diversity.by", None)]
        needs += [(f"{self._settings.serving.rules}: {name}", rule) for name, rule in rules.named()]
        for place, rule in needs:
            attributes = rule.attributes if rule else set(self._settings.diversity.by)
            unknown = sorted((attributes - self.lookups.items.keys() | set(rule.when if rule else ())) - carried)
            if self.parts.snapshot and unknown:
                raise ConfigError(
                    f"{place}: no list has a column {unknown[0]}, and the items have {', '.join(self.lookups.items)}. "
                    f'If requests carry it, start {self._settings.serving.rules} with from_request = ["{unknown[0]}"]'
                )
            if rule and rule.attributes:
                alone = InForce([(place, rule)])
                try:
                    rows, fixed = alone.place(probe.ids, probe.upstream, candidates.attribute)
                    alone.decayed(np.zeros(len(probe.ids)), candidates.attribute, probe.time)
                    alone.arrange(rows, fixed, candidates.attribute, len(fixed))
                except TypeError as error:
                    raise ConfigError(f"{place}: {error}") from None

    def serve(self, request: Request) -> Served:
        rules = self.parts.rules.in_force(request.context, request.time)
        request.bring_in(rules.brought_in())
        candidates = Candidates(request, self.lookups)
        try:
            return self._serve(request, rules, candidates)
        except TypeError as error:  # rules were checked on the logs' types, so this is a column of the request's own
            raise RequestError(f"a rule cannot be applied to the request's columns: {error}") from error
        finally:
            candidates.close()

    def _serve(self, request: Request, rules: InForce, candidates: Candidates) -> Served:
        serving, parts = self._settings.serving, self.parts
        free, fixed = rules.place(request.ids, request.upstream, candidates.attribute)
        shown = min(request.shown or serving.shown or len(fixed), len(fixed))
        served = Served(request, self, shown, np.full(len(request.ids), np.nan))
        served.rows = upstream = free[: serving.max_candidates]
        served.cut, served.fixed = free[serving.max_candidates :], fixed

        def final(scores: np.ndarray | None) -> tuple[np.ndarray, list[str]]:
            preferred = upstream if scores is None else self._preferred(request, rules, candidates, upstream, scores)
            preferred = np.concatenate((preferred, served.cut)) if len(served.cut) else preferred
            return rules.arrange(preferred, fixed, candidates.attribute, shown)

        number = parts.champion
        if parts.canary and is_in_canary(request.user, parts.canary.version, parts.canary.share):
            number, served.arm = parts.canary.version, "canary"
        if parts.snapshot is None or number is None:
            served.fallback = f"no {'champion' if number is None else 'snapshot'}: none has been loaded"
        else:
            served.fallback = parts.snapshot.unfit_for(request.time)
        if number and not served.fallback:
            try:
                model = self.models[number]
                matrix = model.matrix(candidates, served.rows)
                served.scores[served.rows] = model.score(matrix)
                served.order, served.loosened = final(served.scores)
                served.model, served.matrix = model, matrix
            except RequestError:
                raise
            except Exception as error:
                served.fallback, served.failure = f"scoring failed: {type(error).__name__}: {error}"[:300], error
                served.scores[:] = np.nan
        if served.fallback:
            served.order, served.loosened = final(None)
        elif parts.shadow:
            try:
                shadow, scores = self.models[parts.shadow], served.scores.copy()
                same = (
                    shadow.plan.features == model.plan.features
                    and shadow.ranker.card.inputs == model.ranker.card.inputs
                )
                scores[served.rows] = shadow.score(matrix if same else shadow.matrix(candidates, served.rows))
                served.shadow_order = final(scores)[0]
            except Exception as error:  # a shadow must change nothing
                served.failure = error
        if serving.shuffle and random.random() < serving.shuffle:
            places = np.flatnonzero(np.isin(served.order[:shown], served.rows))
            served.order[places], served.randomized = random.sample(served.order[places].tolist(), len(places)), True
        return served

    def _preferred(
        self, request: Request, rules: InForce, candidates: Candidates, upstream: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """By score after decay, with ties in upstream order, and then diversified."""
        settings = self._settings.diversity
        scores = rules.decayed(scores, candidates.attribute, request.time)
        order = upstream[(-scores[upstream]).argsort(kind="stable")]
        relevance = settings.relevance_by_type.get(request.context.get("query_type", ""), settings.relevance)
        if not settings.by or relevance == 1:
            return order
        alike = candidates.remember("profiles", lambda: profiles([candidates.attribute(name) for name in settings.by]))
        how = {"method": settings.method, "relevance": relevance, "depth": settings.depth}
        return diversify(order, scores, alike, offsets=np.array([0, len(order)]), **how)  # type: ignore[arg-type]
