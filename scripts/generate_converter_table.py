"""Writes what tokcheck knows of llama.cpp's converter, by reading its source and asking the transformers that it pins.

Run it with the conformance environment's Python, since importing the converter needs torch:

    python scripts/generate_converter_table.py LLAMA_CPP TRANSFORMERS_4_PYTHON tokcheck/knowledge
"""

from __future__ import annotations

import importlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from converter_steps import Method, demanded_settings, reads_pooling

_HASH_DIGITS = 16
_ASK_TRANSFORMERS = """
import json, sys, transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES
wanted, defaults = set(json.load(sys.stdin)), {}
for kind in CONFIG_MAPPING.keys():
    try:
        config = CONFIG_MAPPING[kind]().to_dict()
    except Exception:  # it cannot be built without arguments, so its defaults are unknown
        defaults[kind] = None
        continue
    config.update(config.get("text_config") or {})
    defaults[kind] = [config.get("vocab_size"), " ".join(sorted(wanted & config.keys()))]
classes = {name for name in dir(transformers) if name.endswith(("Tokenizer", "TokenizerFast"))}
classes |= {name for names in TOKENIZER_MAPPING_NAMES.values() for name in names if name}
print(json.dumps({
    "transformers": transformers.__version__,
    "tokenizer_classes": " ".join(sorted({name.removesuffix("Fast") for name in classes})),
    "types_with_tokenizer": " ".join(sorted(TOKENIZER_MAPPING_NAMES)),
    "defaults": dict(sorted(defaults.items())),
}))
"""


def architectures(conversion: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """An entry for each architecture, and the lists of steps that they share, named after their first user."""
    entries: dict[str, Any] = {}
    programs: dict[str, Any] = {}
    for name in sorted(conversion.TEXT_MODEL_MAP):
        try:
            model = conversion.get_model_class(name)
        except KeyError:  # it is listed, but no class registers it
            continue
        steps = Method(model, "set_vocab").steps()
        key = next((key for key, known in programs.items() if known == steps), name)
        programs[key] = steps
        flags = {
            "dequantizes": Method(model, "dequant_model").owner.__name__ != "ModelBase",
            "pools": reads_pooling(Method(model, "set_gguf_parameters")),
        }
        demands = [" ".join(keys) for keys in demanded_settings(model)]
        entries[name] = {"steps": key, "demands": demands, **{flag: True for flag in flags if flags[flag]}}
    return entries, programs


def _compared_with(variable: str, source: str) -> list[str]:
    tests = re.findall(rf'{variable} (?:== ("[^"]+")|in (\(.*?\)))', source)
    return sorted({name for test in tests for name in re.findall(r'"([^"]+)"', "".join(test))})


def table(conversion: Any, base: Any, transformers4_python: str) -> dict[str, Any]:
    entries, programs = architectures(conversion)
    wanted = sorted({key for entry in entries.values() for keys in entry["demands"] for key in keys.split()})
    command = [transformers4_python, "-c", _ASK_TRANSFORMERS]
    answer = subprocess.run(command, input=json.dumps(wanted), capture_output=True, text=True, check=True)
    dequantizing, loading = map(inspect.getsource, (base.ModelBase.dequant_model, base.ModelBase.load_hparams))
    return {
        "architectures": entries,
        "steps": programs,
        "projectors": sorted(conversion.MMPROJ_MODEL_MAP),
        "outer_architectures": _compared_with("arch", inspect.getsource(base.get_model_architecture)),
        "text_sections": re.findall(r'if "(\w+)" in config:', loading),
        "quant_methods": _compared_with("quant_method", dequantizing),
        "quant_formats": _compared_with("quant_format", dequantizing),
        **json.loads(answer.stdout),
    }


def as_lines(document: dict[str, Any]) -> str:
    """JSON with one entry on each line, so that an upgrade gives a readable diff."""

    def compact(value: Any) -> str:
        return json.dumps(value, separators=(",", ":"))

    def section(value: Any) -> str:
        if not isinstance(value, dict):
            return compact(value)
        return "{\n" + ",\n".join(f"{compact(key)}:{compact(entry)}" for key, entry in value.items()) + "\n}"

    return "{\n" + ",\n".join(f"{compact(key)}:{section(value)}" for key, value in document.items()) + "\n}\n"


def hashes_module(base: Any) -> str:
    source = inspect.getsource(base.TextModel.get_vocab_base_pre)
    pairs = dict(re.findall(r'if chkhsh == "(\w+)":\n(?:\s*#.*\n)*\s*res = "(.*?)"', source))
    rows = "".join(f'    "{digest[:_HASH_DIGITS]}": "{name}",\n' for digest, name in pairs.items())
    return (
        '"""The converter\'s `pre` name for each hash. Written by scripts/generate_converter_table.py."""\n\n'
        "# The table keeps this many hexadecimal digits of each hash.\n"
        f"HASH_DIGITS = {_HASH_DIGITS}\nPRE_BY_HASH = {{\n{rows}}}\n"
    )


def main(llama_cpp: str, transformers4_python: str, output: str) -> None:
    sys.path[:0] = [llama_cpp, f"{llama_cpp}/gguf-py"]
    conversion, base = map(importlib.import_module, ("conversion", "conversion.base"))
    Path(output, "converter_table.json").write_text(as_lines(table(conversion, base, transformers4_python)))
    Path(output, "converter_hashes.py").write_text(hashes_module(base))


if __name__ == "__main__":
    main(*sys.argv[1:])
