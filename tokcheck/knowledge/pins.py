"""The versions of other projects that tokcheck follows. After a change here, run `make knowledge`.

scripts/setup_conformance.sh reads the single versions too, so each of those stays a name and a quoted text.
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

# The releases whose history is kept, each list from the oldest on. A llama-cpp-python comes with its llama.cpp's build
# number, which its source does not hold: `llama-server --version` prints it for that commit.
LLAMA_CPP_HISTORY = """
0.3.10:5763 0.3.14:5904 0.3.16:6170 0.3.20:8643 0.3.21:8942 0.3.23:9102 0.3.24:9445 0.3.29:9625 0.3.32:9837 0.3.34:9976
0.3.35:10454 0.3.36:11312 0.3.38:12651
"""
# conda-forge's builds fill the gaps. They come without source, so they are only asked which names they know.
LLAMA_CPP_BUILDS = "7126 7880 9222"
TRANSFORMERS_HISTORY = """
4.57.6 5.0.0 5.1.0 5.2.0 5.3.0 5.4.0 5.5.4 5.6.2 5.7.0 5.8.1 5.9.0 5.10.4 5.11.0 5.12.1 5.13.1 5.14.1 5.15.1 5.16.1
5.17.0 5.18.0 5.19.0 5.20.2 5.21.1 5.22.2 5.23.0 5.24.1 5.25.1 5.26.0 5.27.1
"""
VLLM_HISTORY = """
0.11.2 0.12.0 0.13.0 0.14.1 0.15.1 0.16.0 0.17.1 0.18.1 0.19.1 0.20.2 0.21.0 0.22.1 0.23.0 0.24.0 0.25.1 0.26.0 0.27.1
0.28.0 0.29.0 0.30.0 0.31.0 0.32.0 0.33.0 0.34.0 0.35.0 0.36.0
"""
SGLANG_HISTORY = """
0.5.5 0.5.6 0.5.7 0.5.8 0.5.9 0.5.10 0.5.11 0.5.12 0.5.13 0.5.14 0.5.15 0.5.16 0.5.17 0.5.18 0.5.19 0.5.20 0.5.21 0.5.22
0.5.23 1.0.1
"""
MLX_LM_HISTORY = "0.28.4 0.29.1 0.30.7 0.31.3 0.32.2"
# The first was run, and the others were read. From the second on, every GGUF runs in llama-server.
OLLAMA_HISTORY = "0.24 0.30 0.33"
OLLAMA_NEW_ENGINE = "0.30"
# No Ollama of that list holds a llama.cpp older than this.
OLDEST_BUILD_IN_OLLAMA = "7126"
