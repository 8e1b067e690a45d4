"""Shows the library's progress on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tokcheck.model import progress
from tokcheck.model.display import escape


def show_progress_on_terminal() -> None:
    if sys.stderr.isatty():
        progress.display.set(_bar)


@contextmanager
def _bar(description: str, total_bytes: int) -> Iterator[progress.Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=total_bytes)
        yield lambda done: bar.update(task, completed=done)
