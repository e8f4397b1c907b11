"""What every section of rankmill.toml is built from."""

import difflib
from typing import Annotated, Any, cast, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from rankmill.times import format_duration, parse_duration

# Written as text ("15m"), held as microseconds.
Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
Span = Annotated[Duration, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, allow_inf_nan=False)


def duration(text: str) -> int:
    """A default for a `Duration` field."""
    return cast(int, text)


def explain(root: type[Section], problem: Any) -> str:
    """One of pydantic's errors in plain words."""
    if problem["type"] != "extra_forbidden":
        return problem["msg"].removeprefix("Value error, ")
    *tables, name = problem["loc"]
    section: Any = root
    for table in tables:
        if hasattr(section, "model_fields"):
            section = section.model_fields[table].annotation
        else:
            while get_origin(section) is Annotated:
                section = get_args(section)[0]
            section = get_args(section)[get_origin(section) is dict]
    known = list(section.model_fields)
    close = difflib.get_close_matches(name, known, 1)
    return f"unknown key; did you mean {close[0]}?" if close else f"unknown key; the keys here are {', '.join(known)}"
