"""Saying which engine gave a result."""

from __future__ import annotations

from typing import Protocol


class Measured(Protocol):
    """A runner, or a result that names what ran."""

    @property
    def engine(self) -> str: ...
    @property
    def stands_in_for(self) -> str | None: ...


def engine_of(result: Measured) -> str:
    return f"{result.engine}, standing in for {result.stands_in_for}" if result.stands_in_for else result.engine
