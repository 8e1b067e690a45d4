"""Whether the configs hold what this kind of model needs."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Stage, rule
from tokcheck.compare.rules.transformers import config_view as view
from tokcheck.knowledge.configs import GENERIC_CLASSES, config_facts
from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Location
from tokcheck.readers import folder as names
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.classes import tokenizer_class

_NEEDS = [needs.FOLDER, needs.READABLE_CONFIG, needs.ROLES]
_GENERATING = ("ForConditionalGeneration", "MTModel", "EncoderDecoderModel", "WithLMHeadModel")


def _is_class(folder: Artifact, *suffixes: str) -> bool:
    return not view.has_own_model(folder) and any(name.endswith(suffixes) for name in view.architectures(folder))


def generates_from_encoder(folder: Artifact) -> bool:
    config = folder.document(names.CONFIG)
    is_seq2seq = config.get("is_encoder_decoder", view.has_trait(config, "encoder_decoders"))
    return bool(is_seq2seq) and _is_class(folder, *_GENERATING)


@rule(Stage.IDS, reads=["files"], effect="encodes", fix="sometimes", needs=[*_NEEDS, needs.GENERATION])
def decoder_start_missing(model: Model) -> Iterator[Fault]:
    """An encoder-decoder has neither `decoder_start_token_id` nor `bos_token_id` where `generate` looks.

    Harm: `generate` raises.
    Example: a T5 config written by a conversion script that left the key out.
    Fix: copy it from config.json (safe), or use the pad token as T5 does (unsafe).
    """
    folder, key = model.artifact, "decoder_start_token_id"
    if not generates_from_encoder(folder) or names.GENERATION_CONFIG in folder.unread:
        return
    config, has_file = folder.document(names.CONFIG), names.GENERATION_CONFIG in folder.documents
    has_default = view.has_trait(config, "encoder_decoders") and not view.has_trait(config, "without_start")
    if view.generation_settings(folder).keys() & {key, "bos_token_id"} or (has_default and not has_file):
        return
    location = Location(key, names.GENERATION_CONFIG if has_file else names.CONFIG)
    is_stated = type(config.get(key)) is int
    start = config[key] if is_stated else model.id_of("pad") if "t5" in str(config.get("model_type")) else None
    yield Fault(
        f"`generate` will fail, because {location.file} gives this encoder-decoder no {key}",
        location,
        help="set the id that the model was trained with" if start is None else f"set it to {start}",
        subjects=[key],
        edits=[] if start is None else [Edit("key", start, location.edit_key, safe=is_stated)],
    )


@rule(Stage.IDS, reads=["files"], effect="encodes", fix="always", needs=_NEEDS)
def max_length_unsafe(model: Model) -> Iterator[Fault]:
    """The tokenizer lets through longer texts than the model has learned positions for.

    Harm: `truncation=True` cuts too little, and a long text crashes the model. Rotary positions have no such limit.
    Example: a BERT whose tokenizer was saved without `model_max_length`.
    Fix: set it to the number of positions (safe).
    """
    folder = model.artifact
    config = folder.document(names.CONFIG)
    key = "max_position_embeddings" if "max_position_embeddings" in config else "n_positions"
    is_absolute = config.get("position_embedding_type", "absolute") == "absolute"
    is_absolute = is_absolute and config.get("position_biased_input", True) and not view.has_own_model(folder)
    if type(positions := config.get(key)) is not int or not is_absolute:
        return
    if not view.has_trait(config, "learned_positions") or names.TOKENIZER_CONFIG not in folder.documents:
        return
    pad = config.get("pad_token_id", 1)
    most = positions - pad - 1 if view.has_trait(config, "positions_after_pad") and type(pad) is int else positions
    limit = view.settings_in(folder, names.SENTENCE_CONFIG).get("max_seq_length")
    if limit is None or limit.value is None:
        limit = view.tokenizer_settings(folder).get("model_max_length")
    if most > 0 and (limit is None or limit.value is None or (view.is_number(limit.value) and limit.value > most)):
        location = limit.location if limit else Location("model_max_length", names.TOKENIZER_CONFIG)
        stated = f"is {limit.value}" if limit and limit.value else "sets no limit"
        yield Fault(
            f"a long text crashes the model even with `truncation=True`: {location.key} {stated}, and {key} is "
            f"{positions}" + (f", of which {most} can be used" if most != positions else ""),
            location,
            "warning",
            help=f"set {location.key} to {most}",
            subjects=[location.key],
            edits=[Edit("key", most, location.edit_key)],
        )


@rule(Stage.IDS, reads=["files"], effect="encodes", fix="sometimes", needs=_NEEDS)
def model_inputs_wrong(model: Model) -> Iterator[Fault]:
    """The tokenizer returns an input that the model refuses, or no attention mask.

    Harm: `model.generate(**tokenizer(text))` raises on `token_type_ids`. Without a mask, padding is read as text.
    Example: a Llama with `PreTrainedTokenizerFast`, which in transformers 4 returns `token_type_ids` by default.
    Fix: list the right inputs in `model_input_names` (safe).
    """
    folder, key = model.artifact, "model_input_names"
    location, config = Location(key, names.TOKENIZER_CONFIG), folder.document(names.CONFIG)
    inputs, cause = folder.document(names.TOKENIZER_CONFIG).get(key), f"{key} lists it"
    # Version 5 returns no type ids by default, so the default matters only for a model that was made with version 4.
    is_old = str(config.get("transformers_version")).startswith("4.")
    if inputs is None and is_old and tokenizer_class(folder) == "PreTrainedTokenizer":
        inputs, cause = view.class_default(folder, key, "4"), f"transformers 4 returns it when there is no {key}"
    if not isinstance(inputs, list) or view.has_own_model(folder):
        return
    refuses = any(name in config_facts()["without_type_ids"] for name in view.architectures(folder))
    unwanted = ["input_ids", "attention_mask", *(["token_type_ids"] if refuses else [])]
    right = ["input_ids", *(name for name in inputs if name not in unwanted), "attention_mask"]
    if refuses and "token_type_ids" in inputs:
        message = f"`generate` refuses the tokenizer's token_type_ids: {cause}"
    elif "attention_mask" not in inputs and (refuses or config.get("model_type") in ("bert", "roberta", "gpt2")):
        message = f"padding is read as text, because {key} lacks attention_mask"
    elif "input_ids" in inputs[1:]:
        message = f"`tokenizer.pad` pads the wrong input, because {key} does not start with input_ids"
    else:
        return
    edits = [Edit("key", right, location.edit_key)]
    yield Fault(
        message, location, "warning", help=f"set it to {quote(', '.join(map(str, right)))}", subjects=[key], edits=edits
    )


def _lacks_token(folder: Artifact, role: str) -> bool:
    """A class that is not generic may have the token by default, so there only a null shows that it is missing."""
    claim = view.named_tokens(folder).get(f"{role}_token")
    is_padded = role == "pad" and isinstance(folder.main.content, dict) and folder.main.content.get("padding")
    return claim.value is None if claim else tokenizer_class(folder) in GENERIC_CLASSES and not is_padded


@rule(Stage.IDS, reads=["files"], effect="encodes", fix="sometimes", needs=_NEEDS)
def needed_token_missing(model: Model) -> Iterator[Fault]:
    """A masked language model has no mask token, or a model that is run in batches has no padding token.

    Harm: the fill-mask pipeline, or any batch of texts, raises. Models that continue text often have no padding token
    on purpose, and pass.
    Example: a reward model made from Llama, with no `pad_token_id` in config.json.
    Fix: give config.json the id of the tokenizer's padding token (safe), or name the token that training used.
    """
    folder = model.artifact
    is_classifier = _is_class(folder, "ForSequenceClassification")
    is_batched = model.purpose in (Purpose.ENCODER, Purpose.EMBEDDING, Purpose.RERANKER) or generates_from_encoder(
        folder
    )
    for role, is_needed, effect in (
        ("mask", _is_class(folder, "ForMaskedLM"), "the fill-mask pipeline will fail"),
        ("pad", is_batched, "a batch of texts cannot be padded"),
    ):
        if is_needed and _lacks_token(folder, role):
            location, advice = Location(f"{role}_token", names.TOKENIZER_CONFIG), "name the token that training used"
            message = f"{effect}, because the tokenizer has no {role}_token"
            yield Fault(message, location, "warning", help=advice, subjects=[role], assumes_complete=True)
    config = folder.document(names.CONFIG)
    generators = [name.replace("SequenceClassification", "CausalLM") for name in view.architectures(folder)]
    is_decoder = config.get("model_type") == "gpt2" or any(
        it in config_facts()["without_type_ids"] for it in generators
    )
    is_plain = "text_config" not in config and not view.has_trait(config, "encoder_decoders")
    if is_classifier and is_decoder and is_plain and config.get("pad_token_id") is None:
        message = "the classifier refuses batches, because it needs pad_token_id to find each text's last token"
        advice = "set it to the id of the tokenizer's pad token"
        location, pad = Location("pad_token_id", names.CONFIG), model.id_of("pad")
        edits = [] if pad is None else [Edit("key", pad, location.edit_key)]
        yield Fault(message, location, "warning", help=advice, subjects=["pad"], edits=edits)


@rule(Stage.PIPELINE, reads=["files"], effect="loads", needs=[needs.FOLDER, needs.READABLE_CONFIG])
def processor_config_missing(model: Model) -> Iterator[Fault]:
    """A model that takes images or sound has its weights, and no config for its processor.

    Harm: `AutoProcessor` and the servers that use it cannot prepare the input.
    Example: a fine-tune saved with `tokenizer.save_pretrained` and not `processor.save_pretrained`.
    Fix: copy preprocessor_config.json from the base model.
    """
    folder = model.artifact
    config = folder.document(names.CONFIG)
    takes_media = any(config.get(key) for key in ("vision_config", "audio_config", "num_mel_bins"))
    if not (takes_media and view.has_weights(folder) and _is_class(folder, "ForConditionalGeneration")):
        return
    if not any(file in view.file_names(folder) for file in names.PROCESSOR_CONFIGS):
        file = names.PREPROCESSOR_CONFIG
        message = f"`AutoProcessor` cannot prepare images or sound, because there is no {file}"
        yield Fault(message, file, "warning", help="copy it from the base model", subjects=[Named("file", file)])
