"""Exports many generated tokenizers. Exits with 1 if an export that is called exact is not."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.conformance.generated.judging import FORMATS, outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    os.environ["RUST_BACKTRACE"] = "0"  # some tokenizers make their library panic on every text
    exact, untrue = Counter(), 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for found in pool.map(outcomes, range(options.first, options.first + options.count)):
            exact.update(it.to for it in found if it.is_exact)
            for it in (it for it in found if it.untruth):
                untrue += 1
                print(f"seed {it.seed}, {it.source} to {it.to}: {it.untruth}", flush=True)
    by_format = ", ".join(f"{to} {exact[to]}" for to in FORMATS)
    print(f"{options.count} tokenizers: {exact.total()} exports are called exact ({by_format}), and {untrue} are not")
    return untrue > 0


if __name__ == "__main__":
    sys.exit(main())
