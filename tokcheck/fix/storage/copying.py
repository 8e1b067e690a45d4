"""Writes the edited model somewhere else. The output gets its name only once it is complete."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

from tokcheck.fix.storage import disk, refusals
from tokcheck.fix.storage.contents import MODELFILE, contents_of_model
from tokcheck.fix.storage.documents import changed_documents, new_bytes
from tokcheck.fix.storage.gguf import new_header, read_unchanged_head, tensor_patches, with_added_tensors
from tokcheck.fix.storage.locking import PARTIAL_SUFFIX, set_mode
from tokcheck.fix.storage.outputs import new_files, new_folder, write_file
from tokcheck.fix.storage.refusals import Written, as_write_error
from tokcheck.fix.storage.write_guard import WriteGuard
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.errors import WriteError
from tokcheck.model.ollama import Command, Modelfile
from tokcheck.model.progress import Advance, Display, silent
from tokcheck.readers.adapter import safetensors_of
from tokcheck.readers.gguf_shards import shards_of
from tokcheck.readers.safetensors import header_with_names
from tokcheck.sources.interrupted import UNDO_SUFFIX

Patch = tuple[Blob, int, bytes]  # bytes that replace as many at this offset of an input


def write_copy(
    original: Artifact, edited: Artifact, output: Path, guard: WriteGuard | None = None, progress: Display = silent
) -> Written:
    """`output` names a folder if the model is a folder or a split GGUF, and otherwise the new file itself."""
    source, guard = refusals.local_path(original), guard or WriteGuard()
    patches = tensor_patches(original, edited)
    with as_write_error(output), ExitStack() as sources:
        files = _files_to_copy(original, edited, sources)
        guard.protect([source], closed=True)
        guard.protect((file.source for file in files.values() if file.source), closed=True)
        size = sum(file.stored_size for file in files.values())
        if original.format is Format.FOLDER:
            with new_folder(guard, output, size) as partial:
                # We must be able to fill it, and to remove it after a failure.
                set_mode(partial, source.stat().st_mode | 0o700)
                _fill(patches, progress, {partial / name: file for name, file in files.items()}, output.name)
            return Written((str(output),))
        paths = [output / name for name in files]
        with new_files(guard, paths, contents_of_model(original), size) as partials:
            _fill(patches, progress, dict(zip(partials, files.values(), strict=True)), paths[0].name)
        return Written(tuple(map(str, paths)))


def _fill(patches: Iterable[Patch], progress: Display, files: Mapping[Path, CopiedFile], title: str) -> None:
    with progress(f"writing {title}", sum(file.tail_size for file in files.values())) as advance:
        done = 0
        for path, file in files.items():
            file.write_tail(path, lambda count, done=done: advance(done + count))  # type: ignore[misc]
            done += file.tail_size
    by_source = {os.path.abspath(file.source): path for path, file in files.items() if file.source}
    for blob, offset, data in patches:
        if (patched := by_source.get(os.path.abspath(blob.local_path or ""))) is None:
            raise WriteError(blob.name, "it is to be patched, but is no part of the copy")
        files[patched].patch(patched, offset, data)
    # Heads come last, so that what a killed run leaves does not look like a model.
    for path, file in files.items():
        file.finish(path)


@dataclass(frozen=True)
class CopiedFile:
    """One file or folder of the copy. A file is `head`, then its source from `tail_start` on, then `appendix`."""

    source: Path | None  # None for a new file
    status: os.stat_result | None
    head: bytes = b""
    tail_start: int = 0
    fd: int | None = None  # the open source, so that head and tail come from the same version of a GGUF
    appendix: bytes = b""

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def tail_size(self) -> int:
        return 0 if self.status is None or self.is_folder else self.status.st_size - self.tail_start

    @property
    def stored_size(self) -> int:
        return len(self.head) + (min(self.tail_size, disk.stored_size(self.status)) if self.status else 0)

    def write_tail(self, path: Path, advance: Advance) -> None:
        (path if self.is_folder else path.parent).mkdir(parents=True, exist_ok=True)
        if self.is_folder:
            return
        with disk.opened(path, os.O_WRONLY | os.O_CREAT) as target:
            if self.status:
                set_mode(path, self.status.st_mode | 0o600)
            if self.source and self.tail_size:
                with disk.opened(self.source) if self.fd is None else nullcontext(self.fd) as source:
                    disk.copy_tail(source, self.tail_start, target, len(self.head), advance)

    def patch(self, path: Path, offset: int, data: bytes) -> None:
        if not 0 <= offset - self.tail_start <= self.tail_size - len(data):
            raise WriteError(str(self.source), f"a patch at offset {offset:,} lies outside its data")
        with disk.opened(path, os.O_WRONLY) as target:
            disk.write_at(target, offset - self.tail_start + len(self.head), data)

    def finish(self, path: Path) -> None:
        if self.appendix:
            with disk.opened(path, os.O_WRONLY) as target:
                disk.write_at(target, len(self.head) + self.tail_size, self.appendix)
        if self.head:
            with disk.opened(path, os.O_WRONLY) as target:
                disk.write_at(target, 0, self.head)
        if self.status:
            set_mode(path, self.status.st_mode | (0o700 if self.is_folder else 0))


def _files_to_copy(original: Artifact, edited: Artifact, sources: ExitStack) -> dict[str, CopiedFile]:
    """By name within the output. A model that is one file has the name ""."""
    path = refusals.local_path(original)
    if original.format is Format.GGUF:
        first, others = _gguf(path, original, edited, sources), _other_shards(original)
        return {path.name: first, **others} if others else {"": first}
    changes = changed_documents(original, edited)
    files = dict(_walk(path, "", ())) if original.format is Format.FOLDER else {"": CopiedFile(path, path.stat())}
    for name, (old, new) in changes.items():
        known = files.pop(name, CopiedFile(None, None))
        data = known.source.read_bytes() if known.source else None
        if (head := new_bytes(path / name, data, old, new)) is not None:
            files[name] = CopiedFile(known.source, known.status, head, known.tail_size)
    names = edited.renamed_tensors
    for name, blob in (
        {it.file: it.blob for it in safetensors_of(original) if it.name in names}.items() if names else ()
    ):
        files[name] = CopiedFile(files[name].source, files[name].status, *header_with_names(blob, names))
    return files


def _gguf(path: Path, original: Artifact, edited: Artifact, sources: ExitStack) -> CopiedFile:
    # While we have it open, another tokcheck gets no lease on it, and so cannot move its tensor data.
    fd = sources.enter_context(disk.opened(path))
    head = read_unchanged_head(fd, original)
    edited, appendix = with_added_tensors(original, edited, disk.size_of(fd) - len(head))
    header = new_header(original, edited, head)
    new_head = header.compact(bool(appendix) or len(head) == original.content.data_start) if header else head
    return CopiedFile(path, os.fstat(fd), new_head, len(head), fd, appendix)


def _other_shards(original: Artifact) -> dict[str, CopiedFile]:
    shards = shards_of(original)
    if shards.unusable:
        causes = "; ".join(f"{name}: {cause}" for name, cause in list(shards.unusable.items())[:3])
        raise WriteError(original.path, f"the split model cannot be copied whole ({causes})")
    paths = [shard.blob.local_path for shard in shards.found[1:] if shard.blob and shard.blob.local_path]
    return {path.name: CopiedFile(path, path.stat()) for path in paths}


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[tuple[str, CopiedFile]]:
    if refusals.real(folder) in ancestors:
        raise WriteError(str(folder), "it links to a folder that holds it, so the copy would never end")
    for path in sorted(folder.iterdir()):
        if path.name == ".git" or path.name.endswith((UNDO_SUFFIX, PARTIAL_SUFFIX)):
            continue
        if not path.is_file() and not path.is_dir():
            raise WriteError(str(path), "it cannot be copied: a broken link, or not a regular file")
        yield prefix + path.name, CopiedFile(path, path.stat())
        if path.is_dir():
            yield from _walk(path, f"{prefix}{path.name}/", (*ancestors, refusals.real(folder)))


def as_named_in(modelfile: Path, weights: Path) -> str:
    """Ollama reads a relative path from the Modelfile's folder."""
    folder, name = os.path.split(os.path.abspath(weights))
    weights, home = refusals.real(Path(folder)) / name, refusals.real(modelfile.parent)
    return f"./{weights.relative_to(home).as_posix()}" if weights.is_relative_to(home) else str(weights)


def modelfile_text(modelfile: Modelfile, weights: str, path: Path) -> str:
    """`weights` is the value of FROM, and `path` is where the text will go."""
    commands = (Command("FROM", weights), *modelfile.commands)
    return "".join(" ".join(filter(None, (c.name, c.key, _quoted(c.value, path)))) + "\n" for c in commands)


def write_modelfile(guard: WriteGuard, text: str, target: Path) -> None:
    write_file(guard, target, MODELFILE, _encoded(text))


def _encoded(text: str) -> bytes:
    """Under an ASCII locale, a path holds its UTF-8 as escaped bytes."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "replace")


def _quoted(value: str, path: Path) -> str:
    """A Modelfile has no escape sequences, only triple quotes."""
    if value and value == value.strip() and "\n" not in value and not value.startswith('"'):
        return value
    if any(line.rstrip().endswith('"""') for line in value.split("\n")[:-1]):
        raise WriteError(str(path), 'a Modelfile cannot hold a text with """ at the end of a line')
    return f'"""{value}"""'
