"""The everyday commands against what people run today. `--quick` leaves out the rivals that take minutes."""

import sys

from timing import CACHE, CORPUS, TOKCHECK, measure, medians, megabytes_with_children

ROUNDS, SLOW_ROUNDS = 7, 5
PYTHON = sys.executable
USUAL_SCRIPT = """
import sys, gguf, transformers
source = transformers.AutoTokenizer.from_pretrained(sys.argv[1]).get_vocab()
converted = gguf.GGUFReader(sys.argv[2]).fields["tokenizer.ggml.tokens"].contents()
print([text for text, i in source.items() if converted[i : i + 1] != [text]])
"""
OPEN_JSON = "import sys, tokenizers; tokenizers.Tokenizer.from_file(sys.argv[1])"


def row(job, ours, rival_name, rival, target):
    ratio = ours.seconds / rival.seconds
    shown = f"{ratio:.2f}x the time" if ratio > 0.5 else f"{1 / ratio:.1f}x faster"
    print(f"  {job:8}{ours}   {rival_name:14}{rival}   {shown:16} target: {target}")


def bench_pair(name, faster):
    folder, gguf = CORPUS / "hf" / name, CORPUS / "converted" / f"{name}.gguf"
    tokenize = [CACHE / "old-llama.cpp/bin/llama-tokenize", "-m", gguf, "-p", "a", "--log-disable"]
    commands = [[*TOKCHECK, "compare", folder, gguf], [*TOKCHECK, "check", gguf], [*TOKCHECK, "show", gguf]]
    for command in commands:
        measure(*command)
    natively = [[PYTHON, "-c", OPEN_JSON, folder / "tokenizer.json"], tokenize]
    compare, check, show, native, loading = medians([*([c] for c in commands), natively, [tokenize]], ROUNDS)
    print(f"{name} (compare with its child processes: {megabytes_with_children(*commands[0]):.0f} MB)")
    row("compare", compare, "opening both", native, "at most 1.25x, under 600 MB")
    row("check", check, "llama-tokenize", loading, "at most 2x")
    if "--quick" not in sys.argv:
        dump = [PYTHON, "-m", "gguf.scripts.gguf_dump", "--no-tensors", gguf]
        script = [PYTHON, "-c", USUAL_SCRIPT, folder, gguf]
        # Ours run again, between the rivals: the machine's speed drifts over these minutes.
        usual, compare, show, dumping = medians([[script], [commands[0]], [commands[2]], [dump]], SLOW_ROUNDS)
        row("compare", compare, "usual script", usual, f"{faster}x faster")
        row("compare", compare, "gguf-dump", dumping, "10x faster" if name == "llama-3-8b" else "none")
        row("show", show, "gguf-dump", dumping, "40x faster")
    else:
        print(f"  {'show':8}{show}")


def main():
    bench_pair("llama-3-8b", faster=20)
    bench_pair("gemma-3", faster=10)
    helping, idle = medians([[[*TOKCHECK, "--help"]], [[PYTHON, "-c", "pass"]]], 3 * ROUNDS)
    [importing] = medians([[[PYTHON, "-c", "import tokcheck"]]], 3 * ROUNDS)
    for job, cost, target in (("--help", helping, 60), ("import tokcheck", importing, 30)):
        print(f"{job}: {1000 * (cost.seconds - idle.seconds):.0f} ms more than `python -c pass`   target: {target} ms")


if __name__ == "__main__":
    main()
