"""From a rendered conversation to the ids that the model receives."""

from __future__ import annotations

from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.runtimes.runtime import Model

# Far above any real template's output for our conversations, and still quick to encode.
LONGEST_PROMPT = 32_768


def encode_rendering(model: Model, text: str) -> list[int]:
    """The text's own ids, with nothing added."""
    if len(text) > LONGEST_PROMPT:
        raise UnsupportedError(f"the chat template writes {len(text):,} characters for a short conversation")
    ids = model.encode(text)
    if ids is None:
        raise EncodeError(f"{model.runtime} fails on the rendered conversation")
    return ids


def adds_bos_in_chat(model: Model) -> bool:
    """transformers never does."""
    is_set = model.add_bos is not None and model.add_bos.value
    return model.library == "llama.cpp" and is_set and model.id_of("bos") is not None


def prompt_ids(model: Model, text: str) -> list[int]:
    """llama.cpp takes one BOS off the very start and one EOS off the very end where it will add its own."""
    before: list[int] = []
    after: list[int] = []
    bos, eos = model.id_of("bos"), model.id_of("eos")
    if adds_bos_in_chat(model) and bos is not None:
        before, text = [bos], text.removeprefix(model.text_of(bos))
    if model.library == "llama.cpp" and model.add_eos and model.add_eos.value and eos is not None:
        after, text = [eos], text.removesuffix(model.text_of(eos))
    return [*before, *encode_rendering(model, text), *after]


def leading_bos(model: Model, text: str) -> int:
    """How many BOS tokens open the prompt, looking past white space."""
    found = 0
    for token_id in prompt_ids(model, text):
        if token_id == model.id_of("bos"):
            found += 1
        elif model.surface([token_id]).strip():
            break
    return found
