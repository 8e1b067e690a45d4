"""Runs a template's tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

from tokcheck.runtimes.llamacpp.jinja.calls import Call, Scope, Session
from tokcheck.runtimes.llamacpp.jinja.collection_methods import attribute_of
from tokcheck.runtimes.llamacpp.jinja.errors import EngineError, InexactError
from tokcheck.runtimes.llamacpp.jinja.library import GLOBALS, apply_filter, method_of, run_built_in
from tokcheck.runtimes.llamacpp.jinja.operators import calculate, compare
from tokcheck.runtimes.llamacpp.jinja.parser import Node
from tokcheck.runtimes.llamacpp.jinja.predicates import passes
from tokcheck.runtimes.llamacpp.jinja.values import (
    DEEPEST,
    UNDEFINED,
    Function,
    Keyword,
    Namespace,
    Resorted,
    as_integer,
    as_key,
    can_be_key,
    describe,
    is_absent,
    is_number,
    look_up,
    printed,
)

_CONSTANTS = {"true": True, "True": True, "false": False, "False": False, "none": None, "None": None}


class _JumpError(EngineError):
    """`break` or `continue` on its way to a loop. What the blocks around it have written is lost, as in the engine."""


def render(tree: list[Node], variables: Scope, session: Session) -> bytes:
    return _Interpreter(session).run_block({**_CONSTANTS, **variables}, tree)


class _Interpreter:
    """Each kind of node has a `run_` method. A scope is a copy of the one around it, so an assignment stays inside."""

    def __init__(self, session: Session) -> None:
        self._session, self._macro_depth = session, 0

    def evaluate(self, node: Node, scope: Scope) -> Any:
        kind, line, parts = node
        if kind == "constant":
            return parts[0]
        try:
            return _RUNNERS[kind](self, scope, *parts)
        except EngineError as error:
            error.line = error.line or line
            raise

    def run_block(self, scope: Scope, body: list[Node]) -> bytes:
        return printed([self.evaluate(node, scope) for node in body]) if body else b""

    def run_invalid(self, scope: Scope, what: str) -> NoReturn:
        raise EngineError(what, "parentheses")

    def run_jump(self, scope: Scope, name: str) -> NoReturn:
        raise _JumpError(f"`{name}` outside a loop", name)

    def run_if(self, scope: Scope, condition: Node, body: list[Node], otherwise: list[Node]) -> bytes:
        return self.run_block(scope, body if self.evaluate(condition, scope) else otherwise)

    def run_for(
        self, scope: Scope, target: Node, source: Node, condition: Node | None, body: list[Node], otherwise: list[Node]
    ) -> bytes:
        turns = list(self._turns(scope, target, self.evaluate(source, scope), condition))
        items = [UNDEFINED, *(item for item, _ in turns), UNDEFINED]
        written: list[Any] = []
        has_finished_a_turn = False
        for place, (_, names) in enumerate(turns):
            inner = {**scope, "loop": _loop(place, len(turns), items[place], items[place + 2]), **names}
            try:
                for node in body:
                    written.append(self.evaluate(node, inner))
                has_finished_a_turn = True
            except _JumpError as jump:
                if jump.feature == "break":
                    break
        return printed(written if has_finished_a_turn else [*written, *(self.evaluate(it, scope) for it in otherwise)])

    def _turns(self, scope: Scope, target: Node, items: Any, condition: Node | None) -> Iterator[tuple[Any, Scope]]:
        self._session.record(items, "indexed")
        if items is UNDEFINED:
            return
        if not isinstance(items, list | tuple | dict):
            raise EngineError(f"a loop over {describe(items)}", "loop" if isinstance(items, bytes) else "")
        self._session.spend(len(items))
        for item in list(items.items() if isinstance(items, dict) and target.kind != "name" else items):
            names = _unpacked(target, item)
            if condition is None or self.evaluate(condition, scope | names):
                yield item, names

    def run_set(self, scope: Scope, target: Node, source: Node) -> Any:
        value = self.evaluate(source, scope)
        if target.kind != "attribute":
            scope.update(_unpacked(target, value))
        elif type(owner := self.evaluate(target.parts[0], scope)) is Resorted:
            raise InexactError("the template changes the result of `dictsort`")
        elif isinstance(owner, dict):
            owner[target.parts[1].encode()] = value
        else:
            raise EngineError(f"an assignment to an attribute of {describe(owner)}")
        return UNDEFINED

    def run_macro(self, scope: Scope, name: str, parameters: list[Node], body: list[Node]) -> Any:
        """A macro sees the variables of the place that calls it."""
        scope[name] = Function(name, lambda call: self._enter(call, call.scope, parameters, body))
        return UNDEFINED

    def run_call_block(
        self, scope: Scope, callee: Node, arguments: list[Node], parameters: list[Node], body: list[Node]
    ) -> Any:
        seen = dict(scope)
        caller = Function("caller", lambda call: self._enter(call, seen, parameters, body))
        function = self._function(scope, callee)
        return self._invoke(function, self._arguments(scope, arguments), scope | {"caller": caller})

    def _enter(self, call: Call, outer: Scope, parameters: list[Node], body: list[Node]) -> bytes:
        self._session.spend(1)
        if self._macro_depth >= DEEPEST:
            raise EngineError(f"macros that nest more than {DEEPEST} deep")
        inner = dict(outer)
        for place, parameter in enumerate(parameters):
            # Only the number of arguments decides whether a default applies, so a keyword can leave one undefined.
            if parameter.kind in ("name", "keyword") and place < len(call.arguments):
                inner[parameter.parts[0]] = call.named(parameter.parts[0], place)
            elif parameter.kind == "keyword":
                inner[parameter.parts[0]] = self.evaluate(parameter.parts[1], call.scope)
            else:
                raise EngineError(f"the macro `{call.name}` with too few arguments", "macro arguments")
        self._macro_depth += 1
        try:
            return self.run_block(inner, body)
        finally:
            self._macro_depth -= 1

    def run_name(self, scope: Scope, name: str) -> Any:
        value = scope.get(name, UNDEFINED)
        if value is UNDEFINED and name in GLOBALS:
            return Function(name, partial(run_built_in, f"global.{name}", GLOBALS[name]))
        self._session.record(value)
        return value

    def run_list(self, scope: Scope, items: list[Node]) -> list[Any]:
        return [self.evaluate(item, scope) for item in items]

    def run_tuple(self, scope: Scope, items: list[Node]) -> tuple[Any, ...]:
        return tuple(self.run_list(scope, items))

    def run_object(self, scope: Scope, pairs: list[tuple[Node, Node]]) -> dict[Any, Any]:
        return {as_key(self.evaluate(key, scope)): self.evaluate(value, scope) for key, value in pairs}

    def run_keyword(self, scope: Scope, name: str, value: Node) -> Keyword:
        return Keyword(name, self.evaluate(value, scope))

    def run_choice(self, scope: Scope, condition: Node, value: Node, otherwise: Node | None) -> Any:
        chosen = value if self.evaluate(condition, scope) else otherwise
        return UNDEFINED if chosen is None else self.evaluate(chosen, scope)

    def run_or(self, scope: Scope, left: Node, right: Node) -> Any:
        return self.evaluate(left, scope) or self.evaluate(right, scope)

    def run_and(self, scope: Scope, left: Node, right: Node) -> Any:
        return self.evaluate(left, scope) and self.evaluate(right, scope)

    def run_not(self, scope: Scope, operand: Node) -> bool:
        return not self.evaluate(operand, scope)

    def run_sign(self, scope: Scope, symbol: str, operand: Node) -> Any:
        if not is_number(value := self.evaluate(operand, scope)):
            raise EngineError(f"`{symbol}` before {describe(value)}")
        return -value if symbol == "-" else value

    def run_arithmetic(self, scope: Scope, symbol: str, left: Node, right: Node) -> Any:
        return calculate(symbol, self.evaluate(left, scope), self.evaluate(right, scope))

    def run_comparison(self, scope: Scope, first: Node, rest: list[tuple[str, Node]]) -> bool:
        left = self.evaluate(first, scope)
        for symbol, node in rest:
            right = self.evaluate(node, scope)
            if not compare(symbol, left, right):
                return False
            left = right
        return True

    def run_filter(self, scope: Scope, operand: Node, name: str, arguments: list[Node]) -> Any:
        values = [self.evaluate(operand, scope), *self._arguments(scope, arguments)]
        return apply_filter(Call(name, values, self._session, scope))

    def run_test(self, scope: Scope, operand: Node, name: str, arguments: list[Node]) -> bool:
        values = [self.evaluate(operand, scope), *self._arguments(scope, arguments)]
        self._session.record(values[0], f"is {name}")
        return passes(Call(name, values, self._session, scope))

    def run_attribute(self, scope: Scope, owner: Node, name: str) -> Any:
        return self._attribute(self.evaluate(owner, scope), name)

    def _attribute(self, owner: Any, name: str) -> Any:
        method = method_of(owner, name, self._session)
        return self._member(owner, name.encode()) if method is None else method

    def run_item(self, scope: Scope, owner: Node, key: Node) -> Any:
        return self._member(self.evaluate(owner, scope), self.evaluate(key, scope))

    def _member(self, owner: Any, key: Any) -> Any:
        if key is UNDEFINED or (owner is UNDEFINED and can_be_key(key)):
            return UNDEFINED
        if isinstance(key, list | dict):
            raise InexactError(f"the template uses {describe(key)} as an index")
        found = look_up(owner, key) if isinstance(owner, dict) else UNDEFINED
        if isinstance(key, bytes):
            method = method_of(owner, key.decode("latin-1"), self._session) if found is UNDEFINED else None
            found = found if method is None else method
        elif isinstance(owner, list | tuple | bytes) and isinstance(as_key(key), int):
            self._session.record(owner, "indexed")
            if not isinstance(owner, bytes):
                found = attribute_of(owner, key)
            elif 0 <= key < len(owner):  # a negative index gives nothing in a string
                found = owner[key : key + 1]
        elif not isinstance(owner, list | tuple | bytes | dict):
            raise EngineError(f"an index into {describe(owner)}")
        if self._session.records_uses:
            for value in (found, owner, key):
                self._session.record(value)
        return found

    def run_slice(self, scope: Scope, owner: Node, start: Node | None, stop: Node | None, step: Node | None) -> Any:
        items = self.evaluate(owner, scope)
        if (method := method_of(items, "slice", self._session)) is None:
            raise EngineError(f"a slice of {describe(items)}")
        stride = self.evaluate(step, scope) if step else 1
        ends = (len(items) - 1, -1) if as_integer(stride) < 0 else (0, len(items))
        bounds = [self.evaluate(node, scope) if node else end for node, end in zip((start, stop), ends, strict=True)]
        return self._invoke(method, [*bounds, stride], scope)

    def run_call(self, scope: Scope, callee: Node, arguments: list[Node]) -> Any:
        values = self._arguments(scope, arguments)
        return self._invoke(self._function(scope, callee), values, scope)

    def _function(self, scope: Scope, callee: Node) -> Function:
        if callee.kind == "attribute":
            owner, name = self.evaluate(callee.parts[0], scope), callee.parts[1]
            found = self._attribute(owner, name)
            what, feature = f"the method `{name}` of {describe(owner)}", "" if is_absent(owner) else name
        else:
            found, feature = self.evaluate(callee, scope), callee.parts[0] if callee.kind == "name" else ""
            what = f"the function `{feature}`" if feature else f"a call of {describe(found)}"
        if not isinstance(found, Function):
            raise EngineError(what, feature)
        return found

    def _invoke(self, function: Function, arguments: list[Any], scope: Scope) -> Any:
        return function.run(Call(function.name, [*function.bound, *arguments], self._session, scope))

    def _arguments(self, scope: Scope, nodes: list[Node]) -> list[Any]:
        values = []
        for node in nodes:
            if node.kind == "spread":
                values += _spread(node.parts[0], self.evaluate(node.parts[1], scope))
            else:
                values.append(self.evaluate(node, scope))
        return values


_RUNNERS: dict[str, Callable[..., Any]] = {
    name.removeprefix("run_"): method for name, method in vars(_Interpreter).items() if name.startswith("run_")
}


def _spread(symbol: str, value: Any) -> list[Any]:
    if symbol == "*" and isinstance(value, list | tuple):
        return list(value)
    if symbol == "**" and isinstance(value, dict) and all(isinstance(key, bytes) for key in value):
        return [Keyword(key.decode(errors="replace"), item) for key, item in value.items()]
    raise EngineError(f"`{symbol}` before {describe(value)}")


def _unpacked(target: Node, value: Any) -> Scope:
    if target.kind == "name":
        return {target.parts[0]: value}
    if target.kind != "tuple" or any(node.kind != "name" for node in target.parts[0]):
        raise EngineError("an assignment to something other than names", "unpacking")
    names = [node.parts[0] for node in target.parts[0]]
    if not isinstance(value, list | tuple) or len(value) != len(names):
        raise EngineError(f"{len(names)} names for {describe(value)} that does not have as many items")
    return dict(zip(names, value, strict=True))


def _loop(place: int, length: int, before: Any, after: Any) -> Namespace:
    left = length - place
    counts = {b"index": place + 1, b"index0": place, b"revindex": left, b"revindex0": left - 1}
    ends = {b"first": place == 0, b"last": left == 1, b"length": length}
    return Namespace({**counts, **ends, b"previtem": before, b"nextitem": after})
