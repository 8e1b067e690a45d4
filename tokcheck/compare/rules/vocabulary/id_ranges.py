"""Whether every id has a token, and every token a row of the embedding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.transformers import config_view as view
from tokcheck.compare.rules.transformers.config_sizes import config_against_tensor, pad_beyond_embedding
from tokcheck.knowledge.converter import DROPPED_BY_DESIGN
from tokcheck.model.artifact import Format
from tokcheck.model.display import count, listing
from tokcheck.model.edit import Edit, TableChange
from tokcheck.model.gguf import ROLE_KEYS
from tokcheck.model.report import Severity
from tokcheck.model.setting import Role, Setting
from tokcheck.readers import claims
from tokcheck.runtimes.network.names import EMBEDDING
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.runtime import Model

# How "no such token" is written where a number is required.
_NO_TOKEN = (-1, 0xFFFFFFFF)


@rule(
    Stage.TABLE,
    reads=["embedding size", "tokens"],
    effect="loads",
    fix="sometimes",
    needs=[needs.GGUF_OR_FOLDER, needs.READABLE_CONFIG],
)
def embedding_rows_mismatch(model: Model) -> Iterator[Fault]:
    """The number of tokens does not fit the rows of the embedding.

    Harm: llama.cpp refuses a GGUF unless the two are equal. A folder may have spare rows, but a token without one
    crashes the model, and stops the converter or is dropped by it. Without weights, the rows are those that the
    model's class builds. For a class that tokcheck does not know they are a guess, and the finding is a warning.
    Example: a trainer added a pad token and left the embedding as it was: 128,257 tokens for 128,256 rows.
    Fix: resize the embedding, or remove the tokens. Padding or cutting a GGUF's table is safe only for filler.
    """
    if not len(model.vocab):
        return
    model.require("tensor list")
    is_exact = model.traits.fills_every_row
    if (rows := model.embedding_rows) is None:
        if is_exact:
            raise UncheckedError(f"the file has no {EMBEDDING}")
        if claims.config_claim(model.artifact, "vocab_size"):
            return  # the class has no embedding, as in a model that only labels sound
        raise UncheckedError("the folder has neither weights nor a vocab_size")
    yield from _not_one_token_a_row(model, rows) if is_exact else _too_few_rows(model, rows)


def _rows_fault(model: Model, rows: Setting[int], severity: Severity, advice: str, edits: list[Edit]) -> Fault:
    size = len(model.vocab)
    surplus = range(rows.value, size)
    is_refused = model.traits.fills_every_row
    effect = f"{model.runtime.library} will not load it" if is_refused else "some tokens will crash the model"
    return Fault(
        f"{effect}: it has {count(size, 'token')} for {count(rows.value, 'embedding row')}",
        rows.location,
        severity,
        help=advice,
        notes=[f"without a row: {listing(map(model.describe, surplus))}"] if surplus else [],
        evidence={"tokens": size, "rows": rows.value},
        subjects=["rows", *surplus],
        edits=edits,
    )


def _not_one_token_a_row(model: Model, rows: Setting[int]) -> Iterator[Fault]:
    size = len(model.vocab)
    if size != rows.value:
        is_filler = size > rows.value and all(map(model.vocab.is_placeholder, range(rows.value, size)))
        is_credible = rows.value <= 2 * size  # a damaged header can claim any number of rows
        can_edit = is_credible and not any(_is_token_used(model, i) for i in range(rows.value, size))
        edits = [Edit("tokens", TableChange({}, rows.value), safe=is_filler)] if can_edit else []
        advice = "pad or cut the token list" if can_edit else "resize the source's embedding and convert again"
        yield _rows_fault(model, rows, "error", f"{advice}, so that each row has exactly one token", edits)


def _is_token_used(model: Model, token_id: int) -> bool:
    """Whether a template writes the token or it ends a reply. Then it must stay, and the embedding must grow."""
    is_written = any(model.text_of(token_id) in source for source in model.template_texts.values())
    return not model.vocab.is_placeholder(token_id) and (is_written or token_id in (model.stops or ()))


def _too_few_rows(model: Model, rows: Setting[int]) -> Iterator[Fault]:
    if not DROPPED_BY_DESIGN.issuperset(model.vocab.texts[rows.value :]):
        advice = "resize the embedding and vocab_size, or remove the tokens"
        doubt = _doubt_about_crash(model, rows)
        fault = _rows_fault(model, rows, "warning" if doubt else "error", advice, [])
        yield replace(fault, notes=[*fault.notes, doubt]) if doubt else fault
    else:
        yield from config_against_tensor(model, rows)


def _doubt_about_crash(model: Model, rows: Setting[int]) -> str | None:
    if rows.origin == "name":
        return f"tokcheck does not know this model's class, and took {rows.location.key} for the number of rows"
    placeholders = {i for found in view.named_ids(model.artifact) if found.stem in view.PLACEHOLDERS for i in found.ids}
    if placeholders.issuperset(range(rows.value, len(model.vocab))):
        return "it is harmless if the model replaces these placeholders before it looks them up"
    return None


def _is_role_used(model: Model, role: str) -> bool:
    if role in ("eos", "eot", "eom") and model.purpose.may_generate:
        return True
    if role == "eos":
        return model.adds("eos") and model.pipeline.algorithm != "wordpiece"
    return role == "bos" and model.adds("bos")


@rule(Stage.IDS, reads=["keys"], effect="loads", needs=[needs.GGUF_OR_FOLDER, needs.READABLE_CONFIG])
def id_out_of_range(model: Model) -> Iterator[Fault]:
    """A special id lies outside the vocabulary.

    Harm: llama.cpp falls back to a default, which for BPE is token 11, often a comma. In transformers such an EOS
    never comes, and most models do not load with a pad id beyond their embedding.
    An id that nothing uses is a warning.
    Example: `eos_token_id` 128009 kept after the vocabulary was cut to 32,000 tokens.
    Fix: set the id of the intended token.
    """
    faults = _gguf_ids(model) if model.artifact.format is Format.GGUF else _config_ids(model)
    yield from (replace(fault, is_never_meant=True) for fault in faults)


def _gguf_ids(model: Model) -> Iterator[Fault]:
    size = len(model.vocab)
    for role, key in ROLE_KEYS.items():
        token_id = model.artifact.content.value(key, int)
        if size and token_id is not None and not model.vocab.has(token_id):
            is_unset = token_id in _NO_TOKEN and role != "eos"
            yield Fault(
                f"llama.cpp will ignore the {role} token: id {token_id} is not among the {count(size, 'token')}",
                key,
                "note" if is_unset else "error" if _is_role_used(model, role) else "warning",
                notes=[f"llama.cpp uses {model.describe(model.id_of(role))} instead"],
                help="set the id of the intended token",
                subjects=[role],
                is_harmless_beside=partial(_agree_on, role, model),
            )


def _agree_on(role: Role, model: Model, other: Model) -> bool:
    return role in other.ids and other.id_of(role) == model.id_of(role)


def _config_ids(model: Model) -> Iterator[Fault]:
    size = len(model.vocab)
    yield from pad_beyond_embedding(model)
    if model.traits.leaves_specials_to_code:
        return  # the model's own code adds the special tokens
    if model.purpose is Purpose.OTHER:
        return  # its ids may be those of sounds or pictures
    for role in claims.NAMED_ROLES:
        found = [] if role == "pad" and any(pad_beyond_embedding(model)) else claims.id_claims(model.artifact, role)
        for claim in found:
            if outside := [i for i in claim.value if not model.vocab.has(i) and i not in _NO_TOKEN]:
                is_every_stop = role == "eos" and claim is found[0] and len(outside) == len(claim.value)
                never_stops = is_every_stop and model.purpose.may_generate
                effect = "replies will never stop" if never_stops else f"the {role} token cannot be used"
                ids = listing(f"id {i}" for i in outside)
                message = f"{effect}: {role} is set to {ids}, outside the vocabulary's {count(size, 'token')}"
                severity: Severity = "error" if never_stops else "warning"
                advice = "set the id of the intended token"
                yield Fault(message, claim.location, severity, help=advice, subjects=[role], assumes_complete=True)
                break


@rule(Stage.IDS, reads=["tokens"], effect="encodes", needs=[needs.GGUF_OR_FOLDER])
def id_on_placeholder(model: Model) -> Iterator[Fault]:
    """A special id points at filler such as `[PAD151643]`.

    Harm: the converter lost the special tokens, so markers in prompts are split into pieces.
    Example: early Qwen GGUFs, whose BOS and EOS were placeholders.
    Fix: restore the tokens from the source (safe).
    """
    vocab = model.vocab
    ids = {role: found.value for role, found in model.ids.items() if found.origin == "declared" and role != "pad"}
    lost = {role: i for role, i in ids.items() if i is not None and vocab.has(i) and vocab.is_placeholder(i)}
    if lost:
        yield Fault(
            "special tokens were replaced by filler, so prompts cannot use them: "
            + listing(f"{role} is {model.describe(i)}" for role, i in lost.items()),
            model.ids[next(iter(lost))].location,
            "error" if any(_is_role_used(model, role) for role in lost) else "warning",
            help="restore the tokens with `tokcheck fix FILE --from SOURCE`",
            subjects=[*lost, *lost.values()],
            assumes_complete=True,
        )
