"""What every definition is: a frozen value with a fingerprint, which can be stored as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, dataclass_transform

from rankmill.hashing import digest


@dataclass_transform(frozen_default=True, eq_default=False)
class Node:
    """Subclasses become frozen dataclasses. Their names and fields are stored in models, so they are a format."""

    _kinds: ClassVar[dict[str, type["Node"]]] = {}

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)
        Node._kinds[cls.__name__] = cls

    def _values(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def to_json(self) -> dict[str, Any]:
        return {"is": type(self).__name__} | {name: _to_json(value) for name, value in self._values().items()}

    @staticmethod
    def from_json(stored: Any) -> Any:
        if isinstance(stored, list):
            return tuple(map(Node.from_json, stored))
        if not isinstance(stored, dict):
            return stored
        return Node._kinds[stored["is"]](**{name: Node.from_json(v) for name, v in stored.items() if name != "is"})

    @cached_property
    def fingerprint(self) -> str:
        return digest(type(self).__name__, {name: _to_json(v, short=True) for name, v in self._values().items()})

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.fingerprint == other.fingerprint

    def children(self) -> Iterator["Node"]:
        return _nodes_in(tuple(self._values().values()))

    def walk(self) -> Iterator["Node"]:
        """This node and everything that it is built from, each once, inputs first."""
        yield from dict.fromkeys(node for child in self.children() for node in child.walk())
        yield self


def _to_json(value: Any, *, short: bool = False) -> Any:
    if isinstance(value, Node):
        return value.fingerprint if short else value.to_json()
    return [_to_json(part, short=short) for part in value] if isinstance(value, tuple) else value


def _nodes_in(value: Any) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from _nodes_in(part)
