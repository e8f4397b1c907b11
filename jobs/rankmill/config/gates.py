"""The [gates] table: what an operator has decided about a stretch of the logs."""

from datetime import date
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from rankmill.config.base import Section
from rankmill.times import parse_time


def _as_text(written: object) -> object:
    """TOML reads a time without quotes as a time."""
    return written.isoformat() if isinstance(written, date) else written


def _readable(text: str) -> str:
    parse_time(text)
    return text


def _forwards(times: tuple[str, str]) -> tuple[str, str]:
    if parse_time(times[0]) >= parse_time(times[1]):
        raise ValueError(f"{times[0]} must be before {times[1]}")
    return times


Time = Annotated[str, BeforeValidator(_as_text), AfterValidator(_readable)]


class GateSettings(Section):
    leave_out: tuple[Annotated[tuple[Time, Time], AfterValidator(_forwards)], ...] = ()  # lists no run may use
    new_normal_from: Time | None = None  # what came after this time is never compared with what came before
