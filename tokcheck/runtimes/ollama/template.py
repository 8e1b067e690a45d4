"""What Ollama adds to Go's templates: its functions, what it infers from a template, and how it feeds one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import lru_cache
from typing import Any

from tokcheck.runtimes.ollama.go.execution import Budget, execute
from tokcheck.runtimes.ollama.go.functions import BUILT_IN, LAZY, Functions
from tokcheck.runtimes.ollama.go.syntax import Branch, CommandChain, Fields, Node, Term, Variable, parse
from tokcheck.runtimes.ollama.go.values import GoRuntimeError, JsonSlice, Slice, as_json
from tokcheck.runtimes.ollama.messages import Message, collated, typescript_type

# The day that Jinja templates are given too, so that two renderings can be compared.
TODAY = date(2025, 3, 14)
_FUNCTIONS: Functions = {
    **BUILT_IN,
    "json": as_json,
    "currentDate": lambda *_: TODAY.isoformat(),
    "yesterdayDate": lambda *_: (TODAY - timedelta(1)).isoformat(),
    "toTypeScriptType": typescript_type,
}
_RESPONSE = CommandChain(((Fields(("Response",)),),))


@dataclass(frozen=True)
class Template:
    nodes: tuple[Node, ...]
    # Every field and variable that it mentions, in lower case. Ollama tells what a template can do from these.
    names: frozenset[str]
    # Whether it puts tags around a message's `.Thinking`.
    has_thinking_tags: bool

    @property
    def writes_answers(self) -> bool:
        """If not, Ollama appends `{{ .Response }}`."""
        return not self.names.isdisjoint({"messages", "response"})

    def prompt(self, messages: Sequence[Message], tools: JsonSlice, thinks: bool | None, budget: Budget) -> str:
        """`thinks` is None if neither the request nor Ollama sets it."""
        shared = {"Think": bool(thinks), "ThinkLevel": "medium" if thinks else "", "IsThinkSet": thinks is not None}
        if "messages" not in self.names:
            return self._turn_by_turn(collated(messages), shared, budget)
        data = {
            "System": "\n\n".join(message.content for message in messages if message.role == "system"),
            "Messages": Slice(message.value for message in collated(messages)),
            "Tools": tools,
            "Response": "",
        }
        return execute(self.nodes, {**data, **shared}, _FUNCTIONS, budget)

    def _turn_by_turn(self, messages: Iterable[Message], shared: Mapping[str, Any], budget: Budget) -> str:
        """A template without `.Messages` runs once for each exchange, and the last time only up to `.Response`."""
        nodes = self.nodes if self.writes_answers else (*self.nodes, _RESPONSE)
        *finished, last = ({**turn, **shared} for turn in _exchanges(messages))
        earlier = "".join(execute(nodes, turn, _FUNCTIONS, budget) for turn in finished)
        # Ollama forgets to give its own functions to the shortened template.
        return earlier + execute(_UpToResponse().nodes(nodes), last, BUILT_IN, budget)


@lru_cache(32)
def parsed(source: str) -> Template:
    """Raises `GoSyntaxError` if Ollama would refuse it, and `UnsupportedError` if we cannot tell."""
    nodes = parse(source, {*_FUNCTIONS, *LAZY})
    names = frozenset(name.lower() for term in _terms(nodes) for name in _names(term))
    tags = {side: text.strip() for side, text in _thinking_tags(nodes, False)}
    return Template(nodes, names, bool(tags.get(0) and tags.get(-1)))


def _terms(nodes: Iterable[Node | Term]) -> Iterator[Fields | Variable]:
    """Like Ollama, this does not look into `(...).Field`."""
    for node in nodes:
        if isinstance(node, Fields | Variable):
            yield node
        elif isinstance(node, CommandChain):
            yield from _terms(term for command in node.commands for term in command)
        elif isinstance(node, Branch):
            yield from _terms((node.pipeline, *node.body, *(node.otherwise or ())))


def _names(term: Fields | Variable) -> tuple[str, ...]:
    return (term.name, *term.names) if isinstance(term, Variable) else term.names


def _reads(pipeline: CommandChain, name: str) -> bool:
    return any(isinstance(term, Fields) and term.names[:1] == (name,) for term in _terms([pipeline]))


def _thinking_tags(nodes: Sequence[Node], is_in_messages: bool) -> Iterator[tuple[int, str]]:
    """The first and the last text of each block that reads `.Thinking`, within a loop over the messages."""
    for node in nodes:
        if not isinstance(node, Branch | CommandChain):
            continue
        pipeline = node.pipeline if isinstance(node, Branch) else node
        is_loop = isinstance(node, Branch) and node.keyword == "range"
        is_inside = _reads(pipeline, "Messages") if is_loop else is_in_messages
        if is_inside and _reads(pipeline, "Thinking"):
            yield from ((side, text) for side in (0, -1) if isinstance(text := nodes[side], str))
        if isinstance(node, Branch):
            yield from _thinking_tags(node.body, is_inside)
            yield from _thinking_tags(node.otherwise or (), is_inside)


def _exchanges(messages: Iterable[Message]) -> Iterator[dict[str, str]]:
    fields = {"system": "System", "user": "Prompt", "assistant": "Response"}
    turn = dict.fromkeys(fields.values(), "")
    for message in (message for message in messages if message.role in fields):
        if (turn["Response"] and message.role != "assistant") or (turn["Prompt"] and message.role == "system"):
            yield turn
            turn = dict.fromkeys(turn, "")
        turn[fields[message.role]] = message.content
    yield turn


class _UpToResponse:
    """Copies a tree without what follows its first `.Response`. One in a condition does not count."""

    def __init__(self) -> None:
        self._is_cut = False

    def nodes(self, nodes: Iterable[Node]) -> tuple[Node, ...]:
        copies = (self._node(node) for node in nodes if not self._is_cut)
        return tuple(node for node in copies if node is not None)

    def _node(self, node: Node) -> Node | None:
        if isinstance(node, CommandChain):
            return self._pipeline(node)
        if not isinstance(node, Branch):
            return node
        body = self.nodes(node.body)
        if node.otherwise is None:
            return replace(node, body=body)
        if self._is_cut:
            raise GoRuntimeError(f"line {node.pipeline.line}: Ollama panics on an `else` that follows `.Response`")
        return replace(node, body=body, otherwise=self.nodes(node.otherwise))

    def _pipeline(self, pipeline: CommandChain) -> CommandChain | None:
        commands = []
        for command in pipeline.commands:
            copies = (self._term(term) for term in command if not self._is_cut)
            commands.append(tuple(term for term in copies if term is not None))
        return replace(pipeline, commands=tuple(commands)) if all(commands) else None

    def _term(self, term: Term) -> Term | None:
        self._is_cut = isinstance(term, Fields) and "Response" in term.names
        return self._pipeline(term) if isinstance(term, CommandChain) else term
