"""Runs rankmill's tasks as Spark jobs.

A task reads and writes its own files with Arrow, so rows stay in columns and never cross the JVM or the driver.
Spark schedules, retries and shuffles.
"""

import errno
import gc
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from tqdm import tqdm

from rankmill.config.settings import SparkSettings
from rankmill.errors import ConfigError, RankmillError, StoreError
from rankmill.spark.launch import is_submitted, start_context

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Exchange:
    """A round of questions that tasks put to shards, through two shuffles, before they run."""

    ask: Callable[[Any, list[Any]], Iterable[tuple[int, Any]]]  # (task, replies so far) -> (shard, question)
    reply: Callable[[Any], Any]
    shards: int


class Cluster:
    """Starts Spark on first use, or at `warm_up`. One Spark context serves the whole process."""

    _context: Future[Any] | None = None

    def __init__(self, settings: SparkSettings) -> None:
        self._settings = settings

    def warm_up(self) -> None:
        if Cluster._context is None:
            Cluster._context = in_background(partial(start_context, self._settings))

    @property
    def context(self) -> Any:
        self.warm_up()
        assert Cluster._context
        return Cluster._context.result()

    def await_executors(self) -> None:
        """Before taking a lock: on a full cluster its holder would wait for cores that the lock's waiters hold."""
        may_be_remote = is_submitted() or not self._settings.master.startswith("local")
        if may_be_remote and not self.context.master.startswith("local"):
            self.map("wait for executors", int, [0])

    @property
    def slots(self) -> int:
        return self.context.defaultParallelism

    def task_count(self, rows: int) -> int:
        """Enough for `spark.task_rows` each, in whole waves."""
        return -(-max(rows, 1) // (self._settings.task_rows * self.slots)) * self.slots

    def map(
        self,
        title: str,
        work: Callable[..., Result],
        tasks: Sequence[Task],
        sizes: Sequence[int] | None = None,
        exchanges: Sequence[Exchange] = (),
    ) -> list[Result]:
        """`work(task)` for each task, in one job; with exchanges, `work(task, replies)`. Sizes are in rows."""
        if not tasks:
            return []
        batches = self._batches(sizes or [self._settings.task_rows] * len(tasks))
        numbered = self.context.parallelize([[(n, tasks[n]) for n in batch] for batch in batches], len(batches))
        ready = numbered.flatMap(lambda batch: [(number, (task,)) for number, task in batch])
        if exchanges:
            ready = ready.mapValues(lambda given: (*given, []))
        for exchange in exchanges:
            replies = (
                ready.flatMap(partial(_ask, exchange))
                .groupByKey(exchange.shards, int)
                .flatMap(partial(_reply, exchange))
            )
            ready = ready.cogroup(replies, len(batches)).mapValues(_add_replies)
        results = dict(self._collect(title, ready.mapValues(lambda given: _guarded(work, *given))))
        return _raise_failures([results[number] for number in range(len(tasks))])

    def together(self, title: str, work: Callable[[Task, str, Any], Result], tasks: Sequence[Task]) -> list[Result]:
        """Runs all tasks at once as `work(task, host, all_gather)`, where `all_gather(text)` gives all their texts."""
        if self.context.master.startswith("local") and len(tasks) > self.slots:
            raise ConfigError(f"{title} needs {len(tasks)} Spark task slots at once, and there are {self.slots}")

        def run(given: Iterable[Task]) -> Iterator[Result]:
            from pyspark import BarrierTaskContext

            barrier = BarrierTaskContext.get()
            host = barrier.getTaskInfos()[barrier.partitionId()].address.rpartition(":")[0]
            yield work(next(iter(given)), host, barrier.allGather)

        return self._collect(title, self.context.parallelize(tasks, len(tasks)).barrier().mapPartitions(run))

    def _batches(self, sizes: Sequence[int]) -> list[list[int]]:
        """Evens small tasks out over few Spark tasks, since each has a fixed cost."""
        loads = [0] * min(len(sizes), self.task_count(sum(sizes)))
        batches: list[list[int]] = [[] for _ in loads]
        for number in sorted(range(len(sizes)), key=lambda number: -sizes[number]):
            lightest = loads.index(min(loads))
            batches[lightest].append(number)
            loads[lightest] += sizes[number] + 1
        return batches

    def _collect(self, title: str, rdd: Any) -> list[Any]:
        done = self.context.accumulator(0)

        def count(results: Iterable[Any]) -> Iterator[Any]:
            yield from results
            done.add(1)

        def collect() -> list[Any]:
            self.context.setJobDescription(f"rankmill: {title}")
            return rdd.mapPartitions(count).collect()

        job = in_background(collect)
        with tqdm(desc=f"  {title}", total=rdd.getNumPartitions(), delay=3, leave=False, disable=None) as bar:
            while not wait([job], timeout=0.5).done:
                bar.update(done.value - bar.n)
        return job.result()


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """Unlike a thread pool's work, this does not hold up the exit of the process."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _ask(exchange: Exchange, numbered: tuple[int, tuple[Any, list[Any]]]) -> list[tuple[int, Any]]:
    number, (task, replies) = numbered
    return [(shard, (number, question)) for shard, question in exchange.ask(task, replies)]


def _reply(exchange: Exchange, grouped: tuple[int, Iterable[tuple[int, Any]]]) -> Iterator[tuple[int, Any]]:
    return ((number, exchange.reply(question)) for number, question in grouped[1])


def _add_replies(joined: tuple[Iterable[tuple[Any, list[Any]]], Iterable[Any]]) -> tuple[Any, list[Any]]:
    ((task, earlier),), replies = joined
    return task, [*earlier, *replies]


def _guarded(work: Callable[..., Result], *given: Any) -> Result | RankmillError:
    """A fault in the user's data or disk comes back as itself, and is not retried or buried in a Java trace."""
    import pyarrow

    pyarrow.set_cpu_count(1)  # Spark gives a task one core
    try:
        return work(*given)
    except RankmillError as error:
        return error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENOENT):
            return StoreError(str(error))
        raise
    finally:
        if not gc.get_freeze_count():
            gc.freeze()  # Spark collects garbage after each task; this spares it the imported libraries


def _raise_failures(results: list[Any]) -> list[Any]:
    for result in results:
        if isinstance(result, RankmillError):
            raise result
    return results
