"""Fills the page templates. Every value is escaped."""

from functools import cache
from typing import Any

import jinja2

from rankmill.times import format_time


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rankmill.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "time": _time}
    return environment


def figure(value: object, style: str = "") -> str:
    """A number in the given format, or with a few digits; a dash where there is none."""
    if value is None or value != value:
        return "–"
    if isinstance(value, float) and not style:
        style = ",.0f" if 1000 <= abs(value) < 1e12 else ".3g"
    return format(value, style or ("," if isinstance(value, int) else ""))


def _time(micros: int) -> str:
    return f"{format_time(micros)[:16].replace('T', ' ')} UTC"
