"""Writes the edited model somewhere else. The output gets its name only once it is complete."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from tokcheck.fix import disk, places
from tokcheck.fix.copy_plan import Piece, pieces_of
from tokcheck.fix.file_swap import mark, unmark
from tokcheck.fix.holding import PARTIAL_SUFFIX, Holder, set_mode
from tokcheck.fix.tensor_bytes import tensor_patches
from tokcheck.fix.written import Written, as_write_error
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.errors import WriteError
from tokcheck.model.progress import progress

Patch = tuple[Blob, int, bytes]  # bytes that replace as many at this offset of an input
_ELSEWHERE = "choose another output"


def write_copy(
    original: Artifact, edited: Artifact, output: Path, protected: Collection[Path] = (), patches: Iterable[Patch] = ()
) -> Written:
    """`output` is the file itself for a lone file, and a folder for a folder or a split GGUF."""
    inputs = [places.local_path(original), *protected]
    patches = chain(patches, tensor_patches(original, edited))
    with as_write_error(output), ExitStack() as sources, Holder() as holder:
        places.refuse_overlap(output, inputs)
        pieces = pieces_of(original, edited, sources)
        inputs += [piece.source for piece in pieces.values() if piece.source]
        if original.format is Format.FOLDER:
            _write_folder(holder, inputs, places.real(output), pieces, patches)
            return Written((str(output),))
        targets = {output / name: piece for name, piece in pieces.items()}
        _write_files(holder, inputs, targets, patches)
        return Written(tuple(map(str, targets)))


def _write_files(holder: Holder, inputs: list[Path], targets: Mapping[Path, Piece], patches: Iterable[Patch]) -> None:
    for path in targets:
        check_file_output(path, inputs)
        if path.exists() and not path.is_symlink():
            places.refuse_read_only(path, _ELSEWHERE)
            holder.hold(path)
    first = next(iter(targets))
    _make_room(first, targets.values())
    with ExitStack() as stack:
        partials = {path: stack.enter_context(holder.partial(path)) for path in targets}
        _fill({partials[path]: piece for path, piece in targets.items()}, patches, first.name)
        # The first shard is the one that gets opened, so it comes last.
        for path, partial in reversed(partials.items()):
            # Like cp, this leaves a new file to the system's own flushing; but it gives up no file for an unsynced one.
            holder.move(partial, path, durably=path.exists())


def _write_folder(
    holder: Holder, inputs: list[Path], output: Path, pieces: Mapping[str, Piece], patches: Iterable[Patch]
) -> None:
    check_folder_output(output, inputs)
    _make_room(output, pieces.values())
    # An existing folder may be a mount point or a shell's working folder, so it is filled, not replaced.
    is_filled = output.exists()
    if is_filled:
        holder.hold(output)
    with holder.partial(output / "copy" if is_filled else output, is_folder=True) as partial:
        # We must be able to fill it, and to remove it after a failure.
        set_mode(partial, inputs[0].stat().st_mode | 0o700)
        _fill({partial / name: piece for name, piece in pieces.items()}, patches, output.name)
        if not is_filled:
            holder.move(partial, output, durably=False)
            return
        mark(output)
        for entry in list(partial.iterdir()):
            entry.rename(output / entry.name)
        unmark(output)


def check_file_output(path: Path, inputs: list[Path]) -> None:
    _check_output(path, inputs)
    if path.exists() and not path.is_file():
        raise WriteError(str(path), f"it is not a regular file; {_ELSEWHERE}")


def check_folder_output(path: Path, inputs: list[Path]) -> None:
    _check_output(path, inputs)
    if path.exists() and not (path.is_dir() and all(entry.name.endswith(PARTIAL_SUFFIX) for entry in path.iterdir())):
        raise WriteError(str(path), f"it exists and is not an empty folder; {_ELSEWHERE}")


def _check_output(path: Path, inputs: list[Path]) -> None:
    places.refuse_overlap(path, inputs)
    places.refuse_store(path, _ELSEWHERE, follow=False)
    places.refuse_temporary_names(inputs)


def _make_room(output: Path, pieces: Iterable[Piece]) -> None:
    disk.require_space(output.absolute(), sum(piece.stored_size for piece in pieces))
    output.parent.mkdir(parents=True, exist_ok=True)


def _fill(pieces: Mapping[Path, Piece], patches: Iterable[Patch], title: str) -> None:
    with progress(f"writing {title}", sum(piece.tail_size for piece in pieces.values())) as advance:
        done = 0
        for path, piece in pieces.items():
            piece.write_tail(path, lambda count, done=done: advance(done + count))  # type: ignore[misc]
            done += piece.tail_size
    by_source = {os.path.abspath(piece.source): path for path, piece in pieces.items() if piece.source}
    for blob, offset, data in patches:
        if (patched := by_source.get(os.path.abspath(blob.local_path or ""))) is None:
            raise WriteError(blob.name, "it is to be patched, but is no part of the copy")
        pieces[patched].patch(patched, offset, data)
    # Heads come last, so that what a killed run leaves does not look like a model.
    for path, piece in pieces.items():
        piece.finish(path)
