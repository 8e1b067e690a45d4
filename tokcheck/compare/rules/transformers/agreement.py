"""Whether a folder's files name the same tokens."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress
from itertools import count as counting
from operator import ne

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.knowledge.families import MARKER_SHAPE
from tokcheck.model.artifact import Claim
from tokcheck.model.display import SAMPLE_COUNT, count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.report import Severity
from tokcheck.model.vocab import WHOLE_KINDS, Kind, Vocab
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.classes import is_written_out

_FLAGS = ("lstrip", "rstrip", "single_word")


def _other_tables(model: Model) -> Iterator[tuple[str, Vocab]]:
    folder = model.artifact
    return ((file, part.vocab) for file, part in folder.parts.items() if file != folder.main_file and part.vocab)


def _offset(file: str, pieces: Vocab, vocab: Vocab) -> int:
    """How much higher `vocab` numbers the pieces. Ports from fairseq do so, and never use the name tokenizer.model."""
    middle = len(pieces) // 2
    return 0 if file == "tokenizer.model" else max(vocab.index.get(pieces.texts[middle], middle) - middle, 0)


def _differing(pieces: Vocab, vocab: Vocab, offset: int) -> list[int]:
    """The ids, as `vocab` numbers them, at which the tables differ. Tokens added after `pieces` do not count."""
    places = list(compress(counting(), map(ne, pieces.texts, vocab.texts[offset:])))
    places += range(max(len(vocab) - offset, 0), len(pieces))
    return [
        place + offset
        for place in places
        if not (pieces.is_placeholder(place) or (offset and pieces.kinds[place] != Kind.NORMAL))
        and not (vocab.has(place + offset) and pieces.meaning(place) == vocab.meaning(place + offset))
    ]


@rule(Stage.TABLE, reads=["files"], effect="encodes", needs=[needs.FOLDER])
def tokenizer_files_disagree(model: Model) -> Iterator[Fault]:
    """Two tokenizer files of a folder have different tokens at the same ids.

    Harm: transformers reads tokenizer.json, and llama.cpp's converter tokenizer.model, so one of them gets the
    wrong ids. It is a warning if unused pieces were only renamed into added tokens, since most loaders find the new
    names in tokenizer_config.json.
    Example: a tokenizer.model left over from another model.
    Fix: replace or remove the stale file.
    """
    vocab = model.vocab
    for file, pieces in _other_tables(model):
        offset = _offset(file, pieces, vocab)
        if ids := _differing(pieces, vocab, offset):
            are_renamed = all(vocab.has(i) and vocab.kinds[i] in WHOLE_KINDS for i in ids)
            yield Fault(
                "ids will depend on which file a program reads: "
                f"{file} and {model.artifact.main_file} differ in {count(ids, 'token')}",
                file,
                "warning" if are_renamed else "error",
                help="replace or remove the one that the model was not trained with",
                notes=[
                    f"{model.describe(i)} is {quote(pieces.texts[i - offset])} in {file}" for i in ids[:SAMPLE_COUNT]
                ],
                evidence={"count": len(ids), "ids": ids[:16]},
                subjects=frozenset(ids),
                is_guess=True,
            )


def _misnumbered(model: Model, listed: list[Claim]) -> Iterator[tuple[int, str]]:
    """transformers keeps a known text's id, and gives a new text the next free one."""
    vocab = model.artifact.main.vocab or model.vocab
    free = counting(len(vocab))
    for token_id, text in sorted((claim.value["id"], claim.value["content"]) for claim in listed):
        if not (vocab.has(token_id) and vocab.texts[token_id] == text):
            given = vocab.index[text] if text in vocab.index else next(free)
            if given != token_id:
                yield token_id, f"{quote(text)} is listed as id {token_id}, and transformers gives it id {given}"


@rule(Stage.TABLE, reads=["files"], effect="encodes", needs=[needs.FOLDER])
def added_tokens_disagree(model: Model) -> Iterator[Fault]:
    """`added_tokens_decoder` or added_tokens.json gives a token an id or flags that the tokenizer file does not.

    Harm: transformers ignores the listed id, while converters overwrite the token that has it. It is a warning if only
    the flags differ, or if the folder has only a tokenizer.model. The rule is skipped if the folder brings its own
    tokenizer class, which may honour the id.
    Example: a fine-tune renames the piece `[UNUSED_TOKEN_145]` to `<|im_end|>` in tokenizer_config.json alone.
    Fix: give the token the id that it had in training, in every file.
    """
    folder = model.artifact
    listed = claims.added_token_claims(folder)
    if not listed or model.traits.leaves_specials_to_code:
        return
    if wrong := dict(_misnumbered(model, listed)):
        yield Fault(
            f"programs will disagree on the id of {count(wrong, 'added token')}: "
            f"the id listed here does not match {folder.main_file}",
            listed[0].location,
            "error" if is_written_out(folder) else "warning",
            help="give each token the id that it had in training, in every file",
            notes=list(wrong.values())[:SAMPLE_COUNT],
            subjects=frozenset(wrong),
            assumes_complete=not is_written_out(folder),
            is_harmless_beside=lambda other: all(_has_one_id(it.value["content"], model, other) for it in listed),
        )
    elif is_written_out(folder) and (ids := [claim.value["id"] for claim in listed if _flags_differ(model, claim)]):
        message = (
            f"programs will match {listing(map(model.describe, ids))} differently: "
            f"the flags here differ from those in {folder.main_file}"
        )
        advice = (
            "give `lstrip`, `rstrip` and `single_word` the same values in both files; transformers follows this one"
        )
        yield Fault(message, listed[0].location, "warning", help=advice, subjects=frozenset(ids), is_guess=True)


def _has_one_id(text: str, one: Model, other: Model) -> bool:
    return text in one.vocab.index and one.vocab.find(text) == other.vocab.find(text)


def _flags_differ(model: Model, claim: Claim) -> bool:
    entry, flags = claim.value, model.vocab.matching.get(claim.value["id"])
    return flags is not None and any(flag in entry and bool(entry[flag]) != getattr(flags, flag) for flag in _FLAGS)


@rule(Stage.TYPES, reads=["files"], effect="encodes", fix="always", needs=[needs.FOLDER])
def special_token_unregistered(model: Model) -> Iterator[Fault]:
    """tokenizer.model matches a marker whole, and tokenizer.json splits it.

    Harm: fast and slow tokenizers give other ids for one prompt.
    Example: Yi-1.5's `<|im_start|>`, six pieces in one and a single token in the other.
    Fix: list it in `added_tokens` (unsafe: only training tells which is right).
    """
    vocab = model.vocab
    listed = set(model.side_tokens.values())
    texts = {pieces.texts[i] for _, pieces in _other_tables(model) for i in pieces.ids_of(Kind.USER_DEFINED)}
    plain = sorted(vocab.index[t] for t in texts - listed if MARKER_SHAPE.fullmatch(t) and t in vocab.index)
    plain = [i for i in plain if vocab.kinds[i] == Kind.NORMAL]
    if not plain or model.encode_error:
        return
    encoded = model.encode_many([vocab.texts[i] for i in plain])
    if ids := [i for i, found in zip(plain, encoded, strict=True) if i not in (found or ())]:
        yield Fault(
            f"fast and slow tokenizers will give different ids: only one keeps {count(ids, 'marker')} whole: "
            + listing(map(model.describe, ids)),
            model.locate("kinds"),
            "warning",
            help="list them in tokenizer.json's `added_tokens`, if the model was trained on them as single tokens",
            subjects=frozenset(ids),
            edits=[Edit("kinds", dict.fromkeys(ids, Kind.USER_DEFINED), safe=False)],
            is_guess=True,
        )


@rule(Stage.IDS, reads=["files"], effect="encodes", needs=[needs.FOLDER])
def special_token_undefined(model: Model) -> Iterator[Fault]:
    """The configs name a special token that the vocabulary lacks.

    Harm: transformers silently appends it, at an id that was never trained or has no embedding row.
    Example: `pad_token: "[PAD]"` copied from another model.
    Fix: name a token that exists.
    """
    folder = model.artifact
    if model.traits.leaves_specials_to_code or folder.main.vocab is None:
        return
    listed = set(model.side_tokens.values())
    is_hidden = "added_tokens_decoder" in folder.document(names.TOKENIZER_CONFIG)
    for role in claims.NAMED_ROLES:
        read = [c for c in claims.name_claims(folder, role) if not is_hidden or c.file == names.TOKENIZER_CONFIG]
        if read and (text := read[-1].value) and text not in listed and text not in folder.main.vocab.index:
            message = (
                f"the {role} token will get an untrained id: {quote(text)} is not in the vocabulary, "
                "so transformers appends it"
            )
            advice = f"set {role}_token to a token that the vocabulary has"
            severity: Severity = "error" if role == "eos" else "warning"
            yield Fault(message, read[-1].location, severity, help=advice, subjects=[role], assumes_complete=True)


@rule(Stage.IDS, reads=["files"], effect="encodes", needs=[needs.FOLDER])
def special_tokens_disagree(model: Model) -> Iterator[Fault]:
    """The configs name different tokens for one role.

    Harm: each tool reads another file, so they start, stop or pad differently.
    Example: a fine-tune changed `eos_token` in tokenizer_config.json, and left special_tokens_map.json as it was.
    Fix: state the same token everywhere.
    """
    folder = model.artifact
    for role in () if model.traits.leaves_specials_to_code else ("bos", "eos", "pad", "unk"):
        stated = {claim.location: claim.value for claim in claims.name_claims(folder, role) if claim.value}
        # Only `generate` reads the ids in the model's configs.
        if role == "bos" and model.adds("bos") and model.purpose.may_generate:
            numbered = [claim for claim in claims.id_claims(folder, role) if model.vocab.has(claim.value[0])]
            stated |= {claim.location: model.text_of(claim.value[0]) for claim in numbered}
        if len(set(stated.values())) > 1:
            yield Fault(
                f"programs will use different {role} tokens: the files disagree",
                next(iter(stated)),
                "warning",
                help="name the token that the model was trained with in each of these files",
                notes=[f"{quote(text)} in {location}" for location, text in stated.items()],
                subjects=[role],
                is_guess=True,
            )
