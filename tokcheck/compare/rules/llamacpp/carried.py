"""The settings that a conversion must carry from a folder to a GGUF, for every architecture of the converter."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.fields import ABSENT, shown
from tokcheck.compare.needs import Sides, Unmet
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.architecture.field_faults import are_other_models
from tokcheck.compare.rules.architecture.settings import are_equal, config_of, modelled_keys
from tokcheck.knowledge.converter import ALWAYS_SIGMOID
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY, POOLINGS
from tokcheck.knowledge.networks import Conversion, LoadedArchitecture, config_class, conversion, network
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.gguf import Field, GgufType
from tokcheck.model.parts import Gap
from tokcheck.model.report import Severity
from tokcheck.model.setting import Location, Setting
from tokcheck.readers.folder import CONFIG, MODULES
from tokcheck.runtimes.llamacpp.effective_keys import effective_keys, stated_keys
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.config import Section, scaling_block, text_section
from tokcheck.runtimes.transformers.effective_config import effective_config

_TENSOR_SIZES = ("block_count", "embedding_length", "feed_forward_length", "attention.head_count")
# In the order that the converter tries them.
_POOLING_FLAGS = {
    "mean": "pooling_mode_mean_tokens",
    "cls": "pooling_mode_cls_token",
    "lasttoken": "pooling_mode_lasttoken",
}
_POOLING_NAMES = {0: "no", 1: "mean", 2: "CLS", 3: "last-token", 4: "rank"}
_GATING, _SIGMOID = "expert_gating_func", 2
# The caller can override the context, and other rules hold the vocabulary's size to the tokens.
_SEVERITIES: dict[str, Severity | None] = {"context_length": "warning", "vocab_size": None}


class _Pair(NamedTuple):
    folder: Model
    gguf: Model
    is_gguf_candidate: bool

    @property
    def architecture(self) -> str:
        return str(self.gguf.artifact.content.value(ARCHITECTURE_KEY))


def _folder_and_gguf(sides: Sides) -> Unmet | None:
    is_mixed = {model.artifact.format for model in sides.values()} == {Format.FOLDER, Format.GGUF}
    return None if is_mixed else Unmet("the models are not a folder and a GGUF", Gap.OTHER_KIND)


def _pair_of(comparison: Comparison) -> _Pair:
    reference, candidate = comparison.reference, comparison.repaired
    is_gguf = candidate.artifact.format is Format.GGUF
    return _Pair(reference, candidate, True) if is_gguf else _Pair(candidate, reference, False)


def _pooling(folder: Artifact) -> Setting[int] | None:
    modules = folder.documents.get(MODULES)
    for module in modules if isinstance(modules, list) else ():
        if isinstance(module, Mapping) and str(module.get("type")).endswith("Pooling"):
            stated = folder.document(file := f"{module.get('path')}/{CONFIG}")
            for mode, flag in _POOLING_FLAGS.items():
                if stated.get(flag) or stated.get("pooling_mode") == mode:
                    return Setting(POOLINGS[mode], Location(flag if stated.get(flag) else "pooling_mode", file))
    return None


@rule(
    Stage.WEIGHTS,
    reads=["architecture", "absent keys"],
    effect="computes",
    fix="sometimes",
    uses=["settings"],
    needs=[needs.GGUF_OR_FOLDER],
    may_drift=True,
    explains_run="in sentence vectors",
)
def pooling_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """An embedding model pools its tokens' vectors in another way than the reference, or not at all.

    Harm: sentence vectors are not the ones that the model was trained to give. Without `pooling_type`, llama.cpp's
    server refuses `/v1/embeddings` unless it is started with `--pooling`.
    Example: a sentence-transformers model converted without its `modules.json` and `1_Pooling` folder.
    Fix: copy the reference's value to a GGUF (safe).
    """
    expected, found = (pooling_of(model) for model in (comparison.reference, comparison.repaired))
    if not (expected and found) or expected.value in (found.value, 0) or found.value == POOLINGS["rank"]:
        return
    is_gguf = comparison.candidate.artifact.format is Format.GGUF
    here, there = (_POOLING_NAMES.get(side.value, "unknown") for side in (found, expected))
    state = "absent" if found.origin == "default" else f"set for {here} pooling"
    yield Fault(
        f"sentence vectors will {'differ' if found.value else 'be missing'}: {quote(found.location.key)} is {state}, "
        f"and the reference uses {there} pooling",
        found.location,
        help=f"set it to {expected.value}" if is_gguf else f"set the pooling module to {there} pooling",
        evidence={"reference": there, "candidate": here},
        subjects=["pooling"],
        edits=comparison.candidate.network.setting_edits(found.location, expected.value) if is_gguf else [],
    )


def pooling_of(model: Model) -> Setting[int] | None:
    if model.artifact.format is not Format.GGUF:
        return _pooling(model.artifact)
    header = model.artifact.content
    location = Location(f"{header.value(ARCHITECTURE_KEY)}.pooling_type")
    if location.key not in header.metadata:
        return Setting(0, location, "default") if model.config else None
    value = header.value(location.key, int)
    return Setting(value, location) if value in _POOLING_NAMES else None


@rule(
    Stage.WEIGHTS,
    reads=["architecture", "absent keys"],
    effect="computes",
    fix="sometimes",
    needs=[_folder_and_gguf, needs.SETTINGS],
    may_drift=True,
)
def setting_not_carried(comparison: Comparison) -> Iterator[Fault]:
    """A setting that llama.cpp's converter copies from config.json has another value in the GGUF, or is lost.

    Harm: the network computes something else, or does not load. This covers expert counts, soft caps, scales, causal
    attention, the rope base, the activation, the decoder's start token and the sizes, for every architecture that the
    converter knows. Where a GGUF has no tensors, a difference is a warning, and only the keys that are there are
    compared.
    Example: a Gemma 2 GGUF from before `attn_logit_softcapping` was written, or a Granite without `logit_scale`.
    Fix: copy the value from config.json (safe), or convert again if a size differs.
    """
    pair = _pair_of(comparison)
    converted, known = _conversion(pair), network(pair.architecture)
    if converted is None or known is None:
        if needs.known_architecture(comparison.sides):
            raise UncheckedError(
                f"tokcheck does not know how llama.cpp converts this folder to {quote(pair.architecture)}"
            )
        return
    if not are_other_models(comparison):
        yield from _uncarried(pair, converted, known, modelled_keys(comparison))
        yield from _built_in_otherwise(pair) if pair.is_gguf_candidate and pair.gguf.shows("tensor list") else ()


def _conversion(pair: _Pair) -> Conversion | None:
    folder = pair.folder.artifact
    lists = (values.get("architectures") for values in (text_section(folder).values, folder.document(CONFIG)))
    found = (conversion(name) for names in lists if isinstance(names, list) for name in names[:1])
    return next((it for it in found if it and it.architecture == pair.architecture), None)


def _uncarried(pair: _Pair, converted: Conversion, known: LoadedArchitecture, modelled: set[str]) -> Iterator[Fault]:
    header, section = pair.gguf.artifact.content, text_section(pair.folder.artifact)
    stated, values = stated_keys(header), effective_keys(header)
    config = {**effective_config(section.values), **section.values}
    sources = {key: _source(section, config, it.sources) for key, it in converted.copies.items()}
    if "rope.freq_base" in sources:
        # With an `alpha`, the converter works out another base.
        sources["rope.freq_base"] = (
            None if "alpha" in scaling_block(section).values else config_of(pair.folder).rope.theta
        )
    if config.get("is_causal") is False or config.get("use_bidirectional_attention") is True:
        name = "is_causal" if config.get("is_causal") is False else "use_bidirectional_attention"
        sources["attention.causal"] = Setting(False, section.locate(name))
    elif converted.is_causal is not None:
        sources["attention.causal"] = Setting(converted.is_causal, section.locate("is_causal"), "default")
    for key, source in sources.items():
        location, severity = Location(f"{pair.architecture}.{key}"), _SEVERITIES.get(key, "error")
        if source is None or severity is None or key not in known.reads or location.key in modelled:
            continue
        if key not in stated:
            is_written = key not in converted.copies or converted.copies[key].is_unconditional
            is_decided = key in values or (key in known.required_keys and pair.gguf.shows("files"))
            if not pair.gguf.shows("tensor list") or not (is_written and is_decided):
                continue
        found = values.get(key, ABSENT)
        if key == "block_count" and (layers := config_of(pair.gguf).layers) and layers.value == source.value:
            continue  # the GGUF also counts the layers for multi-token prediction
        if not isinstance(found, list) and not are_equal(source.value, found):
            is_sure = pair.gguf.shows("tensor list") and (pair.is_gguf_candidate or pair.folder.tensors)
            held = Setting(found, location, "declared" if key in stated else "default")
            # Without tensors, the GGUF may hold the vocabulary of any size of this model.
            is_idle = not pair.gguf.shows("tensor list") and key in _TENSOR_SIZES
            yield _fault(pair, source, held, severity if is_sure else "note" if is_idle else "warning")


def _built_in_otherwise(pair: _Pair) -> Iterator[Fault]:
    """What the converter writes nowhere, because it takes llama.cpp's code to do the same as transformers'."""
    section, stated = text_section(pair.folder.artifact), stated_keys(pair.gguf.artifact.content)
    model_type = section.values.get("model_type")
    kind = config_class(model_type)
    if kind is None or "auto_map" in pair.folder.artifact.document(CONFIG):
        return
    key = next((key for key in ("hidden_activation", "hidden_act") if isinstance(kind.defaults.get(key), str)), "")
    wanted, usual = section.values.get(key), kind.defaults.get(key)
    is_stated = any(re.search("hidden_act|activation", it) for it in stated)
    if isinstance(wanted, str) and _activation(wanted) != _activation(str(usual)) and not is_stated:
        yield Fault(
            f"the model will not compute what the reference does: its {quote(key)} is {quote(wanted)}, "
            f"and llama.cpp has {quote(str(usual))} built in for {quote(pair.architecture)}",
            ARCHITECTURE_KEY,
            help="no GGUF of this architecture can hold it; run the model in transformers",
            evidence={"reference": wanted, "candidate": usual},
            subjects=[key],
        )
    if model_type in ALWAYS_SIGMOID and stated.get("expert_count") and stated.get(_GATING) != _SIGMOID:
        location = Location(f"{pair.architecture}.{_GATING}")
        yield Fault(
            "the model will pick other experts than the reference: llama.cpp will route by softmax, and transformers "
            "by sigmoid, which the converter writes only if config.json has `scoring_func`",
            location,
            help=f"set {quote(location.key)} to {_SIGMOID}",
            subjects=[location.key],
            edits=[Edit("key", Field(GgufType.UINT32, _SIGMOID), location.key)],
        )


def _activation(name: str) -> str:
    """The approximations of GELU count as one."""
    return "gelu" if "gelu" in name else "silu" if name == "swish" else name


def _source(section: Section, config: Mapping[str, Any], keys: Sequence[str]) -> Setting[Any] | None:
    key = next((key for key in keys if key in config), None)
    is_plain = key is not None and type(config[key]) in (int, float, bool) and abs(config[key]) < 1 << 32
    return Setting(config[key], section.locate(key)) if key and is_plain else None


def _fault(pair: _Pair, source: Setting[Any], held: Setting[Any], severity: Severity) -> Fault:
    expected, found = (source, held) if pair.is_gguf_candidate else (held, source)
    edits = _edits(pair, source, held) if pair.is_gguf_candidate else []
    return Fault(
        f"the model will not compute what the reference does: {_described(found)}, "
        f"and the reference's {_described(expected)}",
        found.location,
        severity,
        help="copy the reference's value" if edits else "convert again, if the reference is this model's source",
        evidence={
            name: None if it.value is ABSENT else it.value
            for name, it in (("reference", expected), ("candidate", found))
        },
        subjects=[held.location.key],
        edits=edits,
    )


def _described(setting: Setting[Any]) -> str:
    value = float(f"{setting.value:.7g}") if isinstance(setting.value, float) else setting.value
    is_assumed = setting.origin == "default" and value is not ABSENT
    return f"{quote(setting.location.key)} is {'absent, which means ' if is_assumed else ''}{shown(value)}"


def _edits(pair: _Pair, source: Setting[Any], held: Setting[Any]) -> list[Edit]:
    """Only for settings on which no tensor's shape depends."""
    key = held.location.key
    if isinstance(source.value, bool):
        return [Edit("key", Field(GgufType.BOOL, source.value), key)]
    if key.endswith(("_scale", "freq_base", "softcapping", "epsilon", "attention.scale")):
        return pair.gguf.network.setting_edits(held.location, float(source.value))
    is_free = key.endswith(("expert_used_count", "_token_id")) and type(source.value) is int and source.value >= 0
    return pair.gguf.network.setting_edits(held.location, source.value) if is_free else []
