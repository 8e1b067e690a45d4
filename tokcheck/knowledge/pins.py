"""The versions of other projects that tokcheck follows. After a change here, run `make knowledge`.

scripts/setup_conformance.sh reads this file too, so each line stays a name and a quoted text.
"""

# The release of llama-cpp-python whose source holds the llama.cpp that every table describes, and that commit.
LLAMA_CPP_PYTHON = "0.3.38"
LLAMA_CPP_REVISION = "f5e6915"
# An earlier build, from conda-forge. A `pre` name that it lacks is reported as too new for many installed copies.
OLD_LLAMA_BUILD = "9222"
OLLAMA = "0.24.0"
TRANSFORMERS_4 = "4.57.6"
TRANSFORMERS_5 = "5.27.1"
VLLM = "0.32.0"
TORCH = "2.13.0"
