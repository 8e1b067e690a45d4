"""Values that transformers refuses when it loads, runs or saves a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.fields import shown
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.purposes.embedders import unknown_default_prompt
from tokcheck.compare.rules.transformers import config_view as view
from tokcheck.knowledge import configs as known
from tokcheck.knowledge.targets import in_majors
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import POOLING_CONFIG
from tokcheck.model.display import listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.report import Severity
from tokcheck.model.setting import Location
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.folder import pooling_modes
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.classes import default_flags, default_tokens, is_written_out


class _Refused(NamedTuple):
    key: str
    wanted: str  # completes "it must be ..."
    effect: str
    severity: Severity = "error"
    major: int | None = None  # the version of transformers that refuses it, if not both do


def _fault(refused: _Refused, value: Any, location: Location) -> Fault:
    message = f"{refused.effect}, because {refused.key} is {shown(value)}"
    harm, advice = in_majors([refused.major]) if refused.major else None, f"{refused.key} must be {refused.wanted}"
    return Fault(message, location, refused.severity, harm=harm, help=advice, subjects=[refused.key])


def _is_count(value: Any, least: int = 1) -> bool:
    return type(value) is int and value >= least


def _tokenizer_refusals(config: Mapping[str, Any]) -> Iterator[_Refused]:
    effect = "the tokenizer does not load"
    for key in ("padding_side", "truncation_side"):
        if config.get(key, "right") not in ("left", "right"):
            yield _Refused(key, "`left` or `right`", effect)
    if not isinstance(config.get("split_special_tokens", False), bool):
        yield _Refused("split_special_tokens", "true or false", effect)
    if config.get("model_input_names", []) is None:
        yield _Refused("model_input_names", "a list", effect)
    if not isinstance(config.get("additional_special_tokens") or [], list | Mapping):
        yield _Refused("additional_special_tokens", "a list", effect)
    for key in sorted(known.TOKENIZER_METHODS & config.keys()):
        yield _Refused(key, "removed, since the tokenizer has a method of that name", effect)
    for key in (f"{role}_token" for role in claims.NAMED_ROLES):
        if not isinstance(config.get(key), str | Mapping | None):
            yield _Refused(key, "the token's text", effect)
    if (limit := config.get("model_max_length")) is not None and not _is_count(limit, 0):
        yield _Refused("model_max_length", "a positive integer", "`truncation=True` will fail")


def _empty_token_faults(model: Model) -> Iterator[Fault]:
    """A class that builds the post-processor looks BOS and EOS up, and falls back on the unknown token's id."""
    folder = model.artifact
    settings = view.tokenizer_settings(folder)
    stated = (settings[key] for key in ("bos_token", "eos_token", "unk_token") if key in settings)
    empty = [claim for claim in stated if isinstance(claim.value, str | Mapping) and not claims.token_text(claim.value)]
    keys = [claim.key for claim in empty]
    builds_it = {"4": bool(default_flags(folder)), "5": not is_written_out(folder)}
    versions = [version for version, builds in builds_it.items() if builds]
    if not versions or "unk_token" not in keys or len(keys) < 2:
        return
    usual = {f"{role}_token": text for role, text in default_tokens(folder).items() if text in model.vocab.index}
    can_repair = usual.keys() >= set(keys)
    yield Fault(
        f"the tokenizer does not load in transformers {' or '.join(versions)}, because {listing(keys)} are empty",
        empty[0].location,
        "error" if len(versions) == len(builds_it) else "warning",
        harm=in_majors(versions) if len(versions) < len(builds_it) else None,
        help=f"set them to {listing(quote(usual[key]) for key in keys)}" if can_repair else "write each token's text",
        subjects=keys,
        edits=[Edit("key", usual[key], settings[key].location.edit_key, safe=False) for key in keys if can_repair],
    )


def _network_refusals(config: Mapping[str, Any]) -> Iterator[_Refused]:
    effect = "the model does not load"
    for key in ("dtype",) if config.get("dtype") else ("torch_dtype",):
        if isinstance(config.get(key), str) and config[key] not in known.DTYPES:
            yield _Refused(key, "the name of a torch type, such as `bfloat16`", effect)
    labels = config.get("id2label") or {}
    if not isinstance(labels, Mapping) or any(claims.whole_number(key) is None for key in labels):
        yield _Refused("id2label", "an object whose keys are numbers", effect)
    kinds = ("regression", "single_label_classification", "multi_label_classification")
    if config.get("problem_type") not in (None, *kinds):
        yield _Refused(
            "problem_type", f"one of {listing(kinds)}", "transformers 4 does not load the model", "warning", 4
        )
    activation = config.get("hidden_act", "gelu")
    if view.has_trait(config, "named_activation") and activation not in known.config_facts()["activations"]:
        yield _Refused("hidden_act", "an activation that transformers knows, such as `silu`", effect)
    width, heads, shared = map(config.get, ("hidden_size", "num_attention_heads", "num_key_value_heads"))
    if type(heads) is int and heads > 0:
        if type(width) is int and width % heads and view.has_trait(config, "whole_heads"):
            wanted = f"a divisor of hidden_size, {width}"
            yield _Refused("num_attention_heads", wanted, "transformers 5 does not load the model", "warning", 5)
        if type(shared) is int and shared > 0 and heads % shared:
            yield _Refused(
                "num_key_value_heads",
                f"a divisor of num_attention_heads, {heads}",
                "the model will fail on its first input",
            )
    layers, types = config.get("num_hidden_layers"), config.get("layer_types")
    if type(layers) is int and isinstance(types, list) and len(types) != layers:
        yield _Refused("layer_types", f"a list with one entry for each of the {layers} layers", effect)


def _rope_refusals(config: Mapping[str, Any]) -> Iterator[_Refused]:
    for key in ("rope_scaling", "rope_parameters") if view.has_trait(config, "shared_rope") else ():
        rope = config.get(key)
        if not isinstance(rope, Mapping) or not isinstance(kind := rope.get("rope_type", rope.get("type")), str):
            continue
        if kind not in known.ROPE_KEYS:
            yield _Refused(key, "of a type that transformers knows, such as `yarn`", "the model does not load")
        # Phi-3 takes `yarn` for an old name of `longrope`.
        elif "long_factor" not in rope and (lacking := [name for name in known.ROPE_KEYS[kind] if name not in rope]):
            yield _Refused(key, f"completed with {listing(lacking)}", "the model does not load")


def _config_faults(folder: Artifact) -> Iterator[Fault]:
    top = folder.document(names.CONFIG)
    # The tools that load MLX and EXL folders have their own rope types, and their own rule.
    is_for_transformers = "quantization" not in top and "exl" not in str(top.get("quantization_config"))
    for file, prefix, section in claims.model_sections(folder):
        if file == names.CONFIG and view.has_trait(section, "model_types") and not view.has_own_model(folder):
            for refused in (*_network_refusals(section), *(_rope_refusals(section) if is_for_transformers else ())):
                value = section[refused.key]
                value = str(dict(value)) if isinstance(value, Mapping) else value
                yield _fault(refused, value, Location(prefix + refused.key, file))


def _pooling_faults(folder: Artifact) -> Iterator[Fault]:
    for file in filter(POOLING_CONFIG.fullmatch, folder.documents):
        if not pooling_modes(folder.document(file)):
            message = "sentence-transformers will fail, because every pooling_mode is off"
            yield Fault(
                message, file, help="turn on the mode that the model was trained with", subjects=["pooling_mode"]
            )


@rule(Stage.WEIGHTS, reads=["architecture", "keys"], effect="loads", fix="sometimes", needs=[needs.FOLDER])
def config_value_refused(model: Model) -> Iterator[Fault]:
    """config.json, tokenizer_config.json or a config of sentence-transformers holds a value on which its loader raises.

    Harm: the model or the tokenizer does not load, or fails when it is first used. It is a warning where one major
    version of transformers accepts the value. A model with code of its own is not judged.
    Example: `"torch_dtype": "bf16"`, `"padding_side": "Left"`, the empty special tokens of early LLaMA conversions,
    or `layer_types` left whole after layers were pruned.
    Fix: write a value that is allowed; the help says which.
    """
    folder = model.artifact
    if not claims.own_tokenizer_class(folder):
        settings = view.tokenizer_settings(folder)
        for refused in _tokenizer_refusals({key: claim.value for key, claim in settings.items()}):
            yield _fault(refused, settings[refused.key].value, settings[refused.key].location)
        yield from _empty_token_faults(model)
    yield from _config_faults(folder)
    yield from _pooling_faults(folder)
    yield from unknown_default_prompt(folder)


def _generation_refusals(config: Mapping[str, Any]) -> Iterator[_Refused]:
    loading, running = "the generation config does not load", "`generate` will fail"
    if config["early_stopping"] not in (True, False, "never"):
        yield _Refused("early_stopping", "true, false or `never`", loading)
    if config["max_new_tokens"] is not None and not (view.is_number(most := config["max_new_tokens"]) and most > 0):
        yield _Refused("max_new_tokens", "a positive integer", loading)
    if config["cache_implementation"] not in (None, *known.config_facts()["caches"]):
        yield _Refused("cache_implementation", "a cache that transformers knows, such as `static`", loading)
    beams, sequences = config["num_beams"], config["num_return_sequences"]
    if not _is_count(beams):
        yield _Refused("num_beams", "a positive integer", running)
    elif _is_count(sequences) and sequences > beams and (beams > 1 or not config["do_sample"]):
        yield _Refused("num_return_sequences", f"at most num_beams, {beams}", loading)
    for key in ("repetition_penalty", *(["temperature"] if config["do_sample"] else [])):
        if config[key] != 1 and not (type(config[key]) is float and config[key] > 0):
            yield _Refused(key, "above zero, and written with a decimal point", running)
    if config["do_sample"] and config["top_k"] != 0 and not _is_count(config["top_k"]):
        yield _Refused("top_k", "a positive integer, or 0 for no limit", running)
    if config["do_sample"] and not (view.is_number(config["top_p"]) and config["top_p"] >= 0):
        yield _Refused("top_p", "between 0 and 1", running)
    words = config["bad_words_ids"]
    if words is not None and not (isinstance(words, list) and words and all(isinstance(it, list) for it in words)):
        yield _Refused("bad_words_ids", "a list of lists of ids, and not empty", running)
    for key in ("forced_bos_token_id", "forced_eos_token_id"):
        if type(config[key]) is int and isinstance(banned := config["suppress_tokens"], list) and config[key] in banned:
            yield _Refused(key, "a token that is not in suppress_tokens", running)
    if type(pad := config["pad_token_id"]) is int and pad < 0:
        yield _Refused("pad_token_id", "the id of a token", "batches fail and the model cannot be saved", "warning")


def _generation_values(settings: view.Settings) -> dict[str, Any]:
    return {**known.config_facts()["generation"], **{key: claim.value for key, claim in settings.items()}}


@rule(Stage.CHAT, reads=["files"], effect="loads", needs=[needs.FOLDER, needs.GENERATION])
def generation_value_refused(model: Model) -> Iterator[Fault]:
    """A generation setting has a value on which transformers raises.

    Harm: the model does not load, or `generate` fails unless the caller overrides the value.
    Example: `"temperature": 0.0` with `do_sample`, or `"top_k": -1` copied from vLLM.
    Fix: write a value that is allowed; the help says which.
    """
    settings = view.generation_settings(model.artifact)
    for refused in _generation_refusals(_generation_values(settings)):
        yield _fault(refused, settings[refused.key].value, settings[refused.key].location)


@rule(Stage.CHAT, reads=["files"], effect="stops", fix="sometimes", needs=[needs.FOLDER, needs.GENERATION])
def generation_flags_unused(model: Model) -> Iterator[Fault]:
    """generation_config.json sets sampling or beam options, and not the switch that turns them on.

    Harm: `generate` ignores them, and `save_pretrained` refuses the config, often at the end of a training run.
    Example: `temperature` and `top_p` with `do_sample` off.
    Fix: turn `do_sample` on (unsafe: answers are no longer greedy), or remove the options.
    """
    if names.GENERATION_CONFIG not in model.artifact.documents:
        return
    config, defaults = _generation_values(view.generation_settings(model.artifact)), _generation_values({})
    for switch, is_off, keys, wanted in (
        ("do_sample", config["do_sample"] is not True, known.SAMPLING_KEYS, "true"),
        ("num_beams", config["num_beams"] == 1, known.BEAM_KEYS, "more than 1"),
        ("use_cache", config["use_cache"] is False, ("cache_implementation", "cache_config"), "true"),
        ("return_dict_in_generate", config["return_dict_in_generate"] is not True, known.OUTPUT_KEYS, "true"),
    ):
        unused = [key for key in keys if config[key] != defaults[key] and config[key] is not False]
        if is_off and unused:
            location = Location(switch, names.GENERATION_CONFIG)
            yield Fault(
                f"transformers ignores {listing(unused)} and refuses to save the model, because {switch} is "
                + shown(config[switch]),
                location,
                "warning",
                help=f"set {switch} to {wanted}, or remove {listing(unused)}",
                subjects=[switch, *unused],
                edits=[Edit("key", True, location.edit_key, safe=False)] if wanted == "true" else [],
            )
