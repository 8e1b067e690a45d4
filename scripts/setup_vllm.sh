#!/usr/bin/env bash
# Install vLLM's own wheel without its GPU libraries, which is enough to run its parsers. `make knowledge` needs it.
set -euo pipefail
cd "$(dirname "$0")/.."

pin() { sed -n "s/^$1 = \"\(.*\)\"$/\1/p" tokcheck/knowledge/pins.py; }

home=${TOKCHECK_DEV_CACHE:-$HOME/.cache/tokcheck-dev}/vllm-$(pin VLLM)
[ -f "$home/.installed" ] && exit

pip() { "$home/bin/python" -m pip -q "$@"; }

"${PYTHON:-python3}" -m venv "$home"
pip install "torch==$(pin TORCH)"
pip install --no-deps "vllm==$(pin VLLM)"
"$home/bin/python" -c 'import importlib.metadata as m; print(*m.requires("vllm"), sep="\n")' |
    grep -viE 'extra ==|^(torch|nvidia|nvtx|pynv|flashinfer|tilelang|quack|tokenspeed|humming|fastsafetensors|instanttensor|xgrammar|compressed-tensors)' \
        >"$home/requirements.txt"
pip install -r "$home/requirements.txt" cohere-melody
# These two would bring Triton.
pip install --no-deps xgrammar compressed-tensors loguru
touch "$home/.installed"
ln -sfn "$home" "$(dirname "$home")/vllm"
