"""What Prometheus reads of a reranker."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from rankmill.config.serving import ServingSettings
from rankmill.serve.deployment import Served

_SECONDS = (0.0005, 0.001, 0.0015, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5)
_PARTS = ("models", "snapshots", "rules", "canary", "shadow", "log")


class Metrics:
    def __init__(self, settings: ServingSettings, health: Callable[[], dict[str, Any]]) -> None:
        self.registry, self._settings, self._health = CollectorRegistry(), settings, health

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"rankmill_{name}", meaning, labels, registry=self.registry)

        self._seconds = Histogram(
            "rankmill_rerank_seconds", "Time to rerank.", buckets=_SECONDS, registry=self.registry
        )
        self._requests = cache(counter("requests", "Requests answered.", "arm").labels)
        self._fallbacks = counter("fallbacks", "Requests answered in upstream order.", "reason")
        self._lengths = counter("unusual_lengths", "Requests with too few or too many candidates.", "length")
        self._repeats = counter("repeated_candidates", "Candidates that a request had twice.")
        self._loosened = counter("loosened_rules", "Requests in which a rule could not be kept in full.", "rule")
        self._missing = counter("missing_columns", "Requests that lack a column that the model reads.", "column")
        self._shadow_failures = counter("shadow_failures", "Requests that the shadow model failed on.")
        self.refused = counter("refused_requests", "Requests refused.", "status")
        self.registry.register(self)

    def count(self, served: Served, missing: list[str], seconds: float) -> None:
        self._seconds.observe(seconds)
        self._requests(served.arm).inc()
        if served.fallback:
            self._fallbacks.labels(served.fallback.partition(":")[0]).inc()
        elif served.failure:
            self._shadow_failures.inc()
        if len(served.cut) or served.request.offered < self._settings.min_candidates:
            self._lengths.labels("long" if len(served.cut) else "short").inc()
        if served.request.repeats:
            self._repeats.inc(served.request.repeats)
        for counter, names in ((self._loosened, served.loosened), (self._missing, missing)):
            for name in names:
                counter.labels(name).inc()

    def collect(self) -> Iterator[Metric]:
        health = self._health()
        for name in ("model_version", "canary_version", "canary_share", "snapshot", "snapshot_age_seconds"):
            if health[name] is not None:
                yield GaugeMetricFamily(f"rankmill_{name}", "As /health gives it.", health[name])
        yield CounterMetricFamily("rankmill_swaps", "New models, snapshots and rules taken up.", health["swaps"])
        yield CounterMetricFamily("rankmill_log_rows_lost", "Rows that could not be logged.", health["log_rows_lost"])
        problems = GaugeMetricFamily("rankmill_problem", "1 where a part is refused or out of reach.", labels=["part"])
        for part in _PARTS:
            problems.add_metric([part], part in health["problems"])
        yield problems
