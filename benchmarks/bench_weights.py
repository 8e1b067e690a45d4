"""Time `compare` with and without the rules about weights, as whole processes: bench_weights.py SOURCE CONVERSION."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 5
PROGRAM = """
import sys, tokcheck
from tokcheck.compare import catalog, rule
catalog.all_rules()
if sys.argv[1] == "without":
    rule.REGISTRY[:] = [known for known in rule.REGISTRY if known.stage is not rule.Stage.WEIGHTS]
    catalog.all_rules.cache_clear()
tokcheck.compare(*sys.argv[2:], scan_weights=sys.argv[1] == "scan")
"""


def seconds(mode, paths):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", PROGRAM, mode, *paths], check=True)
    return time.perf_counter() - start


def default_paths():
    """SmolLM2, as the conformance tests leave it."""
    cache = Path(os.environ.get("TOKCHECK_DEV_CACHE") or "~/.cache/tokcheck-dev").expanduser()
    conversion = next(cache.glob("quantized/*/SmolLM2-135M-Instruct-Q4_K_M.gguf"), None)
    if conversion is None:
        sys.exit("name a source and its conversion, or run `make conformance` first")
    return cache / "hub/weights/HuggingFaceTB/SmolLM2-135M-Instruct", conversion


def main():
    paths, modes = sys.argv[1:] or default_paths(), ("without", "sample", "scan")
    rounds = [[seconds(mode, paths) for mode in modes] for _ in range(ROUNDS)]
    best = [min(times) for times in zip(*rounds, strict=True)]
    for mode, elapsed in zip(modes, best, strict=True):
        print(f"{mode:8} {elapsed:6.2f} s   ratio {elapsed / best[0]:5.2f}   added {elapsed - best[0]:5.2f} s")


if __name__ == "__main__":
    main()
