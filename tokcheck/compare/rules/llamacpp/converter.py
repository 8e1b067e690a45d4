"""What llama.cpp's converter will get wrong about a folder. The folder itself works, so these are warnings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tokcheck.compare import needs
from tokcheck.compare.needs import is_byte_level_json
from tokcheck.compare.rule import Fault, Named, Stage, Subject, UncheckedError, rule
from tokcheck.compare.rules.llamacpp.pre_fit import fit_for
from tokcheck.compare.rules.llamacpp.rewrites import adding
from tokcheck.knowledge.families import family_of
from tokcheck.knowledge.transformers import GENERIC
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import count, listing
from tokcheck.model.edit import Edit
from tokcheck.model.errors import ReadError
from tokcheck.model.setting import Location
from tokcheck.model.targets import AFTER_CONVERSION
from tokcheck.model.vocab import SPECIAL_KINDS
from tokcheck.readers import folder as names
from tokcheck.readers.claims import token_text
from tokcheck.runtimes.llamacpp.converter.prediction import predict
from tokcheck.runtimes.llamacpp.converter.settings import weight_stop
from tokcheck.runtimes.llamacpp.converter.stop import Cause, Stop
from tokcheck.runtimes.llamacpp.converter.stop_tokens import stops_lost
from tokcheck.runtimes.llamacpp.converter.vocabulary import SENTENCEPIECE_FILE, Route
from tokcheck.runtimes.llamacpp.converter.written import pre_written, probe_hash
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.classes import tokenizer_class

_warning = partial(Fault, severity="warning", is_guess=True)
_WRITES_IT = "`tokcheck fix FOLDER --in-place` writes it from the other tokenizer files"
_NO_NAME_FITS = (
    "no `pre` name fits exactly: try the latest llama.cpp, or add the pre-tokenizer with convert_hf_to_gguf_update.py"
)
_AFTERWARDS = "after converting, run `tokcheck fix FILE --from FOLDER`"


@rule(
    Stage.PIPELINE,
    reads=["network files", "files"],
    effect="loads",
    fix="sometimes",
    needs=[needs.FOLDER, needs.READABLE_CONFIG],
    is_forecast=True,
    harm=AFTER_CONVERSION,
)
def converter_stops(model: Model) -> Iterator[Fault]:
    """llama.cpp's converter will stop on this folder.

    Harm: no GGUF is written, and the error often comes only after the tensors have been prepared. A model that
    llama.cpp does not support at all gets a note. The prediction follows the transformers 4 that the converter pins.
    Example: "BPE pre-tokenizer was not recognized", a token id past `vocab_size`, or weights quantized with AWQ.
    Fix: it depends on the cause. A missing tokenizer file is written from the others (safe if proven).
    For a pre-tokenizer, teach the converter the hash, with the `pre` name given here.
    """
    if not model.artifact.document(names.CONFIG):
        return
    prediction = predict(model)
    in_weights = weight_stop(model.artifact, prediction.settings) if prediction.settings.entry else None
    for stop in filter(None, [*prediction.stops, in_weights]):
        # needs-transformers-5 reports these two, names the converter, and offers the repair.
        if not (stop.cause == "class" and _is_saved_for_version_5(model)):
            fault = _unknown_pre(model, stop) if stop.cause == "pre" else _stop_fault(stop)
            yield _with_missing_file(model, stop, fault)
    if prediction.doubt:
        raise UncheckedError(prediction.doubt)


def _is_saved_for_version_5(model: Model) -> bool:
    extra = model.artifact.document(names.TOKENIZER_CONFIG).get("extra_special_tokens")
    return tokenizer_class(model.artifact) == GENERIC or isinstance(extra, list)


def _stop_fault(stop: Stop) -> Fault:
    subjects: dict[Cause, list[Subject]] = {
        "size": ["rows"],
        "file": [Named("file", stop.location)] if isinstance(stop.location, str) else [],
    }
    return Fault(
        f"llama.cpp's converter will stop: {stop.reason}",
        stop.location,
        "note" if stop.is_by_design else "warning",
        harm=AFTER_CONVERSION,
        help=stop.help,
        evidence={"cause": stop.cause},
        subjects=subjects.get(stop.cause, []),
        is_guess=True,
    )


def _with_missing_file(model: Model, stop: Stop, fault: Fault) -> Fault:
    if stop.cause == "file" and (rewrite := adding(model, str(stop.location))):
        return replace(fault, help=_WRITES_IT, rewrite=rewrite)
    is_misread = stop.cause in ("size", "pre") and predict(model).route is Route.BYTE_LEVEL
    if is_misread and (rewrite := adding(model, SENTENCEPIECE_FILE)) and _would_read_pieces(model):
        cause = f"without {SENTENCEPIECE_FILE}, it takes the vocabulary for byte-level BPE"
        advice = f"add {SENTENCEPIECE_FILE}: {_WRITES_IT}"
        return replace(fault, help=advice, notes=[cause, *fault.notes], rewrite=rewrite)
    return fault


def _would_read_pieces(model: Model) -> bool:
    """The converter opens a tokenizer.model exactly if it would stop at one that cannot be read."""
    unreadable = {**model.artifact.unreadable, SENTENCEPIECE_FILE: ReadError(SENTENCEPIECE_FILE, "it is empty")}
    supposed = replace(model, artifact=replace(model.artifact, unreadable=unreadable))
    return any(stop.location == SENTENCEPIECE_FILE for stop in predict(supposed).stops)


def _unknown_pre(model: Model, stop: Stop) -> Fault:
    fit, digest = fit_for(model) if is_byte_level_json(model) else None, probe_hash(model)
    name = fit.names[0] if fit and not fit.failures else None
    return replace(
        _stop_fault(stop),
        help=f"`{name}` fits: make the converter's get_vocab_base_pre() return it for this hash"
        if name
        else _NO_NAME_FITS,
        notes=[f"the hash is {digest}"],
        evidence={"cause": stop.cause, "hash": digest, "fits": name},
    )


@rule(
    Stage.PIPELINE,
    reads=["files"],
    effect="encodes",
    needs=[needs.FOLDER, needs.SETTINGS, needs.encoder],
    is_forecast=True,
    harm=AFTER_CONVERSION,
)
def converter_picks_wrong_pre(model: Model) -> Iterator[Fault]:
    """llama.cpp's converter will write a `pre` name that does not fit.

    Harm: the GGUF splits some texts differently from training. The converter picks the name by a hash of the ids of a
    test text, and adding or dropping the BOS changes that hash.
    Example: a Llama 3 tokenizer that adds no BOS is labelled `smaug-bpe`.
    Fix: set the name that fits, after converting.
    """
    if predict(model).route is not Route.BYTE_LEVEL or not is_byte_level_json(model):
        return
    if (written := pre_written(model)) and (fit := fit_for(model)) and written not in fit.names:
        is_usual = (family := family_of(model.vocab)) and family.pre == written
        yield _warning(
            f"a GGUF will split some texts wrongly: llama.cpp's converter will write pre = {written}, "
            f"and {fit.names[0]} is the name that fits",
            model.locate("splitter"),
            help=f"{_AFTERWARDS}; it keeps the family's own name if only rare texts differ"
            if is_usual
            else _AFTERWARDS,
            evidence={"written": written, "fits": list(fit.names)},
        )


@rule(
    Stage.PIPELINE,
    reads=["files"],
    effect="encodes",
    fix="sometimes",
    needs=[needs.FOLDER, needs.SETTINGS, needs.encoder],
    is_forecast=True,
    harm=AFTER_CONVERSION,
)
def converter_flattens_scores(model: Model) -> Iterator[Fault]:
    """llama.cpp's converter will give every token the same score.

    Harm: the GGUF splits even plain English differently from training.
    Example: a Mistral fine-tune saved without tokenizer.model.
    Fix: write tokenizer.model from tokenizer.json (safe if proven), or repair the GGUF afterwards.
    """
    if predict(model).route is Route.WITHOUT_SCORES:
        message = (
            f"a GGUF will split words wrongly: without {SENTENCEPIECE_FILE}, "
            "llama.cpp's converter will give every token the score -1000"
        )
        rewrite = adding(model, SENTENCEPIECE_FILE)
        advice = f"{_WRITES_IT}; or, {_AFTERWARDS}" if rewrite else _AFTERWARDS
        yield _warning(message, SENTENCEPIECE_FILE, help=advice, rewrite=rewrite)


@rule(
    Stage.PIPELINE,
    reads=["files"],
    effect="encodes",
    fix="sometimes",
    needs=[needs.FOLDER, needs.SETTINGS, needs.encoder],
    is_forecast=True,
    harm=AFTER_CONVERSION,
)
def converter_drops_tokens(model: Model) -> Iterator[Fault]:
    """llama.cpp's converter will lose added tokens that only tokenizer.json lists.

    Harm: if there is a tokenizer.model, the converter ignores the added tokens of tokenizer.json. They become filler or
    ordinary pieces, and markers in prompts are split up.
    Example: a fine-tune saved by transformers 5, which writes no `added_tokens_decoder`.
    Fix: list them in tokenizer_config.json's `added_tokens_decoder` (safe), or repair the GGUF afterwards.
    """
    folder = model.artifact
    part = folder.parts.get(SENTENCEPIECE_FILE)
    if predict(model).route is not Route.SENTENCEPIECE or part is None or part is folder.main or part.vocab is None:
        return
    pieces, vocab = part.vocab, model.vocab
    kept = {*model.side_tokens.values(), *folder.document(names.ADDED_TOKENS)}
    kept.update(pieces.texts[i] for i in pieces.ids_of(*SPECIAL_KINDS))
    if ids := [i for i in model.whole_ids if vocab.texts[i] not in kept]:
        yield _warning(
            f"llama.cpp's converter will lose {count(ids, 'added token')}: {listing(map(model.describe, ids), 3)}",
            Location("added_tokens_decoder", names.TOKENIZER_CONFIG),
            help=f"list them in `added_tokens_decoder`; or, {_AFTERWARDS}",
            evidence={"count": len(ids), "ids": ids[:16]},
            edits=_listing_added_tokens(folder),
        )


def _listing_added_tokens(folder: Artifact) -> list[Edit]:
    """Once that list is there, transformers no longer reads special_tokens_map.json and added_tokens.json."""
    key, config = "added_tokens_decoder", folder.document(names.TOKENIZER_CONFIG)
    overriding = folder.document(names.SPECIAL_TOKENS_MAP).items() if key not in config else ()
    if folder.main.format is not Format.TOKENIZER_JSON or not isinstance(listed := config.get(key, {}), dict):
        return []
    if any(name not in config or token_text(config[name]) != token_text(value) for name, value in overriding):
        return []
    entries = {
        str(it["id"]): {name: it[name] for name in it if name != "id"} for it in folder.main.content["added_tokens"]
    }
    return [Edit("key", entries | listed, Location(key, names.TOKENIZER_CONFIG).edit_key)]


@rule(
    Stage.PIPELINE,
    reads=["files"],
    effect="stops",
    needs=[needs.FOLDER, needs.SETTINGS, needs.GENERATION, needs.STOPS],
    is_forecast=True,
    harm=AFTER_CONVERSION,
)
def converter_drops_stops(model: Model) -> Iterator[Fault]:
    """llama.cpp's converter will leave out a stop token.

    Harm: the GGUF runs on past it. For most architectures the converter writes only the EOS, and llama.cpp knows
    only common names.
    Example: `eos_token_id: [2, 32000]` in generation_config.json, where 32000 ends a fine-tune's turns.
    Fix: make it the tokenizer's `eos_token`, or repair the GGUF afterwards.
    """
    if ids := stops_lost(model):
        yield _warning(
            f"a GGUF's replies may not stop: llama.cpp's converter will drop {count(ids, 'stop token')}: "
            f"{listing(map(model.describe, ids))}",
            (model.stops or {})[ids[0]].location,
            help=_AFTERWARDS,
            evidence={"ids": ids},
        )
