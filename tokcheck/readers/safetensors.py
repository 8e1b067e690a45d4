"""The tensor headers of a folder's safetensors files. Only headers are read, each when it is first needed."""

from __future__ import annotations

import json
import re
import string
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from tokcheck.model import limits
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob, Folder
from tokcheck.model.errors import MissingFileError, ReadError
from tokcheck.model.memo import memoized
from tokcheck.readers.text import HEAD_BYTES, read_json_object, refuse_foreign

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
_EXL2_FILE = re.compile(r"output(-\d+-of-\d+)?\.safetensors")
_MOST_PARTS = 1000
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit


class Tensor(NamedTuple):
    name: str
    file: str
    blob: Blob
    dtype: str  # as the format spells it: F32, BF16, ...
    shape: tuple[int, ...]
    offset: int  # from the start of the file
    size: int  # in bytes
    saved_by: str = ""  # the `format` in the file's metadata: pt, mlx, ...


def renamed(tensors: dict[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    if not names:
        return tensors
    return {(new := names.get(old, old)): tensor._replace(name=new) for old, tensor in tensors.items()}


def header_with_names(blob: Blob, names: Mapping[str, str]) -> tuple[bytes, int]:
    """A new start for the file, and the length of the old one. The offsets of tensors count from its end."""
    length = int.from_bytes(blob.read(0, _LENGTH_BYTES), "little")
    entries = json.loads(blob.read(_LENGTH_BYTES, length).decode())
    header = json.dumps(
        {names.get(name, name): entry for name, entry in entries.items()}, separators=(",", ":")
    ).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)  # loaders map the data, and need it aligned
    return len(header).to_bytes(_LENGTH_BYTES, "little") + header, _LENGTH_BYTES + length


def read_tensors(blob: Blob, file: str = "") -> dict[str, Tensor]:
    """Reads only the header. To find truncated data, compare `offset + size` with the size of the blob."""
    head = blob.read(0, HEAD_BYTES)
    length = int.from_bytes(head[:_LENGTH_BYTES], "little")
    # Eight printable bytes are the start of a text, such as a server's error in JSON, and not a length.
    is_text = all(byte in string.printable.encode() for byte in head[:_LENGTH_BYTES])
    has_header = head[_LENGTH_BYTES : _LENGTH_BYTES + 1] == b"{" and not is_text
    if has_header or head[4:_LENGTH_BYTES] == bytes(4):  # a length below 4 GiB, which no other format starts with
        limits.refuse_above(_MAX_HEADER_BYTES, length, "bytes of safetensors header", blob.name)
    if not has_header:
        refuse_foreign(blob.name, head)
        raise ReadError(blob.name, "not a safetensors file")
    start = _LENGTH_BYTES + length
    if start > blob.size:
        raise ReadError(blob.name, f"truncated: it ends after {blob.size:,} bytes, inside its header")
    try:
        entries = json.loads(blob.read(_LENGTH_BYTES, length).decode())
        metadata = entries.pop("__metadata__", None)
        saved_by = str(metadata.get("format", "")) if isinstance(metadata, dict) else ""
        return {name: _tensor(name, file, blob, entry, start, saved_by) for name, entry in entries.items()}
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ReadError(blob.name, "its safetensors header is damaged") from error


def _tensor(name: str, file: str, blob: Blob, entry: Any, start: int, saved_by: str) -> Tensor:
    dtype, shape, (begin, end) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
    are_sizes = all(type(number) is int and 0 <= number < 1 << 64 for number in (*shape, begin, end))
    if not isinstance(dtype, str) or not are_sizes or end < begin:
        raise ValueError(name)
    return Tensor(name, file, blob, dtype, shape, start + begin, end - begin, saved_by)


class Weights:
    """The files that transformers would load, or exllamav2 in a folder of its own."""

    def __init__(self, folder: Folder, new_names: Mapping[str, str], new_index: Any = None) -> None:
        """The last two are edits that have not been written yet."""
        self._folder, self._new_names, self._new_index = folder, new_names, new_index
        self._read: dict[str, dict[str, Tensor]] = {}
        self.unreadable: dict[str, ReadError] = {}  # by file name, among the files that were opened so far

    @cached_property
    def _exl2_files(self) -> list[str]:
        """All the parts that a name like `output-00001-of-00003` implies, so that a missing one is noticed."""
        names = [name for name in self._folder.files if _EXL2_FILE.fullmatch(name)]
        totals = {int(found[1]) for name in names if (found := re.search(r"-of-(\d{5})\.", name))}
        total = min(max(totals, default=0), _MOST_PARTS)
        return sorted({*names, *(f"output-{part:05}-of-{total:05}.safetensors" for part in range(1, total + 1))})

    @property
    def is_exl2(self) -> bool:
        """exllamav2's converter copies the source's index, which names files that are no longer there."""
        return bool(self._exl2_files) and not self._model_files

    @property
    def _model_files(self) -> list[str]:
        return [name for name in self._folder.files if name.startswith("model") and name.endswith(".safetensors")]

    @property
    def saved_by(self) -> str:
        return next((tensor.saved_by for file in self.files[:1] for tensor in self.in_file(file).values()), "")

    @cached_property
    def files(self) -> list[str]:
        if self.is_exl2:
            return self._exl2_files
        if SINGLE_FILE in self._folder.files:
            return [SINGLE_FILE]
        return sorted(set(self._index.values())) or self._model_files

    @cached_property
    def index_document(self) -> dict[str, Any] | None:
        """None if there is none that loaders would follow."""
        if self.is_exl2 or SINGLE_FILE in self._folder.files or INDEX_FILE not in self._folder.files:
            return None
        try:
            document: dict[str, Any] = self._new_index or read_json_object(self._folder.open(INDEX_FILE)).value
            places = document.get("weight_map")
            if not isinstance(places, dict) or not all(isinstance(file, str) for file in places.values()):
                raise ReadError(INDEX_FILE, "it has no weight_map from tensors to files")
            limits.refuse_above(limits.MAX_TOKENS, len(places), "tensors", INDEX_FILE)
        except ReadError as error:
            self.unreadable[INDEX_FILE] = error
            return None
        return document | {"weight_map": {self._new_names.get(name, name): file for name, file in places.items()}}

    @property
    def _index(self) -> dict[str, str]:
        return self.index_document["weight_map"] if self.index_document else {}

    @property
    def has_index(self) -> bool:
        return bool(self._index)

    @property
    def unindexed_files(self) -> list[str]:
        """The files that are named like the model's weights, and that the index does not name."""
        return [name for name in self._model_files if name not in self.files] if self._index else []

    def not_where_indexed(self) -> list[str]:
        """The tensors that the index lists and that none of its files holds."""
        held = {name for file in self.files for name in self.in_file(file)}
        return [name for name in self._index if name not in held]

    def in_file(self, file: str) -> dict[str, Tensor]:
        if file not in self._read:
            try:
                self._read[file] = renamed(read_tensors(self._open(file), file), self._new_names)
            except ReadError as error:
                self._read[file], self.unreadable[file] = {}, error
        return self._read[file]

    def find(self, wanted: Callable[[str], object]) -> Iterator[Tensor]:
        """With an index, only the files that hold a wanted name are opened."""
        listed = sorted({file for name, file in self._index.items() if wanted(name)})
        for file in listed if self._index else self.files:
            yield from (tensor for name, tensor in self.in_file(file).items() if wanted(name))

    def _open(self, file: str) -> Blob:
        """A name is only ever looked up in the folder's listing, so an index cannot lead elsewhere."""
        if file in self._folder.files:
            return self._folder.open(file)
        steps = file.replace("\\", "/").split("/")
        if ".." in steps or not steps[0] or ":" in steps[0]:
            raise ReadError(file, "the index names a path outside the folder")
        raise MissingFileError(file, "no such file")


@memoized
def weights_of(artifact: Artifact) -> Weights:
    source = artifact.source
    folder = source if isinstance(source, Folder) else Folder(artifact.path, {})
    return Weights(folder, artifact.renamed_tensors, artifact.documents.get(INDEX_FILE))
