"""Parses a Go template into a tree, and refuses what Go's parser refuses."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tokcheck.model.errors import UnsupportedError

_SPACE = " \t\r\n"
_DEEPEST = 100
_MOST_TOKENS = 50_000
_OPENING = re.compile(r"\{\{(-[ \t\r\n])?")
_CLOSING = re.compile(r"([ \t\r\n]-)?\}\}")
_TOKEN = re.compile(
    r"""(?P<space>[ \t\r\n])
    |(?P<string>"(?:[^"\\\n]|\\.)*")
    |(?P<raw>`[^`]*`)
    |(?P<character>'(?:[^'\\\n]|\\.)*')
    |(?P<number>[+-]?\.?[0-9][\w.]*)
    |(?P<field>\.\w+)
    |(?P<variable>\$\w*)
    |(?P<word>\w+)
    |(?P<sign>:=|[.=|(),])""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|[0-3][0-7]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)")
_SIMPLE_ESCAPES = dict(zip('abfnrtv\\"', '\a\b\f\n\r\t\v\\"', strict=True))
_CONSTANTS = {"true": True, "false": False, "nil": None}


class GoSyntaxError(Exception):
    """Go would not parse the template."""


@dataclass(frozen=True)
class Constant:
    value: str | int | float | bool | None


@dataclass(frozen=True)
class Fields:
    """`.A.B`. With no names it is the dot itself."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class Variable:
    name: str
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class FunctionName:
    name: str


@dataclass(frozen=True)
class Chain:
    """`(pipeline).A.B`"""

    start: Term
    names: tuple[str, ...]


@dataclass(frozen=True)
class CommandChain:
    commands: tuple[tuple[Term, ...], ...]
    variables: tuple[str, ...] = ()
    assigns: bool = False  # `=` and not `:=`
    line: int = 0


@dataclass(frozen=True)
class Branch:
    keyword: str  # if, with or range
    pipeline: CommandChain
    body: tuple[Node, ...]
    otherwise: tuple[Node, ...] | None


@dataclass(frozen=True)
class Jump:
    keyword: str  # break or continue


Term = Constant | Fields | Variable | FunctionName | Chain | CommandChain
Node = str | CommandChain | Branch | Jump


class _Token(NamedTuple):
    kind: str
    text: str
    line: int
    follows_space: bool = False


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(f"the TEMPLATE {what}, which tokcheck does not render")


def parse(source: str, functions: Collection[str]) -> tuple[Node, ...]:
    tokens = []
    for token in _tokens(source):
        tokens.append(token)
        if len(tokens) > _MOST_TOKENS:
            raise unsupported(f"has more than {_MOST_TOKENS:,} parts")
    return _Parser(tokens, functions).template()


def _tokens(source: str) -> Iterator[_Token]:
    """Text, and the tokens of each action followed by its closing braces."""
    position, line, trims = 0, 1, False
    while True:
        opening = _OPENING.search(source, position)
        written = source[position : opening.start() if opening else None]
        text = written.lstrip(_SPACE) if trims else written
        if text := text.rstrip(_SPACE) if opening and opening[1] else text:
            yield _Token("text", text, line)
        line += written.count("\n")
        if opening is None:
            yield _Token("finish", "", line)
            return
        position = opening.end()
        if source.startswith("/*", position):
            end = source.find("*/", position + 2)
            if end < 0 or not (closing := _CLOSING.match(source, end + 2)):
                raise GoSyntaxError(f"line {line}: a comment is not closed with */}}}}")
            yield _Token("comment", "", line)
        else:
            follows_space = True
            while not (closing := _CLOSING.match(source, position)):
                if not (found := _TOKEN.match(source, position)):
                    cause = f"unexpected {source[position]!r}" if source[position:] else "}} is missing"
                    raise GoSyntaxError(f"line {line}: {cause} in an action")
                if found.lastgroup != "space":
                    yield _Token(str(found.lastgroup), found[0], line, follows_space)
                position, follows_space = found.end(), found.lastgroup == "space"
            yield _Token("sign", "}}", line)
        line += source.count("\n", opening.start(), closing.end())
        position, trims = closing.end(), bool(closing[1])


class _Parser:
    def __init__(self, tokens: list[_Token], functions: Collection[str]) -> None:
        self._tokens, self._place, self._functions = tokens, 0, functions
        self._variables, self._loops, self._depth = ["$"], 0, 0

    def template(self) -> tuple[Node, ...]:
        nodes, ender = self._nodes()
        if ender:
            raise self._error(f"{{{{ {ender} }}}} belongs to no `if`, `with` or `range`")
        return nodes

    def _peek(self, ahead: int = 0) -> _Token:
        return self._tokens[min(self._place + ahead, len(self._tokens) - 1)]

    def _next(self) -> _Token:
        self._place += 1
        return self._peek(-1)

    def _takes(self, *texts: str) -> str | None:
        return self._next().text if self._peek().kind in ("word", "sign") and self._peek().text in texts else None

    def _error(self, cause: str) -> GoSyntaxError:
        return GoSyntaxError(f"line {self._peek(-1).line}: {cause}")

    def _close(self, keyword: str) -> None:
        if not self._takes("}}"):
            raise self._error(f"unexpected {self._next().text!r} after `{keyword}`")

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise unsupported(f"nests more than {_DEEPEST} deep")

    def _nodes(self) -> tuple[tuple[Node, ...], str | None]:
        """The nodes up to an `end`, an `else` or the end of the source, and which of the three it was."""
        nodes: list[Node] = []
        while self._peek().kind != "finish":
            if self._peek().kind == "comment":
                self._next()
            elif self._peek().kind == "text":
                nodes.append(self._next().text)
            elif ender := self._takes("end", "else"):
                return tuple(nodes), ender
            elif keyword := self._takes("if", "with", "range"):
                nodes.append(self._branch(keyword))
            elif keyword := self._takes("break", "continue"):
                self._close(keyword)
                if not self._loops:
                    raise self._error(f"`{keyword}` is outside a `range`")
                nodes.append(Jump(keyword))
            elif keyword := self._takes("define", "template", "block"):
                raise unsupported(f"uses `{keyword}`")
            else:
                nodes.append(self._pipeline("}}"))
        return tuple(nodes), None

    def _branch(self, keyword: str) -> Branch:
        self._descend()
        known, is_loop = len(self._variables), keyword == "range"
        pipeline = self._pipeline("}}", is_loop)
        self._loops += is_loop
        body, ender = self._nodes()
        self._loops -= is_loop
        otherwise: tuple[Node, ...] | None = None
        if ender == "else" and not is_loop and self._takes(keyword):
            otherwise = (self._branch(keyword),)  # the two share one `end`
        else:
            if ender == "else":
                self._close(ender)
                otherwise, ender = self._nodes()
            if ender != "end":
                raise GoSyntaxError(f"line {pipeline.line}: `{keyword}` is never closed with {{{{ end }}}}")
            self._close(ender)
        del self._variables[known:]
        self._depth -= 1
        return Branch(keyword, pipeline, body, otherwise)

    def _pipeline(self, closing: str, is_loop: bool = False) -> CommandChain:
        self._descend()
        line = self._peek().line
        variables, assigns = self._declaration(is_loop)
        commands: list[tuple[Term, ...]] = []
        while not self._takes(closing):
            commands.append(self._command(closing))
            if len(commands) > 1 and (isinstance(commands[-1][0], Constant) or commands[-1][0] == Fields(())):
                raise self._error("a value is piped into something that is no function")
        if not commands:
            raise self._error("a value is missing")
        self._depth -= 1
        return CommandChain(tuple(commands), variables, assigns, line)

    def _declaration(self, is_loop: bool) -> tuple[tuple[str, ...], bool]:
        length = 3 if is_loop and self._peek(1).text == "," else 1
        names, sign = [self._peek(ahead) for ahead in range(0, length, 2)], self._peek(length).text
        if sign not in (":=", "=") or any(name.kind != "variable" for name in names):
            return (), False
        self._place += length + 1
        self._variables += [name.text for name in names]
        return tuple(name.text for name in names), sign == "="

    def _command(self, closing: str) -> tuple[Term, ...]:
        terms = [self._operand()]
        while self._peek().text != closing and not self._takes("|"):
            if not self._peek().follows_space:
                raise self._error(f"unexpected {self._next().text!r}")
            terms.append(self._operand())
        return tuple(terms)

    def _operand(self) -> Term:
        if self._peek().kind == "field":
            return Fields((self._next().text[1:], *self._field_names()))
        term, names = self._term(), self._field_names()
        if not names:
            return term
        if isinstance(term, Constant | Fields):
            raise self._error(f"unexpected '.{names[0]}'")
        return Variable(term.name, names) if isinstance(term, Variable) else Chain(term, names)

    def _field_names(self) -> tuple[str, ...]:
        names = []
        while self._peek().kind == "field" and not self._peek().follows_space:
            names.append(self._next().text[1:])
        return tuple(names)

    def _term(self) -> Term:
        kind, text, _, _ = self._next()
        if kind == "string":
            return Constant(_ESCAPE.sub(self._unescaped, text[1:-1]))
        if kind == "raw":
            return Constant(text[1:-1].replace("\r", ""))
        if kind in ("number", "character"):
            return Constant(_number(text))
        if kind == "variable":
            if text not in self._variables:
                raise self._error(f"undefined variable {text!r}")
            return Variable(text)
        if kind == "word":
            if text not in _CONSTANTS and text not in self._functions:
                raise self._error(f"function {text!r} is not defined")
            return Constant(_CONSTANTS[text]) if text in _CONSTANTS else FunctionName(text)
        if text == "(":
            return self._pipeline(")")
        if text == ".":
            return Fields(())
        raise self._error(f"unexpected {text!r}")

    def _unescaped(self, escape: re.Match[str]) -> str:
        code = escape[1]
        if len(code) == 1:
            if code not in _SIMPLE_ESCAPES:
                raise self._error(f"unknown escape \\{code} in a string")
            return _SIMPLE_ESCAPES[code]
        point = int(code, 8) if code[0].isdigit() else int(code[1:], 16)
        if point > 0x7F and (code[0] not in "uU" or 0xD800 <= point <= 0xDFFF):
            raise unsupported("spells a string byte by byte")
        return chr(point)


def _number(text: str) -> int | float:
    if re.fullmatch(r"[+-]?(0|[1-9][0-9]{0,17})", text):
        return int(text)
    if re.fullmatch(r"[+-]?[0-9]{0,17}\.[0-9]{0,17}", text):
        return float(text)
    raise unsupported("has a number that is not in decimal, or a character constant")
