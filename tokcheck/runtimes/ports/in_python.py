"""Calls a function from text to ids, or an object's `encode` and `decode`."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Sequence
from typing import Any

from tokcheck.model.display import quote
from tokcheck.model.errors import PortError
from tokcheck.runtimes.ports.port import Port, is_list_of_ids
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Ids

_ADD_SPECIAL_KEYWORDS = ("add_special", "add_special_tokens")


def is_port(thing: object) -> bool:
    return callable(thing) or callable(getattr(thing, "encode", None))


class PythonPort(Port):
    """An exception is the port's failure on that text, and so a finding."""

    def __init__(self, thing: Any) -> None:
        super().__init__(f"<{getattr(thing, '__name__', type(thing).__name__).strip('<>')}>")
        self.kind = "an object" if hasattr(thing, "encode") else "a function"
        self._encode, self._decode = getattr(thing, "encode", thing), getattr(thing, "decode", None)
        keywords = _keywords_of(self._encode)
        self._switches = [name for name in _ADD_SPECIAL_KEYWORDS if name in keywords]
        # Otherwise tiktoken raises an error on any special token.
        self._options = {"allowed_special": "all"} if "allowed_special" in keywords else {}
        self.takes_add_special, self.can_decode = bool(self._switches), callable(self._decode)
        self.failures: dict[str, str] = {}

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        options = {**self._options, **dict.fromkeys(self._switches, add_special)}
        return [self._ids_of(text, options) for text in texts]

    def _ids_of(self, text: str, options: dict[str, Any]) -> Ids:
        try:
            answer = self._encode(text, **options)
        except Exception as error:
            self.failures[text] = _described(error)
            return None
        ids = getattr(answer, "ids", answer)
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        if isinstance(ids, list | tuple):
            ids = [it.item() if hasattr(it, "item") else it for it in ids]
        if not is_list_of_ids(ids):
            raise PortError(self.name, f"it returned {quote(repr(answer))}, which is no list of ids, for {quote(text)}")
        return ids

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        return list(map(self._text_of, sequences))

    def _text_of(self, ids: Sequence[int]) -> str | Failed:
        assert self._decode
        try:
            text = self._decode(list(ids))
        except Exception as error:
            return Failed(_described(error))
        return text.decode(errors="replace") if isinstance(text, bytes) else str(text)


def _keywords_of(function: Any) -> Collection[str]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # a compiled function need not have one
        return ()


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
