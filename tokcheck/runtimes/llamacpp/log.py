"""Cuts a GGUF that was rebuilt from a load log down to what the log really shows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tokcheck.model.artifact import Logged
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import MODEL_KEY, PRE_KEY
from tokcheck.runtimes.runtime import Encoder, Model, Partial, Setting

_REASON = "a load log does not hold the token table or the whole template; check the GGUF itself"
_ABOUT_VALUES = {
    *("key-mistyped", "id-out-of-range", "pre-unknown", "pre-unusual", "pre-recent", "bos-ordinary", "eos-appended"),
    *("bos-mismatch", "eos-mismatch", "special-id-mismatch", "add-bos-mismatch", "add-eos-mismatch", "pad-is-eos"),
    "reference-not-source",
}
_ABOUT_SETTINGS = {
    *("architecture-mismatch", "shape-mismatch", "epsilon-mismatch", "context-mismatch", "sliding-window-mismatch"),
    *("rope-theta-mismatch", "rope-scaling-mismatch"),
}
_ABOUT_STOPS = {"stop-token-lost", "stop-token-added", "stop-token-derived", "stop-token-ordinary"}


def as_logged(model: Model, logged: Logged) -> Model:
    """A key that is not in the log is absent only if the whole dump was pasted."""

    def is_known(setting: Setting[Any] | None) -> bool:
        if setting is None or setting.origin == "declared":
            return setting is not None
        return setting.origin == "default" and knows_absence and setting.location not in logged.unread

    knows_absence = logged.is_whole and logged.unread.isdisjoint((MODEL_KEY, PRE_KEY))
    rules = _ABOUT_VALUES | (_ABOUT_STOPS if logged.stops else set())
    if knows_absence:
        rules |= {"pre-missing", "pre-mismatch", "template-lost"}
    if logged.is_whole and all(key.startswith(("tokenizer.", "general.")) for key in logged.unread):
        rules |= _ABOUT_SETTINGS
    modelled = model.stops or {}
    stops = {i: modelled.get(i, Setting(i, model.locate("tokens"), "name")) for i in logged.stops}
    return replace(
        model,
        make_encoder=_no_engine,
        ids={role: found for role, found in model.ids.items() if is_known(found) and _is_settled(role, found)},
        add_bos=model.add_bos if is_known(model.add_bos) else None,
        add_eos=model.add_eos if is_known(model.add_eos) else None,
        stops=stops or None,
        refusals=tuple(found for found in model.refusals if found.cause in ("wrong-type", "unknown-pre")),
        partial=Partial(_REASON, frozenset(rules)),
    )


def _is_settled(role: str, found: Setting[int | None]) -> bool:
    """llama.cpp finds the other roles by name, among tokens that the log does not show."""
    return found.origin == "declared" or role in ("bos", "eos", "unk", "sep", "pad", "mask")


def _no_engine() -> Encoder:
    raise UnsupportedError(_REASON)
