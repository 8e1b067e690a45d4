"""Time `tokcheck map` against `tokcheck compare` on the same pairs of large vocabularies, as whole processes."""

import sys

from timing import CORPUS, TOKCHECK, medians

PAIRS = (
    ("hf/llama-3-8b", "converted/llama-3-8b.gguf"),
    ("converted/llama-3-8b.gguf", "converted/qwen3.gguf"),
    ("converted/gemma-3.gguf", "converted/llama-3-8b.gguf"),
)

if __name__ == "__main__":
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 5
    for a, b in PAIRS:
        jobs = [[[*TOKCHECK, command, CORPUS / a, CORPUS / b]] for command in ("map", "compare")]
        mapped, compared = medians(jobs, rounds)
        print(f"{a} {b}: map {mapped}, compare {compared}, ratio {mapped.seconds / compared.seconds:.2f} (at most 1)")
