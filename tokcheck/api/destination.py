"""Where edited models go. Only a file that the user named is ever replaced, and a copy never replaces an input."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tokcheck.api.input_files import current_path, existing_paths, files_of, tokenizer_files_of
from tokcheck.api.inputs import read
from tokcheck.api.output_paths import Copy, Output
from tokcheck.fix import journal, places
from tokcheck.fix.copying import check_file_output, check_folder_output
from tokcheck.fix.in_place import files_to_change
from tokcheck.fix.modelfile import modelfile_text, write_modelfile
from tokcheck.fix.plan import Plan
from tokcheck.fix.store import Written, write_copy, write_in_place
from tokcheck.fix.tensor_changes import PLACE_PREFIX
from tokcheck.fix.written import as_write_error
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import shell_path
from tokcheck.model.errors import FileError, UsageError, WriteError
from tokcheck.readers.gguf_header import sharing_arrays
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model
from tokcheck.sources.interrupted import undo_path


class Destination:
    """`output` is a folder for a folder, a split GGUF or several inputs, and otherwise a file.

    `also_read` is all else that the run reads, as the user named it: the reference, a release's folder, a baseline.
    """

    def __init__(
        self,
        output: str | os.PathLike[str] | None,
        in_place: bool,
        sources: Sequence[object],
        reference: Model | None,
        is_many: bool,
        also_read: Iterable[object],
    ) -> None:
        if output is not None and in_place:
            raise UsageError("give either an output or in_place, not both")
        self.is_plan = output is None and not in_place
        self._output = None if output is None else Output(output, is_many)
        self._reference = reference.artifact if reference else None
        self._inputs = existing_paths(sources) + (files_of(self._reference) if self._reference else [])
        # A new file may go into a folder of quants, unlike into a model's own folder, but none there is replaced.
        self._also_read = existing_paths(also_read)
        self._older_undo_files: tuple[str, ...] = ()
        if self.is_plan:
            return
        places.refuse_temporary_names([*self._inputs, *self._also_read])
        if is_many and self._output is not None:
            self._check_all_copies(self._output, sources)
        elif is_many:
            checksums = (journal.checksum(undo_path(path)) for path in existing_paths(sources))
            self._older_undo_files = tuple(filter(None, checksums))

    def _check_all_copies(self, output: Output, sources: Sequence[object]) -> None:
        """One model's copy could land on another's files, so all are placed before the first is written."""
        copies: list[tuple[str, Format, Copy]] = []
        with sharing_arrays():
            for source in sources:
                try:
                    model = read(source)
                except FileError:
                    continue  # reported when its turn comes
                if files := files_of(model):
                    self._inputs += files
                    copies.append((model.path, model.format, output.copy_of(model)))
        owners: dict[Path, str] = {}
        for name, content, copy in copies:
            for path in copy.paths:
                if path in owners:
                    clash = f"{owners[path]} and {name} would both be written as {path.name}"
                    raise UsageError(f"{clash}, so they cannot share one output folder")
                owners[path] = name
            self._check_copy(output, copy, content, self._inputs)

    def _check_copy(self, output: Output, copy: Copy, content: Format, inputs: list[Path]) -> None:
        for path in copy.paths:
            with as_write_error(path):
                (check_folder_output if content is Format.FOLDER else check_file_output)(path, inputs)
                places.refuse_replacing(path, self._also_read)
            if content is not Format.FOLDER and path != output.path and os.path.lexists(path):
                cause = "it exists already, and only a file that -o names itself is replaced"
                raise WriteError(str(path), f"{cause}; remove it, or choose another output")

    def storable(self, original: Model, plan: Plan) -> tuple[Plan, tuple[str, ...]]:
        """The part of a plan that can go here, and a notice about the rest."""
        artifact = plan.edited.artifact
        if self._output is not None:
            return plan, ()
        if shared := self._shared_with_reference(original.artifact, artifact):
            notice = f"{original.path} was left as it is: the reference is read from {shared}; use -o to repair a copy"
            return replace(plan, edited=original, changes=()), (notice,)
        if not artifact.tensor_edits:
            return plan, ()
        changes = tuple(change for change in plan.changes if not change.location.startswith(PLACE_PREFIX))
        notice = f"{artifact.path}: tensors are rewritten only in a new file, so those edits need -o"
        return replace(plan, edited=resolve(replace(artifact, tensor_edits=())), changes=changes), (notice,)

    def _shared_with_reference(self, original: Artifact, edited: Artifact) -> Path | None:
        """Hard links do not count: an in-place write leaves the other names of a file as they were."""
        if self._reference is None or not files_of(original):
            return None
        of_reference = set(map(places.real, tokenizer_files_of(self._reference)))
        return next((path for path in files_to_change(original, edited) if path in of_reference), None)

    def store(self, original: Artifact, plan: Plan) -> tuple[str, Written]:
        """Returns the path under which the result is read."""
        edited = plan.edited.artifact
        if original.source is None or original.source.local_path is None:
            raise WriteError(original.path, "only a file or folder on this computer can be written")
        if current_path(original) != original.source.local_path:
            raise WriteError(original.path, "the working folder has changed since it was loaded; load it again")
        if self._output is None:
            if original.modelfile is not None:
                cause = "an Ollama model is not changed in place; -o writes a GGUF and a Modelfile"
                raise WriteError(original.path, cause)
            return original.path, write_in_place(original, edited, self._older_undo_files)
        copy, inputs = self._output.copy_of(original), [*self._inputs, *files_of(original)]
        self._check_copy(self._output, copy, original.format, inputs)
        if copy.modelfile is None or edited.modelfile is None:
            return str(copy.paths[0]), write_copy(original, edited, copy.target, inputs)
        text = modelfile_text(edited.modelfile, copy.target)
        written = write_copy(original, edited, copy.target, inputs)
        write_modelfile(text, copy.modelfile)
        notice = f"import it with: ollama create NAME -f {shell_path(copy.modelfile)}"
        return str(copy.modelfile), Written((*written.paths, str(copy.modelfile)), (*written.notices, notice))
