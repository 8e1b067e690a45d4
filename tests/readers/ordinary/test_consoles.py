"""Paths in other scripts, under an ASCII locale and on a Windows console."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import FIXTURES, ROOT, copy_folder

ASCII_LOCALE = {"LC_ALL": "C", "LANG": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def run(environment, *words):
    command = [sys.executable, "-m", "tokcheck", *map(str, words)]
    done = subprocess.run(command, cwd=ROOT, env={**os.environ, **environment}, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


@pytest.mark.parametrize("console", ["ascii", "cp437"])
def test_tokenizer_json_loads_from_any_path(tmp_path, console):
    folder = copy_folder(FIXTURES / "bpe", tmp_path / "мои 模型")
    environment = {**ASCII_LOCALE, "PYTHONIOENCODING": console}
    assert b"636" in run(environment, "encode", folder, "--text", "<|im_end|> привет")


def test_a_modelfile_names_a_file_in_another_script(tmp_path):
    shutil.copy(FIXTURES / "bpe.gguf", tmp_path / "модель.GGUF")
    (tmp_path / "Modelfile").write_bytes("FROM ./модель.GGUF\r\n".encode("utf-8-sig"))
    assert b"636" in run(ASCII_LOCALE, "encode", tmp_path / "Modelfile", "--text", "<|im_end|>")


@pytest.mark.parametrize("console", ["ascii", "cp1252"])
def test_a_template_is_saved_exactly_whatever_the_console(tmp_path, console):
    template = "<｜User｜>{{ messages[0].content }}\n::é ##[x]\n"
    folder = copy_folder(FIXTURES / "bpe", tmp_path / "model", {"chat_template.jinja": template})
    command = [sys.executable, "-m", "tokcheck", "show", folder, "--template"]
    with open(tmp_path / "saved", "wb") as saved:
        subprocess.run(command, cwd=ROOT, env={**os.environ, "PYTHONIOENCODING": console}, stdout=saved, check=True)
    assert (tmp_path / "saved").read_bytes() == template.encode()
