"""What a rule needs in order to run. A rule lists its needs, and the runner skips it when one is not met."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tokcheck.knowledge.networks import config_class, network
from tokcheck.model.artifact import Format
from tokcheck.model.blob import FOREIGN_WEIGHTS, Folder
from tokcheck.model.display import listing, quote
from tokcheck.model.parts import Gap, Part
from tokcheck.model.setting import End, Role
from tokcheck.model.spelling import Spelling
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.runtime import Model

MODEL, REFERENCE, CANDIDATE = "the model", "the reference", "the candidate"
ONLY_BY_KEY = "are compared only key by key"


class Unmet(NamedTuple):
    reason: str
    gap: Gap = Gap.UNKNOWN


# The models that a rule is about to look at, under the names by which a reason refers to them.
Sides = Mapping[str, Model]
Need = Callable[[Sides], Unmet | None]


def first_unmet(needs: Iterable[Need], sides: Sides) -> Unmet | None:
    return next(filter(None, (need(sides) for need in needs)), None)


def each_side(test: Callable[[Model], object], complaint: str, gap: Gap) -> Need:
    """`complaint` follows the name of the first side that fails the test."""

    def need(sides: Sides) -> Unmet | None:
        return next((Unmet(f"{name} {complaint}", gap) for name, model in sides.items() if not test(model)), None)

    return need


def of_candidate(need: Need) -> Need:
    return lambda sides: need({CANDIDATE: sides[CANDIDATE]})


def of_reference(need: Need) -> Need:
    return lambda sides: need({REFERENCE: sides[REFERENCE]})


def all_of(*needs: Need) -> Need:
    return lambda sides: first_unmet(needs, sides)


def _format(kind: str, *formats: Format) -> Need:
    return each_side(lambda model: model.artifact.format in formats, f"is not {kind}", Gap.OTHER_KIND)


def shown(part: Part) -> Need:
    def need(sides: Sides) -> Unmet | None:
        for name, model in sides.items():
            if not model.shows(part):
                return Unmet(model.hidden[part].of(name), model.hidden[part].gap)
        return None

    return need


@dataclass(frozen=True)
class _ForPurpose:
    fits: Callable[[Purpose], bool]
    gap: Gap

    def __call__(self, sides: Sides) -> Unmet | None:
        purposes = ((name, model.purpose) for name, model in sides.items())
        return next((Unmet(f"{name} is {it.value}", self.gap) for name, it in purposes if not self.fits(it)), None)


def purpose_unmet(needs: Iterable[Need], model: Model, source: Model) -> Unmet | None:
    """The first need of a purpose, such as `CHAT`, that the model's own files meet and its source's do not."""
    for need in needs:
        if need({MODEL: model}):
            return None
        if isinstance(need, _ForPurpose) and (unmet := need({REFERENCE: source})):
            return unmet
    return None


def _is_written_tokenizer_json(model: Model) -> bool:
    return model.artifact.main.format is Format.TOKENIZER_JSON and not model.artifact.main_file.startswith("vocab.")


def is_byte_level_json(model: Model) -> bool:
    is_byte_level_bpe = model.pipeline.algorithm == "bpe" and model.vocab.spelling is Spelling.BYTE_LEVEL
    # llama.cpp has no pre-tokenizer that marks the end of a word, as CLIP's does.
    return model.traits.stores_pipeline and is_byte_level_bpe and "end_of_word_suffix" not in model.pipeline.rest


def finished_turns(sides: Sides) -> Unmet | None:
    reasons = (model.chat.why_turns_stay_open() for model in sides.values())
    return next((Unmet(reason) for reason in reasons if reason), None)


def role(name: Role) -> Need:
    stated = each_side(lambda model: name in model.ids, f"names no {name.upper()} token", Gap.ABSENT)
    return all_of(ROLES, stated)


def flag(name: End) -> Need:
    complaint = f"does not say whether it adds {name.upper()}"
    return all_of(ROLES, each_side(lambda model: model.flag(name), complaint, Gap.ABSENT))


def encoder(sides: Sides) -> Unmet | None:
    blocked = ((name, model.encode_error) for name, model in sides.items())
    return next((Unmet(f"{name} cannot encode: {cause}") for name, cause in blocked if cause), None)


def unread_weights(sides: Sides) -> Unmet | None:
    """Weights that are there and cannot be read are unknown, which is not the same as having none."""
    for name, model in sides.items():
        source = model.artifact.source
        files = list(filter(FOREIGN_WEIGHTS.fullmatch, source.files)) if isinstance(source, Folder) else []
        if files and not model.tensors:
            return Unmet(f"the weights of {name} were not read: tokcheck does not read {listing(files, 2)}")
    return None


def weights(sides: Sides) -> Unmet | None:
    if unread := unread_weights(sides):
        return unread
    lacking = [name for name, model in sides.items() if not model.tensors]
    if len(lacking) == len(sides):
        return Unmet("there are no weights", Gap.ABSENT)
    return Unmet(f"{lacking[0]} has no weights to compare") if lacking else None


def known_architecture(sides: Sides) -> Unmet | None:
    for config in (model.config for model in sides.values()):
        if config and config.architecture is None:
            name = quote(config.model_type.value) if config.model_type else "of config.json"
            table = network if config.is_restated else config_class
            is_listed = config.model_type and table(config.model_type.value)
            return Unmet(
                f"the settings of {name} {ONLY_BY_KEY}"
                if is_listed
                else f"the architecture {name} is not one that tokcheck knows"
            )
    return None


def same_architecture(sides: Sides) -> Unmet | None:
    names = {model.config.architecture.value for model in sides.values() if model.config and model.config.architecture}
    return Unmet("the architectures differ") if len(names) > 1 else None


def same_width(sides: Sides) -> Unmet | None:
    widths = {model.config.hidden.value for model in sides.values() if model.config and model.config.hidden}
    return Unmet("the models are of different sizes") if len(widths) > 1 else None


def split_pattern(sides: Sides) -> Unmet | None:
    """Needs the splitting regex to be known. A tokenizer.json or a GGUF states it; other files leave it to code."""
    for name, model in sides.items():
        is_in_code = model.vocab.spelling is Spelling.BYTE_LEVEL and not _is_written_tokenizer_json(model)
        if is_in_code and (unmet := ALL_TOKENS({name: model})):
            return unmet
    return None


def reference_template_filled(sides: Sides) -> Unmet | None:
    """An empty template is what a failed download or save leaves, so it says nothing about the real one."""
    empty = (found.location for found in (sides[REFERENCE].templates or {}).values() if not found.value.strip())
    return next((Unmet(f"the reference's chat template in {location} is empty") for location in empty), None)


GGUF = _format("a GGUF", Format.GGUF)
FOLDER = _format("a folder", Format.FOLDER)
GGUF_OR_FOLDER = _format("a GGUF or a folder", Format.GGUF, Format.FOLDER)
LLAMA2C_TOKENIZER = _format("a llama2.c tokenizer", Format.LLAMA2C_TOKENIZER)
TOKENIZER_JSON = each_side(_is_written_tokenizer_json, "has no tokenizer.json", Gap.OTHER_KIND)
BYTE_LEVEL_JSON = each_side(is_byte_level_json, "has no byte-level BPE tokenizer.json", Gap.OTHER_KIND)
PRE_NAME = each_side(lambda model: model.needs_pre, "is not a byte-level BPE GGUF", Gap.OTHER_KIND)
ADAPTER = each_side(lambda model: model.artifact.adapter, "is not an adapter", Gap.OTHER_KIND)
MODELFILE = each_side(lambda model: model.artifact.modelfile, "is not an Ollama model", Gap.OTHER_KIND)

ROLES = shown("role names")
READABLE_STOPS = shown("stop lists")
READABLE_CONFIG = shown("config")
TENSOR_LIST = shown("tensor list")
ALL_TOKENS = shown("all tokens")
STOPS = all_of(READABLE_STOPS, each_side(lambda model: model.stops is not None, "names no stop token", Gap.ABSENT))
SETTINGS = all_of(READABLE_CONFIG, each_side(lambda model: model.config, "states no model settings", Gap.ABSENT))
SAME_ARCHITECTURE = all_of(SETTINGS, TENSOR_LIST, known_architecture, same_architecture)
SAME_NETWORK = all_of(SAME_ARCHITECTURE, same_width)
# The list of templates is known, though it may be empty.
TEMPLATE_LIST = all_of(
    shown("template list"),
    each_side(lambda model: model.templates is not None, "has no place for a chat template", Gap.ABSENT),
)
TEMPLATE = all_of(TEMPLATE_LIST, each_side(lambda model: model.template_texts, "has no chat template", Gap.ABSENT))

GENERATION = _ForPurpose(lambda purpose: purpose.may_generate, Gap.OTHER_KIND)
CONTINUATION = _ForPurpose(lambda purpose: purpose.may_continue_text, Gap.OTHER_KIND)
CHAT = _ForPurpose(lambda purpose: purpose.may_chat, Gap.UNKNOWN)
EMBEDDER = _ForPurpose(lambda purpose: purpose is Purpose.EMBEDDING, Gap.OTHER_KIND)
RERANKER = _ForPurpose(lambda purpose: purpose is Purpose.RERANKER, Gap.OTHER_KIND)
