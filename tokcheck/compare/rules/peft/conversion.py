"""What llama.cpp's convert_lora_to_gguf.py will refuse, and what it will leave out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.peft.view import Loaded, config_of, loaded, weights_of_adapter
from tokcheck.knowledge import lora_converter as facts
from tokcheck.model.artifact import Format
from tokcheck.model.display import count, listing, quote
from tokcheck.model.parts import Gap
from tokcheck.model.report import Severity
from tokcheck.model.setting import Location
from tokcheck.readers.adapter import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from tokcheck.runtimes.llamacpp.converter.settings import Settings, architecture_stop, weight_stop
from tokcheck.runtimes.peft.runtime import base_of
from tokcheck.runtimes.peft.settings import changes_its_base
from tokcheck.runtimes.peft.weights import table_of
from tokcheck.runtimes.runtime import Model

Fate = Literal["converted", "refused", "other modality", "output", "frozen copy", "norm"]
_MERGE = "for llama.cpp, save the result of `merge_and_unload()` with the tokenizer, and convert that"
_PEFT_FOLDER = [
    needs.ADAPTER,
    needs.FOLDER,
    needs.each_side(lambda it: it.artifact.adapter and not it.artifact.adapter.is_mlx, "is mlx-lm's", Gap.OTHER_KIND),
]


def _settings(model: Model) -> Settings | None:
    """The converter reads the base's config.json."""
    base = base_of(model)
    return Settings(base.artifact) if base and base.artifact.format is Format.FOLDER and base.config else None


def _fates(model: Model) -> dict[Fate, list[str]]:
    settings, found = _settings(model), dict[Fate, list[str]]()
    ignores_output = settings is not None and settings.architecture in facts.IGNORES_OUTPUT
    for name in weights_of_adapter(model).tensors:
        found.setdefault(_fate(name, ignores_output), []).append(name)
    return found


def _fate(name: str, ignores_output: bool) -> Fate:
    bare = name.replace("base_model.model.", "")
    if facts.OTHER_MODALITY.search(bare):
        return "other modality"
    if ignores_output and bare in ("lm_head.weight", "lm_head.lora_A.weight", "lm_head.lora_B.weight"):
        return "output"
    if facts.LOW_RANK.search(name):
        return "converted"
    if facts.FROZEN_COPY.search(name):
        return "frozen copy"
    return "norm" if facts.NORM.search(name) else "refused"


def _stop(model: Model) -> Fault | None:
    def stop(reason: str, location: Location | str, severity: Severity = "warning", advice: str = _MERGE) -> Fault:
        message = f"llama.cpp's LoRA converter will stop: {reason}"
        return Fault(message, location, severity, help=advice, subjects=["lora converter"])

    kind, settings = config_of(model).get("peft_type"), _settings(model)
    if isinstance(kind, str) and kind != "LORA":
        return stop(f"it converts only LoRA, and this is {quote(kind)}", Location("peft_type", ADAPTER_CONFIG), "note")
    if settings and not settings.entry:
        return stop(architecture_stop(settings).reason, "the base", "note", "")
    if refused := _fates(model).get("refused"):
        names = listing((quote(name.removeprefix("base_model.model."), 80) for name in refused), 2)
        return stop(f"it takes only lora_A and lora_B tensors, and the adapter has {names}", ADAPTER_WEIGHTS)
    if settings and (found := weight_stop(loaded(model).base.artifact, settings)) and found.cause == "quantization":
        return stop(
            f"{found.reason}, as the base's are", "the base", advice="give it the unquantized model as `--base`"
        )
    return None


@rule(Stage.WEIGHTS, reads=[], effect="loads", needs=_PEFT_FOLDER)
def lora_converter_stops(model: Model) -> Iterator[Fault]:
    """llama.cpp's convert_lora_to_gguf.py will stop on this adapter.

    Harm: no GGUF is written. A method other than LoRA, or a base that llama.cpp does not support, gets a note.
    Example: "Unexpected name 'base_model.model.lm_head.weight'", after `modules_to_save` or a resized embedding. So it
    is with DoRA, trainable tokens and trained biases.
    Fix: merge the adapter into its base, and convert the merged model.
    """
    if fault := _stop(model):
        yield fault
    elif _settings(model) is None:
        loaded(model)
        raise UncheckedError("the converter needs the base's config.json; name the base's folder")
    elif any(".experts." in name for name in _fates(model).get("converted", ())):
        raise UncheckedError("tokcheck does not know whether the converter takes an update to this model's experts")


@rule(Stage.WEIGHTS, reads=[], effect="computes", uses=["template text"], needs=_PEFT_FOLDER)
def lora_converter_drops(model: Model) -> Iterator[Fault]:
    """llama.cpp's convert_lora_to_gguf.py will write a GGUF that lacks a part of this adapter.

    Harm: with no error from the converter, the adapter acts otherwise in llama.cpp than in PEFT, or does not load.
    Example: with `use_rslora` and a rank of 64, llama.cpp applies the adapter at an eighth of its strength.
    Fix: merge the adapter into its base, and convert the merged model.
    """
    if _stop(model):
        return
    for key, loss, advice in _lost_settings(model):
        yield _drop(loss, Location(key, ADAPTER_CONFIG), key, advice)
    fates = _fates(model)
    for fate, what in _LOST_TENSORS.items():
        if names := fates.get(fate):
            yield _drop(f"{what}, such as {quote(names[0], 100)}", ADAPTER_WEIGHTS, fate)
    yield from _lost_beside_base(loaded(model), fates)


_LOST_TENSORS: dict[Fate, str] = {
    "other modality": "the tensors outside the language model",
    "output": "the changes to the output matrix",
    "norm": "the trained norms",
}


def _drop(loss: str, location: Location | str, subject: str, advice: str = _MERGE) -> Fault:
    message = f"converted to a LoRA GGUF, the adapter loses {loss}"
    return Fault(message, location, "warning", help=advice, subjects=[f"lora {subject}"])


def _lost_settings(model: Model) -> Iterator[tuple[str, str, str]]:
    """The GGUF holds one alpha, and llama.cpp divides that by each tensor's rank."""
    config = config_of(model)
    rank, alphas = config.get("r"), config.get("alpha_pattern")
    if config.get("use_rslora") and type(rank) is int and 1 < rank < 1 << 32:
        factor = f"{rank**0.5:.4g}"
        advice = _MERGE if config.get("rank_pattern") else f"load it with `--lora-scaled` and a scale of {factor}"
        yield "use_rslora", f"its rank-stabilized scale, and is {factor} times too weak", advice
    if isinstance(alphas, dict) and any(alpha != config.get("lora_alpha") for alpha in alphas.values()):
        yield "alpha_pattern", "the alphas of single modules, which then have the wrong strength", _MERGE
    if changes_its_base(config):
        advice = f"save it with `path_initial_model_for_weight_conversion`, or {_MERGE}"
        yield (
            "init_lora_weights",
            "the change that PEFT makes to the base as it loads it, and so computes something else",
            advice,
        )
    if config.get("layer_replication"):
        yield "layer_replication", "its repeated layers", _MERGE


def _table_module(name: str) -> str | None:
    module = name.removeprefix("base_model.model.").partition(".lora_")[0]
    return module if table_of(module) else None


def _lost_beside_base(pair: Loaded, fates: dict[Fate, list[str]]) -> Iterator[Fault]:
    model, base = pair.model, pair.base
    if pair.rows != pair.base_rows:
        loss = f"its resized embedding, with {count(pair.rows, 'row')} for the base's {pair.base_rows:,}"
        yield _drop(loss, ADAPTER_WEIGHTS, "rows")
    elif pair.is_tied and (module := next(filter(None, map(_table_module, fates.get("converted", ()))), None)):
        yield Fault(
            f"converted to a LoRA GGUF, the adapter does not run: llama.cpp cannot change {quote(module)} alone, "
            "because the base's embedding is also its output matrix",
            ADAPTER_WEIGHTS,
            "warning",
            help=_MERGE,
            subjects=["lora tied"],
        )
    if not len(model.vocab):
        return
    changes = {
        "added tokens": any(model.text_of(i) != base.text_of(i) for i in model.whole_ids if i < pair.rows),
        "chat template": bool(model.template_texts) and model.template_texts != base.template_texts,
        "EOS token": model.id_of("eos") not in (None, base.id_of("eos")),
    }
    if changed := [name for name, is_changed in changes.items() if is_changed]:
        yield Fault(
            f"converted to a LoRA GGUF, the adapter runs with the base's tokenizer, without its own {listing(changed)}",
            model.locate("tokens"),
            "note" if changed == ["chat template"] else "warning",
            help="give llama.cpp the template with `--chat-template-file`" if changed == ["chat template"] else _MERGE,
            subjects=["lora tokenizer"],
        )
