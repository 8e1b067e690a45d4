"""Whether a tokenizer.json agrees with itself."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.model.display import SAMPLE_COUNT, count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.report import Severity
from tokcheck.model.setting import Location
from tokcheck.readers.folder import CONFIG
from tokcheck.readers.tokenizer_json import steps
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.runtime import Model


def _place(model: Model, key: str) -> Location:
    return Location(key, model.artifact.main_file)


def _key_edit(model: Model, key: str, value: Any, safe: bool = True) -> Edit:
    return Edit("key", value, _place(model, key).edit_key, safe)


@rule(Stage.TABLE, reads=["files"], effect="encodes", needs=[needs.TOKENIZER_JSON])
def id_repeated(model: Model) -> Iterator[Fault]:
    """Two tokens of a tokenizer.json have the same id.

    Harm: the model cannot tell them apart, and one is printed for the other.
    Example: a token added by hand with an id that was taken.
    Fix: restore the ids from the source.
    """
    table = model.artifact.main.content.get("model", {}).get("vocab")
    if isinstance(table, Mapping) and len(set(table.values())) < len(table):
        ids = [token_id for token_id, uses in Counter(table.values()).items() if uses > 1]
        texts = [quote(text) for text, token_id in table.items() if token_id == ids[0]]
        message = (
            f"the model cannot tell some tokens apart: they share {count(ids, 'id')}; id {ids[0]} is {listing(texts)}"
        )
        yield Fault(message, model.locate("tokens"), help="give each token its own id", subjects=frozenset(ids))


@rule(Stage.TABLE, reads=["files"], effect="encodes", needs=[needs.TOKENIZER_JSON])
def added_id_ignored(model: Model) -> Iterator[Fault]:
    """`tokenizers` does not honour the id written for an added token.

    Harm: a new token gets the next free id, whatever the file says. Tools that trust the file use another id for it.
    Example: a token listed as 32010 when the table ends at 32000.
    Fix: fill the gap with placeholder tokens, or correct the number.
    """
    vocab = model.vocab
    entries = [entry for entry in model.artifact.main.content.get("added_tokens") or () if type(entry.get("id")) is int]
    wrong = {e["id"]: e["content"] for e in entries if e["content"] and model.text_of(e["id"]) != e["content"]}
    if wrong:
        notes = [
            f"{quote(text)} is written as id {i}, and loads as id {vocab.index.get(text)}" for i, text in wrong.items()
        ]
        yield Fault(
            f"{count(wrong, 'added token')} will not get the id that tokenizer.json states",
            _place(model, "added_tokens"),
            help="fill the gap with placeholder tokens, or correct the numbers",
            notes=notes[:SAMPLE_COUNT],
            subjects=frozenset(wrong),
            is_harmless_beside=lambda other: all(other.vocab.find(it) == vocab.find(it) for it in wrong.values()),
        )


def _stored_ids(processor: Any) -> Iterator[tuple[str, list[Any], int]]:
    """Each token that the post-processor adds, with the list and the place that hold its id."""
    for step in steps(processor):
        for pair in (step.get("cls"), step.get("sep")):
            if isinstance(pair, list) and len(pair) == 2:
                yield pair[0], pair, 1
        specials = step.get("special_tokens")
        for entry in specials.values() if isinstance(specials, Mapping) else ():
            ids, texts = (entry.get("ids"), entry.get("tokens")) if isinstance(entry, Mapping) else (None, None)
            if isinstance(ids, list) and isinstance(texts, list):
                yield from ((text, ids, place) for place, text in enumerate(texts[: len(ids)]))


@rule(Stage.TYPES, reads=["files"], effect="encodes", fix="sometimes", needs=[needs.TOKENIZER_JSON])
def post_processor_stale(model: Model) -> Iterator[Fault]:
    """The post-processor holds an id that is not its token's.

    Harm: every text starts or ends with another token, or with an id that has no row.
    Example: a tokenizer retrained to 28,000 tokens that still starts every text with 128000.
    Fix: take the ids from the vocabulary (safe).
    """
    processor, stale = copy.deepcopy(model.artifact.main.content.get("post_processor")), {}
    for text, holder, place in _stored_ids(processor):
        if isinstance(text, str) and type(stored := holder[place]) is int and model.text_of(stored) != text:
            holder[place] = model.vocab.index.get(text)
            stale[text] = stored, holder[place]
    if stale:
        is_mended = all(right is not None for _, right in stale.values())
        yield Fault(
            "every text will get a wrong token: the post-processor adds "
            + listing(f"{model.describe(stored)} in place of {quote(text)}" for text, (stored, _) in stale.items()),
            _place(model, "post_processor"),
            help="correct the ids with `tokcheck fix PATH --in-place`"
            if is_mended
            else "name tokens that the vocabulary has",
            subjects=["post-processor"],
            edits=[_key_edit(model, "post_processor", processor)] if is_mended else [],
            is_harmless_beside=lambda other: _ids_stored_in(other) == _ids_stored_in(model),
        )


def _ids_stored_in(model: Model) -> list[Any]:
    processor = model.artifact.main.content.get("post_processor") if model.traits.stores_pipeline else None
    return [holder[place] for _, holder, place in _stored_ids(processor)]


def _embeds_padding(model: Model) -> bool:
    """The text towers of CLIP and SigLIP are trained on padded texts."""
    model_type = str(model.artifact.document(CONFIG).get("model_type"))
    is_encoder = model.purpose in (Purpose.EMBEDDING, Purpose.RERANKER, Purpose.ENCODER)
    return is_encoder and not (model.network.has_vision() or "clip" in model_type or "siglip" in model_type)


def _severity_of_limit(model: Model) -> Severity:
    purpose = model.purpose
    if not purpose.may_generate:
        return "note"
    is_decoder = purpose in (Purpose.DECODER, Purpose.BASE) or (purpose is Purpose.UNKNOWN and model.templates)
    return "error" if is_decoder else "warning"


@rule(Stage.PIPELINE, reads=["files"], effect="encodes", fix="sometimes", needs=[needs.TOKENIZER_JSON])
def truncation_saved(model: Model) -> Iterator[Fault]:
    """tokenizer.json cuts or pads every text to a length.

    Harm: servers that load the file as it is silently lose the end of long prompts. Encoders and embedding models cut
    on purpose, so there it is a note. Padding to a fixed length is a warning there, since a program that leaves out the
    attention mask takes the padding for text.
    Example: `max_length` 2048, left behind by calibration for quantizing.
    Fix: set `truncation` and `padding` to null (safe for a generative model).
    """
    document = model.artifact.main.content
    truncation, padding = document.get("truncation"), document.get("padding")
    effects = {}
    if isinstance(truncation, Mapping):
        effects["truncation"] = f"cuts every text at {quote(str(truncation.get('max_length')))} tokens"
    if isinstance(padding, Mapping):
        effects["padding"] = "pads every text" if isinstance(padding.get("strategy"), Mapping) else "pads every batch"
    strategy = padding.get("strategy") if isinstance(padding, Mapping) else None
    if isinstance(strategy, Mapping) and _embeds_padding(model):
        yield Fault(
            "programs that load tokenizer.json as it is will take padding for text: "
            f"it pads every text to {quote(str(strategy.get('Fixed')))} tokens",
            _place(model, next(iter(effects))),
            "warning",
            help="set padding to null; transformers and sentence-transformers pad by themselves",
            subjects=["truncation"],
            edits=[_key_edit(model, "padding", None, False)],
        )
    elif effects:
        severity = _severity_of_limit(model)
        is_mild = list(effects.values()) == ["pads every batch"] and severity == "error"
        yield Fault(
            f"programs that load tokenizer.json as it is get altered prompts: it {' and '.join(effects.values())}",
            _place(model, next(iter(effects))),
            "warning" if is_mild else severity,
            help=f"set {' and '.join(effects)} to null, unless that is meant",
            subjects=["truncation"],
            edits=[_key_edit(model, key, None, severity == "error") for key in effects if severity != "note"],
        )
