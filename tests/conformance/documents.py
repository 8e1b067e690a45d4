"""Runs the commands in a page of the docs, as its reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md"))]


def blocks_of(page):
    """The language and the text of each block of commands."""
    return re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", (ROOT / page).read_text("utf-8"))


def as_script(commands):
    """Stops at the first command that fails. One whose comment ends in `status 1` must exit with that."""
    return re.sub(r"(?m)^(.*?) +#.*status 1$", r"status=0; \1 || status=$?; test $status -eq 1", commands)


def run_block(language, text, folder, programs=(), **variables):
    """`programs` are more folders to search for commands."""
    (shims := Path(folder, ".bin")).mkdir(exist_ok=True)
    (shims / "tokcheck").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m tokcheck "$@"\n')
    (shims / "tokcheck").chmod(0o755)
    path = os.pathsep.join(map(str, [shims, Path(sys.executable).parent, *programs, os.environ["PATH"]]))
    command = ["bash", "-exc", as_script(text)] if language == "sh" else [sys.executable, "-c", text]
    variables = os.environ | variables | {"PATH": path, "PYTHONPATH": str(ROOT)}
    return subprocess.run(
        command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
