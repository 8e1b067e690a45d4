"""What a file or folder declares, before a runtime applies its defaults and overrides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from tokcheck.model.blob import Blob, Folder
from tokcheck.model.errors import ReadError
from tokcheck.model.memo import Memo
from tokcheck.model.ollama import Modelfile
from tokcheck.model.setting import Location
from tokcheck.model.tensor_edit import TensorChange
from tokcheck.model.vocab import Vocab


class Format(Enum):
    GGUF = "gguf"
    TOKENIZER_JSON = "tokenizer.json"
    SENTENCEPIECE = "sentencepiece"
    TIKTOKEN = "tiktoken"
    TEKKEN = "tekken"
    LLAMA2C_TOKENIZER = "llama2.c tokenizer"
    LLAMA2C_MODEL = "llama2.c model"
    FOLDER = "folder"
    SERVER = "server"
    OTHER = "other"  # opened by a runtime itself


@dataclass(frozen=True)
class Claim:
    """One statement of a value. A folder can hold four about EOS, and they need not agree."""

    value: Any
    file: str
    key: str = ""

    @property
    def location(self) -> Location:
        return Location(self.key, self.file)


@dataclass(frozen=True)
class Logged:
    """What a llama.cpp load log tells us, apart from the metadata values that it prints."""

    is_whole: bool  # every line of the dump is there
    unread: frozenset[str]  # keys that are there, without a usable value
    stops: tuple[int, ...]
    has_dump: bool = True  # at least one line of it is there
    # Keys whose values come from the summary after the dump. It does not say whether the file states them.
    summarized: frozenset[str] = frozenset()
    # The lengths of the arrays, where the log gives them, and the few items that it prints.
    size: int | None = None
    merges: int | None = None
    tokens: Mapping[int, str] = field(default_factory=dict)
    kinds: tuple[int, ...] = ()
    scores: tuple[float, ...] = ()
    build: str | None = None  # the number of the llama.cpp that wrote it
    # llama.cpp's own complaints.
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Adapter:
    """What makes a folder or a GGUF an adapter, and the model onto which it is loaded."""

    config: Mapping[str, Any]  # adapter_config.json; a GGUF has none
    has_tokenizer: bool  # of its own
    config_error: str = ""
    config_encoding: str | None = None  # how that file departs from plain UTF-8, which is all that PEFT reads
    base: Artifact | None = None
    why_no_base: str = ""  # with what to type

    @property
    def is_mlx(self) -> bool:
        """Whether mlx-lm saved it. Otherwise PEFT did, or llama.cpp's converter."""
        return "lora_parameters" in self.config or "fine_tune_type" in self.config


@dataclass(frozen=True, eq=False)
class Artifact:
    path: str
    format: Format
    # The parsed file: a GGUF `Header`, a JSON object, a SentencePiece `ModelProto`. Never mutated.
    content: Any = None
    vocab: Vocab | None = None
    # None for what was built or edited in memory.
    source: Blob | Folder | None = None
    # Forms that we read but a runtime may not, such as a byte-order mark, by file name.
    quirks: Mapping[str, str] = field(default_factory=dict)
    # A GGUF may come with an Ollama Modelfile, or have been rebuilt from a load log.
    modelfile: Modelfile | None = None
    logged: Logged | None = None
    adapter: Adapter | None = None

    # The rest belongs to folders. Everything is keyed by file name.
    parts: Mapping[str, Artifact] = field(default_factory=dict)  # tokenizer files, with the main one first
    documents: Mapping[str, Any] = field(default_factory=dict)  # parsed configs, and templates as text
    unreadable: Mapping[str, ReadError] = field(default_factory=dict)

    # Pending changes by tensor name, in order. `Model.tensors` applies them, and they are only ever written to a copy.
    tensor_edits: tuple[tuple[str, TensorChange], ...] = ()
    # The same for new names of a folder's tensors, by their names in the files. The readers apply them.
    renamed_tensors: Mapping[str, str] = field(default_factory=dict)

    # What later layers derive from this artifact. A copy starts without it.
    memo: Memo = field(default_factory=Memo, init=False, repr=False)

    @property
    def main_file(self) -> str:
        """The name of the tokenizer file that decides a folder's ids. It is empty for a lone file."""
        return next(iter(self.parts), "")

    @property
    def main(self) -> Artifact:
        return self.parts[self.main_file] if self.parts else self

    @property
    def unread(self) -> dict[str, str]:
        """The unreadable files, without those that were read in spite of a wrongly cased name."""
        read = {*self.documents, *self.parts, *(["merges.txt"] if "vocab.json" in self.parts else [])}
        return {file: error.cause for file, error in self.unreadable.items() if file not in read}

    def document(self, file_name: str) -> Mapping[str, Any]:
        found = self.documents.get(file_name)
        return found if isinstance(found, Mapping) else {}
