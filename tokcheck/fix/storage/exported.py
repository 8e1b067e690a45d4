"""Stores an export. It gets its name only once it is whole."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from tokcheck.fix.storage import disk, refusals
from tokcheck.fix.storage.copying import check_output
from tokcheck.fix.storage.locking import LockedFiles
from tokcheck.fix.storage.replacing import mark, unmark

_ADVICE = "choose another output"


def check_destination(output: Path, inputs: list[Path], is_folder: bool) -> None:
    """A new file may go into the source's own folder, as a missing tokenizer.model does. No file there is replaced."""
    with refusals.as_write_error(output):
        refusals.refuse_replacing(output, inputs)
        check_output(output, inputs if is_folder else [], is_folder)
        refusals.refuse_read_only(output, _ADVICE)


def store(files: Mapping[str, bytes], output: Path) -> None:
    """The name "" stands for the output itself."""
    with refusals.as_write_error(output), LockedFiles() as locked:
        disk.require_space(output.absolute(), sum(map(len, files.values())))
        output.parent.mkdir(parents=True, exist_ok=True)
        if "" in files:
            with locked.partial(output) as partial:
                disk.write_at(locked.fd(partial), 0, files[""])
                locked.move(partial, output)
        else:
            _store_folder(locked, files, refusals.real(output))


def _store_folder(locked: LockedFiles, files: Mapping[str, bytes], output: Path) -> None:
    # An existing folder may be a mount point or a shell's working folder, so it is filled, not replaced.
    is_filled = output.exists()
    with locked.partial(output / "export" if is_filled else output, is_folder=True) as partial:
        for name, content in files.items():
            with disk.opened(partial / name, os.O_WRONLY | os.O_CREAT) as fd:
                disk.write_at(fd, 0, content)
        if not is_filled:
            locked.move(partial, output, durably=False)
            return
        mark(output)
        for name in files:
            (partial / name).rename(output / name)
        unmark(output)
