"""Whether every token has a row once the adapter is loaded, and whether that row was saved and trained."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.chat.view import chat_of
from tokcheck.compare.rules.peft.fit import fitting
from tokcheck.compare.rules.peft.view import TABLE_NAMES, Loaded
from tokcheck.knowledge.converter import DROPPED_BY_DESIGN
from tokcheck.model.artifact import Format
from tokcheck.model.display import count, listing
from tokcheck.model.setting import Location
from tokcheck.readers.adapter import ADAPTER_CONFIG
from tokcheck.readers.folder import TOKENIZER_CONFIG
from tokcheck.runtimes.peft.weights import Table
from tokcheck.runtimes.runtime import Model

_SAVED_MODULES = Location("modules_to_save", ADAPTER_CONFIG)


def _train_them(pair: Loaded) -> str:
    """Trainable tokens would save memory, but TRL crashes on an output matrix that has them."""
    if not pair.speaker.purpose.may_generate:
        return "train with the embedding in `modules_to_save`"
    tying = ", ensure_weight_tying=True" if pair.is_tied else ""
    return f'train with `modules_to_save=["embed_tokens", "lm_head"]{tying}`'


@rule(Stage.TABLE, reads=[], effect="encodes", needs=[needs.ADAPTER, needs.FOLDER])
def adapter_rows_missing(model: Model) -> Iterator[Fault]:
    """An adapter's tokenizer has tokens for which neither the base nor the adapter has an embedding row.

    Harm: a text with such a token raises IndexError, or a device-side assert on a GPU. `AutoPeftModel` resizes the
    base instead, and the token gets a random row on each load.
    Example: a pad token or ChatML's markers were added, and the embedding was not resized, or was not saved.
    Fix: resize the embedding before training, and train and save the new rows.
    """
    pair = fitting(model)
    rows, size = pair.rows, len(model.vocab)
    inherited = pair.base.vocab.index if rows >= pair.base_rows else {}
    surplus = [i for i in range(rows, size) if model.text_of(i) not in DROPPED_BY_DESIGN]
    if ids := [i for i in surplus if inherited.get(model.text_of(i)) != i]:
        yield Fault(
            f"the model fails on {listing(map(model.describe, ids))}: "
            f"there are {count(size, 'token')} for {count(rows, 'embedding row')}",
            model.locate("tokens"),
            help=f"call `model.resize_token_embeddings({size})`, and {_train_them(pair)}",
            notes=["torch raises IndexError; `AutoPeftModel` resizes the base, and draws these rows at random"],
            evidence={"tokens": size, "rows": rows, "ids": ids[:64]},
            subjects=["rows", *ids],
        )


@rule(Stage.WEIGHTS, reads=[], effect="computes", needs=[needs.ADAPTER, needs.FOLDER])
def adapter_rows_unsaved(model: Model) -> Iterator[Fault]:
    """An adapter was trained on a resized base, and does not hold all the new rows.

    Harm: they are drawn at random on each load, so the model misreads the new tokens, or cannot write them. A warning
    if that concerns only the pad token, or only the output rows of tokens that the model need not write.
    Example: `modules_to_save=["embed_tokens"]` without `lm_head`, saved with `save_embedding_layers=False`.
    Fix: train and save the rows in both matrices. Tied ones share trainable tokens, but not `modules_to_save`.
    """
    pair = fitting(model)
    speaker = pair.speaker
    new = range(pair.base_rows, min(pair.rows, len(speaker.vocab)))
    unsaved = {table: found for table, rows in pair.tables.items() if (found := [i for i in new if not rows.saves(i)])}
    if not unsaved:
        return
    ids, stops = sorted({i for found in unsaved.values() for i in found}), _stops(speaker)
    only_pads = {speaker.id_of("pad")}.difference(stops)
    is_harmful = bool(set(unsaved.get("embedding", ())) - only_pads or set(stops).intersection(ids))
    yield Fault(
        f"{listing(map(speaker.describe, ids))} will get a random row on each load: "
        f"the new rows of the {' and the '.join(TABLE_NAMES[table] for table in unsaved)} were not saved",
        _SAVED_MODULES,
        "error" if is_harmful else "warning",
        help=_train_them(pair),
        evidence={"ids": ids[:64], "matrices": list(unsaved)},
        subjects=["unsaved rows", *ids],
    )


@rule(Stage.WEIGHTS, reads=[], effect="loads", needs=[needs.ADAPTER, needs.FOLDER])
def adapter_needs_resize(model: Model) -> Iterator[Fault]:
    """An adapter's embedding has another number of rows than its base's.

    Harm: `PeftModel.from_pretrained` fails with "size mismatch" unless the base is resized first. `AutoPeftModel` grows
    the base to the size of the adapter's tokenizer. This is a warning if that is the right size, and else an error.
    Example: 32,005 saved rows for TinyLlama's 32,000; or an embedding padded to a multiple of 8, or cut to the tokens.
    Fix: resize the base to the number given before loading the adapter, or publish a merged model.
    """
    pair = fitting(model)
    wanted, found = pair.rows, pair.base_rows
    if wanted == found or not (size := pair.weights.exact_size or pair.weights.least_size):
        return
    has_tokenizer = model.shows("own tokenizer") and TOKENIZER_CONFIG in model.artifact.documents
    automatic = max(found, len(model.vocab)) if has_tokenizer else found
    is_automatic = automatic == wanted if pair.weights.exact_size else automatic >= wanted
    if is_automatic:
        note = "`AutoPeftModel` does that by itself; `PeftModel.from_pretrained` does not"
    elif has_tokenizer:
        note = f"`AutoPeftModel` fails too, since it gives the base {count(automatic, 'row')}"
    else:
        note = "the adapter has no tokenizer files: save them with it, or else its new tokens are lost"
    yield Fault(
        f"the adapter loads only once the base is resized: it has {count(wanted, 'embedding row')}, "
        f"and the base has {found:,}",
        size.location,
        "warning" if is_automatic else "error",
        help=f"call `model.resize_token_embeddings({wanted})` on the base before loading the adapter",
        notes=[note],
        evidence={"adapter": wanted, "base": found},
        subjects=["resize"],
    )


def _stops(model: Model) -> list[int]:
    """The tokens with which the model is meant to end its text. llama.cpp guesses more from their names."""
    declared = [i for i, stop in (model.stops or {}).items() if stop.origin != "name"]
    return [i for i in dict.fromkeys([model.id_of("eos"), *declared]) if i is not None]


@rule(Stage.WEIGHTS, reads=[], effect="computes", uses=["ids", "keys", "prompts"], needs=[needs.ADAPTER])
def adapter_token_untrained(model: Model) -> Iterator[Fault]:
    """The EOS or a chat marker has a row that was never trained, and that the adapter cannot train.

    Harm: the model cannot tell the token from other reserved ones. If it is the EOS, generation never stops, which is
    an error. Other markers give a warning, since the adapter may have been trained without the chat template.
    Example: LoRA on the attention of Llama 3's base model, with the instruct model's template and `<|eot_id|>`.
    Fix: train these rows too, start from the instruct model, or use tokens that the base was trained with.
    """
    pair = fitting(model)
    speaker = pair.speaker
    if not speaker.purpose.may_generate:
        return
    eos, chat = speaker.id_of("eos"), chat_of(speaker)
    markers = {i for name in ("question", "turns", "system") for i in chat.markers(chat.text(name))} if chat else set()
    # Only the EOS must be written. The model reads the other markers.
    written = pair.left_untrained("output", [eos]) if eos is not None else {}
    reasons = pair.left_untrained("embedding", sorted(markers)) | written
    new = [*_new_and_frozen(pair, "embedding", markers), *_new_and_frozen(pair, "output", {eos})]
    reasons = dict.fromkeys(new, "is new, and was frozen during training") | reasons
    if not reasons:
        return
    ids, is_folder = sorted(reasons), model.artifact.format is Format.FOLDER
    effect = "generation never stops" if written else "the model may misread its chat markers, or fail to stop"
    yield Fault(
        f"{effect}: neither the base nor the adapter has trained {listing(map(speaker.describe, ids))}",
        _SAVED_MODULES if is_folder else "tensors",
        "error" if written else "warning",
        help=f"{_train_them(pair)}, or start from a model that knows these tokens",
        notes=[f"the row of {i} {reasons[i]}" for i in ids],
        evidence={"ids": ids},
        subjects=ids,
    )


def _new_and_frozen(pair: Loaded, table: Table, ids: Iterable[int | None]) -> list[int]:
    """A row that was drawn at random looks like a trained one, so only the config shows these."""
    rows, new = pair.tables[table], range(pair.base_rows, pair.rows)
    return [i for i in ids if i is not None and i in new and rows.saves(i) and not rows.trains(i)]
