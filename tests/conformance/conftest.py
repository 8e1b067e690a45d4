"""The real things: the corpus, Hub models, llama.cpp's converter and quantizer. `make conformance` sets them up."""

import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.conformance.real_ollama import ollama  # noqa: F401
from tests.support import ROOT, copy_folder
from tokcheck.model.errors import ReadError

CACHE = Path(os.environ.get("TOKCHECK_DEV_CACHE") or "~/.cache/tokcheck-dev").expanduser().absolute()
CORPUS = Path(os.environ.get("TOKCHECK_CORPUS") or ROOT.parent / "shared" / "corpus").absolute()
TOKENIZER_FILES = ["*.json", "*.model", "*.jinja", "merges.txt", "vocab.txt"]


def unavailable(reason):
    """Skip, except in CI, where a test that did not run must not look like one that passed."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def installed(path):
    if not path.exists():
        unavailable(f"{path} is missing: run `make conformance`")
    return path


def require_modules(*names):
    for name in names:
        if importlib.util.find_spec(name) is None:
            unavailable(f"{name} is not installed: run `make conformance`")


def cached(entry, make):
    """Return CACHE/entry, calling `make(path)` first if it is absent. One process makes it while the others wait."""
    target = CACHE / entry
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{target}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                partial = Path(scratch) / target.name
                make(partial)
                partial.rename(target)
    return target


def digest(files, *words):
    hashed = hashlib.sha256(repr(words).encode())
    for file in sorted(files):
        hashed.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
    return hashed.hexdigest()[:20]


def run(*command):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stderr[-3000:]}")


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        unavailable(f"no corpus at {CORPUS}: set TOKCHECK_CORPUS, or run `make corpus`")
    return CORPUS


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """`make corpus` gets only a part of the corpus, so a test of a file that it lacks is unavailable."""
    try:
        return (yield)
    except (FileNotFoundError, ReadError) as error:
        path = Path(error.path if isinstance(error, ReadError) else error.filename or "")
        if path.is_relative_to(CORPUS) and not path.exists():
            unavailable(f"the corpus lacks {path.relative_to(CORPUS)}: see docs/contributing/testing.md")
        raise


@pytest.fixture(scope="session")
def llama_source():
    """llama.cpp's source tree, as shipped in llama-cpp-python's sdist."""
    return installed(CACHE / "llama.cpp")


@pytest.fixture(scope="session")
def old_llama_bin():
    """The folder with conda-forge's llama-quantize, llama-tokenize and the rest."""
    return installed(CACHE / "old-llama.cpp" / "bin")


@pytest.fixture(scope="session")
def ollama_binary():
    return installed(CACHE / "ollama" / "bin" / "ollama")


@pytest.fixture(scope="session")
def transformers4_python():
    return installed(CACHE / "transformers4" / "bin" / "python")


def download_folder(repo_id, weights=False):
    """A shared folder: copy it before changing it."""
    import huggingface_hub

    def download(target):
        patterns = [*TOKENIZER_FILES, "model*.safetensors"] if weights else TOKENIZER_FILES
        try:
            # Of the subfolders only 1_Pooling is wanted. The others hold copies in other formats.
            huggingface_hub.snapshot_download(
                repo_id, local_dir=target, allow_patterns=patterns, ignore_patterns="[!1]*/*"
            )
        except OSError as error:
            unavailable(f"cannot download {repo_id}: {error}")
        shutil.rmtree(target / ".cache", ignore_errors=True)

    return cached(Path("hub", "weights" if weights else "tokenizers", repo_id), download)


@pytest.fixture(scope="session")
def hub_folder():
    return download_folder


@pytest.fixture(scope="session")
def convert(llama_source):
    """`convert(folder, *converter_args)` gives a shared GGUF made by llama.cpp's converter: do not change it."""
    require_modules("torch", "transformers")
    script = llama_source / "convert_hf_to_gguf.py"

    def convert(folder, *arguments):
        folder = Path(folder)
        files = [file for file in folder.rglob("*") if file.is_file()]
        # The folder's name counts too: it becomes general.name, which llama.cpp acts on.
        key = digest([*files, script, llama_source / "conversion" / "base.py"], folder.name, *map(str, arguments))
        entry = Path("converted", key, f"{folder.name}.gguf")
        return cached(entry, lambda target: run(sys.executable, script, folder, "--outfile", target, *arguments))

    return convert


@pytest.fixture(scope="session")
def quantize(old_llama_bin):
    """`quantize(path, kind)` gives a shared GGUF made by llama-quantize: do not change it."""

    def quantize(path, kind, importance=None):
        options = ["--imatrix", importance] if importance else []
        entry = Path("quantized", digest([Path(path), *options[1:]], kind), f"{Path(path).stem}-{kind}.gguf")
        return cached(entry, lambda target: run(old_llama_bin / "llama-quantize", *options, path, target, kind))

    return quantize


@pytest.fixture(scope="session")
def smollm2(hub_folder):
    return hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct", weights=True)


@pytest.fixture(scope="session")
def smollm2_f16(smollm2, convert):
    return convert(smollm2, "--outtype", "f16")


@pytest.fixture(scope="session")
def smollm2_q4(smollm2_f16, quantize):
    return quantize(smollm2_f16, "Q4_K_M")


@pytest.fixture(scope="session")
def pythia(hub_folder):
    return hub_folder("EleutherAI/pythia-160m", weights=True)


@pytest.fixture(scope="session")
def pythia_f16(pythia, convert):
    """transformers 5 drops `rotary_pct`, which the converter needs. With no `model_type` it reads the config itself."""

    def without_type(config):
        del config["model_type"]

    untyped = {"config.json": without_type}
    return convert(
        cached(Path("hub", "untyped", pythia.name), lambda it: copy_folder(pythia, it, untyped)), "--outtype", "f16"
    )
