"""Builds a template's tree, with llama.cpp's grammar. There, `~` binds like `+`, and there is no `**`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tokcheck.knowledge.llamacpp_jinja import TAGS
from tokcheck.runtimes.llamacpp.jinja.errors import EngineError, InexactError
from tokcheck.runtimes.llamacpp.jinja.lexer import Lexeme, tokenize
from tokcheck.runtimes.llamacpp.jinja.values import DEEPEST, UNDEFINED, exact

_COMPARISONS = ("==", "!=", "<", ">", "<=", ">=")


class Node(NamedTuple):
    """`parts` are the arguments of the interpreter's method that is named after `kind`."""

    kind: str
    line: int
    parts: tuple[Any, ...]


def parse(template: bytes) -> list[Node]:
    return _Statements(tokenize(template)).block()


def _node(kind: str, line: int, *parts: Any) -> Node:
    return Node(kind, line, parts)


class _Expressions:
    def __init__(self, tokens: list[Lexeme]) -> None:
        self._rest, self._depth = tokens[::-1], 0
        self.token = self._rest.pop()

    def advance(self) -> Lexeme:
        if self.token.kind == "end":
            raise self.unexpected()
        taken, self.token = self.token, self._rest.pop()
        return taken

    def at_word(self, *words: bytes) -> bool:
        return self.token.kind == "name" and self.token.text in words

    def next_is_word(self, *words: bytes) -> bool:
        return bool(self._rest) and self._rest[-1].kind == "name" and self._rest[-1].text in words

    def skip(self, kind: str) -> bool:
        return self.token.kind == kind and bool(self.advance())

    def skip_word(self, word: bytes) -> bool:
        return self.at_word(word) and bool(self.advance())

    def expect(self, kind: str) -> None:
        if not self.skip(kind):
            raise self.unexpected()

    def unexpected(self) -> EngineError:
        kind, text, line = self.token
        if kind == "end":
            return EngineError("a tag or a block that is never closed", line=line)
        shown = text.decode(errors="surrogateescape")
        return EngineError("the operator `**`" if kind == "**" else f"`{shown}` in this place", f"syntax {shown}", line)

    def nested(self, read: Callable[[], Node]) -> Node:
        self._depth += 1
        if self._depth > DEEPEST:
            raise EngineError(f"more than {DEEPEST} levels of nesting", "nesting", self.token.line)
        node = read()
        self._depth -= 1
        return node

    def sequence(self, read: Callable[[], Node]) -> Node:
        items = [read()]
        while self.skip(","):
            items.append(read())
        return items[0] if len(items) == 1 else _node("tuple", items[0].line, items)

    def expression(self) -> Node:
        return self.nested(self._conditional)

    def _conditional(self) -> Node:
        value = self._either()
        if not self.skip_word(b"if"):
            return value
        condition = self._either()
        return _node("choice", value.line, condition, value, self.expression() if self.skip_word(b"else") else None)

    def _either(self) -> Node:
        node = self._both()
        while self.skip_word(b"or"):
            node = _node("or", node.line, node, self._both())
        return node

    def _both(self) -> Node:
        node = self._negation()
        while self.skip_word(b"and"):
            node = _node("and", node.line, node, self._negation())
        return node

    def _negation(self) -> Node:
        if self.skip_word(b"not"):
            return _node("not", self.token.line, self.nested(self._negation))
        first, rest = self._sum(), []
        while operator := self._comparison_operator():
            rest.append((operator, self._sum()))
        return _node("comparison", first.line, first, rest) if rest else first

    def _comparison_operator(self) -> str | None:
        if self.at_word(b"not") and self.next_is_word(b"in"):
            return f"{self.advance().text.decode()} {self.advance().text.decode()}"
        return self.advance().text.decode() if self.token.kind in _COMPARISONS or self.at_word(b"in") else None

    def _sum(self) -> Node:
        node = self._product()
        while self.token.kind in ("+", "-", "~"):
            node = _node("arithmetic", self.token.line, self.advance().kind, node, self._product())
        return node

    def _product(self) -> Node:
        node = self._tested()
        while self.token.kind in ("*", "/", "//", "%"):
            node = _node("arithmetic", self.token.line, self.advance().kind, node, self._tested())
        return node

    def _tested(self) -> Node:
        node = self._signed()
        while self.skip("|"):
            node = self.filter(node)
        while self.skip_word(b"is"):
            is_negated, test = self.skip_word(b"not"), self.primary()
            if self.token.kind == "(":
                test = self._postfix(test)
            elif self.token.kind in ("number", "string", "{", "[", "name") and not self.at_word(b"and", b"or", b"else"):
                test = _node("call", test.line, test, [self._signed()])
            node = _applied("test", node, test)
            node = _node("not", node.line, node) if is_negated else node
        return node

    def filter(self, operand: Node) -> Node:
        name = self.primary()
        return _applied("filter", operand, self._postfix(name) if self.token.kind == "(" else name)

    def _signed(self) -> Node:
        if self.token.kind in ("+", "-"):
            return _node("sign", self.token.line, self.advance().kind, self.nested(self._signed))
        return self._postfix(self.primary())

    def _postfix(self, node: Node) -> Node:
        while True:
            line = self.token.line
            if self.token.kind == "(":
                node = _node("call", line, node, self.arguments())
            elif self.skip("["):
                node = self._subscript(node, line)
            elif not self.skip("."):
                return node
            elif (member := self.primary()).kind == "name":
                node = _node("attribute", line, node, member.parts[0])
            elif member.kind == "constant" and type(member.parts[0]) is int:
                node = _node("item", line, node, member)
            else:
                node = _node("invalid", line, "something other than a name after a dot")

    def _subscript(self, node: Node, line: int) -> Node:
        bounds: list[Node | None] = []
        is_slice = False
        while not self.skip("]"):
            bounds.append(None if self.token.kind == ":" else self.expression())
            is_slice |= self.skip(":")
        if is_slice:
            return _node("slice", line, node, *[*bounds, None, None][:3])
        return _node("item", line, node, bounds[0] if bounds else _node("constant", line, UNDEFINED))

    def arguments(self, may_spread: bool = True) -> list[Node]:
        def argument() -> Node:
            if may_spread and self.token.kind in ("*", "**"):
                return _node("spread", self.token.line, self.advance().kind, self.expression())
            value = self.expression()
            if not self.skip("="):
                return value
            if value.kind != "name":
                raise InexactError("a keyword argument has no plain name")
            return _node("keyword", value.line, value.parts[0], self.expression())

        self.expect("(")
        return self._items(argument, ")")

    def _items(self, read: Callable[[], Any], closer: str) -> list[Any]:
        items = []
        while not self.skip(closer):
            items.append(read())
            self.skip(",")
        return items

    def _pair(self) -> tuple[Node, Node]:
        key = self.expression()
        self.expect(":")
        return key, self.expression()

    def primary(self) -> Node:
        if self.token.kind not in ("name", "string", "number", "(", "[", "{"):
            raise self.unexpected()
        kind, text, line = self.advance()
        if kind == "name":
            return _node("name", line, text.decode())
        if kind == "number":
            return _node("constant", line, float(text) if b"." in text else exact(int(text[:40])))
        if kind == "string":
            while self.token.kind == "string":
                text += self.advance().text
            return _node("constant", line, text)
        if kind == "[":
            return _node("list", line, self._items(self.expression, "]"))
        if kind == "{":
            return _node("object", line, self._items(self._pair, "}"))
        inner = self.sequence(self.expression)
        self.expect(")")
        return inner


def _applied(kind: str, operand: Node, function: Node) -> Node:
    name, arguments = function.parts if function.kind == "call" else (function, [])
    if name.kind != "name":
        return _node("invalid", function.line, f"an index or an attribute straight after a {kind}")
    return _node(kind, function.line, operand, name.parts[0], arguments)


class _Statements(_Expressions):
    def block(self, *enders: bytes) -> list[Node]:
        """Reads up to the tag that has one of these names, and its opening bracket. With none, it reads to the end."""
        nodes = []
        while not (self.token.kind == "{%" and self.next_is_word(*enders)) and (enders or self.token.kind != "end"):
            if not self.skip("comment"):
                nodes.append(self.nested(self._statement))
        self.skip("{%")
        return nodes

    def _body(self, *enders: bytes) -> list[Node]:
        self.expect("%}")
        return self.block(*enders)

    def _last_body(self, ender: bytes) -> list[Node]:
        nodes = self._body(ender)
        self.advance()
        return nodes

    def _statement(self) -> Node:
        if self.token.kind == "text":
            return _node("constant", self.token.line, self.advance().text)
        if self.skip("{{"):
            node = self.expression()
            self.expect("}}")
            return node
        self.expect("{%")
        if self.token.kind != "name":
            raise self.unexpected()
        line, name = self.token.line, self.advance().text.decode()
        if name not in TAGS:
            raise EngineError(f"the tag `{name}`", f"tag {name}", line)
        node = self._tag(name, line)
        self.expect("%}")
        return node

    def _tag(self, name: str, line: int) -> Node:
        """Reads up to the bracket that closes the tag, or that closes its end tag."""
        if name == "if":
            return self._if()
        if name == "for":
            return self._for(line)
        if name == "set":
            target = self.sequence(self.expression)
            if self.skip("="):
                return _node("set", line, target, self.sequence(self.expression))
            return _node("set", line, target, _node("block", line, self._last_body(b"endset")))
        if name == "macro":
            return _node("macro", line, self._name(), self.arguments(False), self._last_body(b"endmacro"))
        if name == "call":
            parameters = self.arguments(False) if self.token.kind == "(" else []
            callee = _node("name", line, self._name())
            return _node("call_block", line, callee, self.arguments(), parameters, self._last_body(b"endcall"))
        if name == "filter":
            body: list[Node] = []
            node = self.filter(_node("block", line, body))
            body += self._last_body(b"endfilter")
            return node
        return _node("jump", line, name) if name in ("break", "continue") else _node("constant", line, UNDEFINED)

    def _name(self) -> str:
        if self.token.kind != "name":
            raise self.unexpected()
        return self.advance().text.decode()

    def _if(self) -> Node:
        condition, body = self.expression(), self._body(b"elif", b"else", b"endif")
        ender = self.advance().text
        otherwise = [self.nested(self._if)] if ender == b"elif" else []
        return _node(
            "if", condition.line, condition, body, self._last_body(b"endif") if ender == b"else" else otherwise
        )

    def _for(self, line: int) -> Node:
        target = self.sequence(self.primary)
        if not self.skip_word(b"in"):
            raise self.unexpected()
        items, condition = self.expression(), None
        if items.kind == "choice" and items.parts[2] is None:
            condition, items, _ = items.parts
        body = self._body(b"endfor", b"else")
        otherwise = self._last_body(b"endfor") if self.advance().text == b"else" else []
        return _node("for", line, target, items, condition, body, otherwise)
