"""Where edited artifacts go."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tokcheck.fix import places
from tokcheck.fix.modelfile import modelfile_beside, modelfile_text, write_modelfile
from tokcheck.fix.plan import Plan
from tokcheck.fix.store import Written, write_copy, write_in_place
from tokcheck.fix.tensor_changes import PLACE_PREFIX
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import shell_path
from tokcheck.model.errors import UsageError, WriteError
from tokcheck.readers.gguf_shards import shard_count
from tokcheck.runtimes.loaded import Loaded
from tokcheck.runtimes.resolve import resolve


class Destination:
    """`output` is a folder for a folder, a split GGUF or several inputs, and otherwise a file."""

    def __init__(
        self, output: Path | None, in_place: bool, sources: Sequence[object], reference: Loaded | None, is_many: bool
    ) -> None:
        if output is not None and in_place:
            raise UsageError("give either an output or in_place, not both")
        self._output, self._is_shared = output, is_many
        self.is_plan = output is None and not in_place
        paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
        names = [path.absolute().name for path in paths]
        if output is not None and (repeated := next((name for name in names if names.count(name) > 1), None)):
            raise UsageError(f"two inputs are called {repeated}, so they cannot share one output folder")
        source = reference.artifact.source if reference else None
        self._protected = [*paths, *([source.local_path] if source and source.local_path else [])]

    def storable(self, plan: Plan) -> tuple[Plan, tuple[str, ...]]:
        """The part of a plan that can go here, and a notice about the rest."""
        artifact = plan.edited.artifact
        if self._output is not None or not artifact.tensor_edits:
            return plan, ()
        changes = tuple(change for change in plan.changes if not change.location.startswith(PLACE_PREFIX))
        notice = f"{artifact.path}: tensors are rewritten only in a new file, so those edits need -o"
        return replace(plan, edited=resolve(replace(artifact, tensor_edits=())), changes=changes), (notice,)

    def store(self, original: Artifact, plan: Plan) -> tuple[str, Written]:
        """Returns the path under which the result is read."""
        local = original.source.local_path if original.source else None
        if local is None:
            raise WriteError(original.path, "only a file or folder on this computer can be written")
        if original.modelfile is not None:
            return self._store_for_ollama(original, plan.edited.artifact)
        if self._output is None:
            return original.path, write_in_place(original, plan.edited.artifact)
        output, is_folder = self._output, original.format is Format.FOLDER
        is_split = original.format is Format.GGUF and shard_count(original.content) > 1
        inside = output / local.absolute().name
        result = inside if self._is_shared or is_split or (output.is_dir() and not is_folder) else output
        if self._is_shared:
            _make_folder(output)
        protected = [path for path in self._protected if path != local]
        return str(result), write_copy(original, plan.edited.artifact, output if is_split else result, protected)

    def _store_for_ollama(self, original: Artifact, edited: Artifact) -> tuple[str, Written]:
        if self._output is None or edited.modelfile is None:
            raise WriteError(original.path, "an Ollama model is not changed in place; -o writes a GGUF and a Modelfile")
        if shard_count(original.content) > 1:
            raise WriteError(original.path, "its GGUF is split; repair that by its own name")
        gguf = self._output
        if self._is_shared or gguf.is_dir():
            gguf /= re.sub(r"[^\w.-]+", "-", os.path.basename(original.path).removeprefix("ollama:")) + ".gguf"
        target, text = modelfile_beside(gguf), modelfile_text(edited.modelfile, gguf)
        places.refuse_overlap(target, self._protected)
        written = write_copy(original, edited, gguf, self._protected)
        write_modelfile(text, target)
        notice = f"import it with: ollama create NAME -f {shell_path(target)}"
        return str(target), Written((*written.paths, str(target)), (*written.notices, notice))


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(str(folder), f"cannot make this folder for several outputs: {error.strerror}") from error
