"""Decides, for every command, whether a path may be written. It is asked before the work and again at the rename."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tokcheck.fix.storage import disk, refusals
from tokcheck.fix.storage.contents import ID_MAP, UNKNOWN, Contents, contents_of
from tokcheck.fix.storage.filling import is_empty
from tokcheck.fix.storage.refusals import CHANGED_MEANWHILE, ChangedMeanwhileError, as_write_error
from tokcheck.model.errors import WriteError

_ADVICE = "choose another output"


class WriteGuard:
    """One command's inputs, and what stood at each of its outputs when the command first looked there."""

    def __init__(self, inputs: Iterable[Path] = ()) -> None:
        self._inputs: list[Path] = []
        self._closed: list[Path] = []
        self._first_seen: dict[Path, disk.Version | None] = {}
        # Reading a large tokenizer takes a second, and once is enough: a file that changes is refused.
        self._contents_of = cache(contents_of)
        self.protect(inputs)

    def protect(self, inputs: Iterable[Path], closed: bool = False) -> None:
        """No input is replaced, nor is a file of an input folder. A `closed` folder gets no new file either."""
        paths = list(inputs)
        refusals.refuse_temporary_names(paths)
        self._inputs += [path for path in paths if path not in self._inputs]
        if closed:
            self._closed += [path for path in paths if path not in self._closed]

    def check_file(self, name: str | os.PathLike[str], contents: Contents, is_named: bool = True) -> None:
        """For a new file that will hold `contents`. `is_named` says that the user gave this very path."""
        path = Path(name)
        if is_written_as_folder(name):
            raise WriteError(os.fspath(name), "this names a folder, and the output is one file; add the file's name")
        with as_write_error(path):
            self.confirm(path)
            is_taken = os.path.lexists(path)
            # A map is the one output that is never read as a part of the folder in which it lies.
            is_earlier_map = is_taken and contents == ID_MAP == self._contents_of(path)
            self._check_place(path, [it for it in self._inputs if not (is_earlier_map and it.is_dir())])
            if not is_taken:
                return
            if not is_named:
                cause = "it exists already, and only a file that -o names itself is replaced"
                raise WriteError(str(path), f"{cause}; remove it, or {_ADVICE}")
            if not path.is_file():
                raise WriteError(str(path), f"it is not a regular file; {_ADVICE}")
            refusals.refuse_read_only(path, _ADVICE)
            # An empty file, such as `mktemp` makes, has nothing to lose.
            if path.stat().st_size:
                _refuse_loss(path, self._contents_of(path), contents)

    def check_folder(self, path: Path) -> None:
        """For a folder that is to be made or filled."""
        with as_write_error(path):
            self._check_place(path, self._inputs)
            if path.exists() and not (path.is_dir() and is_empty(path)):
                raise WriteError(str(path), f"it exists and is not an empty folder; {_ADVICE}")
            refusals.refuse_read_only(path, _ADVICE)

    def check_model_in_place(self, model: Path, names: Iterable[str]) -> None:
        """For a model that is changed where it lies. `names` are all its files, whether or not they change."""
        for name in ("", *names):
            refusals.refuse_store(model / name)
        refusals.refuse_read_only(refusals.real(model))

    def check_in_place(self, model: Path, name: str = "", is_undo: bool = False) -> None:
        """For each file of such a model that changes. Its kind does not matter, since the undo file keeps it."""
        path = model / name
        refusals.refuse_escape(model, name)
        if is_undo:
            refusals.refuse_store(path, "copy it out of there with its undo file", follow=False)
            refusals.refuse_read_only(path, "make it writable first")
        else:
            refusals.refuse_read_only(path)
        self.confirm(path)

    def confirm(self, path: Path) -> None:
        """Refuses a path at which a file has appeared, changed or gone since we first looked there."""
        now = disk.version_at(path)
        if self._first_seen.setdefault(path.absolute(), now) != now:
            raise ChangedMeanwhileError(str(path), CHANGED_MEANWHILE)

    def _check_place(self, path: Path, inputs: list[Path]) -> None:
        refusals.refuse_replacing(path, inputs)
        refusals.refuse_inside(path, self._closed)
        refusals.refuse_store(path, _ADVICE, follow=False)


def is_written_as_folder(name: str | os.PathLike[str]) -> bool:
    """`Path` drops the slash that ends `fixed/`, and that slash is how a user asks for a folder."""
    return os.path.basename(os.fspath(name)) in ("", os.curdir, os.pardir)


def _refuse_loss(path: Path, old: Contents, new: Contents) -> None:
    if old.has_tensors and not new.has_tensors:
        raise WriteError(str(path), f"it is {old.kind} with a model's weights, and the output has none; {_ADVICE}")
    if old == UNKNOWN or old.kind != new.kind:
        raise WriteError(str(path), f"the output is {new.kind}, and this is {old.kind}; remove it, or {_ADVICE}")
