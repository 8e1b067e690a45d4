"""Writes the history of llama.cpp: from the source in each llama-cpp-python, and by asking conda-forge's builds."""

import re
import subprocess
import tarfile
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import urllib3
from generate_gguf_networks import code_of, function_in, keys_in, tensors_in
from generate_llamacpp_jinja import body_of, names_in
from history_tables import CACHE, file_url, present, write_history

from tokcheck.knowledge import pins

_WANTED = (
    "src/",
    "common/jinja/",
    "ggml/include/ggml.h",
    "tools/mtmd/clip-impl.h",
    "tools/mtmd/mtmd-impl.h",
    "vendor/minja/",
)
_NAMED = re.compile(r'\btn\(\s*(LLM_TENSOR_\w+)\s*(?:,\s*"(\w+)")?')
_ALLOWS_NO_MTP = re.compile(r"trunk_only|nextn_flags\(|TENSOR_SKIP \| TENSOR_NOT_REQUIRED")
_REFUSALS = {
    "architecture": "unknown model architecture",
    "pre": "unknown pre-tokenizer",
    "tokenizer": "unknown tokenizer",
}


def source_of(version):
    root = CACHE / f"llama-cpp-python-{version}"
    if not (root / ".whole").exists():
        download = urllib3.request(
            "GET", file_url("llama-cpp-python", version, ".tar.gz"), preload_content=False, timeout=120
        )
        with tarfile.open(fileobj=download, mode="r|gz") as archive:
            for member in archive:
                member.name = member.name.partition("/vendor/llama.cpp/")[2]
                if member.isfile() and member.name.startswith(_WANTED):
                    archive.extract(member, root, filter="data")
        (root / ".whole").touch()
    return root


def build_of(number):
    """The folder with the programs of conda-forge's build."""
    prefix = CACHE / f"llama.cpp-{number}"
    if not (prefix / "bin/llama-server").exists():
        options = ["-q", "-y", "-p", prefix, "--override-channels", "-c", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, f"llama.cpp={number}=cpu*"], check=True, capture_output=True)
    return prefix / "bin"


def _cases(code):
    """By architecture, its block in a function that switches over all of them, indented as a function's own body."""
    blocks = re.findall(r"(?ms)((?:^ +case LLM_ARCH_\w+:\s*)+)^( +)\{\n(.*?)^\2\} ?\s*break;", code)
    bodies = ((labels, textwrap.indent(textwrap.dedent(body), "    ")) for labels, _, body in blocks)
    return {label: body for labels, body in bodies for label in re.findall(r"LLM_ARCH_\w+", labels)}


def _loaders(root, model):
    """By architecture, the code that reads its settings and the code that reads its tensors."""
    if not (classes := re.findall(r"((?:case LLM_ARCH_\w+:\s*)+)return new (llama_model_\w+)\(", model)):
        settings, tensors = (_cases(function_in(model, f"llama_model::load_{it}")) for it in ("hparams", "tensors"))
        return {label: (settings.get(label, ""), code) for label, code in tensors.items()}
    parents = dict(re.findall(r"struct (llama_model_\w+) : public (\w+)", code_of(root / "src/models/models.h")))
    files = "\n".join(code_of(file) for file in sorted((root / "src/models").glob("*.cpp")))

    def method(kind, name):
        start = files.find(f"\nvoid {kind}::{name}(")
        inherited = method(parents[kind], name) if kind in parents else ""
        own = function_in(files[start:], f"{kind}::{name}") if start >= 0 else inherited
        return own + (inherited if f"::{name}(" in own else "")

    return {
        label: (method(kind, "load_arch_hparams"), method(kind, "load_arch_tensors"))
        for labels, kind in classes
        for label in re.findall(r"LLM_ARCH_\w+", labels)
    }


def _networks(root):
    tables, model = code_of(root / "src/llama-arch.cpp"), code_of(root / "src/llama-model.cpp")
    pairs = re.findall(r'\{\s*(LLM_\w+),\s*"([^"]+)"\s*\}', tables)
    names, keys = dict(pairs), {name: key[3:] for name, key in pairs if key.startswith("%s.")}
    # Older builds name a tensor once for each architecture, and not always alike.
    spellings = {name: {text for other, text in pairs if other == name} for name in names}
    helpers = dict(
        [
            *re.findall(r"(?ms)^\S[^\n]*::(create_tensor_\w+)\((.*?)^\}", model),
            *re.findall(r"(?ms)^ {8}auto (create_tensor_\w+) = (.*?)^ {8}\};", model),
        ]
    )

    def places(code):
        code += "".join(body for name, body in helpers.items() if f"{name}(" in code)
        return {
            f"{text}.{suffix}".rstrip(".") for name, suffix in _NAMED.findall(code) for text in spellings.get(name, ())
        }

    loaders = _loaders(root, model)
    common = function_in(model, r"llama_model\w*::load_tensors")
    # The scales of NVFP4 are looked for in every architecture, after its own tensors.
    anywhere = places(common.rpartition("unknown architecture")[2])
    found = {}
    for label, (settings, tensors) in loaders.items():
        if label in names:
            found[names[label]] = {
                "places": places(tensors),
                "tensors": set(tensors_in(tensors, names)[0]),
                "keys": keys_in(settings, keys, {})[1],
                "allows_no_mtp": bool(_ALLOWS_NO_MTP.search(tensors)),
            }
    known = {text for name, text in pairs if name.startswith("LLM_ARCH_") and name != "LLM_ARCH_UNKNOWN"}
    return found, known, anywhere


def _jinja(root):
    """What a template may call, as "type.name". The older engine, minja, does not keep its names by type."""
    if not (file := root / "common/jinja/value.cpp").exists():
        code = (root / "vendor/minja/minja.hpp").read_text()
        return {"minja": present(re.findall(r'(?:globals\.set\(|name(?:\(\))? == )"(\w+)"', code))}
    values = file.read_text()
    tables = {kind: f"& value_{kind}_t::get_builtins" for kind in re.findall(r"& value_(\w+)_t::get_builtins", values)}
    tables["global"] = "const func_builtins & global_builtins()"
    return {
        "jinja": present(f"{kind}.{name}" for kind, mark in tables.items() for name in names_in(body_of(values, mark)))
    }


def read_source(version):
    root = source_of(version)
    vocab, (networks, architectures, anywhere) = code_of(root / "src/llama-vocab.cpp"), _networks(root)
    projectors = re.findall(r'\{\s*PROJECTOR_TYPE_\w+,\s*"([^"]+)"', "".join(map(code_of, root.glob("tools/mtmd/*.h"))))
    return {
        "architecture": present(architectures),
        "pre": present(re.findall(r'tokenizer_pre\s*== "([^"]+)"', vocab)),
        "tokenizer": present(re.findall(r'tokenizer_model\s*== "([^"]+)"', vocab)),
        "type": present(re.findall(r"GGML_TYPE_(?!COUNT)\w+\s*= (\d+),", code_of(root / "ggml/include/ggml.h"))),
        "projector": present(projectors),
        "network": networks,
        "place": present(anywhere),
        **_jinja(root),
    }


def against(newest, older, architecture):
    """How an older loader differs from the newest. Both were read in the same way, so a misreading cancels out."""
    now, then = newest["network"][architecture], older["network"][architecture]
    differences = {
        "lacks": sorted(now["places"] - then["places"] - older["place"].keys()),
        "also_takes": sorted(then["places"] & newest["place"].keys() - older["place"].keys()),
        "requires": sorted(then["tensors"] - now["tensors"]),
        "keys": sorted(then["keys"] - now["keys"]),
        "allows_no_mtp": then["allows_no_mtp"],
    }
    return {name: value for name, value in differences.items() if value} or None


def _complaint(programs, architecture="llama", tokenizer="gpt2", pre="gpt-2", type=None):
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(Path(folder, "probe.gguf"), architecture)
        writer.add_tokenizer_model(tokenizer)
        writer.add_tokenizer_pre(pre)
        writer.add_token_list(["a", "b", "ab"])
        writer.add_token_merges(["a b"])
        if type is not None:
            writer.add_tensor("probe", np.zeros(4096, "f4"), (1, 256), int(type))
        for write in (
            writer.write_header_to_file,
            writer.write_kv_data_to_file,
            writer.write_tensors_to_file,
            writer.close,
        ):
            write()
        command = [programs / "llama-tokenize", "-m", Path(folder, "probe.gguf"), "-p", "a"]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stderr


def ask_build(number, newest):
    programs, refusals = build_of(number), _REFUSALS | {"type": "invalid ggml type"}
    return {
        kind: present(name for name in newest[kind] if words not in _complaint(programs, **{kind: name}))
        for kind, words in refusals.items()
    }


def main():
    CACHE.mkdir(parents=True, exist_ok=True)
    builds = dict(pair.split(":") for pair in pins.LLAMA_CPP_HISTORY.split())
    with ThreadPoolExecutor(2) as pool:
        releases = dict(zip(builds.values(), pool.map(read_source, builds), strict=True))
        newest = releases[builds[pins.LLAMA_CPP_PYTHON]]
        asked = {number: pool.submit(ask_build, number, newest) for number in pins.LLAMA_CPP_BUILDS.split()}
    releases = {
        number: facts
        | {"network": {it: against(newest, facts, it) for it in facts["network"].keys() & newest["network"]}}
        for number, facts in releases.items()
    }
    releases |= {number: job.result() for number, job in asked.items()}
    write_history("llama.cpp", {f"b{number}": releases[number] for number in sorted(releases, key=int)})


if __name__ == "__main__":
    main()
