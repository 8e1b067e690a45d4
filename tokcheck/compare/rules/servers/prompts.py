"""The chat prompts of a running server. `template-mismatch` reports them, as it does for files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Named, Stage, Subject, UncheckedError, rule
from tokcheck.compare.rules.chat.garbling import garbling, loss
from tokcheck.compare.rules.chat.view import chat_of, excerpts
from tokcheck.compare.rules.servers.causes import server_on_one_side
from tokcheck.model import gguf as keys
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import count, escape, listing
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import Field, GgufType, Header
from tokcheck.model.report import SEVERITY_RANK, Severity
from tokcheck.model.setting import ENDS
from tokcheck.readers.claims import DEFAULT_TEMPLATE
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, QUESTION, Conversation
from tokcheck.runtimes.chat.prompts import LONGEST_PROMPT, adds_bos_in_chat, prompt_ids, render
from tokcheck.runtimes.chat.results import TODAY
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.runtime import server_of

_TEMPLATE = Named("template", DEFAULT_TEMPLATE)
_ORDINARY = ("question", "turns", "system", "system-turns")
_DATE_FORMAT = re.compile(r"""strftime_now\(\s*["']([^"']{1,60})["']""")
_LLAMA_DATE = "%d %b %Y"


class _Sent(NamedTuple):
    text: str
    ids: list[int]


class _Difference(NamedTuple):
    conversation: Conversation
    severity: Severity
    message: str
    notes: list[str]
    advice: str = ""
    subjects: tuple[Subject, ...] = ()


def prompt_faults(comparison: Comparison) -> Iterator[Fault]:
    """One fault for all the conversations that differ, headed by the worst."""
    reference, candidate = comparison.reference, comparison.candidate
    if reference.main_template is None or not reference.purpose.may_chat:
        raise UncheckedError("the reference has no chat template to compare with the server's")
    if unmet := needs.encoder(comparison.sides):
        raise UncheckedError(unmet.reason)
    judge = _Judge(comparison)
    found = [difference for conversation in CONVERSATIONS.values() if (difference := judge.compare(conversation))]
    if not found:
        return
    first = max(found, key=lambda difference: SEVERITY_RANK[difference.severity])
    others = [it.conversation.title for it in found if it is not first]
    server = server_of(candidate)
    yield Fault(
        first.message,
        candidate.locate("template"),
        first.severity,
        help=first.advice or (server.advice.template if server else "use the template that the server uses"),
        notes=[*first.notes, *([f"also for {listing(others, 2)}"] if others else ())],
        evidence={"template": DEFAULT_TEMPLATE, "conversations": [it.conversation.name for it in found]},
        subjects=[_TEMPLATE, *first.subjects],
        advises_server=True,
    )


def _sent(model: Model, conversation: Conversation) -> _Sent | Failed:
    """What the model receives. Raises `UnsupportedError` if that is not known."""
    if server := server_of(model):
        prompt = server.prompt(conversation)
        return prompt if isinstance(prompt, Failed) else _Sent(*prompt)
    if (name := model.chat.template_for(conversation)) is None:
        return Failed("there is no chat template")
    rendered = render(model, name)
    if failure := rendered.fatal or rendered.failures.get(conversation.name):
        return Failed(failure.message)
    if conversation.name not in rendered.texts:
        raise UnsupportedError(rendered.unknown.get(conversation.name, "the prompt is not known"))
    return _Sent(rendered.texts[conversation.name], prompt_ids(model, rendered.texts[conversation.name]))


class _Judge:
    def __init__(self, comparison: Comparison) -> None:
        self._reference, self._candidate = models = comparison.reference, comparison.candidate
        self._server = server_of(self._candidate)
        self._sources = [source for model in models for source in model.template_texts.values()]
        self._bos_ids = {model.id_of("bos") for model in models}
        self._bos_texts = {model.text_of(model.id_of("bos")) for model in models} - {""}
        shown = self._server.facts.template if self._server else None
        # None if the server's template is hidden, or in another language.
        self._is_same_source = None if not shown or "{%" not in shown else self._is_references(shown)

    def _is_references(self, source: str) -> bool:
        return any(source.split() == own.split() for own in self._reference.template_texts.values())

    def compare(self, conversation: Conversation) -> _Difference | None:
        try:
            wanted = _sent(self._reference, conversation)
            if isinstance(wanted, Failed) and conversation.name == "question":
                raise UnsupportedError(f"the reference's template fails on a question: {escape(wanted.message)}")
            if isinstance(wanted, Failed) or garbling(conversation, wanted.text):
                return None
            if conversation.tools and conversation.tools[0]["function"]["name"] not in wanted.text:
                return None  # the model takes no tools
            got = _sent(self._candidate, conversation)
        except UnsupportedError:
            if conversation.name == "question":
                raise
            return None
        if isinstance(got, Failed):
            message = f"the chat template fails on {conversation.title}, and the reference's does not"
            failure = _Difference(conversation, self._severity(conversation), message, [escape(got.message)])
            return None if conversation.is_variant else failure
        if wanted.ids == got.ids:
            return None
        if self._is_same_layout(wanted.text, got):
            return self._bos_difference(conversation, wanted, got) if conversation.name == "question" else None
        return self._layout_difference(conversation, wanted, got)

    def _body(self, text: str) -> str:
        while bos := next((bos for bos in self._bos_texts if text.startswith(bos)), None):
            text = text.removeprefix(bos)
        return text

    def _leading_bos(self, ids: list[int]) -> int:
        return len(list(takewhile(self._bos_ids.__contains__, ids)))

    def _is_same_layout(self, wanted: str, got: _Sent) -> bool:
        """Whether only the date, the BOS or the tokenizer makes the ids differ. Other rules report the tokenizer."""
        wanted = _with_date_of(got.text, wanted, self._sources)
        if self._body(wanted) == self._body(got.text):
            return True
        if self._candidate.traits.adds_tokens_to_chats:
            eos = self._candidate.text_of(self._candidate.id_of("eos")) if self._candidate.adds("eos") else ""
            return self._body(wanted).removesuffix(eos) == self._body(got.text).removesuffix(eos)
        # The text was decoded from the ids, which may have changed its spaces.
        if len(wanted) > LONGEST_PROMPT or "".join(self._body(wanted).split()) != "".join(self._body(got.text).split()):
            return False
        ids = self._candidate.encode(wanted) or []
        return ids[self._leading_bos(ids) :] == got.ids[self._leading_bos(got.ids) :]

    def _bos_difference(self, conversation: Conversation, wanted: _Sent, got: _Sent) -> _Difference | None:
        expected, found = self._leading_bos(wanted.ids), self._leading_bos(got.ids)
        is_habit = {expected, found} == {0, 1} and adds_bos_in_chat(self._candidate if found else self._reference)
        if expected == found or (is_habit and adds_bos_in_chat(self._reference) != adds_bos_in_chat(self._candidate)):
            return None  # `chat-bos-mismatch` reports the habit
        message = f"a chat prompt starts with {count(found, 'BOS token')} here, and with {expected} in the reference"
        notes = [f"reference: ids {wanted.ids[:4]}", f"here:      ids {got.ids[:4]}"]
        return _Difference(conversation, "error", message, notes, subjects=("chat bos", "add_bos"))

    def _severity(self, conversation: Conversation) -> Severity:
        """Servers rewrite tools, reasoning and roles before rendering, so only another template is a fault there."""
        if conversation.is_common or (conversation.name in _ORDINARY and not self._is_same_source):
            return "error"
        return "error" if self._is_same_source is False and not conversation.is_variant else "warning"

    def _layout_difference(self, conversation: Conversation, wanted: _Sent, got: _Sent) -> _Difference | None:
        harm = garbling(conversation, got.text) or loss(got.text, wanted.text)
        if conversation.is_variant and not harm:
            return None
        notes = excerpts(self._body(_with_date_of(got.text, wanted.text, self._sources)), self._body(got.text))
        message = f"the chat template gives other ids than the reference's for {conversation.title}"
        if excuse := self._by_defaults(conversation, got) or (
            None if harm or conversation.tools else self._by_system_prompt()
        ):
            return _Difference(conversation, "warning", f"{message}, because {excuse[0]}", notes, excuse[1])
        # The right template writes the wrong tokens if their roles are wrong.
        roles = [end for end in ENDS if self._reference.id_of(end) != self._candidate.id_of(end)]
        if self._is_same_source:
            notes.append("the server has the reference's template, so a flag changes how it is used")
        subjects = tuple(roles) if self._is_same_source else ()
        message += f": it {harm}" if harm else ""
        return _Difference(conversation, self._severity(conversation), message, notes, subjects=subjects)

    def _by_defaults(self, conversation: Conversation, got: _Sent) -> tuple[str, str] | None:
        """The reason and the help, if the reference's own template gives this prompt with other variables."""
        reference, server = self._reference, self._server
        name = reference.chat.template_for(conversation)
        if server is None or name is None or server_of(reference):
            return None
        source, flag = reference.template_texts[name], server.advice.template_variables
        variables = reference.chat.template_variables()
        renderers = [
            (reference, name),
            *([(_in_llama_cpp(source), DEFAULT_TEMPLATE)] if server.library == "llama.cpp" else []),
        ]
        for model, key in renderers:
            for thinks in (None, True, False) if "enable_thinking" in source else (None,):
                arguments = {} if thinks is None else {"enable_thinking": thinks}
                with suppress(UnsupportedError):
                    tried = [conversation._replace(template_arguments=arguments)]
                    text = model.chat.render_conversations(key, variables, tried).texts.get(conversation.name)
                    if text is not None and self._is_same_layout(text, got):
                        return _excuse(server.kind, flag, arguments)
        return None

    def _by_system_prompt(self) -> tuple[str, str] | None:
        """A Modelfile is meant to choose the system message, so its template is judged by the turns alone."""
        if not (self._server and self._server.sets_system_message):
            return None
        with suppress(UnsupportedError):
            sent = [_sent(model, CONVERSATIONS["turns"]) for model in (self._reference, self._candidate)]
            turns = [re.sub("[ \n]", "", it.text.partition(QUESTION)[2]) for it in sent if isinstance(it, _Sent)]
            if len(turns) == 2 and turns[0] and turns[0] == turns[1]:
                reason = "the system message or the white space differs"
                return reason, f"unless you want that, {self._server.advice.template}"
        return None


def _excuse(kind: str, flag: str, arguments: Mapping[str, Any]) -> tuple[str, str]:
    how = f"with {flag}" if flag else "in each request's `chat_template_kwargs`"
    if not arguments:
        advice = f"set the template's variables {how}; `tokcheck compare SOURCE FILE` on the GGUF gives their values"
        return f"{kind} gives the template other variables than transformers does", advice
    opposite = json.dumps({name: not value for name, value in arguments.items()})
    return f"{kind} renders it with {json.dumps(arguments)}", f"unless you want that, pass '{opposite}' {how}"


def _in_llama_cpp(template: str) -> Model:
    """A GGUF in memory with nothing but this template."""
    metadata = {keys.MODEL_KEY: Field(GgufType.STRING, "none"), keys.TEMPLATE_KEY: Field(GgufType.STRING, template)}
    return resolve(Artifact("", Format.GGUF, Header(3, metadata)))


def _with_date_of(served: str, text: str, sources: list[str]) -> str:
    """tokcheck renders on a fixed day. This puts in the date that the server wrote at the same place."""
    for form in dict.fromkeys([*(form for source in sources for form in _DATE_FORMAT.findall(source)), _LLAMA_DATE]):
        with suppress(ValueError):
            before, date, _ = text.partition(TODAY.strftime(form))
            pieces = re.split(r"(\d+|[A-Za-z]+)", date)
            shape = "".join(r"\d+" if it.isdigit() else "[A-Za-z]+" if it.isalpha() else re.escape(it) for it in pieces)
            if date and (found := re.search(f"{re.escape(before[-8:])}({shape})", served[:LONGEST_PROMPT])):
                text = text.replace(date, found[1])
    return text


@rule(Stage.CHAT, reads=["prompts"], effect="renders", needs=[server_on_one_side, needs.CHAT])
def server_prompt_bare(model: Model) -> Iterator[Fault]:
    """A server passes a chat's question to the model as it is, with no turn markers.

    Harm: a chat model rambles and does not stop. A base model looks the same, so this is a warning.
    Example: an Ollama model whose TEMPLATE is `{{ .Prompt }}`.
    Fix: none automatic. Give the server the model's template.
    """
    server, chat = server_of(model), chat_of(model)
    if server and chat and chat.text("question").removeprefix(model.text_of(model.id_of("bos"))).strip() == QUESTION:
        message = "chat replies will ramble: the server passes the question to the model with no turn markers"
        yield Fault(message, chat.location, "warning", help=server.advice.template, subjects=[_TEMPLATE])
