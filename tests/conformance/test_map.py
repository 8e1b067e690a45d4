"""`map`'s draft verdicts, against llama.cpp's own `common_speculative_are_compatible`."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

import tokcheck
from tests.conformance.conftest import cached, digest, installed, run, unavailable
from tests.support import FIXTURES, rewrite_gguf

SOURCE = Path(__file__).with_name("draft_driver.cpp")
KEY = "tokenizer.ggml."


@pytest.fixture(scope="module")
def driver(llama_source):
    libraries = installed(Path(sysconfig.get_path("platlib"), "lib", "libllama-common.so")).parent
    compiler = shutil.which("c++") or unavailable("there is no C++ compiler")
    includes = [f"-I{llama_source / folder}" for folder in ("include", "ggml/include")]
    linking = [f"-L{libraries}", f"-Wl,--disable-new-dtags,-rpath,{libraries}", "-lllama-common", "-lllama"]
    return cached(
        Path("draft-driver", digest([SOURCE, llama_source / "include/llama.h"], str(libraries))),
        lambda target: run(compiler, "-std=c++17", "-O0", *includes, SOURCE, "-o", target, *linking),
    )


def real_verdicts(driver, ggufs):
    lines = subprocess.run([driver, *ggufs], capture_output=True, check=True).stdout.decode().splitlines()
    return [[digit == "1" for digit in line.split()[1]] for line in lines if line.startswith("verdicts ")]


def our_verdicts(targets, drafts):
    targets, drafts = list(map(tokcheck.load, targets)), list(map(tokcheck.load, drafts))
    return [[tokcheck.map_ids(a, b).uses["draft_llama_cpp"].ok for b in drafts] for a in targets]


def renamed(token_id):
    return {KEY + "tokens": lambda old: [*old[:token_id], "<renamed>", *old[token_id + 1 :]]}


def padded(rows):
    return {
        KEY + "tokens": lambda old: old + [f"[PAD{len(old) + i}]" for i in range(rows)],
        KEY + "token_type": lambda old: old + [5] * rows,
    }


def test_each_limit_of_the_rule(driver, tmp_path):
    changes = [renamed(4), renamed(5), padded(128), padded(129)]
    changes += [
        {f"{KEY}add_{end}_token": adds, f"{KEY}{end}_token_id": token_id}
        for end in ("bos", "eos")
        for adds in (True, False)
        for token_id in (1, 2)
    ]
    ggufs = [FIXTURES / f"{name}.gguf" for name in ("bpe", "spm", "unigram", "wordpiece")]
    ggufs += [rewrite_gguf(ggufs[0], tmp_path / f"{i}.gguf", change) for i, change in enumerate(changes)]
    ggufs.append(rewrite_gguf(ggufs[3], tmp_path / "no-bos.gguf", {KEY + "add_bos_token": False}))
    real = real_verdicts(driver, ggufs)
    assert real[0][4:8] == [True, False, True, False]
    assert our_verdicts(ggufs, ggufs) == real


def test_a_folder_is_judged_as_its_gguf(driver, corpus, llama_source):
    names = ("llama-2", "mistral-7b-instruct-v0.3", "qwen3")
    ggufs = [corpus / "converted" / f"{name}.gguf" for name in names]
    ggufs += [llama_source / "models" / f"ggml-vocab-{name}.gguf" for name in ("llama-spm", "phi-3", "qwen2")]
    folders = [corpus / "hf" / name for name in names]
    assert our_verdicts(folders, ggufs) == real_verdicts(driver, ggufs)[: len(names)]
