"""Writes what llama.cpp reads of each architecture, and which config keys its converter copies to which GGUF keys.

Usage: python scripts/generate_gguf_networks.py LLAMA_CPP_SOURCE (with the converter's requirements installed)
"""

import ast
import inspect
import json
import operator
import re
import sys
import textwrap
from functools import cache
from pathlib import Path

KNOWLEDGE = Path(__file__).resolve().parent.parent / "tokcheck" / "knowledge"
_GET = re.compile(r"^( *)(.*?)\bget_(?:key|arr|key_or_arr|arr_n)(?:<[^(]*>)?\(\s*(LLM_KV_\w+),\s*([^,)]+)(.*)", re.M)
_CREATE = re.compile(r"create_tensor\(\s*tn\((LLM_TENSOR_\w+),\s*\"weight\"(?:,\s*(\w+))?\),\s*\{([^}]*)\},\s*(.*?)\);")
_LITERAL = r"(-?\d+\.?\d*(?:e-?\d+)?|true|false)f?;"
_LAYER_LOOP = re.compile(r"for \(\w+ (\w+) = 0; \1 < n_layer(_all)?; (\+\+\1|\1\+\+)\) \{")
_LAYER_KEYS = ("n_layers", "num_hidden_layers", "n_layer", "num_layers")
_source = cache(inspect.getsource)


def code_of(file):
    return re.sub(r"//.*", "", file.read_text("utf-8"))


def function_in(code, name):
    found = re.search(rf"^\S.*\b{name}\(.*?\n(?s:(.*?))^}}", code, re.M)
    return found[1] if found else ""


def keys_in(code, names, initial):
    """The keys that this code reads, each with its default if that is a literal, and those that it requires."""
    read = {names[name]: None for name in re.findall(r"LLM_KV_\w+", code) if name in names}
    required = set()
    for found in _GET.finditer(code):
        indent, before, name, target, rest = found.groups()
        if name not in names:
            continue
        if (
            len(indent) == 4
            and before == "ml."
            and re.fullmatch(r"(,\s*hparams\.n_layer\w*(\(\))?)?(,\s*true)?\);\s*", rest)
        ):
            required.add(names[name])
        elif assigned := re.findall(rf"{re.escape(target)}\s*=\s*([^=;]+;)", code):
            literal = re.fullmatch(_LITERAL, assigned[0]) if len(assigned) == 1 else None
            read[names[name]] = json.loads(literal[1].rstrip(".")) if literal else None
        else:
            read[names[name]] = initial.get(target.removeprefix("hparams."))
    return read, required


def tensors_in(code, names):
    """The weights that are always required, and the dimensions that are always the hidden size or the expert count."""
    required, sizes, in_loop = set(), {}, False
    for line in code.splitlines():
        indent = len(line) - len(line.lstrip())
        if indent == 4:
            in_loop = bool(_LAYER_LOOP.search(line))
        in_loop = in_loop and not re.search(r"\b(continue|break);", line)
        if re.search(r"\breturn;", line):
            required.add(None)
        for name, layer, dimensions, flags in _CREATE.findall(line):
            if name not in names:
                continue
            is_certain = (indent == 8 and in_loop and layer) if "%d" in names[name] else indent == 4
            if flags == "0" and is_certain and not re.search(r"\?|\bif\b", line):
                required.add(names[name])
            found = [word if word in ("n_embd", "n_expert") else "" for word in map(str.strip, dimensions.split(","))]
            found = ["" if re.search(rf"\b{word}\s*=[^=]", code) else word for word in found]
            sizes.setdefault(name, []).append(found)
    agreed = {
        names[name]: [words[0] if len(set(words)) == 1 else "" for words in zip(*shapes, strict=False)]
        for name, shapes in sizes.items()
        if len(shapes) == len(re.findall(rf"{name},\s*\"weight\"", code))
    }
    return [] if None in required else sorted(required), {name: it for name, it in agreed.items() if any(it)}


def networks(root):
    import gguf

    tables, model = code_of(root / "src/llama-arch.cpp"), code_of(root / "src/llama-model.cpp")
    names = dict(re.findall(r"\{\s*(LLM_\w+),\s*\"([^\"]+)\"\s*\}", tables))
    keys = {name: key[3:] for name, key in names.items() if key.startswith("%s.")}
    literals = re.findall(rf"(\w+)\s*=\s*{_LITERAL}", code_of(root / "src/llama-hparams.h"))
    initial = {name: json.loads(value.rstrip(".")) for name, value in literals}
    parents = dict(re.findall(r"struct (llama_model_\w+) : public (\w+)", code_of(root / "src/models/models.h")))
    files = [code_of(file) for file in sorted((root / "src/models").glob("*.cpp"))]
    listed = {gguf.MODEL_ARCH_NAMES[arch]: tensors for arch, tensors in gguf.MODEL_TENSORS.items()}

    def lineage(kind):
        return [kind, *lineage(parents[kind])] if kind in parents else []

    def method(kind, name):
        marks = [f"{it}::{name}" for it in lineage(kind)]
        return next((function_in(code, mark) for mark in marks for code in files if f"{mark}(" in code), "")

    read, required = keys_in(function_in(model, r"llama_model\w*::load_hparams"), keys, initial)
    rows = {"*": {"reads": read, "required_keys": sorted(required)}}
    for labels, kind in re.findall(r"((?:case LLM_ARCH_\w+:\s*)+)return new (\w+)\(", model):
        whole = "".join(code for code in files if any(f"{it}::" in code for it in lineage(kind)))
        settings = method(kind, "load_arch_hparams")
        read, required = keys_in(settings, keys, initial)
        read = dict.fromkeys(keys_in(whole, keys, {})[0]) | read
        if "load_swa_pattern" in whole:
            read["attention.sliding_window_pattern"] = None
        if re.search(r"hparams\.causal_attn\s*=", settings):
            read["attention.causal"] = None
        needed, sizes = tensors_in(method(kind, "load_arch_tensors"), names)
        for name in (names[label] for label in re.findall(r"LLM_ARCH_\w+", labels)):
            places = {names[it] for it in re.findall(r"LLM_TENSOR_\w+", whole) if it in names}
            places |= {
                gguf.TENSOR_NAMES[it].replace("{bid}", "%d") for it in listed.get(name, ()) if it in gguf.TENSOR_NAMES
            }
            if "create_tensor_qkv" in whole:
                places |= {f"blk.%d.attn_{part}" for part in ("q", "k", "v", "qkv")}
            if "create_tensor_gate_up_exps" in whole:
                places |= {f"blk.%d.ffn_{part}_exps" for part in ("gate", "up", "gate_up")}
            if re.search(r"^ {8}create_tensor_qkv\(.*, 0\);", method(kind, "load_arch_tensors"), re.M):
                needed = sorted({*needed, *(f"blk.%d.attn_{part}" for part in "qkv" if "blk.%d.attn_output" in needed)})
            rows[name] = {
                "reads": read,
                "required_keys": sorted(required),
                "places": sorted(places),
                "required_tensors": needed,
                "sizes": sizes,
            }
    del rows["clip"]  # a projector is loaded by other code
    return rows


def _config_keys(node, bound):
    """The config keys of which an expression is the plain value, in order of precedence. Empty if it is computed."""
    if isinstance(node, ast.Name):
        values = bound.get(node.id, [])
        return _config_keys(values[0], {}) if len(values) == 1 else []
    text = ast.unparse(node)
    if text == "self.block_count":
        return list(_LAYER_KEYS)
    plain = (
        r"(?:float\(|int\(|bool\()?(?:self\.)?(?:hparams\[('\w+')\]|"
        r"(?:hparams|rope_params)\.get\(('\w+')(?:, [\w.-]+)?\)|find_hparam\(\[([^]]*)\][^()]*\))\)?"
    )
    return re.findall(r"'(\w+)'", "".join(found.groups(""))) if (found := re.fullmatch(plain, text)) else []


@cache
def _tree(function):
    return ast.parse(textwrap.dedent(inspect.getsource(function)))


@cache
def _written_key(method):
    import gguf

    found = re.findall(
        r"Keys\.([\w.]+?)\.format",
        _source(getattr(gguf.GGUFWriter, method)) if hasattr(gguf.GGUFWriter, method) else "",
    )
    key = operator.attrgetter(found[0])(gguf.Keys) if len(set(found)) == 1 else ""
    return key.removeprefix("{arch}.") if key.startswith("{arch}.") else None


@cache
def _copies(function):
    """For each key that the function writes, the config keys that it copies, and whether it does so whenever stated."""
    tree, bound, found = _tree(function), {}, {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.NamedExpr | ast.AugAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                bound.setdefault(ast.unparse(target), []).append(node.value)

    def visit(node, tests):
        is_write = isinstance(node, ast.Call) and ast.unparse(node.func).startswith("self.gguf_writer.add_")
        if is_write and (key := _written_key(getattr(node.func, "attr", ""))):
            sources = _config_keys(node.args[0], bound) if node.args else []
            own = [*sources, ast.unparse(node.args[0])] if sources else []
            is_sure = all(any(word in test for word in own) and " and " not in test for test in tests)
            found[key] = [[] if key in found else sources, is_sure]
        for child in ast.iter_child_nodes(node):
            visit(child, [*tests, ast.unparse(node.test)] if isinstance(node, ast.If) else tests)

    visit(tree, [])
    return found


def _is_causal(kind):
    """What a class says of attention whatever the config. None if it depends on something."""
    for parent in kind.__mro__:
        if parent.__module__ == "conversion.base":
            break
        functions = [
            it for it in vars(parent).values() if inspect.isfunction(it) and it.__module__ == parent.__module__
        ]
        if calls := re.findall(
            r"^( *)self.gguf_writer.add_causal_attention\((.*)\)", "".join(map(_source, functions)), re.M
        ):
            return {"False": False, "True": True}.get(calls[0][1]) if [len(it) for it, _ in calls] == [8] else None
    return True


def conversions():
    import conversion
    import gguf

    rows = {}
    conversion.load_all_models()
    for name, kind in conversion.ModelBase._model_classes[conversion.ModelType.TEXT].items():
        copies, changed, is_reached = {}, set(), True
        for parent in kind.__mro__:
            own = {key: it for key, it in vars(parent).items() if inspect.isfunction(it)}
            if parent.__module__ != "conversion.base":
                code = "".join(_source(it) for it in own.values() if it.__module__.startswith("conversion"))
                changed |= set(re.findall(r"hparams(?:\[|\.pop\()[\"'](\w+)[\"'](?:\] *[-+*/]?= |[,)])", code))
                changed |= set(_LAYER_KEYS if re.search(r"self\.block_count *[-+*]?= ", code) else ())
                for other in (it for key, it in own.items() if key != "set_gguf_parameters"):
                    if other.__module__.startswith("conversion"):
                        written = re.findall(r"gguf_writer\.(add_\w+)", _source(other))
                        copies = {_written_key(it): [[], False] for it in written} | copies
            if is_reached and (function := own.get("set_gguf_parameters")):
                copies = _copies(function) | copies
                is_reached = ".set_gguf_parameters(" in ast.unparse(_tree(function))
        plain = {key: it for key, it in copies.items() if it[0] and changed.isdisjoint(it[0])}
        if architecture := gguf.MODEL_ARCH_NAMES.get(getattr(kind, "model_arch", None)):
            rows[name] = {"architecture": architecture, "copies": plain, "is_causal": _is_causal(kind)}
    # Most classes inherit most copies, so those of the base class are stored once.
    common = rows["*"] = {
        "copies": {k: it for k, it in _copies(conversion.base.TextModel.set_gguf_parameters).items() if it[0]}
    }
    for row in (row for row in rows.values() if row is not common):
        both = dict.fromkeys(common["copies"]) | row["copies"]
        row["copies"] = {key: it for key, it in both.items() if it != common["copies"].get(key)}
    return rows


def main(root, target=KNOWLEDGE):
    sys.path[:0] = [str(root), str(root / "gguf-py")]
    for file, rows in (("gguf_networks.tsv", networks(root)), ("gguf_conversions.tsv", conversions())):
        lines = (f"{name}\t{json.dumps(rows[name], separators=(',', ':'), sort_keys=True)}\n" for name in sorted(rows))
        (target / file).write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
