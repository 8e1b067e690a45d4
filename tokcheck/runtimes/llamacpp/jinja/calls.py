"""A call of a function, filter or test, and what one rendering keeps track of."""

from __future__ import annotations

from datetime import datetime
from typing import Any, NamedTuple

from tokcheck.runtimes.llamacpp.jinja.errors import EngineError, InexactError
from tokcheck.runtimes.llamacpp.jinja.values import KINDS, UNDEFINED, Keyword, describe

Scope = dict[str, Any]


class Session:
    """`steps` bounds the turns of loops and the calls of macros, since this interpreter is far slower than the real."""

    def __init__(self, now: datetime, steps: int, records_uses: bool = False) -> None:
        self.now, self._steps, self.records_uses = now, steps, records_uses
        # The built-in functions that were called, by their names in the history.
        self.features: set[str] = set()
        # By identity. Each entry holds its value, so that no other can take its address.
        self._uses: dict[int, tuple[Any, set[str]]] = {}

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise InexactError("the template takes too many steps")

    def record(self, value: Any, use: str = "read") -> None:
        if self.records_uses:
            self._uses.setdefault(id(value), (value, set()))[1].add(use)

    def record_all(self, value: Any) -> None:
        if self.records_uses:
            self.record(value)
            for item in value.values() if isinstance(value, dict) else value if type(value) in (list, tuple) else ():
                self.record_all(item)

    def uses_of(self, value: Any) -> set[str]:
        """The filters and tests that met this value, "indexed" if it was taken for a list, and "read" for the rest."""
        return self._uses.get(id(value), (value, set()))[1]


class Call(NamedTuple):
    """The value that a filter, method or test is applied to is the first of the arguments."""

    name: str
    arguments: list[Any]
    session: Session
    scope: Scope

    @property
    def subject(self) -> Any:
        return self.at(0)

    def at(self, place: int, kind: str | None = None) -> Any:
        if place >= len(self.arguments):
            raise EngineError(f"`{self.name}` with too few arguments", f"arguments of {self.name}")
        value = self.arguments[place]
        if kind and KINDS[type(value)] != kind:
            feature = "" if value is None or value is UNDEFINED else f"arguments of {self.name}"
            raise EngineError(f"`{self.name}` with {'a tuple' if type(value) is tuple else describe(value)}", feature)
        return value

    def optional(self, place: int, default: Any) -> Any:
        return self.arguments[place] if place < len(self.arguments) else default

    def named(self, name: str, place: int | None = None) -> Any:
        found = next((it.value for it in self.arguments if type(it) is Keyword and it.name == name), UNDEFINED)
        if found is UNDEFINED and place is not None and type(given := self.optional(place, UNDEFINED)) is not Keyword:
            return given
        return found

    def allow(self, most: int, keywords: tuple[str, ...] | None = None) -> None:
        """Checks the number of arguments, and their names if `keywords` is given."""
        names = {it.name for it in self.arguments if type(it) is Keyword}
        if len(self.arguments) > most or (keywords is not None and not names.issubset(keywords)):
            raise EngineError(f"`{self.name}` with these arguments", f"arguments of {self.name}")
