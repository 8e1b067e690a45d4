"""The law that the tags which a server parses out of a reply are still there after decoding."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat.view import Chat, chat_of, ending_of
from tokcheck.model.display import listing
from tokcheck.model.edit import Edit
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.runtime import Model

_ON_RAW_ROUTES = "llama-server keeps them on its chat route, and drops them on /completion and /v1/completions"
_CLOSING_TAG = re.compile(r"</([\w:.-]+)>")


@rule(
    Stage.DECODING,
    reads=["decoding"],
    effect="decodes",
    fix="sometimes",
    uses=["files", "prompts"],
    needs=[needs.TEMPLATE, needs.encoder, needs.finished_turns],
)
def reply_tag_skipped(model: Model) -> Iterator[Fault]:
    """A tag that the template writes inside an assistant's turn is a special token, so decoding drops it.

    Harm: a server that skips special tokens never sees the tags around a tool call or the reasoning, and returns them
    as plain content. It is a warning for XML-like tags, which parsers look for in the text. Markers such as Mistral's
    `[TOOL_CALLS]` are special on purpose and their parsers know it, so they are a note.
    Example: a fine-tune that adds `<tool_call>` with `add_special_tokens`.
    Fix: set the tags' `special` to false (unsafe).
    """
    try:
        chat = chat_of(model)
        tags = _tags_in_replies(chat) if chat else []
    except UncheckedError:
        return  # the template writes no reply, and the chat rules say so
    texts = model.decode_many([[token_id] for token_id in tags], skip_special=True, streamed=True) if tags else []
    if not (lost := [token_id for token_id, text in zip(tags, texts, strict=True) if text == ""]):
        return
    names = {match[1] for token_id in tags if (match := _CLOSING_TAG.fullmatch(model.text_of(token_id)))}
    as_text = {f"<{slash}{name}>" for name in names for slash in ("", "/")}
    # llama-server keeps the tokens that its parser for the template needs.
    parsed = [] if model.traits.is_inference_only else [i for i in lost if model.text_of(i) in as_text]
    ids = parsed or lost
    yield Fault(
        f"replies will lose {listing(map(model.describe, ids))} when special tokens are skipped in decoding",
        model.locate("kinds"),
        "warning" if parsed else "note",
        help="set their `special` to false, or serve with `skip_special_tokens` off" if parsed else "",
        notes=[_ON_RAW_ROUTES] if model.runtime.library == "llama.cpp" else [],
        subjects=ids,
        edits=[Edit("kinds", dict.fromkeys(ids, Kind.USER_DEFINED), safe=False)] if parsed else (),
        is_guess=True,
    )


def _tags_in_replies(chat: Chat) -> list[int]:
    """The markers in a tool call or around reasoning, without those that frame every turn."""
    ending = ending_of(chat)
    frame = {*chat.markers(chat.text("turns")), *ending.last, *(chat.model.stops or ())}
    replies = (chat.replies.get(kind) for kind in ("call", "reasoning"))
    return list(dict.fromkeys(i for it in replies if it for i in chat.markers(it.text) if i not in frame))
