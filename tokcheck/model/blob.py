"""Named bytes that can be read by range."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tokcheck.model.errors import FileError, ReadError

MODEL_CARD = "README.md"
# sentence-transformers numbers its modules, and keeps the settings of each in a folder.
POOLING_CONFIG = re.compile(r"\d+_Pooling/config\.json")
# Weights in the formats that tokcheck does not read. Exporters keep theirs in a subfolder of the format's name.
FOREIGN_WEIGHTS_FOLDERS = ("onnx", "openvino")
FOREIGN_WEIGHTS = re.compile(
    r"(?i)(?:onnx/|openvino/)?"
    r"(?:[^/]+\.(?:onnx|ort|tflite|pte|engine|h5|msgpack|npz|ot|pdparams)"
    r"|(?:openvino_(?:\w+_)?model|pytorch_model|model\b|consolidated)[^/]*\.(?:bin|pth?))"
)


class FetchError(FileError):
    """A server did not deliver. This says nothing about the file."""


class Blob(ABC):
    name: str  # as shown to the user
    size: int
    local_path: Path | None = None
    is_remote = False  # each read may cost a request

    @abstractmethod
    def read(self, offset: int, length: int) -> bytes:
        """Returns fewer than `length` bytes only at the end of the blob."""

    def sibling(self, file_name: str) -> Blob | None:
        """The file of that name beside this one, such as the next shard."""
        return None

    def neighbours(self) -> list[str] | None:
        """The names of the files beside this one. None if they cannot be listed."""
        return None

    def model_card(self) -> Blob | None:
        return self.sibling(MODEL_CARD)


class MemoryBlob(Blob):
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.size, self._data = name, len(data), data

    def read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]


@dataclass(frozen=True)
class Folder:
    """The files of a model repository, opened on demand."""

    name: str
    files: Mapping[str, Callable[[], Blob]]  # by relative name, with `/`
    local_path: Path | None = None

    def open(self, file_name: str) -> Blob:
        if file_name not in self.files:
            raise ReadError(f"{self.name}/{file_name}", "no such file")
        return self.files[file_name]()
