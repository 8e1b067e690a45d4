"""SmolLM2 in a local llama-server, against the same GGUF as a file."""

import sys
from pathlib import Path

from timing import CACHE, TOKCHECK, medians, smollm2_pair

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.conformance.real_llama_server import llama_server


def main():
    source, quant = smollm2_pair()
    with llama_server(CACHE / "old-llama.cpp/bin", "-m", quant) as url:
        for job in (["compare", source], ["check"]):
            file, server = medians([[[*TOKCHECK, *job, target]] for target in (quant, url)], rounds=3)
            ratio = server.seconds / file.seconds
            print(f"{job[0]:8} file {file}   server {server}   {ratio:.2f}x the time   target: under 10 s")


if __name__ == "__main__":
    main()
