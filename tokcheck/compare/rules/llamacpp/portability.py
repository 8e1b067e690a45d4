"""Whether llama.cpp's own Jinja can run a template that Python's runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat.mending import with_edit
from tokcheck.compare.rules.chat.view import location_of, rendered_for_chat, title
from tokcheck.compare.rules.llamacpp.portable_spellings import portable_spelling
from tokcheck.compare.rules.llamacpp.wording import Wording
from tokcheck.editing.jinja.spellings import respelling
from tokcheck.model.artifact import Format
from tokcheck.model.display import escape, quote
from tokcheck.model.targets import AFTER_CONVERSION
from tokcheck.runtimes.chat.conversations import CONVERSATIONS
from tokcheck.runtimes.chat.results import Construct, Rendered
from tokcheck.runtimes.llamacpp.chat.rendering import render_as_server
from tokcheck.runtimes.runtime import Model, conversations_for

_MOST_RESPELLINGS = 40


class _Obstacle(NamedTuple):
    construct: Construct
    effect: str
    is_reached: bool


def unknown_to_llama_cpp(construct: Construct) -> str:
    """Names what a later llama.cpp may have learned. It is empty if the cause is a value, which no version mends."""
    return f"{escape(construct.description)} in the chat template" if construct.feature else ""


def runs_in_python(python: Rendered) -> bool:
    return "question" in python.texts and not python.needs_tools


def as_served(model: Model, name: str, rendered: Rendered) -> Rendered:
    """For a folder, what llama-server will make of the template after conversion."""
    if model.artifact.format is not Format.FOLDER or rendered.fatal or rendered.internals:
        return rendered
    return render_as_server(model.template_texts, name, model.chat.template_variables(), conversations_for(name))


@rule(
    Stage.CHAT,
    reads=["prompts"],
    effect="loads",
    fix="sometimes",
    uses=["template text"],
    needs=[needs.GGUF_OR_FOLDER, needs.TEMPLATE, needs.CHAT],
)
def template_not_portable(model: Model) -> Iterator[Fault]:
    """A chat template that transformers renders uses something that llama.cpp's Jinja cannot run.

    Harm: llama-server exits at start-up if a plain question reaches it, and otherwise fails the requests that do. It is
    an error in a GGUF, and a warning in a folder or in a branch that none of tokcheck's test chats reaches.
    Example: `content.find('</think>')`, or `replace` with a count.
    Fix: spell it in a form that both engines run (safe). Where no form means exactly the same, the help gives one that
    is near.
    """
    unknown: list[str] = []
    for name, rendered in rendered_for_chat(model):
        python = rendered.in_python or rendered
        if python.fatal or python.internals:
            continue
        if rendered.in_python is None and model.artifact.format is not Format.FOLDER:
            continue
        rendered = as_served(model, name, rendered)
        unknown += [reason for key, reason in rendered.unknown.items() if key != "picture"]
        if obstacles := list(_obstacles(rendered, python, is_main=name == model.main_jinja_template)):
            fault = _fault(model, name, sorted(obstacles, key=lambda it: not it.is_reached))
            yield with_edit(fault, model, name, portable)
    if unknown:
        raise UncheckedError(f"llama.cpp's prompt is not known: {unknown[0]}")


def portable(wording: Wording) -> Wording | None:
    """The wording with every obstacle spelled otherwise. The engine stops at one, so they are taken in turn."""
    mended = wording
    for _ in range(_MOST_RESPELLINGS):
        constructs = [it.construct for it in _obstacles(mended.served, mended.python, is_main=True)]
        if not constructs:
            return mended if mended is not wording and mended.keeps(wording) else None
        splices = (respelling(mended.source, it.feature, it.line) for it in constructs)
        if (splice := next(filter(None, splices), None)) is None:
            break
        mended = mended.with_splices([splice])
    return None


def _obstacles(served: Rendered, python: Rendered, is_main: bool) -> Iterator[_Obstacle]:
    if served.fatal:
        if served.fatal.construct and runs_in_python(python):
            effect = "llama-server will not start" if is_main else "llama-server will ignore it"
            yield _Obstacle(served.fatal.construct, effect, True)
        return
    for key, failure in served.failures.items():
        conversation, construct = CONVERSATIONS[key], failure.construct
        if construct and key in python.texts and (construct.feature or not conversation.is_variant):
            # The server continues a final answer, so the template never sees a finished conversation.
            is_reached = conversation.add_generation_prompt and (conversation.is_common or bool(construct.feature))
            yield _Obstacle(construct, f"llama-server will fail on {conversation.title}", is_reached)
    yield from (_Obstacle(gap, "llama-server will fail on requests that reach this line", False) for gap in served.gaps)


def _fault(model: Model, name: str, obstacles: list[_Obstacle]) -> Fault:
    (construct, effect, is_reached), is_folder = obstacles[0], model.artifact.format is Format.FOLDER
    others = {it.construct.feature: it.construct for it in obstacles if it.construct.feature != construct.feature}
    lines = model.template_texts[name].split("\n")
    return Fault(
        f"{'after conversion, ' if is_folder else ''}{effect}: line {construct.line} of {title(name)} uses "
        f"{escape(construct.description)}, which llama.cpp cannot run",
        location_of(model, name),
        "error" if is_reached and not is_folder else "warning",
        harm=AFTER_CONVERSION._replace(severity="error" if is_reached else "warning") if is_folder else None,
        help=portable_spelling(construct),
        notes=[
            *(f"line {construct.line}: {quote(it.strip(), 160)}" for it in lines[construct.line - 1 : construct.line]),
            *(f"also line {it.line}, {escape(it.description)}: {portable_spelling(it)}" for it in others.values()),
        ],
        evidence={"template": name, "line": construct.line, "construct": construct.description},
        subjects=[Named("dialect of", name)],
        unknown_name=unknown_to_llama_cpp(construct),
    )
