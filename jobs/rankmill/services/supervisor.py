"""Starts processes, restarts one that dies or stops answering, and leaves none behind."""

import logging
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from rankmill.errors import ServiceError

log = logging.getLogger(__name__)

# In seconds.
_TO_START, _TO_ANSWER, _TO_STOP, _BETWEEN_CHECKS, _DEATHS_REMEMBERED = 600, 180, 15, 10, 600
_MOST_RESTARTS = 3
_LARGEST_LOG = 50 << 20


@dataclass
class Service:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str]
    log_file: Path
    is_healthy: Callable[[], bool | None] = lambda: True  # None: it cannot be told just now
    after: "Service | None" = None  # which must be ready before this one starts

    ready: bool = field(default=False, init=False)
    _process: subprocess.Popen[bytes] | None = field(default=None, init=False)
    _family: set[psutil.Process] = field(default_factory=set, init=False)
    _deadline: float = field(default=0, init=False)
    _next_check: float = field(default=0, init=False)
    _deaths: list[float] = field(default_factory=list, init=False)

    def start(self) -> None:
        with self.log_file.open("ab") as output:
            self._process = subprocess.Popen(
                self.command,
                env=self.environment,
                cwd=self.log_file.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C reaches only the supervisor, which stops things in order
            )
        self._family = {psutil.Process(self._process.pid)}
        self.ready, self._deadline, self._next_check = False, time.monotonic() + _TO_START, 0

    def run_once(self) -> None:
        self.start()
        assert self._process
        try:
            if self._process.wait():
                raise ServiceError(f"{self.name} failed. {self.last_words()}")
        finally:
            stop([self])

    def tend(self) -> str | None:
        """Starts it when its turn has come, and from then on says what is wrong with it."""
        if self._process is None:
            if self.after is None or self.after.ready:
                self.start()
            return None
        self.family()
        if self.log_file.exists() and self.log_file.stat().st_size > _LARGEST_LOG:
            self.log_file.with_suffix(".old").write_bytes(self.log_file.read_bytes())
            self.log_file.write_bytes(b"")
        if (code := self._process.poll()) is not None:
            return f"{self.name} died ({f'signal {-code}' if code < 0 else f'exit code {code}'})"
        if (now := time.monotonic()) >= self._next_check:
            healthy = self.is_healthy()
            self.ready |= bool(healthy)
            self._next_check = now + _BETWEEN_CHECKS * self.ready
            if healthy or (healthy is None and self.ready):
                self._deadline = now + _TO_ANSWER
        return f"{self.name} is not answering" if now > self._deadline else None

    def restart(self, fault: str) -> None:
        now = time.monotonic()
        self._deaths = [*(death for death in self._deaths if death > now - _DEATHS_REMEMBERED), now]
        if len(self._deaths) > _MOST_RESTARTS:
            raise ServiceError(f"{fault}, after {_MOST_RESTARTS} restarts in ten minutes. {self.last_words()}")
        log.warning("%s; restarting it. Its log is %s", fault, self.log_file)
        stop([self])
        self.start()

    def family(self) -> set[psutil.Process]:
        """Descendants are remembered while their parents live, since an orphan cannot be traced."""
        self._family = {process for process in self._family if _is_alive(process)}
        found: set[psutil.Process] = set()
        for process in sorted(self._family, key=lambda process: process.create_time()):
            if process not in found:
                with suppress(psutil.NoSuchProcess):
                    found.update(process.children(recursive=True))
        self._family |= found
        return self._family

    def last_words(self) -> str:
        lines = self.log_file.read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return "\n  ".join([f"The end of {self.log_file}:", *lines[-8:]])


def supervise(services: Sequence[Service], on_ready: Callable[[], None]) -> None:
    """Returns only by an exception, with everything stopped."""
    try:
        announced = False
        while True:
            for service in services:
                if fault := service.tend():
                    if not announced and not service.ready:
                        raise ServiceError(f"{fault} while starting. {service.last_words()}")
                    service.restart(fault)
            if not announced and (announced := all(service.ready for service in services)):
                on_ready()
            time.sleep(1)
    finally:
        stop(services)


def stop(services: Sequence[Service]) -> None:
    for how in (psutil.Process.terminate, psutil.Process.kill):
        for process in [process for service in services for process in service.family()]:
            with suppress(psutil.NoSuchProcess):
                how(process)
        deadline = time.monotonic() + _TO_STOP
        while any(service.family() for service in services) and time.monotonic() < deadline:
            time.sleep(0.2)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
