"""Stop, BOS, EOS and pad tokens, judged without a reference."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat.view import chat_of, ending_of
from tokcheck.knowledge.families import family_of
from tokcheck.model.display import listing
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.model.parts import Gap
from tokcheck.model.run import Run
from tokcheck.model.vocab import SPECIAL_KINDS, Kind
from tokcheck.runtimes.chat.conversations import ANSWER, FOLLOW_UP
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.runtime import Model

_BRACKETED = re.compile(r"(?s)\W?[<\[].+[>\]]")
_BOS_NAMES = ("<|begin_of_text|>", "<｜begin▁of▁sentence｜>", "<|startoftext|>", "<bos>", "<s>", "<|endoftext|>")
_MASKED_WITH_PADDING = (
    "TRL masks padding by position, which is safe. `DataCollatorForLanguageModeling` of transformers masks it by id, "
    "and then the model never learns to stop"
)
# An encoder's BOS matters as much as a decoder's. A model of sound or pictures may put any symbol before its input.
_TEXT_MODEL = needs.each_side(
    lambda model: model.purpose is not Purpose.OTHER, f"is {Purpose.OTHER.value}", Gap.OTHER_KIND
)


def is_ordinary(model: Model, token_id: int | None) -> bool:
    """Whether the token is ordinary text. A marker with the wrong type is not, and another rule reports it."""
    vocab = model.vocab
    if token_id is None or not vocab.has(token_id) or vocab.kinds[token_id] in (*SPECIAL_KINDS, Kind.UNUSED):
        return False
    if vocab.kinds[token_id] == Kind.USER_DEFINED:
        return not vocab.meaning(token_id).strip()
    return vocab.kinds[token_id] == Kind.BYTE or not _BRACKETED.fullmatch(vocab.texts[token_id])


def _closes_turns(model: Model, token_id: int) -> bool:
    """A few formats, such as RWKV's, end a turn with plain text."""
    text = model.surface([token_id])
    with suppress(UncheckedError, UnsupportedError):
        if (chat := chat_of(model)) and token_id != model.id_of("eos"):
            return chat.between("turns", ANSWER, FOLLOW_UP).startswith(text)
    return model.pipeline.algorithm == "rwkv"


@rule(
    Stage.IDS,
    reads=["stops"],
    effect="stops",
    fix="sometimes",
    uses=["tokens"],
    needs=[needs.CONTINUATION, needs.STOPS],
    runs_on_views=True,
)
def stop_token_ordinary(model: Model) -> Iterator[Fault]:
    """A stop token is ordinary text.

    Harm: answers break off wherever that text occurs.
    Example: Gemma 2's stop id 107 is a newline in Gemma 3; a BPE GGUF with no EOS id stops on id 11, a comma.
    Fix: remove it from the stops (safe), or give the EOS role to a stop that remains (unsafe).
    """
    stops = model.stops or {}
    found = [i for i, stop in stops.items() if stop.origin != "name" and is_ordinary(model, i)]
    found = [token_id for token_id in found if not _closes_turns(model, token_id)]
    if not found:
        return
    kept, is_eos = tuple(i for i in stops if i not in found), model.id_of("eos") in found
    edits = (
        [Edit("stops", kept, safe=not is_eos), *([Edit("eos", kept[0], safe=False)] if is_eos else [])] if kept else []
    )
    yield Fault(
        f"replies will break off at {listing(map(model.describe, found))}: ordinary text is set as a stop token",
        stops[found[0]].location,
        help="set EOS to the token that ends the model's replies" if is_eos else "remove it from the stop tokens",
        notes=["the file gives no valid id, so the runtime uses its default"]
        if stops[found[0]].origin == "default"
        else [],
        evidence={"ids": found},
        subjects=[*found, *(["eos"] if is_eos else [])],
        edits=edits,
    )


@rule(
    Stage.IDS,
    reads=["keys"],
    effect="encodes",
    fix="sometimes",
    uses=["template text"],
    needs=[_TEXT_MODEL, needs.role("bos")],
)
def bos_ordinary(model: Model) -> Iterator[Fault]:
    """The beginning-of-sequence token is ordinary text.

    Harm: an error if the runtime or the template puts it before every prompt; else only callers that add it suffer.
    A file that names no BOS and uses none passes, whatever default the runtime has.
    Example: a Qwen2 fine-tune whose GGUF has no `bos_token_id`, so that llama.cpp takes id 11, a comma.
    Fix: name the vocabulary's own BOS, or its end-of-text token (unsafe).
    """
    if not is_ordinary(model, model.id_of("bos")):
        return
    bos = model.ids["bos"]
    is_used = model.adds("bos") or any("bos_token" in text for text in model.template_texts.values())
    if bos.origin == "default" and not is_used:
        return
    whole = {model.vocab.texts[token_id]: token_id for token_id in model.whole_ids}
    likely = [whole[text] for text in _BOS_NAMES if text in whole][:1]
    effect = "prompts will start with ordinary text" if is_used else "programs that add BOS will add ordinary text"
    yield Fault(
        f"{effect}: the BOS token is {model.describe(bos.value)}",
        bos.location,
        "error" if is_used else "warning",
        help="set it to the source's BOS" + (f", probably {model.describe(likely[0])}" if likely else ""),
        notes=["the file gives no valid id, so the runtime uses its default"] if bos.origin == "default" else [],
        subjects=["bos"],
        edits=[Edit("bos", token_id, safe=False) for token_id in likely],
        is_guess=True,
    )


@rule(Stage.IDS, reads=["keys"], effect="encodes", fix="sometimes", needs=[needs.CONTINUATION, needs.flag("bos")])
def bos_not_added(model: Model) -> Iterator[Fault]:
    """No BOS token is added, although this vocabulary's family is trained with one.

    Harm: raw completion and perplexity are much worse. Chat suffers too, unless the template writes the BOS.
    A model that says it has no BOS only borrows the vocabulary, and passes.
    Example: the first Llama 3.1 upload, whose post-processor lacked the step.
    Fix: add it (unsafe: a model trained anew on the same vocabulary may want none).
    """
    if model.add_bos is None or model.add_bos.value or _has_no_bos(model):
        return
    family, bos = family_of(model.vocab, model.artifact.logged), model.id_of("bos")
    if family and family.adds_bos:
        yield Fault(
            f"completions will be worse: no BOS token is added, and {family.name} models are trained with one",
            model.add_bos.location,
            "warning",
            help="turn `add_bos_token` on, or add BOS in the post-processor, unless the model was trained without it",
            subjects=["add_bos"],
            edits=[] if bos is None else [Edit("add_bos", True, model.text_of(bos), safe=False)],
            is_guess=True,
        )


def _has_no_bos(model: Model) -> bool:
    """A folder says so with `"bos_token": null`. A GGUF says so by turning the flag off and naming no token."""
    bos = model.ids.get("bos")
    if bos is None or model.add_bos is None:
        return False
    if bos.origin == "default":
        return model.add_bos.origin == "declared" and is_ordinary(model, bos.value)
    return bos.value is None


@rule(Stage.IDS, reads=["keys"], effect="encodes", fix="always", needs=[needs.CONTINUATION, needs.flag("eos")])
def eos_appended(model: Model) -> Iterator[Fault]:
    """An EOS token is appended to the prompts of a model that continues text.

    Harm: the model takes the prompt as finished, and starts an unrelated text. Encoders and T5 want their EOS.
    Example: `add_eos_token` set for training and saved with the model.
    Fix: clear it. That is safe only where a template and a stop token show a chat model, and the token is the one
    that ends its turns: an embedding model that has lost its pooling settings looks the same otherwise.
    """
    if model.add_eos is None or True not in (model.add_eos.value, *model.add_eos.alternatives):
        return
    is_decoder, has_chat = model.purpose is not Purpose.UNKNOWN, bool(model.template_texts)
    if is_decoder or has_chat:
        is_certain = bool(is_decoder and model.add_eos.value)
        yield Fault(
            "the model will take prompts as finished: an EOS token is appended to each"
            + ("" if model.add_eos.value else " under transformers 4"),
            model.add_eos.location,
            "error" if is_certain else "warning",
            help="turn `add_eos_token` off, unless the model is used for embeddings",
            subjects=["add_eos"],
            edits=[
                Edit("add_eos", False, model.text_of(model.id_of("eos")), safe=is_certain and _chats_with_eos(model))
            ],
            is_harmless_beside=lambda other: other.adds("eos") and not other.purpose.may_continue_text,
        )


def _chats_with_eos(model: Model) -> bool:
    """An embedding model made from a chat model keeps the template, but appends a token of its own choice."""
    eos = model.id_of("eos")
    with suppress(UncheckedError, EncodeError, UnsupportedError):
        if (chat := chat_of(model)) and eos in ending_of(chat).stoppers:
            return (model.encode("a", add_special=True) or [])[-1:] == [eos]
    return False


@rule(Stage.IDS, reads=["keys"], effect="stops", needs=[needs.FOLDER, needs.ROLES])
def pad_is_eos(model: Model, run: Run) -> Iterator[Fault]:
    """The padding token is the EOS token.

    Harm: none at inference. A trainer that masks padding by its id also masks EOS, and the fine-tune never stops.
    With `--data` this note is shown without `-v`.
    Example: `tokenizer.pad_token = tokenizer.eos_token` before fine-tuning Llama 3.
    Fix: none automatic. Choose an unused token before training; changing it afterwards does not repair the weights.
    """
    pad = model.id_of("pad")
    if pad is not None and pad == model.id_of("eos"):
        yield Fault(
            f"a fine-tune may never learn to stop: the padding token is the EOS token, {model.describe(pad)}",
            model.ids["pad"].location,
            "note",
            help="before fine-tuning, pad with an unused token",
            notes=[_MASKED_WITH_PADDING] if run.data else [],
            evidence={"is_shown": True} if run.data else {},
            subjects=["pad"],
        )
