"""The verdicts of `--for`, against real builds of llama.cpp and real releases of transformers.

`make versions` runs them all. Of the builds, the tables hold only the names that 9222 knows, and nothing of the others.
Of the releases, they hold neither 5.5.0 nor 5.10.2.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tokcheck
from tests.conformance.conftest import cached, digest, require_modules
from tests.conformance.real_builds import from_scripts, refusal, rendered_questions
from tests.conformance.tiny_models import tiny_gguf, tiny_model
from tests.support import FIXTURES, ROOT, copy_folder, rewrite_gguf
from tokcheck.api.inputs import open_model
from tokcheck.compare.rules.decoding.samples import EVERYDAY
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS
from tokcheck.readers.gguf_purpose import accessory_kind
from tokcheck.runtimes.chat.prompts import render

_IS_FULL = bool(os.environ.get("TOKCHECK_EVERY_VERSION"))
BUILDS = ["6191", "7700", "8646", "9222"] if _IS_FULL else ["8646"]
RELEASES = ["4.57.6", "5.0.0", "5.5.0", "5.10.2", "5.19.0", "5.27.1"] if _IS_FULL else ["5.10.2"]
ABOUT_BUILDS = ["build-too-old", "pre-recent", "mtp-block-missing"]
ABOUT_CLASSES = [
    *("class-replaces-pipeline", "class-replaces-decoder"),
    *("tokenizer-class-unknown", "tokenizer-class-unusable", "needs-transformers-5"),
]


@pytest.fixture(scope="module", params=BUILDS)
def build(request):
    require_modules("gguf")
    return f"llama.cpp@b{request.param}", from_scripts("generate_llamacpp_history", f"build_of({request.param!r})")


def said_to_fail(path, target, rules):
    """None where tokcheck says that it does not know."""
    findings = tokcheck.check(path, targets=target).findings
    found = [it for top in findings for it in (top, *top.consequences) if it.rule in rules]
    if any(it.severity == "error" for it in found):
        return True
    return None if any("it is not known whether" in str(it.evidence) for it in found) else False


def assert_agree(verdicts):
    """`verdicts` holds ours and the real one for each input. Saying "not known" is never wrong, but must be rare."""
    unknown = [name for name, (ours, _) in verdicts.items() if ours is None]
    print(f"{len(verdicts)} inputs, {sum(bool(real) for _, real in verdicts.values())} fail, not known: {unknown}")
    assert {name: it for name, it in verdicts.items() if it[0] not in (None, bool(it[1]))} == {}
    assert len(unknown) < len(verdicts) / 2


def test_vocabularies_and_pre_names(build, corpus, tmp_path):
    target, programs = build
    files = sorted(corpus.glob("*/*.gguf"))
    for name in PRE_TOKENIZERS:
        files.append(rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / f"{name}.gguf", {"tokenizer.ggml.pre": name}))
    assert_agree({it.name: (said_to_fail(it, target, ABOUT_BUILDS), refusal(programs, it, False)) for it in files})


@pytest.fixture(scope="module")
def networks(llama_source):
    """A tiny GGUF of each class that the converter takes, and that the newest llama.cpp loads."""
    require_modules("torch", "transformers", "llama_cpp")
    script = ROOT / "tests/conformance/loadable_networks.py"
    key = digest([script, ROOT / "scripts/tiny_networks.py", llama_source / "conversion/base.py"])
    command = [sys.executable, "-m", "tests.conformance.loadable_networks", llama_source]
    folder = cached(
        Path("networks", key), lambda it: subprocess.run([*command, it], cwd=ROOT, check=True, capture_output=True)
    )
    return sorted(folder.glob("*.gguf"))


def test_every_network(build, networks):
    target, programs = build
    assert len(networks) > 60
    models = [it for it in networks if not accessory_kind(open_model(it).artifact)]
    verdicts = {it.stem: (said_to_fail(it, target, ABOUT_BUILDS), refusal(programs, it, True)) for it in models}
    # The history does not hold how a build works out a shape, nor its mistakes in a tensor's name.
    unforeseen = {name for name, (_, real) in verdicts.items() if re.search("wrong shape|%d", real or "")}
    print(f"refused for a shape, or by a mistake of the build: {sorted(unforeseen)}")
    assert_agree({name: it for name, it in verdicts.items() if name not in unforeseen})


def test_chat_templates(build, corpus, tmp_path):
    """Only the conversations count that the newest build renders."""
    (target, programs), model, verdicts = build, tiny_gguf(tiny_model("llama")), {}
    for file in sorted(corpus.glob("templates/*.jinja")):
        gguf = rewrite_gguf(model, tmp_path / "chat.gguf", {"tokenizer.chat_template": file.read_text("utf-8")})
        names = {"question", "turns", "system"} & render(open_model(gguf), "default").texts.keys()
        verdicts[file.stem] = (
            said_to_fail(gguf, target, ABOUT_BUILDS),
            names - rendered_questions(programs, gguf, names),
        )
    assert_agree(verdicts)


def _with_classes(folder):
    """Each fixture under classes and model types that the releases choose between in their own ways."""
    for base in ("bpe", "spm"):
        for name in ("LlamaTokenizerFast", "GPT2Tokenizer", "Qwen2Tokenizer", "TokenizersBackend", "GemmaTokenizer"):
            for kind in ("llama", "qwen2", "qwen3", "mistral", "granite"):
                edits = {
                    "tokenizer_config.json": lambda it, name=name: it.update(tokenizer_class=name),
                    "config.json": lambda it, kind=kind: it.update(model_type=kind),
                }
                yield copy_folder(FIXTURES / base, folder / f"{base}-{name}-{kind}", edits)


@pytest.mark.parametrize("version", RELEASES)
def test_folders(version, corpus, transformers4_python, tmp_path):
    folders = [file.parent for file in sorted(corpus.glob("*/*/tokenizer.json"))] + list(_with_classes(tmp_path))
    models = {folder: open_model(folder) for folder in folders}
    models = {folder: it for folder, it in models.items() if _is_whole(it)}
    is_old = version.startswith("4.")
    environment = None if is_old else from_scripts("generate_transformers_history", f"environment_with({version!r})")
    command = [transformers4_python if is_old else sys.executable, ROOT / "tests/conformance/auto_tokenizer.py"]
    asked = json.dumps({"folders": list(map(str, models)), "texts": EVERYDAY})
    done = subprocess.run(command, input=asked, env=environment, capture_output=True, text=True, check=True)
    verdicts = {}
    for (folder, model), real in zip(models.items(), json.loads(done.stdout.splitlines()[-1]), strict=True):
        ours = said_to_fail(folder, f"transformers@{version}", ABOUT_CLASSES)
        verdicts[folder.name] = ours, real is None or _departs(model, real)
    assert_agree(verdicts)


def _is_whole(model):
    """Other rules report a damaged file."""
    return model.shows("all tokens") and not model.artifact.unread and not model.encode_error


def _departs(model, real):
    ids = model.encode_many(EVERYDAY)
    rows = zip(EVERYDAY, model.decode_many(ids), real["decoded"], strict=True)
    return ids != real["ids"] or any(text == kept and text.strip() != found.strip() for text, kept, found in rows)
