"""What `--command` adds to the time that a program takes for the probes, with npm's @huggingface/tokenizers."""

import json
import shlex
import sys
import tempfile
from pathlib import Path

from timing import CORPUS, TOKCHECK, medians

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
import tokcheck
from tests.conformance.test_ports import command_for

MODELS = ("llama-2", "llama-3-8b", "qwen3")


def main():
    for name in MODELS:
        model = CORPUS / "hf" / name
        program = shlex.join(command_for(model))
        with tempfile.TemporaryDirectory() as folder:
            asked = Path(folder, "asked.jsonl")
            tokcheck.compare(model, command=f"tee {asked} | {program}")
            lines = [json.loads(line)["text"] for line in asked.read_text().splitlines()]
            jobs = [["sh", "-c", f"{program} <{asked}"], [*TOKCHECK, "compare", model, "--command", program]]
            alone, ours = medians([[job] for job in jobs], rounds=3)
        ratio = ours.seconds / alone.seconds
        print(f"{name}: {len(lines):,} texts alone {alone}   compare {ours}   {ratio:.2f}x the time (at most 1.25)")


if __name__ == "__main__":
    main()
