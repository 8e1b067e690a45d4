"""Which files `-o OUT` stands for."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from tokcheck.fix import places
from tokcheck.fix.modelfile import modelfile_beside
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import WriteError
from tokcheck.readers.gguf_shards import shard_count, shards_of

# Endings that tell other programs what a file holds. None marks a kind of file that a copy never is.
_FORMAT_BY_ENDING = {
    ".gguf": Format.GGUF,
    ".json": Format.TOKENIZER_JSON,
    ".model": Format.SENTENCEPIECE,
    ".spm": Format.SENTENCEPIECE,
    ".tiktoken": Format.TIKTOKEN,
    **dict.fromkeys((".safetensors", ".jinja", ".txt", ".toml", ".modelfile", ".tokcheck-undo", ".tokcheck-partial")),
}
_DESCRIPTIONS = {Format.GGUF: "a GGUF", Format.TOKENIZER_JSON: "a tokenizer.json"}


class Copy(NamedTuple):
    """Where the copy of one model goes."""

    target: Path  # a file for a lone file, and a folder for a folder or a split GGUF
    paths: tuple[Path, ...]  # all that is created, starting with the one under which the copy is read
    modelfile: Path | None = None


class Output:
    def __init__(self, name: str | os.PathLike[str], is_shared: bool) -> None:
        self.path = Path(name)
        # `Path` drops the slash that ends `fixed/`, and that slash is how a user asks for a new folder.
        self._is_written_as_folder = os.path.basename(os.fspath(name)) in ("", os.curdir)
        self._is_shared = is_shared

    def copy_of(self, model: Artifact) -> Copy:
        local = places.local_path(model)
        is_split = model.format is Format.GGUF and shard_count(model.content) > 1
        if is_split and model.modelfile is not None:
            raise WriteError(model.path, "its GGUF is split; repair that by its own name")
        must_be_folder = self._is_shared or is_split or model.format is Format.FOLDER
        is_folder = must_be_folder or self._is_written_as_folder or os.path.isdir(self.path)
        if is_folder:
            self._check_folder_name()
        else:
            self._check_file_name(model.format, local)
        if model.modelfile is not None:
            gguf = self.path / _gguf_name(model.path) if is_folder else self.path
            return Copy(gguf, (modelfile_beside(gguf), gguf), modelfile_beside(gguf))
        if is_split:
            return Copy(self.path, tuple(self.path / shard.file_name for shard in shards_of(model).found))
        goes_inside = self._is_shared if model.format is Format.FOLDER else is_folder
        target = self.path / os.path.basename(os.path.abspath(local)) if goes_inside else self.path
        return Copy(target, (target,))

    def _check_folder_name(self) -> None:
        if os.path.isdir(self.path):
            return
        if os.path.lexists(self.path):
            raise WriteError(str(self.path), "a folder is needed here, and this is a file; choose another output")
        if _ending(self.path) in _FORMAT_BY_ENDING and not self._is_written_as_folder:
            cause = "this is the name of a file, but the copy of a folder, a split GGUF or several models is a folder"
            raise WriteError(str(self.path), f"{cause}; choose another name, or end this one with a slash")

    def _check_file_name(self, content: Format, source: Path) -> None:
        ending = _ending(self.path)
        if ending != _ending(source) and _FORMAT_BY_ENDING.get(ending, content) is not content:
            what = _DESCRIPTIONS.get(content, f"a {content.value} file")
            cause = f"the copy is {what}, like its input, and this name says that it is something else"
            raise WriteError(str(self.path), f"{cause}; -o does not convert, so choose another name")


def _ending(path: Path) -> str:
    return ".modelfile" if path.name.lower() == "modelfile" else path.suffix.lower()


def _gguf_name(ollama_name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", os.path.basename(ollama_name).removeprefix("ollama:")) + ".gguf"
