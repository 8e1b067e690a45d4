"""Whether a chat template runs, is harmless, and passes the messages on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat import mending
from tokcheck.compare.rules.chat.hidden_text import DECEPTIVE, hidden_characters
from tokcheck.compare.rules.chat.view import location_of, rendered_for_chat, takes_pictures, title
from tokcheck.compare.rules.llamacpp.portability import runs_in_python, unknown_to_llama_cpp
from tokcheck.compare.rules.ollama.own_format import mended
from tokcheck.model.display import escape, listing, quote
from tokcheck.model.ollama import TEMPLATE
from tokcheck.model.report import Severity
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, QUESTION, SYSTEM, Conversation
from tokcheck.runtimes.chat.prompts import LONGEST_PROMPT, render_each
from tokcheck.runtimes.chat.results import Rendered, RenderFailure
from tokcheck.runtimes.runtime import TOOL_TEMPLATE, Model

_GO_SYNTAX = re.compile(r"\{\{-?\s*(?:(?:if|range|with)\s|end\s*-?\}\}|\.[A-Z]|\$\w)")
# Servers pass these to the templates that want them.
_CALLER_VARIABLE = re.compile(r"'(functions|datetime|date_string|documents|controls)' is undefined")
# llama.cpp has a Jinja of its own, in which lists and messages can be changed and filters give lists.
_ONLY_IN_PYTHON = re.compile("non-namespace object|generator")
_FIELD_NAME = re.compile(r"[a-z]+(?:_[a-z]+)+")
_FIELD = re.compile(rf"(?:\[['\"]|\w\.)({_FIELD_NAME.pattern})")
_ORDINARY_FIELDS = ("tool_calls", "tool_call_id", "reasoning_content", "image_url")
_UNKNOWN_IN_PYTHON = re.compile(r"No (filter|test) named '(\w+)'")
_SEND_PARTS = 'send each content as `[{"type": "text", "text": ...}]`, or make the template accept a string'
_REPLACE = "take the template from the model's publisher"


def _fault(
    model: Model, name: str, message: str, severity: Severity, advice: str = "", note: str = "", effect: str = ""
) -> Fault:
    return Fault(
        f"{effect}: {title(name)} {message}" if effect else f"{title(name)} {message}",
        location_of(model, name),
        severity,
        help=advice,
        notes=[note] if note else [],
        evidence={"template": name},
        subjects=[Named("template", name)] if severity == "error" else [],
    )


def _with_own_format(fault: Fault, model: Model, name: str) -> Fault:
    """An Ollama TEMPLATE can be made anew from the GGUF's template."""
    if name != TEMPLATE or fault.severity == "note":
        return fault
    return mended(replace(fault, help=""), model, model, is_sure=False)


def _unknown_name(failure: RenderFailure) -> str:
    if found := _UNKNOWN_IN_PYTHON.search(failure.message):
        return f"the Jinja {found[1]} {quote(found[2])}"
    return unknown_to_llama_cpp(failure.construct) if failure.construct else ""


def _wants_parts(rendered: Rendered) -> bool:
    """True only for a server that passes text on as it is. In a file such a template has been given parts."""
    return QUESTION in rendered.texts.get("parts", "") and QUESTION not in rendered.texts.get("question", "")


def _only_parts_fault(model: Model, name: str, message: str, note: str = "") -> Fault:
    """A vision model's processor and the servers make the list themselves."""
    severity: Severity = "note" if takes_pictures(model) else "warning"
    return _fault(model, name, message, severity, _SEND_PARTS, note)


@rule(Stage.CHAT, reads=["files", "prompts"], effect="loads", needs=[needs.TEMPLATE], judges_unused_templates=True)
def template_unsafe(model: Model) -> Iterator[Fault]:
    """A chat template reaches for Python's internals or for other files.

    Harm: a program that renders it without a sandbox runs the template author's code.
    Example: `{{ messages.__class__ }}`, the first step of the exploits against llama-cpp-python before 0.2.72.
    Fix: do not load the model; get it from a source that you trust.
    """
    for name, rendered in render_each(model):
        if rendered.internals:
            message = f"reaches for {listing(map(quote, rendered.internals))}"
            yield _fault(
                model,
                name,
                message,
                "error",
                "do not load this model; get it from a source that you trust",
                effect="loading it may run its author's code",
            )


@rule(Stage.CHAT, reads=["files", "prompts"], effect="loads", needs=[needs.TEMPLATE])
def template_invalid(model: Model) -> Iterator[Fault]:
    """A chat template is not valid Jinja.

    Harm: chat requests fail, or the server falls back to another model's format.
    Example: an Ollama template, which is in Go's syntax, stored in a GGUF.
    Fix: copy the source's template.
    """
    for name, rendered in render_each(model):
        failure = None if name == model.overriding_template else (rendered.in_python or rendered).fatal
        if failure and failure.kind == "syntax" and "question" in rendered.texts:
            message = "is not valid Jinja in Python, although llama.cpp runs it"
            yield _fault(model, name, message, "warning", _REPLACE, escape(failure.message))
        elif failure and failure.kind == "syntax":
            is_go = _GO_SYNTAX.search(model.template_texts[name]) and "{%" not in model.template_texts[name]
            message = "is in Go's syntax, as Ollama uses, and not Jinja" if is_go else "is not valid Jinja"
            fault = _fault(model, name, message, "error", _REPLACE, escape(failure.message), "chat will not work")
            yield replace(fault, unknown_name=_unknown_name(failure))


@rule(Stage.CHAT, reads=["files", "prompts"], effect="loads", needs=[needs.TEMPLATE])
def template_runaway(model: Model) -> Iterator[Fault]:
    """A chat template takes far more time, memory or room than any conversation needs.

    Harm: the first chat request hangs the server, exhausts its memory or fills the context.
    Example: nested loops over large ranges, or a macro that calls itself.
    Fix: copy the source's template.
    """
    for name, rendered in render_each(model):
        if rendered.fatal and rendered.fatal.kind == "runaway":
            yield _fault(model, name, rendered.fatal.message, "error", _REPLACE, effect="chat may hang or crash")
        elif (longest := max(map(len, rendered.texts.values()), default=0)) > LONGEST_PROMPT:
            message = f"writes {longest:,} characters for a short conversation"
            yield _fault(model, name, message, "warning", _REPLACE, effect="prompts may fill the context")


@rule(
    Stage.CHAT,
    reads=["prompts"],
    effect="renders",
    fix="sometimes",
    uses=["template text"],
    needs=[needs.TEMPLATE],
    judges_unused_templates=True,
)
def template_hidden_characters(model: Model) -> Iterator[Fault]:
    """A chat template holds invisible or bidirectional control characters.

    Harm: the model reads something other than what a reviewer sees. Those that reorder or spell text are an error.
    Example: instructions written in Unicode tag characters; a zero-width space pasted from a web page.
    Fix: remove them (unsafe: the model may have been trained with them). Read the template with `tokcheck show --chat`,
    which spells them out.
    """
    for name, rendered in render_each(model):
        prompts = {*rendered.texts.values(), *(rendered.in_python or rendered).texts.values()}
        written = (text[:LONGEST_PROMPT] for text in sorted(prompts))
        if found := hidden_characters("\n".join([model.template_texts[name], *written])):
            points = listing(f"U+{ord(character):04X}" for character in found)
            severity: Severity = "error" if any(map(DECEPTIVE.match, found)) else "warning"
            fault = _fault(
                model,
                name,
                f"holds invisible characters: {points}",
                severity,
                "remove them; `tokcheck show MODEL --chat` shows where they are in a prompt",
                effect="the model reads text that you cannot see",
            )
            yield mending.with_edit(fault, model, name, mending.visible_text, safe=False)
    # A server's prompts have been searched, and a branch that they do not reach may hold more.
    model.require("template text")


@rule(
    Stage.CHAT,
    reads=["prompts"],
    effect="renders",
    fix="sometimes",
    uses=["files", "template text"],
    needs=[needs.TEMPLATE, needs.CHAT],
    runs_on_views=True,
)
def template_fails(model: Model) -> Iterator[Fault]:
    """A chat template raises an error while it renders.

    Harm: those requests fail. It is an error for plain conversations, a warning for system messages and a note for
    the rest. A template that declines a role on purpose passes, and one that asks for fields of its own is a note.
    Example: `bos_token + message.content` in a model that has no BOS token.
    Fix: copy the source's template. A template that fails on a tool call's null content is made to read that as empty
    (unsafe), and an Ollama TEMPLATE is made anew from the GGUF's own (unsafe).
    """
    for name, rendered in rendered_for_chat(model):
        python = rendered.in_python
        if python and rendered.fatal and not python.fatal and not (rendered.fatal.construct and runs_in_python(python)):
            yield _stops_the_server(model, name, rendered.fatal)
        if rendered.needs_tools:
            yield _fault(
                model,
                name,
                "fails unless tools are passed",
                "warning",
                f"name it `{TOOL_TEMPLATE}`, and add a default template for plain chat",
            )
        plain = (python or rendered).given_text
        if plain and (refusal := plain.failures.get("question")):
            where = " in Python's Jinja" if python else ""
            message = f"fails{where} unless content is given as a list of parts"
            yield _only_parts_fault(model, name, message, escape(refusal.message))
        if name != model.overriding_template and mending.mishandles_null_content(python or rendered):
            yield _null_content_fault(model, name)
        judged = [
            (severity, CONVERSATIONS[key].title, failure)
            for key, failure in rendered.failures.items()
            if (severity := _severity_of_failure(model, rendered, CONVERSATIONS[key], failure))
        ]
        judged += [
            ("warning", f"{CONVERSATIONS[key].title} in Python's Jinja, although llama.cpp runs it", failure)
            for key, failure in (python.failures if python else {}).items()
            if key in rendered.texts and python and _severity_of_failure(model, python, CONVERSATIONS[key], failure)
            if CONVERSATIONS[key].is_common and not _CALLER_VARIABLE.match(failure.message)
        ]
        if judged:
            severity, case, failure = min(judged, key=lambda item: ("error", "warning", "note").index(item[0]))
            # Some templates for tools expect a schema of their own, and plain chat does not use them.
            severity = "warning" if name == TOOL_TEMPLATE and severity == "error" else severity
            advice = "" if severity == "note" else f"correct what raises this error, or {_REPLACE}"
            fault = _fault(model, name, f"fails on {case}", severity, advice, escape(failure.message))
            # A file's failure is folded by trying the reference's template in its place. A server cannot be edited.
            follows = [Named("template", name)] if model.traits.is_live else []
            fault = replace(fault, unknown_name=_unknown_name(failure), follows=follows)
            yield _with_own_format(fault, model, name)


def _null_content_fault(model: Model, name: str) -> Fault:
    """OpenAI's clients send it. llama.cpp and vLLM make it an empty text, and transformers does not."""
    message = "fails on a tool call whose content is null, or prints `None` there"
    fault = _fault(model, name, message, "note", "send an empty text, or read the content as `(message.content or '')`")
    fault = replace(fault, subjects=[f"null content in {name}"])
    return mending.with_rewrite(fault, model, name, mending.null_content_as_empty, mending.WORKS_IN_SERVERS)


def _stops_the_server(model: Model, name: str, failure: RenderFailure) -> Fault:
    note = escape(failure.message)
    if name != model.main_jinja_template:
        return _fault(model, name, "cannot be read by llama-server, which will ignore it", "warning", _REPLACE, note)
    fault = _fault(model, name, "fails on a plain question, so llama-server will not start", "error", _REPLACE, note)
    return replace(
        fault,
        evidence={**fault.evidence, "prevents_loading": True},
        effect="loads",
        unknown_name=_unknown_name(failure),
    )


def _asks_for_own_fields(model: Model, failure: RenderFailure) -> bool:
    """Whether its message names a field that it reads and no ordinary chat has, as a translator's language codes."""
    read = {name for text in model.template_texts.values() for name in _FIELD.findall(text)}
    return any(name in read and name not in _ORDINARY_FIELDS for name in _FIELD_NAME.findall(failure.message))


def _severity_of_failure(
    model: Model, rendered: Rendered, conversation: Conversation, failure: RenderFailure
) -> Severity | None:
    if conversation.is_variant or (failure.kind == "declined" and conversation.name != "question"):
        return None
    if failure.construct and rendered.in_python and conversation.name in rendered.in_python.texts:
        return None  # template-not-portable reports it
    if failure.kind == "declined" and _asks_for_own_fields(model, failure):
        return "note"
    if not conversation.is_common:
        return "warning" if conversation.name == "system" else "note"
    works_elsewhere = (
        model.traits.has_lenient_jinja
        and not rendered.in_python
        and (failure.kind == "forbidden" or _ONLY_IN_PYTHON.search(failure.message))
    )
    wants_system = failure.kind == "declined" and "system" in rendered.texts
    is_up_to_caller = wants_system or _wants_parts(rendered) or _CALLER_VARIABLE.match(failure.message)
    return "warning" if works_elsewhere or is_up_to_caller else "error"


@rule(
    Stage.CHAT,
    reads=["prompts"],
    effect="renders",
    fix="sometimes",
    uses=["files"],
    needs=[needs.TEMPLATE, needs.CHAT],
    runs_on_views=True,
)
def template_drops_content(model: Model) -> Iterator[Fault]:
    """A chat template leaves a message out, or changes the order of the messages.

    Harm: the model never sees what was said. A warning if only system messages or earlier turns are lost.
    Example: the first Phi-3 template silently ignored system messages.
    Fix: copy the source's template. An Ollama TEMPLATE is made anew from the GGUF's own (unsafe).
    """
    for name, rendered in rendered_for_chat(model):
        if _takes_audio_alone(model.template_texts[name], rendered):
            raise UncheckedError("the chat template takes audio in place of the user's text, as a speech model's does")
        plain = rendered.given_text or rendered
        if "question" in plain.texts and _wants_parts(plain):
            yield _only_parts_fault(model, name, "drops content unless it is given as a list of parts")
        losses = [loss for key, text in rendered.texts.items() if (loss := _loss(CONVERSATIONS[key], text))]
        if losses and not _wants_parts(rendered):
            severity, message = min(losses, key=lambda loss: loss[0] != "error")
            yield _with_own_format(_fault(model, name, message, severity, _REPLACE), model, name)


def _takes_audio_alone(source: str, rendered: Rendered) -> bool:
    keeps_instructions = SYSTEM in rendered.texts.get("system", "")
    return "audio" in source and keeps_instructions and not any(QUESTION in text for text in rendered.texts.values())


def _loss(conversation: Conversation, text: str) -> tuple[Severity, str] | None:
    roles = {message["content"]: message["role"] for message in conversation.messages if conversation.contents}
    places = {content: text.find(content) for content in conversation.contents}
    if lost := [content for content, place in places.items() if place < 0]:
        # A model for single questions may keep the last one alone.
        is_single_turn = conversation.name == "turns" and lost == list(conversation.contents[:-1])
        severity: Severity = "error" if conversation.is_common and not is_single_turn else "warning"
        return severity, f"drops the {roles[lost[0]]} message, given {conversation.title}"
    turns = [place for content, place in places.items() if roles[content] != "system"]
    if turns != sorted(turns):
        return "error" if conversation.is_common else "warning", f"reorders the messages, given {conversation.title}"
    return None
