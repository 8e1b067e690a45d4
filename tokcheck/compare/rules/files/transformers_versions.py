"""Where transformers 4 and 5 read one folder differently."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.compare.probes.counterexamples import texts_where
from tokcheck.compare.probes.from_tokens import spread, unmerged_words
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.knowledge.transformers import FORCED_CLASSES, GENERIC
from tokcheck.model.display import count, quote
from tokcheck.model.edit import Edit
from tokcheck.model.memo import memoized
from tokcheck.model.setting import Location
from tokcheck.readers.folder import TOKENIZER_CONFIG
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.class_rebuild import is_modelled, rebuilt
from tokcheck.runtimes.transformers.classes import chosen_class, model_type_of, tokenizer_class

# Both versions know this name, and load tokenizer.json under it as it is written.
_PORTABLE_CLASS = "PreTrainedTokenizerFast"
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
    return texts_where(texts, model, other, same=False)


@rule(Stage.PIPELINE, needs=[needs.FOLDER, needs.ROLES, needs.encoder], on_reference=True)
def class_replaces_pipeline(model: Model) -> Iterator[Fault]:
    """transformers 5 builds the pipeline from the tokenizer's class, and it encodes unlike tokenizer.json.

    Harm: training or serving under version 5 sees other ids than every other runtime. A difference only on text that
    starts with a space is a note. The Llama, Gemma, Qwen, GPT-2, GPT-NeoX, RoBERTa and BERT classes are covered,
    and any other is skipped.
    Example: `GPT2Tokenizer` drops SmolLM2's splitting of digits.
    Fix: name the class `PreTrainedTokenizerFast` (unsafe: a model trained under version 5 learned the class's ids).
    """
    folder = model.artifact
    if model.incomplete:
        raise UncheckedError(f"the folder {model.incomplete}")
    if not is_modelled(folder):
        raise UncheckedError(f"tokcheck does not know how transformers 5 builds a {quote(chosen_class(folder))}")
    if not (texts := _differing_probes(model)):
        return
    name, is_forced = chosen_class(folder), model_type_of(folder) in FORCED_CLASSES
    serious = [text for text in texts if not (name == "LlamaTokenizer" and text.startswith((" ", "▁")))]
    shortest = min(serious or texts, key=len)
    yield Fault(
        f"transformers 5 replaces tokenizer.json's pipeline with {name}'s, which encodes {quote(shortest)} differently",
        _CLASS_PLACE,
        "warning" if serious else "note",
        help=f"load it with {_PORTABLE_CLASS}" if is_forced else f"set tokenizer_class to {_PORTABLE_CLASS}",
        notes=[f"it differs on {count(texts, 'probe')}"],
        evidence={"class": name, "text": shortest},
        subjects=["tokenizer class"],
        edits=[_key_edit("tokenizer_class", _PORTABLE_CLASS, safe=False)] if serious and not is_forced else [],
        is_guess=True,
    )


@rule(Stage.PIPELINE, needs=[needs.FOLDER, needs.ROLES])
def needs_transformers_5(model: Model) -> Iterator[Fault]:
    """tokenizer_config.json has a field on which transformers 4 fails.

    Harm: tools that pin version 4, llama.cpp's converter among them, cannot load the tokenizer.
    Example: `extra_special_tokens` as a list, or the class `TokenizersBackend`.
    Fix: use the forms that both versions read (safe).
    """
    config = model.artifact.document(TOKENIZER_CONFIG)
    if tokenizer_class(model.artifact) == GENERIC:
        edits = [_key_edit("tokenizer_class", _PORTABLE_CLASS)]
        message = f"transformers 4 does not know the class {GENERIC}"
        yield Fault(message, _CLASS_PLACE, "warning", help=f"name it {_PORTABLE_CLASS}", edits=edits)
    if isinstance(extra := config.get("extra_special_tokens"), list):
        old = config.get("additional_special_tokens")
        old = old if isinstance(old, list) else []
        merged = [*old, *(token for token in extra if token not in old)]
        yield Fault(
            "extra_special_tokens is a list, and transformers 4 fails on anything but a mapping",
            Location("extra_special_tokens", TOKENIZER_CONFIG),
            "warning",
            help="move the list to additional_special_tokens",
            edits=[_key_edit("additional_special_tokens", merged), _key_edit("extra_special_tokens", None)],
        )


@rule(Stage.PIPELINE, needs=[needs.FOLDER, needs.ROLES])
def flag_needs_transformers_4(model: Model) -> Iterator[Fault]:
    """transformers 4 follows `add_bos_token` or `add_eos_token`, and version 5 a post-processor that says otherwise.

    Harm: one folder gives prompts with the token under one version, and without it under the other.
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
