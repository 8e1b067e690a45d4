"""Time `tokcheck compare --run` against a plain script that gives the same work to the same two libraries."""

import sys

from timing import TOKCHECK, medians, smollm2_pair

# The lengths of tokcheck's texts and of what SmolLM2 writes after its two prompts.
WORK = "READ, WRITTEN = (256, 77), ((13, 20), (42, 12))"
TRANSFORMERS = f"""{WORK}
import sys, torch
from transformers import AutoModelForCausalLM
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
with torch.no_grad():
    for length in READ:
        model(torch.arange(length)[None])
for length, more in WRITTEN:
    model.generate(torch.arange(9, 9 + length)[None], do_sample=False, min_new_tokens=more, max_new_tokens=more)
"""
LLAMA_CPP = f"""{WORK}
import itertools, sys, psutil
from llama_cpp import Llama
threads = psutil.cpu_count(logical=False)
model = Llama(sys.argv[1], logits_all=True, n_threads=threads, n_threads_batch=threads)
for length in READ:
    model.reset()
    model.eval(range(length))
for length, more in WRITTEN:
    list(itertools.islice(model.generate(range(9, 9 + length), temp=0), more))
"""

if __name__ == "__main__":
    folder, file = smollm2_pair()
    plain = [[sys.executable, "-c", TRANSFORMERS, folder], [sys.executable, "-c", LLAMA_CPP, file]]
    ours = [*TOKCHECK, "compare", folder, file]
    running, static, theirs = medians([[[*ours, "--run"]], [ours], plain], int(sys.argv[1]) if len(sys.argv) > 1 else 3)
    print(f"the two libraries alone {theirs}; compare {static}; compare --run {running}")
    print(f"--run takes {running.seconds / theirs.seconds:.2f} times the libraries' time (at most 1.25)")
