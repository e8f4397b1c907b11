"""A request and its reply, as JSON. These types both check requests and make the OpenAPI document."""

from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, WithJsonSchema, with_config
from typing_extensions import TypedDict

from rankmill.config.serving import MOST_CANDIDATES
from rankmill.errors import RequestError

MOST_RECORDS, MOST_COLUMNS = 2_000, 256

_OPEN = ConfigDict(extra="allow", coerce_numbers_to_str=True)
Id = Annotated[str, Field(pattern=r"\S", max_length=1_000)]
Text = Annotated[str, Field(max_length=10_000)] | None
Time = Annotated[Any, WithJsonSchema({"type": ["string", "number"], "description": "ISO 8601, or time since 1970."})]


@with_config(_OPEN)
class Candidate(TypedDict):
    """With its logged columns, and any item attribute that is fresher than the snapshot's."""

    item_id: Annotated[str, Field(max_length=1_000)]
    upstream_score: NotRequired[float | None]


@with_config(_OPEN)
class Event(TypedDict):
    """As the events log has it."""

    item_id: Id
    event_type: Id
    ts: Time
    value: NotRequired[float | None]


@with_config(_OPEN)
class Exposure(TypedDict):
    """As the exposures log has it."""

    item_id: Id
    position: Annotated[int, Field(ge=1, lt=2**31)]
    ts: Time


@with_config(_OPEN)
class RerankRequest(TypedDict):
    """With any other column of the list, and any user attribute that is fresher than the snapshot's."""

    session_id: Id
    candidates: Annotated[list[Candidate], Field(max_length=MOST_CANDIDATES)]
    request_id: NotRequired[Id | None]
    query: NotRequired[Text]
    query_type: NotRequired[Text]
    user_id: NotRequired[Text]
    device: NotRequired[Text]
    ts: NotRequired[Time]
    events: NotRequired[Annotated[list[Event], Field(max_length=MOST_RECORDS)] | None]
    exposures: NotRequired[Annotated[list[Exposure], Field(max_length=MOST_RECORDS)] | None]
    shown: NotRequired[Annotated[int, Field(ge=1, description="How many of the items the user will see.")] | None]
    log: NotRequired[Annotated[bool, Field(description="False for a probe, which no user will see.")]]


class Item(TypedDict):
    item_id: str
    score: Annotated[float | None, Field(description="The model's. Null for an item that it did not score.")]
    pinned: NotRequired[bool]


class RerankReply(TypedDict):
    items: list[Item]
    model_version: int | None
    request_id: str
    snapshot: int | None
    arm: str
    randomized: bool
    fallback: Annotated[str | None, Field(description="Why the items are in upstream order, if they are.")]
    cut: Annotated[int, Field(description="Candidates past serving.max_candidates, which follow the scored ones.")]
    loosened_rules: list[str]
    missing_columns: Annotated[list[str], Field(description="Those that the model reads, and the request lacks.")]


REQUEST, REPLY = TypeAdapter(RerankRequest), TypeAdapter(RerankReply)


def checked(request: object) -> dict[str, Any]:
    """A copy of the request, which may be JSON text."""
    try:
        return dict(
            REQUEST.validate_json(request) if isinstance(request, bytes | str) else REQUEST.validate_python(request)
        )
    except ValidationError as error:
        problems = error.errors(include_input=False)
        told = [f"{_place(problem['loc'])}: {problem['msg']}" for problem in problems[:3]]
        status = {"too_long": 413, "json_invalid": 400}.get(problems[0]["type"], 422)
        raise RequestError("; ".join(told), status) from None


def _place(path: tuple[int | str, ...]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in path)[1:] or "the request"
