"""Where edited models go, and which files a command has read, so that the guard of its writes can protect them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tokcheck.api.inputs import read
from tokcheck.fix.changes import ChangeOfTensors
from tokcheck.fix.plan import Plan
from tokcheck.fix.storage import journal, refusals
from tokcheck.fix.storage.contents import MODELFILE, Contents, contents_of_model
from tokcheck.fix.storage.copying import as_named_in, modelfile_text, write_copy, write_modelfile
from tokcheck.fix.storage.in_place import files_to_change, write_in_place
from tokcheck.fix.storage.refusals import Written
from tokcheck.fix.storage.write_guard import WriteGuard, is_written_as_folder
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import shell_path
from tokcheck.model.errors import FileError, UsageError, WriteError
from tokcheck.model.progress import Display
from tokcheck.model.run import Run
from tokcheck.readers.gguf_shards import shard_count, shards_of
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model
from tokcheck.sources.interrupted import undo_path
from tokcheck.sources.local import FileBlob, LocalFolder

# File extensions that tell other programs what a file holds. None means that no copy may have this extension.
_FORMAT_BY_EXTENSION = {
    ".gguf": Format.GGUF,
    ".json": Format.TOKENIZER_JSON,
    ".model": Format.SENTENCEPIECE,
    ".spm": Format.SENTENCEPIECE,
    ".tiktoken": Format.TIKTOKEN,
    **dict.fromkeys((".safetensors", ".jinja", ".txt", ".toml", ".modelfile", ".tokcheck-undo", ".tokcheck-partial")),
}
_DESCRIPTIONS = {Format.GGUF: "a GGUF", Format.TOKENIZER_JSON: "a tokenizer.json"}

_SHARD_NUMBER = re.compile(r"(?i)-\d{5}(?=-of-\d{5}\.gguf$)")
_COMMANDS_THAT_NAME_A_FILE = ("FROM", "ADAPTER", "DRAFT")


class Destination:
    """`output` is a folder for a folder, a split GGUF or several inputs, and otherwise a file.

    `also_read` names the run's other inputs, such as the reference, a release's folder or a baseline.
    """

    def __init__(
        self,
        output: str | os.PathLike[str] | None,
        in_place: bool,
        sources: Sequence[object],
        reference: Model | None,
        is_many: bool,
        also_read: Iterable[object],
        run: Run,
    ) -> None:
        if output is not None and in_place:
            raise UsageError("give either an output or in_place, not both")
        self.is_plan = output is None and not in_place
        self._output = None if output is None else Output(output, is_many)
        self._reference = reference.artifact if reference else None
        self._older_undo_files: tuple[str, ...] = ()
        self._guard = WriteGuard()
        if self.is_plan:
            return
        # A folder of quants may gain a file, while a model's folder may not.
        self._guard.protect(_existing_paths(also_read))
        self._guard.protect(_existing_paths(sources), closed=True)
        if self._reference:
            self._guard.protect(files_of(self._reference), closed=True)
        if is_many and self._output is not None:
            self._check_all_copies(self._output, sources, run)
        elif is_many:
            checksums = (journal.checksum(undo_path(path)) for path in _existing_paths(sources))
            self._older_undo_files = tuple(filter(None, checksums))

    def _check_all_copies(self, output: Output, sources: Sequence[object], run: Run) -> None:
        """One model's copy could overwrite another's files, so every path is checked before anything is written."""
        copies: list[tuple[str, Copy]] = []
        for source in sources:
            try:
                model = read(source, run)
            except FileError:
                continue  # reported when its turn comes
            if files := files_of(model):
                self._guard.protect(files, closed=True)
                copies.append((model.path, output.copy_of(model)))
        owners: dict[Path, str] = {}
        for name, copy in copies:
            for path in copy.paths:
                if path in owners:
                    clash = f"{owners[path]} and {name} would both be written as {path.name}"
                    raise UsageError(f"{clash}, so they cannot share one output folder")
                owners[path] = name
            self._check_copy(output, copy)

    def check(self, model: Artifact) -> None:
        """Refuses a bad output before the work on a model begins, and notes what is there now."""
        if self._output is not None:
            _require_local(model)
            self._guard.protect(files_of(model), closed=True)
            self._check_copy(self._output, self._output.copy_of(model))

    def _check_copy(self, output: Output, copy: Copy) -> None:
        if copy.contents is None:
            self._guard.check_folder(copy.target)
            return
        for path in copy.paths:
            self._guard.check_file(path, copy.contents, is_named=path == output.path)

    def storable(self, original: Model, plan: Plan) -> tuple[Plan, tuple[str, ...]]:
        """Returns the part of a plan that can be written to this destination, and a notice about the rest."""
        artifact = plan.edited.artifact
        if self._output is not None:
            return plan, ()
        if shared := self._shared_with_reference(original.artifact, artifact):
            notice = f"{original.path} was left as it is: the reference is read from {shared}; use -o to repair a copy"
            return replace(plan, edited=original, changes=()), (notice,)
        if not artifact.tensor_edits and not artifact.renamed_tensors:
            return plan, ()
        changes = tuple(change for change in plan.changes if not isinstance(change, ChangeOfTensors))
        notice = f"{artifact.path}: tensors are rewritten only in a new file, so those edits need -o"
        return replace(plan, edited=resolve(replace(artifact, tensor_edits=(), renamed_tensors={})), changes=changes), (
            notice,
        )

    def _shared_with_reference(self, original: Artifact, edited: Artifact) -> Path | None:
        """Hard links do not count: an in-place write leaves the other names of a file as they were."""
        if self._reference is None or not files_of(original):
            return None
        of_reference = set(map(refusals.real, _tokenizer_files_of(self._reference)))
        return next((path for path in files_to_change(original, edited) if path in of_reference), None)

    def store(self, original: Artifact, plan: Plan, progress: Display) -> tuple[str, Written]:
        """Writes the edited model, and also returns the path from which it can be read back."""
        edited = plan.edited.artifact
        _require_local(original)
        if self._output is None:
            if original.modelfile is not None:
                cause = "an Ollama model is not changed in place; -o writes a Modelfile, and a GGUF if it ends in .gguf"
                raise WriteError(original.path, cause)
            return original.path, write_in_place(original, edited, self._older_undo_files, progress)
        copy = self._output.copy_of(original)
        if copy.modelfile is None or edited.modelfile is None:
            return str(copy.paths[0]), write_copy(original, edited, copy.target, self._guard, progress)
        if copy.target != copy.modelfile:
            text = modelfile_text(edited.modelfile, f"./{copy.target.name}", copy.modelfile)
            written = write_copy(original, edited, copy.target, self._guard, progress)
        elif edited.content is original.content and not edited.tensor_edits:
            weights = as_named_in(copy.modelfile, refusals.local_path(original))
            text, written = modelfile_text(edited.modelfile, weights, copy.modelfile), Written((), ())
        else:
            raise WriteError(str(copy.target), "the GGUF needs edits too; `-o NAME.gguf` writes it with a Modelfile")
        write_modelfile(self._guard, text, copy.modelfile)
        notice = f"import it with: ollama create NAME -f {shell_path(copy.modelfile)}"
        return str(copy.modelfile), Written((*written.paths, str(copy.modelfile)), (*written.notices, notice))


class Copy(NamedTuple):
    """Where the copy of one model goes."""

    contents: Contents | None  # of each of its files; None for a folder
    target: Path  # a folder if the model is a folder or a split GGUF, and otherwise a file
    paths: tuple[Path, ...]  # everything that is created; the first is the path by which to open the copy
    modelfile: Path | None = None


class Output:
    """The value of `-o`. It `is_shared` if the copies of several models go there."""

    def __init__(self, name: str | os.PathLike[str], is_shared: bool) -> None:
        self.path = Path(name)
        self._is_written_as_folder = is_written_as_folder(name)
        self._is_shared = is_shared

    def copy_of(self, model: Artifact) -> Copy:
        local = refusals.local_path(model)
        contents = None if model.format is Format.FOLDER else contents_of_model(model)
        is_split = model.format is Format.GGUF and shard_count(model.content) > 1
        is_one_file = not (self._is_shared or self._is_written_as_folder or os.path.isdir(self.path))
        if model.modelfile is not None and is_one_file and _extension(self.path) == ".modelfile":
            return Copy(MODELFILE, self.path, (self.path,), self.path)  # it goes on naming the same GGUF
        if is_split and model.modelfile is not None:
            raise WriteError(model.path, "its GGUF is split; repair that by its own name")
        is_folder = not is_one_file or is_split or model.format is Format.FOLDER
        if is_folder:
            self._check_folder_name()
        else:
            self._check_file_name(model.format, local)
        if model.modelfile is not None:
            gguf = self.path / _gguf_name(model.path) if is_folder else self.path
            modelfile = gguf.with_name((gguf.stem if gguf.suffix.lower() == ".gguf" else gguf.name) + ".Modelfile")
            return Copy(contents, gguf, (modelfile, gguf), modelfile)
        if is_split:
            return Copy(contents, self.path, tuple(self.path / shard.file_name for shard in shards_of(model).found))
        goes_inside = self._is_shared if model.format is Format.FOLDER else is_folder
        target = self.path / os.path.basename(os.path.abspath(local)) if goes_inside else self.path
        return Copy(contents, target, (target,))

    def _check_folder_name(self) -> None:
        if os.path.isdir(self.path):
            return
        if os.path.lexists(self.path):
            raise WriteError(str(self.path), "a folder is needed here, and this is a file; choose another output")
        if _extension(self.path) in _FORMAT_BY_EXTENSION and not self._is_written_as_folder:
            cause = "this is the name of a file, but the copy of a folder, a split GGUF or several models is a folder"
            raise WriteError(str(self.path), f"{cause}; choose another name, or end this one with a slash")

    def _check_file_name(self, content: Format, source: Path) -> None:
        extension = _extension(self.path)
        if extension != _extension(source) and _FORMAT_BY_EXTENSION.get(extension, content) is not content:
            what = _DESCRIPTIONS.get(content, f"a {content.value} file")
            cause = f"the copy is {what}, like its input, and this name says that it is something else"
            raise WriteError(str(self.path), f"{cause}; -o does not convert, so choose another name")


def _require_local(model: Artifact) -> None:
    if model.logged:
        raise WriteError(model.path, "a load log cannot be repaired; name the GGUF that it is about")
    if model.source is None or model.source.local_path is None:
        raise WriteError(model.path, "only a file or folder on this computer can be written")
    if _current_path(model) != model.source.local_path:
        raise WriteError(model.path, "the working folder has changed since it was loaded; load it again")


def _extension(path: Path) -> str:
    return ".modelfile" if path.name.lower() == "modelfile" else path.suffix.lower()


def _gguf_name(ollama_name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", os.path.basename(ollama_name).removeprefix("ollama:")) + ".gguf"


def _existing_paths(names: Iterable[object]) -> list[Path]:
    """Leaves out what is not on this computer, such as a name on the Hub or an object in memory."""
    return [Path(name) for name in names if isinstance(name, str | os.PathLike) and os.path.exists(name)]


def _current_path(artifact: Artifact) -> Path | None:
    """The path as the user gave it, or the absolute one if the working folder has changed since `load`."""
    source = artifact.source
    if not isinstance(source, FileBlob | LocalFolder) or source.local_path is None:
        return source.local_path if source else None
    return source.local_path if source.local_path.absolute() == source.absolute_path else source.absolute_path


def guard_for(sources: Iterable[object], models: Iterable[Model], closed: Iterable[Path] = ()) -> WriteGuard:
    """Protects what the user named, such as a folder of quants, and the files of the models that were read from it."""
    files = [file for model in models for file in files_of(model.artifact)]
    guard = WriteGuard([*_existing_paths(sources), *files])
    guard.protect(closed, closed=True)
    return guard


def files_of(artifact: Artifact) -> list[Path]:
    """The model's file or folder and its other shards; for an Ollama model, also the Modelfile and what it names."""
    local = _current_path(artifact)
    if local is None:
        return []
    names: list[object] = [local, *_other_shards(local)]
    if artifact.modelfile is not None:
        named = (c.value for c in artifact.modelfile.commands if c.name in _COMMANDS_THAT_NAME_A_FILE)
        names += [artifact.path, *named]
    return _existing_paths(names)


def _tokenizer_files_of(artifact: Artifact) -> list[Path]:
    """Like `files_of`, but of a folder only the files that decide its values.

    A GGUF or a second tokenizer file that lies in a folder may be repaired from that folder.
    """
    local = _current_path(artifact)
    if local is None or artifact.format is not Format.FOLDER:
        return files_of(artifact)
    return [local / name for name in (artifact.main_file, *artifact.documents)]


def _other_shards(path: Path) -> list[Path]:
    """Finds the shards by name, so that damaged ones are protected too, whichever shard the user named."""
    if _SHARD_NUMBER.search(path.name):
        split = _SHARD_NUMBER.sub("", path.name)
        with suppress(OSError):  # we may lack permission to list the folder
            return [other for other in path.parent.iterdir() if _SHARD_NUMBER.sub("", other.name) == split]
    return []
