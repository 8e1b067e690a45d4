"""Twelve quants of SmolLM2 against one."""

import subprocess
import tempfile
from pathlib import Path

from timing import CACHE, TOKCHECK, medians, smollm2_pair

KINDS = ("Q4_K_M", "Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_0", "Q4_1", "Q4_K_S", "Q5_0", "Q5_K_M", "Q6_K", "Q8_0")


def main():
    source, quant = smollm2_pair()
    with tempfile.TemporaryDirectory() as release:
        files = [Path(release, f"model-{kind}.gguf") for kind in KINDS]
        for kind, file in zip(KINDS, files, strict=True):
            command = [CACHE / "old-llama.cpp/bin/llama-quantize", "--allow-requantize", quant, file, kind]
            subprocess.run(command, check=True, capture_output=True)
        for job in (["compare", source], ["check"]):
            one, all_twelve = medians([[[*TOKCHECK, *job, target]] for target in (files[0], release)], rounds=5)
            ratio = all_twelve.seconds / one.seconds
            print(f"{job[0]:8} one {one}   twelve {all_twelve}   {ratio:.2f}x the time   target: under 2.5x")


if __name__ == "__main__":
    main()
