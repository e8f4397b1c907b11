"""Writes settings as a rankmill.toml that people can read."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rankmill.drafting.profile import quoted


def as_toml(settings: Mapping[str, Any], heading: str) -> str:
    return "\n".join([f"# {heading}", *_tables(settings, ())]) + "\n"


def _tables(table: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[str]:
    inline = path == ("labels", "events")
    plain = {key: value for key, value in table.items() if inline or not isinstance(value, dict)}
    if plain:
        yield f"\n[{'.'.join(map(_key, path))}]"
        yield from (f"{_key(key)} = {_value(value)}" for key, value in plain.items())
    for key, value in table.items():
        if key not in plain:
            yield from _tables(value, (*path, key))


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else quoted(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(key)} = {_value(inner)}' for key, inner in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return quoted(value) if isinstance(value, str) else str(value).lower()
