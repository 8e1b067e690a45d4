"""The law that an answer, its reasoning and a tool call come back from a server in their own fields."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat.parsers import FLAGS, parsers_for
from tokcheck.compare.rules.chat.view import Chat, chat_of
from tokcheck.compare.rules.servers.causes import server_on_one_side
from tokcheck.model.display import escape, quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.report import SEVERITY_RANK, Severity
from tokcheck.runtimes.chat.conversations import ANSWER, PIER, REASONING, TOOL_NAME
from tokcheck.runtimes.chat.replies import TAG, ModelReply, ReplyKind
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.forcing import CHAT_ROUTE, Returned
from tokcheck.runtimes.servers.runtime import server_of
from tokcheck.runtimes.servers.server import Server

_Flaw = tuple[str, Severity]


@rule(
    Stage.CHAT,
    reads=["prompts"],
    effect="decodes",
    uses=["stops", "template text"],
    needs=[server_on_one_side, needs.TEMPLATE, needs.CHAT],
)
def server_reply_misread(model: Model) -> Iterator[Fault]:
    """A server does not return an answer, its reasoning or a tool call in their own fields.

    Harm: answers come back empty, thinking runs into the answer, or calls come back as text. The model is made to write
    each of these as its template does, so the weights do not matter. A wrong parser is an error. A server that was
    started without one passes with a note, as long as a client can still find the tags.
    Example: Qwen 3 in vLLM with `--reasoning-parser deepseek_r1`, which files a direct answer as reasoning.
    Fix: start the server with the flag and the value that the help names.
    """
    if not (server := server_of(model)) or not (chat := chat_of(model)):
        return
    faults: dict[ReplyKind, list[Fault]] = {}
    unforced = [] if chat.replies else ["the server's prompts do not show how the model replies"]
    for reply in sorted(chat.replies.values(), key=lambda reply: reply.kind != "reasoning"):
        try:
            returned = server.forced(reply)
        except UnsupportedError as error:
            unforced.append(str(error))
            continue
        is_about_calls = reply.kind == "call" and TOOL_NAME not in returned.reasoning
        parser: ReplyKind = "call" if is_about_calls else "reasoning"
        if flaw := _flaw_of_call(returned, chat) if is_about_calls else _flaw_of_text(returned, reply, server, chat):
            faults.setdefault(parser, []).append(_fault(flaw, reply, returned, _advice(server, chat, parser), parser))
    yield from (max(found, key=lambda fault: SEVERITY_RANK[fault.severity]) for found in faults.values())
    if unforced:
        raise UncheckedError(unforced[0])


def _flaw_of_text(returned: Returned, reply: ModelReply, server: Server, chat: Chat) -> _Flaw | None:
    if ANSWER not in returned.content:
        # A model may have been trained to reason in every reply, with no sign of that in its template.
        is_sure = "reasoning" in chat.replies
        message = f"replies come back empty: the server files all of {reply.title} as reasoning"
        return message, "error" if is_sure else "warning"
    is_unparsed = not (server.parses_reasoning or returned.counts_reasoning)
    if REASONING in returned.content:
        if not TAG.search(returned.content.partition(REASONING)[2].partition(ANSWER)[0]):
            return "thinking runs into the answer: it comes back in `content`, with its tags dropped", "warning"
        severity: Severity = "note" if is_unparsed else "error" if returned.counts_reasoning else "warning"
        return "thinking runs into the answer: it comes back in `content`, with its tags", severity
    if left := TAG.search(returned.content):
        return f"answers come back with {quote(left[0])} in them", "note" if is_unparsed else "warning"
    return None


def _flaw_of_call(returned: Returned, chat: Chat) -> _Flaw | None:
    if returned.refusal:
        return "the server takes no tools, although the model does", "note"
    if returned.calls == ((TOOL_NAME, {"pier": PIER}),):
        return None
    # Where no parser is known to read the form, it may be that the model never writes it quite so.
    severity: Severity = "error" if parsers_for(chat, "call") else "note"
    return f"tool calls come back {'garbled' if returned.calls else 'as text, and not in `tool_calls`'}", severity


def _advice(server: Server, chat: Chat, parser: ReplyKind) -> str:
    advice = server.advice.calls if parser == "call" else server.advice.reasoning
    if "{}" not in advice:
        return advice
    if parser not in chat.replies:
        return f"unless the model always reasons, start {server.kind} without {FLAGS[parser]}"
    if names := parsers_for(chat, parser):
        return advice.format(names[0])
    return f"tokcheck knows no value of `{FLAGS[parser]}` that reads this form; see the model's card"


def _fault(flaw: _Flaw, reply: ModelReply, returned: Returned, advice: str, parser: ReplyKind) -> Fault:
    message, severity = flaw
    request = "" if reply.asked.template_arguments is None else f"given {reply.asked.title}, "
    calls = "".join(f", and the call {quote(f'{name}({arguments})')}" for name, arguments in returned.calls[:1])
    content = quote(returned.content, 160) if returned.content else "empty"
    proof = [f"{request}the model writes {quote(reply.text, 160)}", f"`content` is {content}{calls}"]
    return Fault(
        message,
        CHAT_ROUTE,
        severity,
        help=advice,
        notes=[escape(returned.refusal)] if returned.refusal else proof,
        evidence={"reply": reply.kind, "is_shown": True},
        subjects=[f"{parser} parser"],
        advises_server=True,
    )
