"""Where transformers 4 and 5 read one folder differently."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.compare.probes.counterexamples import texts_where
from tokcheck.compare.probes.from_tokens import spread, unmerged_words
from tokcheck.compare.resaving import RESAVED
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.decoding.samples import EVERYDAY
from tokcheck.compare.rules.transformers.class_effects import EVERYDAY_TEXTS
from tokcheck.knowledge.transformers import GENERIC, PORTABLE
from tokcheck.model.display import count, quote
from tokcheck.model.edit import Edit
from tokcheck.model.memo import memoized
from tokcheck.model.setting import Location
from tokcheck.readers.folder import TOKENIZER_CONFIG
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.class_rebuild import (
    Refused,
    Unknown,
    as_model,
    pipeline_under,
    rebuilt,
    what_decides_text,
)
from tokcheck.runtimes.transformers.classes import chosen_class, is_class_forced, is_written_out, tokenizer_class

# A SentencePiece charsmap turns these into spaces.
_AS_SPACES = str.maketrans("▁\ufffd", "  ")
_CLASS_PLACE = Location("tokenizer_class", TOKENIZER_CONFIG)


def _key_edit(key: str, value: object, safe: bool = True) -> Edit:
    return Edit("key", value, Location(key, TOKENIZER_CONFIG).edit_key, safe)


@memoized
def _differing_probes(model: Model) -> list[str]:
    if (other := rebuilt(model.artifact)) is None:
        return []
    lost = [i for i in model.whole_ids if model.text_of(i) != other.text_of(i) or i not in other.vocab.matching]
    texts = [*built_in_probes(), *(f"a{model.text_of(i)}b" for i in [*lost[:8], *spread(model.whole_ids, 8)])]
    texts += unmerged_words(model.vocab) if model.pipeline.ignore_merges else ()
    # A class adds its usual special tokens if the file lacks them. No text that the model knows has those.
    new = [text for text in map(other.text_of, other.whole_ids) if model.vocab.find(text) is None]
    return texts_where([text for text in texts if not any(it in text for it in new)], model, other, same=False)


@rule(
    Stage.PIPELINE,
    reads=["files"],
    effect="encodes",
    fix="sometimes",
    needs=[needs.FOLDER, needs.ROLES, needs.encoder],
    on_reference=True,
)
def class_replaces_pipeline(model: Model) -> Iterator[Fault]:
    """transformers 5 builds the pipeline from the tokenizer's class, and it encodes unlike tokenizer.json.

    Harm: training or serving under version 5 sees other ids than every other runtime. A difference only on text that
    starts with a space, or for Unigram on odd white space, is a note.
    A class that tokenizes in Python code of its own is skipped.
    Example: `GPT2Tokenizer` drops SmolLM2's splitting of digits.
    Fix: name the class `PreTrainedTokenizerFast` (unsafe: a model trained under version 5 learned the class's ids).
    """
    folder = model.artifact
    if not model.shows("all tokens"):
        raise UncheckedError(model.hidden["all tokens"].of("the folder"))
    if not is_written_out(folder):
        return
    if isinstance(built := pipeline_under(folder, 5), Unknown):
        raise UncheckedError(built.reason)
    if (other := rebuilt(folder)) and other.encode_error:
        raise UncheckedError(f"the pipeline of {quote(chosen_class(folder))} cannot be run: {other.encode_error}")
    if not (texts := _differing_probes(model)):
        return
    name, is_forced = chosen_class(folder), is_class_forced(folder)
    serious = [text for text in texts if not (name.endswith("LlamaTokenizer") and text.startswith((" ", "▁")))]
    if model.pipeline.algorithm == "unigram" and other:
        # T5's class and its like drop odd white space that the file keeps, and agree on every text without it.
        tidied = [" ".join(filter(str.isprintable, text.translate(_AS_SPACES).split())) for text in serious]
        serious = texts_where(tidied, model, other, same=False)
    shortest = min(serious or texts, key=len)
    yield Fault(
        f"transformers 5 encodes {quote(shortest)} differently from other programs: "
        f"it replaces tokenizer.json's pipeline with {name}'s",
        _CLASS_PLACE,
        "warning" if serious else "note",
        help=f"load it with {PORTABLE}" if is_forced else f"set tokenizer_class to {PORTABLE}",
        notes=[f"it differs on {count(texts, 'probe')}"],
        evidence={"class": name, "text": shortest},
        in_reference="warning" if other and texts_where(EVERYDAY, model, other, same=False) else "note",
        subjects=["tokenizer class"],
        edits=[_key_edit("tokenizer_class", PORTABLE, safe=False)] if serious and not is_forced else [],
        is_guess=True,
    )


@rule(
    Stage.DECODING, reads=["files"], effect="decodes", fix="sometimes", needs=[needs.FOLDER, needs.ROLES, needs.encoder]
)
def class_replaces_decoder(model: Model) -> Iterator[Fault]:
    """transformers 5 takes the decoder from the tokenizer's class, and it loses text that tokenizer.json's keeps.

    Harm: replies come out changed under version 5, though the ids are right. Losing only a space at the start is a
    note.
    Example: `GPT2Tokenizer` over a SentencePiece vocabulary leaves `▁` where the spaces were.
    Fix: name the class `PreTrainedTokenizerFast` (unsafe, since the ids may change too).
    """
    folder = model.artifact
    # `class-replaces-pipeline` is skipped, with the reason, for a class that is not known.
    if isinstance(built := pipeline_under(folder, 5), Unknown | Refused):
        return
    if what_decides_text(built) == what_decides_text(folder.main.content):
        return
    other = rebuilt(folder) or as_model(folder, built)
    if other.encode_error:
        return
    sequences = [ids or [] for ids in model.encode_many(EVERYDAY_TEXTS)]
    rows = zip(EVERYDAY_TEXTS, model.decode_many(sequences), other.decode_many(sequences), strict=True)
    lost = [(text, found) for text, kept, found in rows if kept == text != found and isinstance(found, str)]
    serious = [(text, found) for text, found in lost if text.lstrip() != found.lstrip()]
    for text, found in (serious or lost)[:1]:
        name, is_forced = chosen_class(folder), is_class_forced(folder)
        yield Fault(
            f"transformers 5 decodes {quote(text)} as {quote(found)}, because it uses the decoder of {name}",
            _CLASS_PLACE,
            "warning" if serious else "note",
            help=f"load it with {PORTABLE}" if is_forced else f"set tokenizer_class to {PORTABLE}",
            evidence={"class": name, "text": text, "decoded": found},
            subjects=["tokenizer class"],
            edits=[_key_edit("tokenizer_class", PORTABLE, safe=False)] if serious and not is_forced else [],
            is_guess=True,
        )


@rule(Stage.PIPELINE, reads=["files"], effect="loads", fix="sometimes", needs=[needs.FOLDER, needs.ROLES])
def needs_transformers_5(model: Model) -> Iterator[Fault]:
    """tokenizer_config.json has a field on which transformers 4 fails.

    Harm: tools that pin version 4, llama.cpp's converter among them, cannot load the tokenizer.
    Example: `extra_special_tokens` as a list, or the class `TokenizersBackend`.
    Fix: use the forms that both versions read (safe).
    """
    config = model.artifact.document(TOKENIZER_CONFIG)
    if tokenizer_class(model.artifact) == GENERIC:
        edits = [_key_edit("tokenizer_class", PORTABLE)]
        message = f"transformers 4 will not load the tokenizer: it does not know the class {GENERIC}"
        yield Fault(
            message, _CLASS_PLACE, "warning", help=f"set tokenizer_class to {PORTABLE}", evidence=RESAVED, edits=edits
        )
    if isinstance(extra := config.get("extra_special_tokens"), list):
        old = config.get("additional_special_tokens")
        old = old if isinstance(old, list) else []
        merged = [*old, *(token for token in extra if token not in old)]
        yield Fault(
            "transformers 4 will not load the tokenizer: extra_special_tokens is a list, and it needs a mapping",
            Location("extra_special_tokens", TOKENIZER_CONFIG),
            "warning",
            help="move the list to additional_special_tokens",
            evidence=RESAVED,
            edits=[_key_edit("additional_special_tokens", merged), _key_edit("extra_special_tokens", None)],
        )


@rule(Stage.PIPELINE, reads=["files"], effect="encodes", needs=[needs.FOLDER, needs.ROLES])
def flag_needs_transformers_4(model: Model) -> Iterator[Fault]:
    """`add_bos_token` or `add_eos_token` disagrees with the post-processor in tokenizer.json.

    Harm: transformers 4 follows the flag and version 5 the post-processor, so only one of them adds the token.
    Example: `add_bos_token: true` beside a null post-processor, under the Llama class.
    Fix: state in both places what the model was trained with.
    """
    for role, flag in (("bos", model.add_bos), ("eos", model.add_eos)):
        if flag and flag.alternatives:
            adding, other = (5, 4) if flag.value else (4, 5)
            yield Fault(
                f"transformers {adding} adds {role.upper()} to every text, and version {other} does not",
                Location(f"add_{role}_token", TOKENIZER_CONFIG),
                "warning",
                help=f"make add_{role}_token and tokenizer.json's post-processor agree",
                subjects=[f"add_{role}"],
                is_guess=True,
            )
