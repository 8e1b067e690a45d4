"""Time `compare` with and without the rules about weights, as whole processes: bench_weights.py SOURCE CONVERSION."""

import sys

from timing import measure, smollm2_pair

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
    return measure(sys.executable, "-c", PROGRAM, mode, *paths).seconds


def main():
    paths, modes = sys.argv[1:] or smollm2_pair(), ("without", "sample", "scan")
    rounds = [[seconds(mode, paths) for mode in modes] for _ in range(ROUNDS)]
    best = [min(times) for times in zip(*rounds, strict=True)]
    for mode, elapsed in zip(modes, best, strict=True):
        print(f"{mode:8} {elapsed:6.2f} s   ratio {elapsed / best[0]:5.2f}   added {elapsed - best[0]:5.2f} s")


if __name__ == "__main__":
    main()
