"""Whether the runtime accepts the tokenizer at all."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Stage, UncheckedError, rule
from tokcheck.knowledge.gguf_keys import EXPECTED_TYPES, PREPEND_SCHEME_KEY
from tokcheck.model import gguf as keys
from tokcheck.model.artifact import Format
from tokcheck.model.display import quote, shorten
from tokcheck.model.edit import Edit, Row, TableChange
from tokcheck.model.errors import EncodeError, MalformedTextError, UnsupportedError
from tokcheck.model.gguf import Field, GgufType
from tokcheck.model.report import Severity
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind
from tokcheck.readers.folder import CONFIG, TOKENIZER_CONFIG
from tokcheck.readers.gguf_shards import shard_number
from tokcheck.readers.tokenizer_json import is_version_2
from tokcheck.runtimes.runtime import Model, Refusal, RefusalCause

_PLAIN_TEXT = "The ferry leaves at dawn, and it is back before the light goes."
_CAUSES_WITH_A_RULE = {"unknown-pre", "missing-key", "wrong-type", "duplicate-token", "short-array"}
_ACCESSORIES = {"adapter", "mmproj", "imatrix", "clip", "controlvector"}

_RANGES = {GgufType.UINT8: range(1 << 8), GgufType.UINT32: range(1 << 32), GgufType.INT32: range(-(1 << 31), 1 << 31)}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_LARGEST_FLOAT32 = 3.4e38


def _will_not_load(model: Model, refusal: Refusal) -> str:
    effect = "the model will not load" if "llama.cpp" in refusal.message else f"{model.runtime.library} will fail on it"
    return f"{effect}: {refusal.message}"


def unknown_algorithm(model: Model) -> str:
    """Names a GGUF's tokenizer model if llama.cpp lacks it, as `Fault.unknown_name` takes it."""
    if not _refusals(model, "unknown-model"):
        return ""
    return f"the tokenizer model {quote(model.artifact.content.value(keys.MODEL_KEY))}"


def _refusals(model: Model, cause: RefusalCause) -> list[Refusal]:
    return [refusal for refusal in model.refusals if refusal.cause == cause]


@rule(Stage.CONTAINER, reads=["files"], effect="loads", needs=[needs.FOLDER], on_reference=True)
def unreadable_file(model: Model) -> Iterator[Fault]:
    """A file of the folder cannot be read. tokcheck goes on with the other files.

    Harm: a tool that prefers this file fails. llama.cpp's converter prefers tokenizer.model. Broken JSON in
    config.json or tokenizer_config.json stops transformers, so that is an error.
    Example: a repository cloned without Git LFS.
    Fix: download the file again.
    """
    for file, error in model.artifact.unreadable.items():
        is_fatal = file in (CONFIG, TOKENIZER_CONFIG) and isinstance(error, MalformedTextError)
        severity: Severity = "error" if is_fatal else "warning"
        effect = "transformers will not load the folder" if is_fatal else "programs that use this file will fail"
        message = f"{effect}: {file} cannot be read: {error.cause}"
        yield Fault(
            message, file, severity, help="download the file again, or repair it", subjects=[Named("file", file)]
        )


@rule(Stage.CONTAINER, reads=["files"], effect="loads", needs=[needs.GGUF])
def tokenizer_missing(model: Model) -> Iterator[Fault]:
    """A GGUF has no tokens, or does not name its tokenizer's algorithm.

    Harm: llama.cpp refuses it as a model. Adapters, projectors and importance matrices need no tokenizer, and pass.
    Example: a script that copied the tensors and left the metadata behind.
    Fix: convert again, or restore the keys from the source.
    """
    if shard_number(header := model.artifact.content):
        return
    absent = [r.location for r in _refusals(model, "missing-key") if r.location != keys.MERGES_KEY]
    kinds = _ACCESSORIES & {header.value("general.type", str), header.value("general.architecture", str)}
    if model.pipeline.algorithm == "none" or (kinds and keys.TOKENS_KEY in absent):
        raise UncheckedError(f"this GGUF has no tokenizer, by design ({min(kinds, default='no_vocab')})")
    if absent:
        what = "has no tokenizer" if keys.TOKENS_KEY in absent else "does not name its tokenizer's algorithm"
        subjects = [] if keys.TOKENS_KEY in absent else ["algorithm"]
        message = f"llama.cpp will not load it: this GGUF {what} (it lacks {' and '.join(absent)})"
        yield Fault(message, absent[0], help="convert again", subjects=subjects)


@rule(Stage.CONTAINER, reads=["keys"], effect="loads", fix="sometimes", needs=[needs.GGUF])
def key_mistyped(model: Model) -> Iterator[Fault]:
    """A GGUF key is stored as a type that llama.cpp does not accept for it.

    Harm: the model does not load.
    Example: `eos_token_id` written as INT32 by a script, where only UINT32 will do.
    Fix: store the same value as the right type (safe), if that type can hold it.
    """
    for key, refusal in {refusal.location: refusal for refusal in _refusals(model, "wrong-type")}.items():
        field = retyped(key, model.artifact.content.metadata[key])
        edits = [Edit("key", field, key)] if field else []
        advice = f"store it as {field.type_name}" if field else "set the key again, or remove it"
        yield Fault(_will_not_load(model, refusal), key, help=advice, subjects=[Named("type of", key)], edits=edits)


def retyped(key: str, found: Field) -> Field | None:
    """The same value in the type that llama.cpp expects for this key, or None if it cannot be converted."""
    wanted, item_type = EXPECTED_TYPES.get(key, (GgufType.STRING, None))
    values = found.value if found.type is GgufType.ARRAY else [found.value]
    converted = [_converted(item_type if item_type is not None else wanted, value) for value in values]
    if None in converted:
        return None
    if item_type is None:
        return Field(wanted, converted[0]) if len(converted) == 1 else None
    return Field(wanted, converted, item_type) if found.type is GgufType.ARRAY else None


def _converted(wanted: GgufType, value: Any) -> Any:
    if wanted is GgufType.STRING:
        return value if isinstance(value, str) else None
    if wanted is GgufType.BOOL:
        return _BOOLEANS.get(str(value).lower().removesuffix(".0"))
    if isinstance(value, str) and value.isdecimal() and len(value) < 19:
        value = int(value)
    if type(value) not in (int, float):
        return None
    if wanted is GgufType.FLOAT32:
        return float(value) if abs(value) <= _LARGEST_FLOAT32 else None
    return int(value) if float(value).is_integer() and int(value) in _RANGES[wanted] else None


@rule(Stage.TABLE, reads=["tokens"], effect="loads", fix="always", needs=[needs.GGUF], on_reference=True)
def token_repeated(model: Model) -> Iterator[Fault]:
    """Two ids of a GGUF have the same text.

    Harm: llama.cpp aborts while loading. It cuts a text at its first NUL, which can make two tokens equal.
    Example: a Gemma export with 262,144 tokens, of which 262,141 were distinct.
    Fix: restore the texts from the source (safe), or turn the later ones into filler (unsafe).
    """
    vocab = model.vocab
    for refusal in _refusals(model, "duplicate-token"):
        rows = {i: Row(f"[PAD{i}]", Kind.UNUSED, -10000.0) for i in refusal.ids if vocab.index[vocab.texts[i]] != i}
        yield Fault(
            _will_not_load(model, refusal),
            refusal.location,
            help="`tokcheck compare SOURCE FILE` finds the texts that were lost",
            subjects=refusal.ids,
            edits=[Edit("tokens", TableChange(rows), safe=False)],
        )


@rule(Stage.TABLE, reads=["tokens"], effect="loads", fix="always", needs=[needs.GGUF])
def array_too_short(model: Model) -> Iterator[Fault]:
    """A GGUF has fewer types or scores than tokens.

    Harm: llama.cpp refuses the file.
    Example: a token appended to `tokenizer.ggml.tokens` alone.
    Fix: copy the rest from the source (safe), or fill in NORMAL and a score of 0 (unsafe).
    """
    for refusal in _refusals(model, "short-array"):
        is_types = refusal.location == keys.TYPES_KEY
        edit = Edit("kinds", {}, safe=False) if is_types else Edit("scores", model.vocab.scores, safe=False)
        yield Fault(_will_not_load(model, refusal), refusal.location, help="give every token an entry", edits=[edit])


@rule(Stage.TYPES, reads=["types", "tokens"], effect="loads", fix="sometimes", uses=["files"], on_reference=True)
def load_refused(model: Model) -> Iterator[Fault]:
    """The runtime refuses the tokenizer, or aborts on it, for a cause that has no rule of its own.

    Harm: the model does not load.
    Example: a GGUF named Phi-3 that lacks Phi-3's tokens, or a tokenizer.json with a step that `tokenizers` lacks.
    Fix: correct what the message names, or convert again.
    """
    for refusal in model.refusals:
        if refusal.cause not in _CAUSES_WITH_A_RULE:
            # A byte-level vocabulary has no `▁` to prepend, so there the key has one right value: none.
            is_spare = refusal.location == PREPEND_SCHEME_KEY and model.vocab.spelling is Spelling.BYTE_LEVEL
            edits = [Edit("key", None, refusal.location)] if is_spare else []
            advice = "remove the key" if is_spare else "convert again, or run `tokcheck fix FILE --from SOURCE`"
            yield Fault(
                _will_not_load(model, refusal),
                refusal.location,
                help=advice,
                subjects=refusal.ids,
                edits=edits,
                unknown_name=unknown_algorithm(model) if refusal.cause == "unknown-model" else "",
            )
    if not model.refusals and isinstance(model.encode_error, EncodeError):
        message = f"{model.runtime.name} refuses it: {shorten(str(model.encode_error), 200)}"
        yield Fault(message, model.locate("tokens"), subjects=["loading"])
    elif model.traits.covers_every_byte and not model.encode_error and not model.encode(_PLAIN_TEXT):
        yield Fault(f"{model.runtime.name} gives no ids for plain text", model.locate("splitter"), subjects=["loading"])


@rule(Stage.TYPES, reads=["types", "tokens"], effect="loads", uses=["files"], on_reference=True)
def needs_tokenizers_0(model: Model) -> Iterator[Fault]:
    """The installed `tokenizers` 1.x cannot run a pipeline that 0.2x can.

    Harm: programs built on version 1 do not load the file, and tokcheck skips the rules that need its ids.
    Example: BPE dropout, or `add_prefix_space` in a sequence of pre-tokenizers.
    Fix: run `pip install 'tokenizers<1'` to have the ids checked. transformers uses 0.2x, and is not affected.
    """
    is_older_format = model.artifact.main.format is Format.TOKENIZER_JSON and not is_version_2(
        model.artifact.main.content
    )
    if is_older_format and isinstance(model.encode_error, UnsupportedError):
        yield Fault(
            f"{model.runtime.name} cannot run it: {shorten(str(model.encode_error), 200)}",
            model.locate("splitter"),
            "warning",
            "runtime",
            help="to have its ids checked, run `pip install 'tokenizers<1'`",
            subjects=["tokenizers version"],
            has_remedy=True,
        )


@rule(Stage.TYPES, reads=["files"], effect="loads", needs=[needs.TOKENIZER_JSON])
def needs_tokenizers_1(model: Model) -> Iterator[Fault]:
    """A tokenizer.json was saved by `tokenizers` 1.x, in a format that 0.2x cannot read.

    Harm: transformers 4 and 5.27, and so llama.cpp's converter, use 0.2x and fail on the file.
    Example: `Tokenizer.from_file(path).save(path)` after an upgrade.
    Fix: ship the file as it was before it was saved.
    """
    if model.artifact.source is not None and is_version_2(model.artifact.main.content):
        message = "transformers will not load the tokenizer: tokenizer.json has the format 2.0"
        yield Fault(message, model.locate("tokens"), "warning", help="ship the file as `tokenizers` 0.2x saves it")
