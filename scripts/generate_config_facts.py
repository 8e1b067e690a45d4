"""Writes tokcheck/knowledge/config_facts.json from the source of transformers 4 and 5.

    python scripts/generate_config_facts.py PYTHON_WITH_4 PYTHON_WITH_5

The source is read and not imported, because importing every model takes minutes and version 4 would need torch.
"""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

TARGET = Path(__file__).resolve().parent.parent / "tokcheck/knowledge/config_facts.json"
CLASS_SETTINGS = ("padding_side", "model_input_names")
FIND_PACKAGE = "import importlib.util; print(importlib.util.find_spec('transformers').origin)"
GENERATING_CLASS = r"(?m)^class (\w+(?:ForCausalLM|ForConditionalGeneration))\("
DEFAULT_START = r"(?m)^    (decoder_start|bos)_token_id: .* = \d"
# What shows a trait of a model type, in its config class and in the code of its network.
IN_CONFIG = {
    "whole_heads": r"if self\.hidden_size % self\.num_attention_heads != 0:\s+raise",
    "encoder_decoders": r"(?m)^    is_encoder_decoder: bool = True",
}
IN_MODEL = {
    "pad_in_embedding": r"Embedding\(\s*config\.vocab_size,[^)]*(padding_idx|pad_token_id)",
    "learned_positions": r"(?<!SinusoidalPositional)Embedding\(\s*config\.max_position_embeddings",
    "positions_after_pad": r"def create_position_ids_from_input_ids",
    "named_activation": r"ACT2FN\[config\.hidden_act\]",
    "shared_rope": r"ROPE_INIT_FUNCTIONS\[",
}


def package_of(python):
    return Path(subprocess.check_output([python, "-c", FIND_PACKAGE], text=True).strip()).parent


def read(file):
    return file.read_text(encoding="utf-8")


def classes_in(text):
    """The name, first base and source of each class."""
    for source in re.split(r"(?m)^(?=class )", text)[1:]:
        name, base = re.match(r"class (\w+)\(?\s*(\w*)", source).groups()
        yield name, base, source


def attribute(source, name):
    """The literal that a class body gives an attribute."""
    found = re.search(rf'(?m)^    {name}(?:: [^=\n]+)? = ("[^"]*"|\[[^\]]*\])', source)
    return ast.literal_eval(found[1]) if found else None


def tokenizer_defaults(package):
    """The base class's settings under the empty name, and what each class changes. A fast class hides its slow one."""
    own, bases = {}, {}
    for file in sorted(package.glob("models/*/tokenization_*.py")):
        for name, base, source in classes_in(read(file)):
            own[name] = {key: value for key in CLASS_SETTINGS if (value := attribute(source, key))}
            bases[name] = base

    def inherited(name):
        return {**inherited(bases[name]), **own[name]} if name in own and bases[name] != name else {}

    usual = {key: attribute(read(package / "tokenization_utils_base.py"), key) for key in CLASS_SETTINGS}
    found = {name.removesuffix("Fast"): inherited(name) for name in sorted(own) if "Tokenizer" in name}
    changed = {name: {key: value for key, value in it.items() if value != usual[key]} for name, it in found.items()}
    return {"": usual, **changed}


def generation_defaults(package):
    source = next(
        source
        for name, _, source in classes_in(read(package / "generation/configuration_utils.py"))
        if name == "GenerationConfig"
    )
    pairs = re.findall(r'self\.[a-z]\w* = kwargs\.pop\("(\w+)", ([^()]+)\)', source)
    return {key: ast.literal_eval(value) for key, value in pairs if key != "transformers_version"}


def model_facts(package):
    found = {name: set() for name in ("without_type_ids", "model_types", "without_start", *IN_CONFIG, *IN_MODEL)}
    for folder in package.glob("models/*/"):
        code = "".join(map(read, folder.glob("modeling_*.py")))
        if "token_type_ids" not in code:
            found["without_type_ids"].update(re.findall(GENERATING_CLASS, code))
        traits = [name for name, pattern in IN_MODEL.items() if re.search(pattern, code)]
        for _, _, source in classes_in("".join(map(read, folder.glob("configuration_*.py")))):
            own = [name for name, pattern in IN_CONFIG.items() if re.search(pattern, source)]
            if "encoder_decoders" in own and not re.search(DEFAULT_START, source):
                own.append("without_start")
            for name in ("model_types", *traits, *own):
                found[name].add(attribute(source, "model_type"))
    return {name: sorted(filter(None, members)) for name, members in found.items()}


def activations(package):
    table = re.search(r"(?ms)^ACT2CLS = \{.*?^\}", read(package / "activations.py"))[0]
    return re.findall(r'(?m)^    "(\w+)":', table)


def cache_names(package):
    text = read(package / "generation/configuration_utils.py")
    return re.findall(r'"(\w+)"', "".join(re.findall(r"(?m)^\w+_CACHE_IMPLEMENTATIONS = \([^)]*\)", text)))


def facts(python4, python5):
    old, new = package_of(python4), package_of(python5)
    return {
        "tokenizers": {"4": tokenizer_defaults(old), "5": tokenizer_defaults(new)},
        # Version 5 starts every key as None, and falls back to the values of version 4 when it generates.
        "generation": {**generation_defaults(new), **generation_defaults(old)},
        "caches": sorted({*cache_names(old), *cache_names(new), "paged"}),
        "activations": activations(new),
        **model_facts(new),
    }


if __name__ == "__main__":
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in facts(*sys.argv[1:]).items()]
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
