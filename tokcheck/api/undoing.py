"""`undo`, for whatever `fix --in-place` takes: files, folders, globs and folders of quants."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tokcheck.api.release import expand
from tokcheck.fix.storage import journal, refusals
from tokcheck.fix.storage.in_place import undo
from tokcheck.model.display import count, listing
from tokcheck.model.errors import WriteError
from tokcheck.model.progress import Display
from tokcheck.model.report import Failure, FixReport
from tokcheck.sources.interrupted import UNDO_SUFFIX, undo_path


def undo_each(names: Sequence[str], progress: Display) -> FixReport:
    """One model that is refused does not stop the others. Its error is raised only if it is the only one."""
    models = _models(names)
    if len(models) == 1:
        written = undo(models[0], progress)
        return FixReport(written=written.paths, notices=written.notices)
    # `fix` leaves no undo file for a model that needed no repair. A path that does not exist gets its error below.
    fixed = [model for model in models if os.path.exists(undo_path(Path(model))) or not os.path.exists(model)]
    if not fixed:
        raise WriteError(listing(names), f"nothing to undo: none of {count(models, 'model')} has an undo file")
    older = _fixed_only_earlier(fixed)
    paths: list[str] = []
    notices = [f"{model}: left as it is, because its last fix was made by an earlier command" for model in older]
    errors = []
    # In reverse order, because a folder and a file inside it may both have been fixed.
    for model in reversed([model for model in fixed if model not in older]):
        try:
            written = undo(model, progress)
        except WriteError as error:
            errors.append(Failure(path=error.path, message=error.cause))
            continue
        paths[:0] = written.paths
        notices += [f"{model}: {notice}" for notice in written.notices]
    return FixReport(written=tuple(paths), notices=tuple(notices), errors=tuple(errors))


def _models(names: Sequence[str]) -> list[str]:
    """Lists each model once, although a glob may match a model, a link to it and its undo file."""
    # As path objects, the names are never looked up on the Hub.
    paths = [Path(name.removesuffix(UNDO_SUFFIX)) for name in names]
    with_undo_file = [path for path in paths if os.path.exists(undo_path(path))]
    models: dict[Path, str] = {}
    for model in map(str, (*expand(paths), *with_undo_file)):
        models.setdefault(refusals.real(Path(model)), model)
    return list(models.values())


def _fixed_only_earlier(models: Sequence[str]) -> list[str]:
    """The models that the latest `fix` was given and left unchanged. Their undo files are from an earlier one."""
    older: set[str] = set()
    for model in models:
        with suppress(WriteError, OSError):  # reported when its turn comes
            for last in journal.load(undo_path(Path(model)))[-1:]:
                older.update(checksum for change in last for checksum in change.older)
    return [model for model in models if journal.checksum(undo_path(Path(model))) in older]
