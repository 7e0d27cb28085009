"""Typed documents from JSON. A device has no pydantic, so dataclasses serve as the schema."""

from __future__ import annotations

import math
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, Type, TypeVar, get_args, get_origin, get_type_hints

Document = TypeVar("Document")


def from_json(schema: Type[Document], stored: Any) -> Document:
    """Builds nested dataclasses. Raises `KeyError` for a missing field and `TypeError` for a value of another type."""
    document: Document = _converted(schema, stored)
    return document


def _converted(kind: Any, value: Any) -> Any:
    container, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if type(None) in arguments:
        return None if value is None else _converted(arguments[0], value)
    if container is list:
        return [_converted(arguments[0], item) for item in _checked(list, value)]
    if container is dict:
        return {key: _converted(arguments[1], item) for key, item in _checked(dict, value).items()}
    if isinstance(kind, type) and is_dataclass(kind):
        types, given = get_type_hints(kind), _checked(dict, value)
        required = [f.name for f in fields(kind) if f.default is MISSING and f.default_factory is MISSING]
        return kind(**{name: _converted(types[name], given[name]) for name in {*required, *given} & types.keys()})
    if kind is float and type(value) in (int, float) and not math.isfinite(value):
        raise TypeError(f"{value} is no usable number")
    return float(value) if kind is float and type(value) is int else _checked(kind, value)


def _checked(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{value!r:.40} is no {kind.__name__}")
    return value
