"""Writes the history of vLLM, SGLang and mlx-lm: the transformers that each allows, its architectures and its habits.

Only a few files are read of each wheel, by range.
"""

import ast
import email
import inspect
import json
import re
from concurrent.futures import ThreadPoolExecutor

from history_tables import CACHE, file_url, fingerprint, minor, present, write_history
from packaging.requirements import Requirement
from packaging.version import Version
from remotezip import RemoteZip

from tokcheck.knowledge import pins


def requirement(wheel):
    metadata = email.message_from_bytes(
        wheel.read(next(it for it in wheel.namelist() if it.endswith("-info/METADATA")))
    )
    wanted = (Requirement(line) for line in metadata.get_all("Requires-Dist"))
    return str(next(it for it in wanted if it.name == "transformers").specifier)


def source(wheel, pattern):
    return "\n".join(wheel.read(name).decode() for name in wheel.namelist() if re.search(pattern, name))


def read_vllm(wheel):
    tables = (
        it
        for it in ast.parse(source(wheel, r"^vllm/model_executor/models/registry\.py$")).body
        if isinstance(it, ast.Assign)
    )
    current = (
        it.value
        for it in tables
        if re.fullmatch(r"_(?!PREVIOUS|OOT|SPECULATIVE)\w+_MODELS", ast.unparse(it.targets[0]))
    )
    keys = (key for table in current if isinstance(table, ast.Dict) for key in table.keys)
    repaired = re.search(
        r"(?s)_INCORRECT_TOKENIZER_CLASS[^=]*= \{(.*?)\}", source(wheel, r"^vllm/tokenizers/registry\.py$")
    )
    modes = re.findall(
        r"if arch (?:==|in) ([^:]+):\s+self\.tokenizer_mode = ", source(wheel, r"^vllm/config/model\.py$")
    )
    return {
        "architecture": present(key.value for key in keys if isinstance(key, ast.Constant)),
        "runs as written": present(re.findall(r'"([^"]+)"', repaired[1] if repaired else "")),
        "own format": present(re.findall(r'"([^"]+)"', " ".join(modes))),
    }


def read_sglang(wheel):
    entries = re.findall(r"(?ms)^EntryClass\b[^=]*= (\[.*?\]|\w+)", source(wheel, r"^sglang/srt/models/.*\.py$"))
    loader = source(wheel, r"^sglang/srt/(utils/)?hf_transformers(_utils|/tokenizer)\.py$")
    formats = re.sub(r"#.*", "", source(wheel, r"^sglang/srt/parser/conversation\.py$"))
    by_type = re.search(r"(?s)MODEL_TYPE_TO_TEMPLATE = \{(.*?)\}", formats)
    by_pattern = re.findall(r'if re\.search\(\s*r"(.+)",\s*model_path,[^)]*\):\s+return "(.+)"', formats)
    by_word = re.findall(r'if "(.+)" in model_path\.lower\(\):\s+return "(.+)"', formats)
    return {
        "architecture": present(re.findall(r"\w+", re.sub(r"#.*", "", "\n".join(entries)))),
        "habit": present(["restores pipeline"] if "backend.pre_tokenizer = raw.pre_tokenizer" in loader else []),
        "own format": dict(re.findall(r'"(.+)": "(.+)"', by_type[1] if by_type else "")),
        "format by path": dict([*by_pattern, *((re.escape(word), name) for word, name in by_word)]),
    }


def read_mlx_lm(wheel):
    files = (re.fullmatch(r"mlx_lm/models/(\w[\w-]*)\.py", name) for name in wheel.namelist())
    renamed = re.search(r"(?s)MODEL_REMAPPING = \{(.*?)\}", source(wheel, r"^mlx_lm/utils\.py$"))[1]
    return {"architecture": present([*(found[1] for found in files if found), *re.findall(r'"([^"]+)":', renamed)])}


def measure(package, version, read):
    file = CACHE / f"{package}-{version}-{fingerprint(inspect.getsource(read))}.json"
    if not file.exists():
        # SGLang's models are in hundreds of files, so there one long read is quicker than many short ones.
        with RemoteZip(
            file_url(package, version, ".whl"), initial_buffer_size=(64 if package == "sglang" else 2) << 20
        ) as wheel:
            file.write_text(json.dumps({"requires": requirement(wheel), **read(wheel)}))
    found = json.loads(file.read_text())
    allowed = Requirement("transformers" + found.pop("requires")).specifier
    # Of each minor release only one patch was measured, and it stands for the one that a server pins.
    pinned = {minor(it.version) for it in allowed if it.operator == "=="}
    releases = [minor(it) for it in pins.TRANSFORMERS_HISTORY.split() if Version(it) in allowed or minor(it) in pinned]
    return {"needs": {"transformers": releases}, **found}


def main():
    CACHE.mkdir(parents=True, exist_ok=True)
    for package, versions, read, label in (
        ("vllm", pins.VLLM_HISTORY, read_vllm, minor),
        ("sglang", pins.SGLANG_HISTORY, read_sglang, str),
        ("mlx-lm", pins.MLX_LM_HISTORY, read_mlx_lm, minor),
    ):
        with ThreadPoolExecutor(4) as pool:
            jobs = {label(it): pool.submit(measure, package, it, read) for it in versions.split()}
        write_history(package, {version: job.result() for version, job in jobs.items()})


if __name__ == "__main__":
    main()
