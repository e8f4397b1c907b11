"""What every section of rankmill.toml is built from."""

from typing import Annotated, cast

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
