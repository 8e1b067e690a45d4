"""Executes a parsed template, within a budget."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from tokcheck.model.limits import MAX_RENDER_BYTES
from tokcheck.runtimes.ollama.go.functions import LAZY, Functions
from tokcheck.runtimes.ollama.go.syntax import (
    Branch,
    Chain,
    CommandChain,
    Constant,
    Fields,
    FunctionName,
    Jump,
    Node,
    Term,
    Variable,
    unsupported,
)
from tokcheck.runtimes.ollama.go.values import GoRuntimeError, JsonMap, JsonSlice, OneOrMany, Struct, is_true, printed

# The longest templates of Ollama's library take a few hundred steps for each message.
_STEPS = 300_000
_signature = cache(inspect.signature)


class TooLongError(Exception):
    """The template makes more text than `MAX_RENDER_BYTES`."""


@dataclass
class Budget:
    """Shared by all executions of one rendering."""

    steps: int = _STEPS
    characters: int = MAX_RENDER_BYTES

    def spend(self, value: Any = None) -> None:
        self.steps -= 1
        if isinstance(value, str):
            self.characters -= len(value)
        if self.characters < 0:
            raise TooLongError
        if self.steps < 0:  # Go is much faster, so this proves no fault
            raise unsupported(f"takes more than {_STEPS:,} steps")


def execute(nodes: Sequence[Node], data: Mapping[str, Any], functions: Functions, budget: Budget) -> str:
    execution = _Execution(data, functions, budget)
    try:
        execution.run(nodes, data)
    except GoRuntimeError as error:
        raise GoRuntimeError(f"line {execution.line}: {error}") from None
    return "".join(execution.output)


class _Execution:
    def __init__(self, data: Any, functions: Functions, budget: Budget) -> None:
        self._functions, self._budget = functions, budget
        self._scopes: list[dict[str, Any]] = [{"$": data}]
        self.output: list[str] = []
        self.line = 1

    def run(self, nodes: Iterable[Node], dot: Any) -> Jump | None:
        """Returns the `break` or `continue` that cut it short."""
        for node in nodes:
            if isinstance(node, Jump):
                return node
            if isinstance(node, str):
                self._write(node)
            elif isinstance(node, CommandChain):
                value = self._pipeline(node, dot)
                if not node.variables:
                    self._write("<no value>" if value is None else printed(value))
            elif jump := self._branch(node, dot):
                return jump
        return None

    def _write(self, text: str) -> None:
        self._budget.spend(text)
        self.output.append(text)

    def _branch(self, branch: Branch, dot: Any) -> Jump | None:
        self._scopes.append({})
        value = self._pipeline(branch.pipeline, dot)
        if branch.keyword == "range":
            jump = None if self._loop(branch, value) else self.run(branch.otherwise or (), dot)
        elif is_true(value):
            jump = self.run(branch.body, value if branch.keyword == "with" else dot)
        else:
            jump = self.run(branch.otherwise or (), dot)
        self._scopes.pop()
        return jump

    def _loop(self, branch: Branch, value: Any) -> bool:
        """Whether there was anything to loop over."""
        has_run = False
        for key, item in _entries(value, len(branch.pipeline.variables)):
            self._budget.spend()
            for name, found in zip(reversed(branch.pipeline.variables), (item, key), strict=False):
                self._scope_of(name)[name] = found
            self._scopes.append({})
            jump, has_run = self.run(branch.body, item), True
            self._scopes.pop()
            if jump == Jump("break"):
                break
        return has_run

    def _scope_of(self, name: str) -> dict[str, Any]:
        for scope in self._scopes[::-1]:
            if name in scope:
                return scope
        raise GoRuntimeError(f"undefined variable: {name}")

    def _pipeline(self, pipeline: CommandChain, dot: Any) -> Any:
        self.line = pipeline.line
        piped: list[Any] = []
        for first, *arguments in pipeline.commands:
            if isinstance(first, FunctionName):
                piped = [self._call(first.name, self._arguments(arguments, piped, dot))]
            elif arguments or piped:
                raise GoRuntimeError("arguments are given to something that is no function")
            elif first == Constant(None):
                raise GoRuntimeError("nil is not a command")
            else:
                piped = [self._term(first, dot)]
        for name in pipeline.variables:
            (self._scope_of(name) if pipeline.assigns else self._scopes[-1])[name] = piped[0]
        return piped[0]

    def _arguments(self, terms: Iterable[Term], piped: Iterable[Any], dot: Any) -> Iterator[Any]:
        yield from (self._term(term, dot) for term in terms)
        yield from piped

    def _term(self, term: Term, dot: Any) -> Any:
        if isinstance(term, Constant):
            value = term.value
        elif isinstance(term, Fields):
            value = _follow(dot, term.names)
        elif isinstance(term, Variable):
            value = _follow(self._scope_of(term.name)[term.name], term.names)
        elif isinstance(term, Chain):
            value = _follow(self._term(term.start, dot), term.names)
        elif isinstance(term, FunctionName):
            value = self._call(term.name, iter(()))
        else:
            value = self._pipeline(term, dot)
        # Charging for each use of a string stops a call with many long arguments before it joins them.
        self._budget.spend(value)
        return value

    def _call(self, name: str, arguments: Iterator[Any]) -> Any:
        if name in LAZY:
            return _first_that_decides(name, arguments)
        function: Callable[..., Any] | None = self._functions.get(name)
        if function is None:
            raise GoRuntimeError(f"{name!r} is not a defined function")
        values = list(arguments)
        try:
            _signature(function).bind(*values)
        except TypeError:
            raise GoRuntimeError(f"wrong number of arguments for `{name}`") from None
        result = function(*values)
        self._budget.spend(result)
        return result


def _first_that_decides(name: str, arguments: Iterator[Any]) -> Any:
    seen = []
    for value in arguments:
        seen.append(value)
        if is_true(value) == (name == "or"):
            break
    if not seen:
        raise GoRuntimeError(f"wrong number of arguments for `{name}`")
    return seen[-1]


def _entries(value: Any, variables: int) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return sorted(value.items())
    if value is None or isinstance(value, list):
        return enumerate(value or ())
    if type(value) is int and variables < 2:
        return enumerate(range(value))
    raise GoRuntimeError("`range` cannot loop over this value")


def _follow(value: Any, names: Iterable[str]) -> Any:
    for name in names:
        if name == "String" and isinstance(value, JsonMap | JsonSlice | OneOrMany):
            value = printed(value)
        elif isinstance(value, dict):
            value = value.get(name)
        elif isinstance(value, Struct) and name in value.methods:
            value = value.methods[name]()
        elif isinstance(value, Struct) and name in value.fields:
            value = value.fields[name]
        elif isinstance(value, Struct | str | list | int | float):
            kind = value.name if isinstance(value, Struct) else "a list" if isinstance(value, list) else "a plain value"
            raise GoRuntimeError(f"can't evaluate field {name} in {kind}")
        else:  # whether Go fails here depends on where the nil came from
            raise unsupported(f"reads .{name} of a value that is not set")
    return value
