"""Writes every generated table in tokcheck/knowledge again, from the versions in its pins.py.

Usage: python scripts/knowledge.py DEV_CACHE [--check]

With --check nothing is written, and the status is 1 if a table is out of date. `make knowledge` runs this.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KNOWLEDGE = Path("tokcheck", "knowledge")


def commands(cache):
    """The slowest come first, since two run at a time."""
    new, old, llama_cpp = cache / "venv/bin/python", cache / "transformers4/bin/python", cache / "llama.cpp"
    return [
        (new, "generate_tensor_recipes.py", llama_cpp),
        (new, "generate_transformers_history.py"),
        (new, "generate_llamacpp_history.py"),
        (new, "generate_server_history.py"),
        (new, "generate_config_models.py"),
        (new, "generate_transformers_classes.py"),
        (old, "generate_transformers_classes.py"),
        (new, "generate_converter_table.py", llama_cpp, old, KNOWLEDGE),
        (new, "generate_gguf_networks.py", llama_cpp),
        (cache / "vllm/bin/python", "generate_reply_parsers.py", llama_cpp),
        (new, "generate_config_defaults.py"),
        (new, "generate_config_facts.py", old, new),
        (new, "generate_llamacpp_jinja.py", llama_cpp),
        (new, "generate_unicode_table.py"),
    ]


def generate(copy, command):
    python, script, *arguments = command
    environment = os.environ | {"PYTHONPATH": str(copy)}
    words = [python, Path("scripts", script), *arguments]
    done = subprocess.run(words, cwd=copy, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{script} failed:\n{done.stderr[-3000:]}")


def changed_tables(copy):
    written = (path.relative_to(copy) for path in sorted((copy / KNOWLEDGE).iterdir()) if path.is_file())
    return [it for it in written if not (ROOT / it).exists() or (ROOT / it).read_bytes() != (copy / it).read_bytes()]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cache", type=Path)
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    # The generators write beside themselves. In a copy, a failure leaves the checkout as it was.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        copy = Path(folder)
        for part in ("scripts", "tokcheck"):
            shutil.copytree(ROOT / part, copy / part, ignore=shutil.ignore_patterns("__pycache__"))
        list(pool.map(partial(generate, copy), commands(options.cache.absolute())))
        changed = changed_tables(copy)
        for table in changed:
            print(f"{table} is out of date" if options.check else f"wrote {table}")
            if not options.check:
                shutil.copyfile(copy / table, ROOT / table)
    return 1 if changed and options.check else 0


if __name__ == "__main__":
    sys.exit(main())
