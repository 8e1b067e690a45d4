"""The ids, stops and token types that llama.cpp settles on, from keys, defaults and token names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import get_args

from tokcheck.knowledge import llamacpp
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY, DEPRECATED_ROLE_KEYS, NAME_KEY
from tokcheck.model.gguf import ROLE_KEYS, TOKENS_KEY
from tokcheck.model.setting import Location, Origin, Role, Setting
from tokcheck.model.vocab import WHOLE_KINDS, Kind, ids_of_kind
from tokcheck.runtimes.llamacpp.vocab.keys import KeyReader
from tokcheck.runtimes.llamacpp.vocab.token_table import TokenTable


class SpecialIds:
    """Takes llama.cpp's steps in its order. `LlamaVocab` describes the attributes."""

    def __init__(self, keys: KeyReader, table: TokenTable, defaults: Mapping[Role, int], pre: str | None) -> None:
        self._table = table
        self.kinds = bytearray(table.kinds)
        self.ids: dict[Role, int | None] = dict.fromkeys(ROLE_KEYS)
        self.origins: dict[Role, Origin] = {}
        self.stops: dict[int, Setting[int]] = {}
        self.build_dependent: set[int] = set()
        self._take_defaults(defaults)
        self._take_declared(keys)
        self._guess_from_names()
        self._collect_stops(pre)
        self._apply_exceptions()

    def _take_defaults(self, defaults: Mapping[Role, int]) -> None:
        for role, token_id in defaults.items():
            if token_id < len(self.kinds):
                self.ids[role], self.origins[role] = token_id, "default"

    def _take_declared(self, keys: KeyReader) -> None:
        for role, key in (*ROLE_KEYS.items(), *DEPRECATED_ROLE_KEYS.items()):
            token_id = keys.integer(key)
            if token_id is not None and 0 <= token_id < len(self.kinds):
                self.ids[role], self.origins[role] = token_id, "declared"

    def _guess_from_names(self) -> None:
        """Among several candidates llama.cpp takes the first in a hash table, whose order varies by build."""
        for role, texts in llamacpp.ROLE_NAMES.items():
            candidates = self._named(*texts) if self.ids[role] is None else []
            if len(candidates) > 1 and role != "eot":
                self.build_dependent.update(token_id for token_id in candidates if self.kinds[token_id] != Kind.CONTROL)
            if candidates:
                self.ids[role], self.origins[role] = candidates[0], "name"
                self.kinds[candidates[0]] = Kind.CONTROL

    def _collect_stops(self, pre: str | None) -> None:
        for origin in get_args(Origin):
            for role in llamacpp.STOP_ROLES:
                token_id = self.ids[role]
                if token_id is not None and self.origins[role] == origin:
                    key = {"declared": ROLE_KEYS[role], "default": ROLE_KEYS["eos"], "name": TOKENS_KEY}[origin]
                    self.stops.setdefault(token_id, Setting(token_id, Location(key), origin))
        for token_id in self._named(*llamacpp.STOP_NAMES, *llamacpp.STOP_NAMES_BY_PRE.get(pre or "", ())):
            self.stops.setdefault(token_id, Setting(token_id, Location(TOKENS_KEY), "name"))
            self.kinds[token_id] = Kind.CONTROL

    def _apply_exceptions(self) -> None:
        for token_id in self._named(*llamacpp.ALWAYS_PRINTED):
            self.kinds[token_id] = Kind.USER_DEFINED
        if all(self._named(*group) for group in llamacpp.HARMONY_STOPS):
            self._unstop(llamacpp.HARMONY_MESSAGE_END, Kind.USER_DEFINED)
        if self._named(llamacpp.PLAIN_S_MARKER) or self.stops.keys() & self._named(*llamacpp.PLAIN_S_STOPS):
            self._unstop("</s>", Kind.NORMAL)

    def _unstop(self, text: str, kind: Kind) -> None:
        """Makes the token with this text no longer stop generation, and gives it another type."""
        for token_id in self._named(text):
            del self.stops[token_id]
            self.kinds[token_id] = kind

    def _named(self, *texts: str) -> list[int]:
        return [self._table.index[text] for text in texts if text in self._table.index]


def stripping(
    keys: KeyReader, index: dict[str, int], kinds: bytes, declared_pre: str
) -> tuple[frozenset[int], frozenset[int]]:
    """The tokens that swallow whitespace on their left, and on their right. llama.cpp goes by the model's names."""
    model_name = (keys.string(NAME_KEY) or "").lower()
    architecture = keys.string(ARCHITECTURE_KEY) or ""
    pre_strips_mask = _mentions(declared_pre, llamacpp.MASK_LSTRIP_PRES)
    if pre_strips_mask or _mentions(architecture, llamacpp.MASK_LSTRIP_ARCHITECTURES):
        return _ids(index, "<mask>"), frozenset()
    if _mentions(model_name, llamacpp.PHI3_MODEL_NAMES):
        return frozenset(), _phi3_rstrip(keys, index, kinds)
    return _ids(index, "[MASK]") if llamacpp.MODERN_BERT_MODEL_NAME in model_name else frozenset(), frozenset()


def _phi3_rstrip(keys: KeyReader, index: dict[str, int], kinds: bytes) -> frozenset[int]:
    if missing := [text for text in ("</s>", *llamacpp.PHI3_UNSTRIPPED) if text not in index]:
        message = f"the model's name makes llama.cpp take it for Phi-3, but it has no {' or '.join(missing)} token"
        keys.refuse("missing-token", NAME_KEY, message)
    return _ids(index, "</s>").union(ids_of_kind(kinds, *WHOLE_KINDS)) - _ids(index, *llamacpp.PHI3_UNSTRIPPED)


def _mentions(text: str, parts: tuple[str, ...]) -> bool:
    return any(part in text for part in parts)


def _ids(index: dict[str, int], *texts: str) -> frozenset[int]:
    return frozenset(index[text] for text in texts if text in index)
