"""Time `check --data` on 100 MB of chats against transformers on the same rows, and `fix --data` against that check."""

import json
import random
import sys
import tempfile
from pathlib import Path

from timing import CORPUS, TOKCHECK, medians

MODEL = CORPUS / "hf/qwen3"
RIVAL = """
import json, sys
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
for line in open(sys.argv[2]):
    tokenizer.apply_chat_template(json.loads(line)["messages"])
"""


def write_chats(path, megabytes, is_flawed=False):
    words = (Path(__file__).parent.parent / "docs/contributing/architecture.md").read_text().replace("<", "").split()
    draw = random.Random(0)
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            roles = ["user", "assistant"] * draw.randint(1, 3)
            roles = [{"user": "human", "assistant": "gpt"}[role] for role in roles] if is_flawed else roles
            said = [{"role": role, "content": " ".join(draw.choices(words, k=draw.randint(10, 150)))} for role in roles]
            print(json.dumps({"messages": said}), file=file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "train.jsonl")
        flawed, megabytes = Path(folder, "flawed.jsonl"), int(sys.argv[1]) if len(sys.argv) > 1 else 100
        write_chats(data, megabytes)
        write_chats(flawed, megabytes, is_flawed=True)
        ours, transformers = [*TOKCHECK, "check", MODEL, "--data", data], [sys.executable, "-c", RIVAL, MODEL, data]
        fixes = [[*TOKCHECK, "fix", MODEL, "--data", it, "-o", Path(folder, "clean.jsonl")] for it in (data, flawed)]
        jobs = [ours, [*ours, "--jobs", "2"], transformers, *fixes]
        one, two, rival, sound, mended = medians([[job] for job in jobs], 1)
    print(f"transformers {rival}; check --data {one}, ratio {one.seconds / rival.seconds:.2f} (at most 2)")
    print(f"with --jobs 2: {two}, ratio {two.seconds / rival.seconds:.2f}")
    for rows, cost in (("no row", sound), ("every row", mended)):
        print(f"fix --data, mending {rows}: {cost}, ratio to check {cost.seconds / one.seconds:.2f} (at most 1.5)")
