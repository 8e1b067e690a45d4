"""Reads metadata as strictly as llama.cpp does, but notes each refusal and carries on."""

from __future__ import annotations

from typing import Any

from tokcheck.knowledge.gguf_keys import CHARSMAP_KEY, EXPECTED_TYPES
from tokcheck.model import gguf
from tokcheck.model.gguf import Field, GgufType, Metadata
from tokcheck.model.spelling import before_nul
from tokcheck.runtimes.runtime import Refusal, RefusalCause

# For these arrays it accepts a second type of item.
_OTHER_ITEM_TYPES = {gguf.SCORES_KEY: GgufType.INT32, CHARSMAP_KEY: GgufType.INT8}
_NUMBER_TYPES = frozenset(gguf.STRUCT_CODES)


class KeyReader:
    """A value of the wrong type is noted in `refusals`. It is still returned if its meaning is clear."""

    def __init__(self, metadata: Metadata) -> None:
        self.metadata = metadata
        self.refusals: list[Refusal] = []

    def refuse(self, cause: RefusalCause, key: str, message: str, ids: tuple[int, ...] = ()) -> None:
        self.refusals.append(Refusal(cause, key, message, ids))

    def require(self, key: str) -> None:
        if key not in self.metadata:
            self.refuse("missing-key", key, f"the key {key} is missing")

    def field(self, key: str) -> Field | None:
        found = self.metadata.get(key)
        expected, item_type = EXPECTED_TYPES.get(key, (GgufType.STRING, None))
        item_types = (item_type, _OTHER_ITEM_TYPES.get(key, item_type))
        if found is not None and (found.type != expected or found.item_type not in item_types):
            wanted = Field(expected, None, item_type).type_name
            self.refuse("wrong-type", key, f"{key} is {found.type_name}, and llama.cpp accepts only {wanted}")
        return found

    def string(self, key: str) -> str | None:
        value = self._value(key)
        return before_nul(value) if isinstance(value, str) else None

    def integer(self, key: str) -> int | None:
        value = self._value(key)
        whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
        return int(value) if whole else None

    def flag(self, key: str, default: bool) -> bool:
        value = self._value(key)
        if isinstance(value, str):
            return {"true": True, "false": False}.get(value.lower(), default)
        return bool(value) if isinstance(value, int | float) else default

    def strings(self, key: str) -> list[str] | None:
        found = self.field(key)
        return found.value if found is not None and found.item_type == GgufType.STRING else None

    def numbers(self, key: str) -> list[Any] | None:
        found = self.field(key)
        return found.value if found is not None and found.item_type in _NUMBER_TYPES else None

    def _value(self, key: str) -> Any:
        found = self.field(key)
        return None if found is None else found.value
