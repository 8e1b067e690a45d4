"""Runs a piece of Python as a host process of its own, with new children and empty caches."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.support import FIXTURES, ROOT

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and fork")
_PREAMBLE = f"import os, signal, sys, time, pathlib, tokcheck\nF = pathlib.Path({str(FIXTURES)!r})\n"


def run_host(code, site=None, env=None):
    """Returns what the code prints. `site` is a folder that comes first on the import path, for children too."""
    path = os.pathsep.join(str(folder) for folder in (site, ROOT) if folder)
    done = subprocess.run(
        [sys.executable, "-c", _PREAMBLE + textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": path, **(env or {})},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def in_children(site, code):
    """Has each of tokcheck's children run `code` as it starts, for as long as the file `site / "active"` exists."""
    (site / "active").touch()
    (site / "sitecustomize.py").write_text(
        "import os, signal, sys, time\n"
        f"ACTIVE = {str(site / 'active')!r}\n"
        "if os.path.exists(ACTIVE) and any('import serve;' in word for word in sys.orig_argv):\n"
        + textwrap.indent(textwrap.dedent(code), "    ")
    )
    return site
