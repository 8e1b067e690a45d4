"""Whether the ids, tokens and files that the configs name exist, and agree with the tokenizer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Stage, rule
from tokcheck.compare.rules.special_tokens.generation import is_ordinary
from tokcheck.compare.rules.transformers import config_view as view
from tokcheck.knowledge.configs import INDEXING_KEYS
from tokcheck.model.artifact import Artifact, Claim
from tokcheck.model.blob import POOLING_CONFIG, Folder
from tokcheck.model.display import count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.report import Severity
from tokcheck.model.setting import Location
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.runtime import Model

# Some processors expand the token that prompts hold into another, and the model looks for that one.
_EXPANDED = re.compile(r"(?i)patch|context|soft|img")
_NOT_A_WORD = re.compile(r"[\W_]+")
_OPENING_WORDS = {"start", "begin", "open"}
_CLOSING_WORDS = {"end", "close"}


def _own_ids(model: Model) -> Iterator[view.NamedIds]:
    """The ids that the rules on roles do not judge. Only the first place of a key counts, as the others repeat it."""
    seen = set()
    for found in view.named_ids(model.artifact):
        if found.stem not in claims.NAMED_ROLES and (found.name, found.ids) not in seen:
            seen.add((found.name, found.ids))
            yield found


@rule(Stage.IDS, reads=["files"], effect="encodes", needs=[needs.FOLDER, needs.READABLE_CONFIG])
def config_id_unknown(model: Model) -> Iterator[Fault]:
    """A config names an id outside the vocabulary, in a key such as `forced_eos_token_id` or `image_token_id`.

    Harm: an error where `generate` indexes with the id and raises. Otherwise the token never occurs, which is a
    warning, or a note for a token that is only to be suppressed.
    Example: `bad_words_ids` kept after the vocabulary was cut.
    Fix: set the id of the intended token, or remove the key.
    """
    generation = view.generation_settings(model.artifact)
    for found in _own_ids(model):
        # A negative id means "none", or is a marker that the model's own code replaces.
        if not (outside := [i for i in found.ids if i >= len(model.vocab)]):
            continue
        rows = model.embedding_rows
        is_read = found.name in generation and generation[found.name].location == found.location
        raises = is_read and found.name in INDEXING_KEYS and rows is not None and max(outside) >= rows.value
        is_fatal = raises and rows is not None and rows.origin != "name" and model.purpose.may_generate
        yield Fault(
            f"{'`generate` will fail' if is_fatal else 'a setting points at no token'}: {quote(found.name)} holds "
            f"{listing(f'id {i}' for i in outside)}, outside the vocabulary's {count(model.vocab, 'token')}",
            found.location,
            "error" if is_fatal else "note" if "suppress" in found.name else "warning",
            help="set the id of the intended token, or remove the key",
            evidence={"ids": outside[:16]},
            subjects=[found.name],
            assumes_complete=True,
        )


def _meant_token(model: Model, stem: str, given: int) -> tuple[int, Claim | None] | None:
    """The token that a key is about, and the claim that says so. Without a claim, it is found by its text."""
    stated = view.processor_tokens(model.artifact) | view.named_tokens(model.artifact)
    if (claim := stated.get(f"{stem}_token")) and claim.value:
        token_id = model.vocab.find(claim.value)
        return None if token_id is None else (token_id, claim)
    word = _NOT_A_WORD.sub("", stem)
    if word in _NOT_A_WORD.sub("", model.text_of(given)).lower() or _is_tag_for(stem, model.text_of(given)):
        return None
    by_word = {_NOT_A_WORD.sub("", model.text_of(i)).lower(): i for i in model.whole_ids}
    return next(((by_word[text], None) for text in (f"{word}pad", word) if text in by_word), None)


def _is_tag_for(stem: str, text: str) -> bool:
    """Whether the token is the key's name as a tag, as `<box>` is for `box_start` and `</box>` for `box_end`."""
    words = set(stem.lower().split("_"))
    closes = "/" in text
    named = words - (_CLOSING_WORDS if closes else _OPENING_WORDS)
    return named != words and named == set(filter(None, _NOT_A_WORD.split(text.lower())))


@rule(
    Stage.IDS,
    reads=["files"],
    effect="encodes",
    fix="sometimes",
    needs=[needs.FOLDER, needs.READABLE_CONFIG, needs.ROLES],
)
def config_id_stale(model: Model) -> Iterator[Fault]:
    """An id in a config is not the one that the tokenizer gives the token of that name.

    Harm: an error for the placeholder of an image, a video or a sound, since the model finds no place to put it.
    Others are warnings, as is a padding or decoder start id that is ordinary text.
    Example: `image_token_index` 32000 kept after other tokens were added before `<image>`.
    Fix: set the tokenizer's id (unsafe: the tokenizer may be the one that is wrong).
    """
    for found in view.named_ids(model.artifact):
        if found.stem in ("", "bos", "eos", "pad") or len(found.ids) > 1 or not model.vocab.has(given := found.ids[0]):
            continue
        is_placeholder = found.stem in view.PLACEHOLDERS
        meant = _meant_token(model, found.stem, given)
        if meant is None or meant[0] == given or (is_placeholder and _EXPANDED.search(model.text_of(given))):
            continue
        # A model's own code gives its keys their meaning, so a likeness of names says nothing against a special token.
        is_own_choice = meant[1] is None and view.has_own_model(model.artifact) and given in model.whole_ids
        if is_placeholder or not is_own_choice:
            yield _stale_fault(model, found, *meant)
    yield from _stale_pad(model)
    start = view.generation_settings(model.artifact).get("decoder_start_token_id")
    if start and type(start.value) is int and model.purpose.may_generate and is_ordinary(model, start.value):
        message = f"every output starts from ordinary text: decoder_start_token_id is {model.describe(start.value)}"
        advice = "set the id that the model was trained with"
        yield Fault(message, start.location, "warning", help=advice, subjects=["decoder_start_token_id"], is_guess=True)


def _stale_fault(model: Model, found: view.NamedIds, meant: int, claim: Claim | None) -> Fault:
    is_written = any(model.text_of(meant) in text for text in model.template_texts.values())
    is_llava = str(model.artifact.document(names.CONFIG).get("model_type")).startswith("llava")
    is_fatal = found.stem in view.PLACEHOLDERS and bool(claim or is_written or is_llava)
    effect = f"the model will not find the {found.stem} in a prompt" if is_fatal else "the wrong token may be used"
    return Fault(
        f"{effect}: {quote(found.name)} is {model.describe(found.ids[0])}, "
        f"and the tokenizer has {model.describe(meant)}",
        found.location,
        "error" if is_fatal else "warning",
        help=f"set it to {meant}",
        notes=[f"{claim.location} names that token"] if claim else [],
        evidence={"stated": found.ids[0], "tokenizer": meant},
        subjects=[found.name],
        edits=[Edit("key", meant, found.location.edit_key, safe=False)],
        is_guess=True,
    )


def _stale_pad(model: Model) -> Iterator[Fault]:
    """Healthy configs often pad with another special token than the tokenizer, so only these two effects count."""
    config, pad = model.artifact.document(names.CONFIG), model.id_of("pad")
    for claim in claims.id_claims(model.artifact, "pad"):
        if pad is None or (given := claim.value[0]) == pad or "." in claim.key or not model.vocab.has(given):
            continue
        if claim.file == names.CONFIG and view.has_trait(config, "positions_after_pad"):
            effect = "positions are counted from the wrong id"
        elif model.purpose.may_generate and is_ordinary(model, given):
            effect = "finished answers in a batch are padded with ordinary text"
        else:
            continue
        yield Fault(
            f"{effect}: pad_token_id is {model.describe(given)}, and the tokenizer pads with {model.describe(pad)}",
            claim.location,
            "warning",
            help=f"set it to {pad}",
            subjects=["pad"],
            edits=[Edit("pad", pad, safe=False)],
            is_guess=True,
        )
        return


@rule(Stage.IDS, reads=["files"], effect="encodes", needs=[needs.FOLDER, needs.ROLES])
def config_token_unknown(model: Model) -> Iterator[Fault]:
    """A config names an additional, image or other special token that the vocabulary lacks.

    Harm: transformers appends it at an id that was never trained, and other runtimes split it into pieces.
    Example: `<|im_start|>` in `additional_special_tokens`, beside the base model's tokenizer.json.
    Fix: use the tokenizer that the model was trained with, or remove the name.
    """
    folder = model.artifact
    if model.traits.leaves_specials_to_code or (vocab := folder.main.vocab) is None:
        return
    # Code Llama's class cuts a text at its `fill_token`, and never encodes that.
    roles = {"fill_token", *(f"{role}_token" for role in claims.NAMED_ROLES)}
    named = [claim for key, claim in view.named_tokens(folder).items() if key not in roles]
    added = {claim.value["content"] for claim in claims.added_token_claims(folder)}
    # Only a processor's placeholders must be tokens: it rewrites some other markers before it encodes.
    placed = [claim for key, claim in view.processor_tokens(folder).items() if key.split("_")[0] in view.PLACEHOLDERS]
    known = added | {model.text_of(i) for i in model.whole_ids if i < len(vocab)}
    stated = [claim for claim in (*named, *view.listed_tokens(folder).values(), *placed) if claim.value]
    lacking = [claim for claim in stated if claim.value not in known and claim.value not in vocab.index]
    rows = model.embedding_rows if lacking else None
    # Classes such as T5's append their tokens on every load, into rows that were trained for them.
    is_by_design = folder.main_file != "tokenizer.json" and (rows is None or rows.value >= len(model.vocab))
    if lacking and not is_by_design:
        yield Fault(
            f"the model never learned {listing(quote(claim.value) for claim in lacking)}: "
            f"{'it is' if len(lacking) == 1 else 'they are'} named in a config, but not in the vocabulary",
            lacking[0].location,
            "warning",
            help="use the tokenizer that the model was trained with, or remove the name",
            subjects=["special tokens", *(i for claim in lacking if (i := model.vocab.find(claim.value)) is not None)],
            assumes_complete=True,
        )


def _code_files(folder: Artifact) -> Iterator[tuple[str, Location]]:
    for file in (names.CONFIG, names.TOKENIZER_CONFIG, *names.PROCESSOR_CONFIGS):
        classes = folder.document(file).get("auto_map")
        for entry in classes.values() if isinstance(classes, Mapping) else [classes]:
            for name in entry if isinstance(entry, list) else [entry]:
                # `owner/repository--module.Class` is fetched from that repository.
                if isinstance(name, str) and "--" not in name and name.count(".") == 1 and "/" not in name:
                    yield name.partition(".")[0] + ".py", Location("auto_map", file)


def _lacks_module(source: Folder, file: str) -> bool:
    """A folder's listing covers only some subfolders, so others can be looked up only on disk."""
    if source.local_path is None or ".." in file or file.startswith("/"):
        return bool(POOLING_CONFIG.fullmatch(file)) and file not in source.files
    try:
        return not (source.local_path / file).exists()
    except OSError:
        return True


@rule(Stage.PIPELINE, reads=["files"], effect="encodes", needs=[needs.FOLDER])
def config_file_missing(model: Model) -> Iterator[Fault]:
    """`auto_map` or modules.json names a file that the folder lacks.

    Harm: loading with `trust_remote_code`, or with sentence-transformers, fails. For code it is a warning if
    transformers knows the model type, and a note in a folder without weights, which may be a partial download.
    Example: a merged fine-tune saved without `modeling_chatglm.py`, or an upload that left out `1_Pooling/`.
    Fix: copy the file from the original model.
    """
    folder, advice = model.artifact, "copy the missing files from the original model"
    if not isinstance(source := folder.source, Folder):
        return
    if lacking := {file: location for file, location in _code_files(folder) if file not in source.files}:
        is_built_in = view.has_trait(folder.document(names.CONFIG), "model_types")
        severity: Severity = "note" if not view.has_weights(folder) else "warning" if is_built_in else "error"
        message = f"loading with `trust_remote_code` fails: the folder lacks {listing(map(quote, lacking))}"
        subjects = [Named("file", file) for file in lacking]
        yield Fault(message, next(iter(lacking.values())), severity, help=advice, subjects=subjects)
    for kind, path in view.sentence_modules(folder):
        if (
            kind in ("Pooling", "Dense", "LayerNorm")
            and (file := f"{path}/config.json") not in folder.documents
            and _lacks_module(source, file)
        ):
            message = f"sentence-transformers cannot load the model: its {kind} module needs {quote(file)}"
            yield Fault(message, names.MODULES, help=advice, subjects=[Named("file", file)])
