"""Writes a tiny GGUF of every class that the converter takes, and keeps those that the newest llama.cpp loads.

Usage: python -m tests.conformance.loadable_networks LLAMA_CPP OUTPUT
It is a program of its own because the converter brings its own `gguf`.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts import tiny_networks as tiny
from tests.conformance.every_network import SIZES, converted, noise
from tokcheck.knowledge.recipes import recipes_by_names

# A file may make llama.cpp abort. So each is loaded in a process of its own.
_LOADS = """
import os, sys, llama_cpp
for path in sys.argv[1:]:
    if os.fork() == 0:
        os._exit(not llama_cpp.llama_model_load_from_file(path.encode(), llama_cpp.llama_model_default_params()))
    if os.wait()[1]:
        os.remove(path)
"""


def main(llama_cpp, output):
    output.mkdir()
    for recipes in recipes_by_names(tiny.shared_classes(llama_cpp)):
        if recipes.knows("gguf"):
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch, "tiny")
                tiny.save_tiny(recipes.name, SIZES, tiny.Options(*recipes.row["built_with"]["gguf"]), folder, noise)
                shutil.move(converted(recipes.name, llama_cpp, folder), output / f"{recipes.name}.gguf")
    subprocess.run([sys.executable, "-c", _LOADS, *output.iterdir()], check=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
