"""Time `tokcheck export` of Llama 3's GGUF to a folder, proof included, against transformers' GGUF loader."""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from timing import CORPUS, TOKCHECK, Cost, measure, megabytes_with_children

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 3
GGUF = CORPUS / "converted" / "llama-3-8b.gguf"
LOADER = """
import sys, transformers
transformers.AutoTokenizer.from_pretrained(sys.argv[1], gguf_file=sys.argv[2]).save_pretrained(sys.argv[3])
"""


def written(run, command, output):
    result = run(*command, output)
    if not (output / "tokenizer.json").exists():
        sys.exit(f"nothing was written by {command}")
    shutil.rmtree(output)
    return result


def main(output):
    export = [*TOKCHECK, "export", GGUF, "--to", "folder", "-o"]
    loader = [sys.executable, "-c", LOADER, GGUF.parent, GGUF.name]
    together = written(megabytes_with_children, export, output)
    rounds = [[written(measure, command, output) for command in (export, loader)] for _ in range(ROUNDS)]
    ours, theirs = (
        Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        for costs in zip(*rounds, strict=True)
    )
    print(f"tokcheck export            {ours}   {together:.0f} MB with its children")
    print(f"transformers' GGUF loader  {theirs}")
    print(f"time    {theirs.seconds / ours.seconds:.1f} times as fast (target: 5)")
    shares = f"{ours.megabytes / theirs.megabytes:.2f} of the loader's, {together / theirs.megabytes:.2f} with children"
    print(f"memory  {shares} (target: under 0.5)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "out"))
