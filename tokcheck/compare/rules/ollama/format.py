"""Holds a Go template against the Jinja template that the model was trained with.

The two are written by different people, and seldom agree to the letter. So only a turn's markers are an error.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, UncheckedError
from tokcheck.compare.rules.chat.garbling import default_system, loss
from tokcheck.compare.rules.chat.view import Chat, excerpts, jinja_chat_of
from tokcheck.compare.rules.ollama.own_format import mended
from tokcheck.knowledge.chat_formats import MARKER
from tokcheck.model.display import listing, quote
from tokcheck.model.ollama import RENDERER, TEMPLATE, TEMPLATE_SUBJECT
from tokcheck.model.sequences import shared_length
from tokcheck.runtimes.chat.conversations import ANSWER, CONVERSATIONS, FOLLOW_UP, QUESTION
from tokcheck.runtimes.chat.prompts import LONGEST_PROMPT, adds_bos_in_chat
from tokcheck.runtimes.ollama.choice import choice_of, modelfile_of
from tokcheck.runtimes.ollama.rendering import render_go
from tokcheck.runtimes.ollama.template import parsed
from tokcheck.runtimes.runtime import Model

_REASONING = re.compile(r"(?i)[<\[][^<>\[\]]*(think|thought|reason|channel).*", re.DOTALL)
_CUT_MARKER = re.compile(r"<[^<>]*\Z")
_WORD = re.compile(r"[^\W\d_]{2,}")


def against_reference(comparison: Comparison) -> Iterator[Fault]:
    reference, candidate = comparison.reference, comparison.repaired
    name = candidate.overriding_template
    if name is None or name == reference.overriding_template or (trained := jinja_chat_of(reference)) is None:
        return
    if name == RENDERER:
        raise UncheckedError(f"Ollama's built-in renderer {quote(candidate.template_texts[name])} is not rendered")
    is_format = not choice_of(candidate.artifact).is_bare and "{%" not in candidate.template_texts[name]
    if is_format and (ours := plain_chat(candidate)):
        yield from format_faults(trained, ours, "the reference's template")


def plain_chat(model: Model) -> Chat | None:
    """The TEMPLATE without what is meant to change a prompt, or is reported apart: SYSTEM, MESSAGE and line ends."""
    source = model.template_texts[TEMPLATE].replace("\r\n", "\n")
    chat = Chat(model, TEMPLATE, render_go(model.artifact, source, list(CONVERSATIONS.values())))
    is_short = all(len(text) <= LONGEST_PROMPT for text in chat.rendered.texts.values())
    return chat if is_short and QUESTION in chat.text("question") else None


def format_faults(trained: Chat, ours: Chat, whose: str) -> Iterator[Fault]:
    """`whose` names the trained template in a message. Another wording may be meant, so mending that is unsafe."""
    if fault := marker_fault(trained, ours, whose):
        yield mended(fault, ours.model, trained.model)
        return
    for fault in filter(None, (_wording_fault(trained, ours, whose), _tools_fault(trained, ours, whose))):
        yield fault if fault.severity == "note" else mended(fault, ours.model, trained.model, is_sure=False)


def _markers(chat: Chat, text: str) -> list[str]:
    """Tokens and look-alikes in the order of the text. Ollama adds the BOS itself."""
    model = chat.model
    found = {*map(model.text_of, chat.markers(text)), *MARKER.findall(text)}
    if model.adds("bos"):
        found.discard(model.text_of(model.id_of("bos")))
    return sorted((marker for marker in found if marker in text), key=lambda marker: (text.rfind(marker), marker))


def _opener(chat: Chat) -> list[str]:
    """The last marker before a question, if later questions have it too and it is thus no part of a preamble."""
    last = _markers(chat, chat.text("question").partition(QUESTION)[0])[-1:]
    return [marker for marker in last if marker in (chat.between("turns", ANSWER, FOLLOW_UP) or marker)]


def _header(chat: Chat) -> str:
    """What always comes between a question and its answer."""
    prompt, finished = chat.between("question", QUESTION), chat.between("turns", QUESTION, ANSWER)
    shared = prompt[: shared_length(_REASONING.sub("", prompt), finished or prompt)]
    return shared if prompt == shared else _CUT_MARKER.sub("", shared)


def marker_fault(trained: Chat, ours: Chat, whose: str) -> Fault | None:
    header = _header(trained)
    before, _, after = ours.text("question").partition(QUESTION)
    lacking = [marker for marker in _opener(trained) if marker not in before]
    lacking += [marker for marker in _markers(trained, header) if marker not in after]
    if lacking:
        message = f"the TEMPLATE does not write {listing(map(quote, dict.fromkeys(lacking)))} around a question"
        return _error(f"{message}, as {whose} does", trained, ours, "question")
    # A format in plain text has several usual spellings, and its turns may be left to end by themselves.
    if not trained.markers(header):
        return None
    if words := [word for word in _WORD.findall(MARKER.sub(" ", header)) if word not in after]:
        return _error(f"the TEMPLATE does not open the answer with {quote(words[0])}, as {whose} does", trained, ours)
    ending = trained.between("turns", ANSWER, FOLLOW_UP)
    ender = min(_markers(trained, ending), key=ending.find, default="")
    has_turns = FOLLOW_UP in ours.between("turns", ANSWER)
    is_written = has_turns and parsed(ours.model.template_texts[TEMPLATE]).writes_answers
    if is_written and ender not in ours.between("turns", ANSWER, FOLLOW_UP):
        return _error(
            f"the TEMPLATE does not end an answer with {quote(ender)}, as {whose} does", trained, ours, "turns"
        )
    return None


def _error(message: str, trained: Chat, ours: Chat, conversation: str = "question") -> Fault:
    own = trained.text(conversation)
    written = dict.fromkeys(MARKER.findall(ours.text(conversation)))
    foreign = [marker for marker in written if marker not in own and marker not in ours.model.vocab.index]
    notes = excerpts(*_prompts(trained, ours, conversation), "expected")
    notes += [f"it writes {listing(map(quote, foreign))}, which the vocabulary lacks"] if foreign else []
    return Fault(
        f"the model gets the wrong chat format: {message}",
        TEMPLATE,
        notes=notes,
        subjects=[TEMPLATE_SUBJECT],
    )


def _prompts(trained: Chat, ours: Chat, conversation: str) -> tuple[str, str]:
    """Both prompts, without a leading BOS if Ollama's gets one in some way. Other rules count those."""
    wanted, got = trained.text(conversation), ours.text(conversation)
    bos = ours.model.text_of(ours.model.id_of("bos"))
    if adds_bos_in_chat(ours.model) or got.startswith(bos):
        return wanted.removeprefix(bos), got.removeprefix(bos)
    return wanted, got


def _wording_fault(trained: Chat, ours: Chat, whose: str) -> Fault | None:
    has_system = bool(modelfile_of(ours.model.artifact).last("SYSTEM"))
    names = ["system", "system-turns"] if has_system else ["question", "turns", "system", "system-turns"]
    differing = [name for name in names if _differs(trained, ours, name)]
    if not differing:
        return None
    wanted, got = _prompts(trained, ours, differing[0])
    fault = Fault(
        "prompts will differ from training: "
        f"the TEMPLATE lays out {CONVERSATIONS[differing[0]].title} differently from {whose}",
        TEMPLATE,
        "warning",
        notes=excerpts(wanted, got, "expected"),
        evidence={"template": TEMPLATE, "conversations": differing},
        subjects=["ollama wording"],
    )
    default = default_system(wanted, _prompts(trained, ours, "system")[0]) or ""
    if default.strip() and default not in got and not set(differing) - {"question", "turns"}:
        message = f"the default system prompt of {whose} is lost: {quote(default)}"
        return replace(fault, message=message, help="add it as a SYSTEM line, or in the TEMPLATE", notes=[])
    return fault


def _differs(trained: Chat, ours: Chat, conversation: str) -> bool:
    wanted, got = _prompts(trained, ours, conversation)
    # A message that is dropped, and a conversation that fails, have rules of their own.
    return bool(wanted and got and not loss(got, wanted) and wanted != got and ours.ids(wanted) != ours.ids(got))


def _tools_fault(trained: Chat, ours: Chat, whose: str) -> Fault | None:
    if trained.text("tools") in ("", trained.text("question")):
        return None
    fault = Fault("", TEMPLATE, "warning", subjects=["ollama tools"])
    if (failure := ours.rendered.failures.get("tools")) and failure.kind == "declined":
        message = f"Ollama refuses requests with tools, because the TEMPLATE has no `.Tools`; {whose} supports them"
        return replace(fault, message=message)
    wanted, got = _prompts(trained, ours, "tool-call")
    if not (wanted and got) or wanted == got:
        return None
    if lost := loss(got, wanted):
        return replace(fault, message=f"given a tool call, the TEMPLATE {lost}")
    message = f"the TEMPLATE words tools and their calls differently from {whose}"
    return replace(fault, message=message, severity="note", notes=excerpts(wanted, got, "expected"))
