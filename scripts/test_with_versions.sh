#!/usr/bin/env bash
# Run the unit tests on another Python, with the lowest or the highest versions that pyproject.toml allows.
# Usage: test_with_versions.sh PYTHON_VERSION lowest-direct|highest [PYTEST_ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."

version=$1 resolution=$2
shift 2
uv=${UV:-.venv/bin/uv}
cache=${TOKCHECK_DEV_CACHE:-$HOME/.cache/tokcheck-dev}
venv=$PWD/.venv-$version-$resolution

# Prints an installed Python of that version, or one from conda-forge. Failing both, it leaves uv to download one.
find_python() {
    local python prefix=$cache/python-$version
    for python in "$prefix/bin/python" "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
        "$python" -c 'import sys; print(sys.executable)' 2>/dev/null && return
    done
    if command -v micromamba >/dev/null; then
        micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "python=$version" >&2 || return
        echo "$prefix/bin/python"
    else
        echo "$version"
    fi
}

python=$(find_python)
# Made anew each time, which takes seconds, because uv would keep an installed version that still fits.
"$uv" venv -q --clear --python "$python" "$venv"
"$uv" pip install -q --python "$venv" --resolution "$resolution" -r pyproject.toml --extra test -e .
"$venv/bin/python" -m pytest -q -n auto --ignore tests/conformance "$@"
