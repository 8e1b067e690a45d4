"""Scores every mutant, or those that match a regular expression. Exits with 1 if any score is wrong."""

import argparse
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache

from tests.conformance.conftest import download_folder
from tests.conformance.mutation.mutants import all_mutants
from tests.conformance.mutation.scoring import Scorer
from tests.conformance.mutation.subjects import all_subjects

_scorer = cache(Scorer)


def score(mutant):
    return _scorer().score(mutant)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    mutants = [it for it in all_mutants(all_subjects(download_folder)) if re.search(options.pattern, str(it))]
    print(f"{len(mutants):,} mutants", flush=True)
    scores = []
    with ProcessPoolExecutor(options.jobs) as pool:
        for found in pool.map(score, mutants, chunksize=16):
            scores.append(found)
            if found.is_wrong:
                print(
                    "missed" if found.is_miss else "false alarm" if found.is_false_alarm else "repair",
                    found,
                    flush=True,
                )
    changed, same = [it for it in scores if it.changes], [it for it in scores if not it.changes]
    print(f"{len(changed):,} change behaviour: compare reports {sum(bool(it.compared) for it in changed):,}", end="")
    print(f", and check {sum(bool(it.checked) for it in changed):,}")
    print(f"{len(same):,} do not: compare fails {sum(it.is_false_alarm for it in same):,}", end="")
    print(f", and warns of {sum(bool(it.compared) and not it.is_false_alarm for it in same):,}")
    repaired = [it for it in changed if it.is_repaired]
    print(
        f"fix repairs {len(repaired):,}, of which {sum(bool(it.harm_left) for it in repaired):,} still differ", end=""
    )
    print(f"; {sum(bool(it.unsettled) for it in scores):,} are not settled by one call")
    return any(it.is_wrong for it in scores)


if __name__ == "__main__":
    sys.exit(main())
