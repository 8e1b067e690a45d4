"""GGUF metadata values, with the types that llama.cpp insists on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from tokcheck.model.memo import Memo
from tokcheck.model.setting import ROLES, Role


class GgufType(IntEnum):
    UINT8 = 0
    INT8 = 1
    UINT16 = 2
    INT16 = 3
    UINT32 = 4
    INT32 = 5
    FLOAT32 = 6
    BOOL = 7
    STRING = 8
    ARRAY = 9
    UINT64 = 10
    INT64 = 11
    FLOAT64 = 12


STRUCT_CODES = {
    GgufType.UINT8: "B",
    GgufType.INT8: "b",
    GgufType.UINT16: "H",
    GgufType.INT16: "h",
    GgufType.UINT32: "I",
    GgufType.INT32: "i",
    GgufType.FLOAT32: "f",
    GgufType.BOOL: "?",
    GgufType.UINT64: "Q",
    GgufType.INT64: "q",
    GgufType.FLOAT64: "d",
}


@dataclass(frozen=True)
class Field:
    """One metadata value. An array is a list, and a nested array a list of `Field`s.

    Strings are decoded with `surrogateescape`, so invalid UTF-8 survives a round trip.
    """

    type: GgufType
    value: Any
    item_type: GgufType | None = None
    # Where the key and its value lie in the file; None once edited.
    span: tuple[int, int] | None = field(default=None, compare=False)
    # What a runtime has built from this value, for edited copies of the file that keep it.
    memo: Memo = field(default_factory=Memo, compare=False, repr=False)

    @property
    def type_name(self) -> str:
        return self.type.name if self.item_type is None else f"ARRAY of {self.item_type.name}"


Metadata = Mapping[str, Field]

# The GGUF key of each role, as llama.cpp spells it.
_ROLE_SPELLINGS = {"unk": "unknown", "sep": "seperator", "pad": "padding"}
ROLE_KEYS: dict[Role, str] = {
    role: f"tokenizer.ggml.{_ROLE_SPELLINGS.get(role, role)}_token_id" for role in ROLES if role != "cls"
}
MODEL_KEY = "tokenizer.ggml.model"
PRE_KEY = "tokenizer.ggml.pre"
TOKENS_KEY = "tokenizer.ggml.tokens"
TYPES_KEY = "tokenizer.ggml.token_type"
SCORES_KEY = "tokenizer.ggml.scores"
MERGES_KEY = "tokenizer.ggml.merges"
TEMPLATE_KEY = "tokenizer.chat_template"
FLAG_KEYS = {
    "add_bos": "tokenizer.ggml.add_bos_token",
    "add_eos": "tokenizer.ggml.add_eos_token",
    "add_sep": "tokenizer.ggml.add_sep_token",
    "add_space_prefix": "tokenizer.ggml.add_space_prefix",
}
DEFAULT_ALIGNMENT = 32


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dims: tuple[int, ...]  # fastest-varying first, as stored
    ggml_type: int
    offset: int  # from the start of the data section


@dataclass(frozen=True)
class Header:
    """Everything before the tensor data."""

    version: int
    metadata: Metadata
    tensors: tuple[TensorInfo, ...] = ()
    repeated_keys: tuple[str, ...] = ()
    metadata_end: int = 0
    end: int = 0  # before the padding that aligns the data section

    def value(self, key: str, expected: type | tuple[type, ...] = object) -> Any:
        found = self.metadata.get(key)
        return found.value if found is not None and isinstance(found.value, expected) else None

    @property
    def alignment(self) -> int:
        declared: int | None = self.value("general.alignment", int)
        return declared if declared and declared > 0 else DEFAULT_ALIGNMENT

    @property
    def data_start(self) -> int:
        return -(-self.end // self.alignment) * self.alignment
