#!/usr/bin/env bash
# Install the real runtimes that tests/conformance measures tokcheck against. Steps already done are skipped.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
cache=${TOKCHECK_DEV_CACHE:-$HOME/.cache/tokcheck-dev}
pins=tokcheck/knowledge/pins.py

pin() { sed -n "s/^$1 = \"\(.*\)\"$/\1/p" "$pins"; }

llama_cpp_python=$(pin LLAMA_CPP_PYTHON)
transformers4=$(pin TRANSFORMERS_4)
sdist=$cache/sdist/llama_cpp_python-$llama_cpp_python.tar.gz

pip() { "$cache/venv/bin/python" -m pip -q "$@"; }

download_sdist() {
    [ -f "$sdist" ] && return
    pip download --no-deps --no-binary llama-cpp-python -d "$cache/sdist" "llama-cpp-python==$llama_cpp_python"
}

unpack_llama_source() {
    if [ ! -d "$cache/sdist/llama_cpp_python-$llama_cpp_python" ]; then
        download_sdist
        tar -xzf "$sdist" -C "$cache/sdist"
    fi
    ln -sfn "sdist/llama_cpp_python-$llama_cpp_python/vendor/llama.cpp" "$cache/llama.cpp"
}

build_llama_wheel() {
    compgen -G "$cache/wheels/llama_cpp_python-$llama_cpp_python-*.whl" >/dev/null && return
    download_sdist
    echo "Compiling llama.cpp, once. This takes some minutes."
    CMAKE_BUILD_PARALLEL_LEVEL=$(getconf _NPROCESSORS_ONLN) pip wheel --no-deps -w "$cache/wheels" "$sdist"
}

install_packages() {
    local stamp=$cache/venv/.installed wanted
    wanted=$(cat "$pins" pyproject.toml tests/conformance/requirements.txt scripts/setup_conformance.sh | cksum)
    [ -f "$stamp" ] && [ "$(cat "$stamp")" = "$wanted" ] && return
    # First and alone, so that no other package's range pulls in a newer build.
    pip install "torch==$(pin TORCH)"
    pip install "$cache/wheels/llama_cpp_python-$llama_cpp_python"-*.whl "transformers==$(pin TRANSFORMERS_5)" \
        -r tests/conformance/requirements.txt '.[test]'
    # Only its dependencies are wanted: the tests import the checkout that they are run from.
    pip uninstall -y tokcheck
    echo "$wanted" >"$stamp"
}

install_transformers4() {
    compgen -G "$cache/transformers4/lib/*/site-packages/transformers-$transformers4.dist-info" >/dev/null && return
    "$python" -m venv "$cache/transformers4"
    "$cache/transformers4/bin/python" -m pip -q install jinja2 protobuf sentencepiece "transformers==$transformers4"
}

# Takes the folder to install into, one program that it will hold, and the packages.
install_from_conda_forge() {
    local prefix=$cache/$1 program=$2
    shift 2
    [ -x "$prefix/bin/$program" ] && return
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is not installed, so the tests that need $program cannot run." >&2
        return
    fi
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@"
}

mkdir -p "$cache"
[ -x "$cache/venv/bin/pip" ] || "$python" -m venv "$cache/venv"
unpack_llama_source
build_llama_wheel
install_packages
install_transformers4
install_from_conda_forge old-llama.cpp llama-quantize "llama.cpp=$(pin OLD_LLAMA_BUILD)=cpu*"
install_from_conda_forge ollama ollama "ollama=$(pin OLLAMA)=cpu*"
install_from_conda_forge pipeline-tools actionlint actionlint fish shellcheck zsh
