"""How the converter reads config.json, and what it refuses there before it looks at the vocabulary."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from tokcheck.knowledge.converter import UNMAPPED_TENSORS, table
from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.model.setting import Location
from tokcheck.readers.claims import as_meant
from tokcheck.readers.folder import CONFIG, MODULES
from tokcheck.readers.safetensors import weights_of
from tokcheck.runtimes.llamacpp.converter.loading import file_names
from tokcheck.runtimes.llamacpp.converter.stop import Stop

_ARCHITECTURES = Location("architectures", CONFIG)
_UNQUANTIZED = "convert the unquantized model, and quantize the GGUF"


def as_mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def first_architecture(section: Mapping[str, Any]) -> str | None:
    listed = section.get("architectures")
    return listed[0] if isinstance(listed, list) and listed and isinstance(listed[0], str) else None


class Settings:
    """config.json with its language model's section laid over it, and the defaults of transformers under it."""

    def __init__(self, folder: Artifact) -> None:
        self.outer = folder.document(CONFIG)
        self._inner = as_mapping(self.outer.get("text_config"))
        for key in table()["text_sections"]:
            if section := as_mapping(self.outer.get(key)):
                self._inner = as_mapping(section.get("text_config")) if key == "thinker_config" else section
        self.stated = {**self.outer, **self._inner}
        # transformers fills in defaults only if it knows the outer model type. Otherwise the file is read as it is.
        defaults, types = table()["defaults"], [str(each.get("model_type")) for each in (self._inner, self.outer)]
        self._defaults = [defaults[kind] for kind in types if kind in defaults] if types[1] in defaults else []

    @property
    def architecture(self) -> str | None:
        name = first_architecture(self.outer)
        if name is None and "ssm_cfg" in self.outer:
            name = f"{as_mapping(self.outer['ssm_cfg']).get('layer', 'Mamba')}ForCausalLM"
        if name not in table()["outer_architectures"]:
            name = first_architecture(self._inner) or name
        model_type = self.outer.get("model_type")
        return name or (model_type if isinstance(model_type, str) else None)

    @property
    def entry(self) -> Mapping[str, Any]:
        """What the table has on this architecture. It is empty if the converter does not register it."""
        return as_mapping(table()["architectures"].get(self.architecture))

    def has(self, key: str) -> bool:
        return key in self.stated or any(each is None or key in each[1].split() for each in self._defaults)

    def size(self, key: str = "vocab_size") -> int | None:
        default = next((each[0] for each in self._defaults if each and key == "vocab_size"), None)
        value = as_meant(key, self.stated.get(key, default))
        return value if type(value) is int else None


def architecture_stop(settings: Settings) -> Stop:
    """Why the converter finds no class for these settings."""
    name, registered = settings.architecture, table()["architectures"]
    if name is None:
        return Stop("architecture", "config.json names no architecture", _ARCHITECTURES, "list the model's class there")
    if name == settings.outer.get("model_type") and not first_architecture(settings.outer):
        stem = re.sub(r"[-_]", "", name).lower()
        endings = ("forcausallm", "lmheadmodel", "forconditionalgeneration", "model")
        like = [each for end in endings for each in registered if each.replace("_", "").lower() == stem + end]
        if like:
            advice = f"list the model's class there, such as {like[0]}"
            return Stop("architecture", "config.json has no `architectures`", _ARCHITECTURES, advice)
    # A trainer's wrapper, such as FSDP, puts its own name before the class's.
    bare = re.sub(r"^(?:FSDP|Sharded|Unsloth|Peft)_?", "", name).lower()
    if meant := next((each for each in registered if each.lower() == bare), None):
        return Stop("architecture", f"it does not know the class {quote(name)}", _ARCHITECTURES, f"name it {meant}")
    if name in table()["projectors"]:
        reason = f"it converts a {quote(name)} only as a projector, with --mmproj"
    else:
        reason = f"it does not support the architecture {quote(name)}"
    return Stop("unsupported", reason, _ARCHITECTURES, is_by_design=True)


def missing_settings(missing: list[list[str]]) -> Stop:
    """Each setting is given as the names that the converter accepts for it."""
    names = ", ".join(" or ".join(f"`{key}`" for key in keys) for keys in missing)
    advice = "add what is missing, with the values that the model's own code uses"
    return Stop("setting", f"it needs {names}, which config.json lacks", Location(missing[0][0], CONFIG), advice)


def setting_stop(settings: Settings) -> Stop | None:
    missing = [keys for keys in map(str.split, settings.entry["demands"]) if not any(map(settings.has, keys))]
    return missing_settings(missing) if missing else None


def pooling_stop(folder: Artifact, settings: Settings) -> Stop | None:
    modules = folder.documents.get(MODULES)
    if not (settings.entry.get("pools") and isinstance(modules, list)):
        return None
    paths = (each.get("path") for each in map(as_mapping, modules) if str(each.get("type")).endswith("Pooling"))
    path = next(paths, None)
    if not isinstance(path, str) or (file := str(PurePosixPath(path, CONFIG))) in file_names(folder):
        return None
    reason = f"it needs {quote(file)}, which {MODULES} names, and there is no such file"
    return Stop("file", reason, Location("path", MODULES), "fetch it from the model's source")


def weight_stop(folder: Artifact, settings: Settings) -> Stop | None:
    """What only a whole conversion meets, and `--vocab-only` does not."""
    if isinstance(folder.document(CONFIG).get("quantization"), Mapping):
        place = Location("quantization", CONFIG)
        return Stop("quantization", "it cannot read weights that MLX has quantized", place, is_by_design=True)
    if form := _unsupported_quantization(settings):
        place = Location("quantization_config", CONFIG)
        # ExLlama's formats are made for that runtime alone, as MLX's are.
        is_final = str(as_mapping(settings.stated["quantization_config"]).get("quant_method")).startswith("exl")
        return Stop("quantization", f"it cannot read weights quantized with {form}", place, _UNQUANTIZED, is_final)
    for tensor in weights_of(folder).find(re.compile("|".join(UNMAPPED_TENSORS)).search):
        origin, advice = next(found for form, found in UNMAPPED_TENSORS.items() if re.search(form, tensor.name))
        reason = f"it has no name for the tensor {quote(tensor.name)}, which comes from {origin}"
        return Stop("tensor", reason, Location(tensor.name, tensor.file), advice)
    return None


def _unsupported_quantization(settings: Settings) -> str | None:
    config = as_mapping(settings.stated.get("quantization_config"))
    method, form = config.get("quant_method"), config.get("format")
    # The converter repacks NVFP4 before it looks at the method.
    if method is None or "nvfp4" in str(config).lower():
        return None
    # A class with its own dequantizer takes its publisher's format, which is one of these.
    if settings.entry.get("dequantizes") and method in ("mxfp4", *table()["quant_methods"]):
        return None
    if method not in table()["quant_methods"]:
        return quote(str(method))
    if method != "compressed-tensors":
        return None
    if len(as_mapping(config.get("config_groups"))) > 1:
        return "several groups of compressed-tensors settings"
    return None if form in table()["quant_formats"] else f"the compressed-tensors format {quote(str(form))}"
