"""A tree of 30 GGUFs with six tokenizers, against those six, and its memory against the largest alone."""

import tempfile
from pathlib import Path

from timing import CORPUS, TOKCHECK, measure, medians

SOURCES = [*sorted((CORPUS / "converted").glob("*.gguf")), CORPUS / "gguf/gpt-2.gguf"]
COPIES = 5


def main():
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        for copy in range(COPIES):
            (folder := tree / f"publisher-{copy}" / "models").mkdir(parents=True)
            for source in SOURCES:
                # In a process of its own, since a child's peak memory counts what its parent held.
                measure(*TOKCHECK, "set", source, f"general.name=Tune {copy}", "-o", folder / source.name)
        six = sorted((tree / "publisher-0/models").iterdir())
        few, many = medians([[[*TOKCHECK, "check", *paths]] for paths in (six, [tree])], rounds=3)
        largest = max(measure(*TOKCHECK, "check", path).megabytes for path in six)
    print(f"six {few}   thirty {many}   {many.seconds / few.seconds:.2f}x the time   target: at most 2x")
    print(f"the largest alone {largest:.0f} MB, and thirty {many.megabytes / largest:.2f}x that")


if __name__ == "__main__":
    main()
