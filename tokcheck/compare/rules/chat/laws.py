"""Laws that any chat template must obey, whatever its format."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Stage, rule
from tokcheck.compare.rules.chat import mending
from tokcheck.compare.rules.chat.garbling import prints_parts, quotes_arguments_again
from tokcheck.compare.rules.chat.view import Chat, chat_of, location_of, takes_pictures, title
from tokcheck.model.display import escape, quote
from tokcheck.model.sequences import shared_length
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.chat.conversations import ANSWER, QUESTION, REASONING
from tokcheck.runtimes.chat.prompts import render
from tokcheck.runtimes.runtime import Model

_FINISHED = ("answer", "turns", "reasoning", "final-reasoning")
# A prompt may open or close the model's reasoning, which a finished turn often leaves out.
_ABOUT_REASONING = re.compile(r"(?i)think|thought|reason|channel|analysis|inner")
_OPEN_MARKER = re.compile(r"<[^<>]*\Z")


@rule(Stage.CHAT, reads=["prompts"], effect="renders", needs=[needs.TEMPLATE, needs.CHAT])
def generation_prompt_mismatch(model: Model) -> Iterator[Fault]:
    """The generation prompt is not how the template starts a finished turn of the assistant.

    Harm: the model is asked to continue from a header that it never saw in training. It is an error if a word or a
    marker differs, and a warning for white space. Opening the model's reasoning in the prompt is fine.
    Example: `<|im_start|>assistant` in the prompt, and `<|im_start|>model` before every answer.
    Fix: write the same header in both places.
    """
    if not (chat := chat_of(model)):
        return
    if chat.text("question") == chat.text("unprompted") and not model.overriding_template:
        return
    prompt = chat.between("question", QUESTION)
    starts = [_start_of_turn(chat, name) for name in _FINISHED if ANSWER in chat.text(name)]
    if not starts or any(start.startswith(prompt) for start in starts):
        return
    start = max(starts, key=lambda text: shared_length(prompt, text))
    shared = shared_length(prompt, start)
    # The two may part in the middle of a marker, as `<think>` and `</think>` do.
    parting = len(_OPEN_MARKER.sub("", prompt[:shared]))
    rest = start[parting:]
    if rest.strip() and prompt.endswith(rest) and chat.markers(prompt[parting : -len(rest)]):
        return  # the prompt puts an instruction before the same header, as Command R's does
    is_reasoning = _ABOUT_REASONING.search(prompt[parting:])
    if is_reasoning and (not rest.strip() or _ABOUT_REASONING.search(rest)):
        return
    # Some of Ollama's own templates add to the header. What one lacks is found against the GGUF's template.
    is_held_to_jinja = model.overriding_template and model.main_jinja_template
    is_spacing = "".join(start.split()).startswith("".join(prompt.split()))
    yield Fault(
        f"answers may get worse: {title(chat.name)} prompts with one assistant header, "
        "and writes another in finished turns",
        chat.location,
        "warning" if is_spacing or is_reasoning or start == prompt[:shared] or is_held_to_jinja else "error",
        help="write the same header in both places, as the model saw it in training",
        notes=[f"generation prompt: {quote(prompt, 100)}", f"finished turn:     {quote(start, 100)}"],
        evidence={"prompt": prompt, "finished": start},
        subjects=[Named("template", chat.name)],
    )


def _start_of_turn(chat: Chat, conversation: str) -> str:
    return chat.between(conversation, QUESTION, ANSWER).partition(REASONING)[0]


@rule(Stage.CHAT, reads=["prompts"], effect="renders", uses=["files"], needs=[needs.TEMPLATE, needs.CHAT])
def template_ignores_pictures(model: Model) -> Iterator[Fault]:
    """The model takes pictures, and its chat template fails on one or writes no placeholder for it.

    Harm: a request with a picture is refused, or is answered as if there were none. It is a note if the folder has
    code of its own, which may place the picture itself.
    Example: a vision model saved with the template of its text-only base.
    Fix: copy the template of the vision model that it came from.
    """
    if not takes_pictures(model) or (name := model.main_template) is None:
        return
    rendered = render(model, name)
    prompt, failure = rendered.texts.get("picture"), rendered.failures.get("picture")
    if failure or (prompt and (prints_parts(prompt) or prompt == rendered.texts.get("parts"))):
        has_code = "auto_map" in model.artifact.document(CONFIG)
        yield Fault(
            f"the model will not see pictures: {title(name)} "
            f"{'fails on' if failure else 'writes no placeholder for'} image content",
            location_of(model, name),
            "note" if has_code else "warning",
            help="copy the template of the vision model that this one came from",
            notes=[escape(failure.message)] if failure else [],
            subjects=[Named("template", name)],
        )


@rule(Stage.CHAT, reads=["prompts"], effect="renders", fix="sometimes", needs=[needs.TEMPLATE, needs.CHAT])
def tool_arguments_requoted(model: Model) -> Iterator[Fault]:
    """A chat template encodes a tool call's arguments again when they are JSON text already.

    Harm: the model sees, and copies, `"{\\"city\\": ...}"`. llama.cpp and vLLM parse the arguments first, and many
    published templates rely on that, so this is a note.
    Example: `tool_call.arguments | tojson`, in a program that passes OpenAI's messages on unchanged.
    Fix: make the template write the arguments as they are `if arguments is string` (unsafe).
    """
    if (chat := chat_of(model)) and quotes_arguments_again(chat.text("tool-call-text")):
        message = f"{title(chat.name)} encodes a call's `arguments` twice when they are JSON text already"
        fault = Fault(message, chat.location, "note", help="parse the arguments before rendering, as most servers do")
        yield mending.with_rewrite(fault, model, chat.name, mending.arguments_once, mending.WORKS_IN_SERVERS)
