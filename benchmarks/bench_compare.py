"""Time `tokcheck compare` on Llama 3 against merely dumping the same GGUF's metadata, both as whole processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

CORPUS = Path(os.environ.get("TOKCHECK_CORPUS") or Path(__file__).resolve().parents[2] / "shared" / "corpus")
TARGET_RATIO = 0.1


def seconds(program, *arguments, status):
    start = time.perf_counter()
    done = subprocess.run([Path(sys.executable).with_name(program), *arguments], capture_output=True)
    elapsed = time.perf_counter() - start
    if done.returncode != status or not done.stdout:
        sys.exit(f"{program} exited with {done.returncode}:\n{done.stderr.decode(errors='replace')}")
    return elapsed


def main():
    folder, converted = CORPUS / "hf" / "llama-3-8b", CORPUS / "converted" / "llama-3-8b.gguf"
    dump = seconds("gguf-dump", "--no-tensors", converted, status=0)
    compare = seconds("tokcheck", "compare", folder, converted, status=1)  # This conversion has the wrong `pre`.
    print(f"gguf-dump --no-tensors  {dump:6.2f} s")
    print(f"tokcheck compare        {compare:6.2f} s")
    print(f"ratio                   {compare / dump:6.3f}   (target: under {TARGET_RATIO})")


if __name__ == "__main__":
    main()
