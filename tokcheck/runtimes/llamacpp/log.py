"""A GGUF that was rebuilt from llama.cpp's load log, cut down to what the log really shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokcheck.knowledge.llamacpp_messages import HOW_TO_DUMP
from tokcheck.knowledge.targets import is_outside_history, running_version
from tokcheck.model.artifact import Artifact, Logged
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import MODEL_KEY, PRE_KEY
from tokcheck.model.parts import Part, excerpt
from tokcheck.model.setting import Role, Setting
from tokcheck.model.targets import Target
from tokcheck.runtimes.llamacpp.runtime import LlamaCpp, LlamaCppTokenizer, with_known_origins
from tokcheck.runtimes.runtime import Encoder, Model

_REASON = "a load log does not hold the token table or the whole template; check the GGUF itself"
# llama.cpp finds the other roles by name, among tokens that the log does not show.
_ROLES_WITH_DEFAULTS = ("bos", "eos", "unk", "sep", "pad", "mask")


class _LoggedTokenizer(LlamaCppTokenizer):
    def encoder(self) -> Encoder:
        raise UnsupportedError(self.model.hidden["ids"].reason)


class LoadLog(LlamaCpp):
    tokenizer = _LoggedTokenizer

    def programs(self, model: Model) -> Sequence[str]:
        return ("llama.cpp",)

    def own_target(self, model: Model) -> Target | None:
        logged = model.artifact.logged
        if not (logged and logged.build and (target := running_version("llama.cpp", logged.build))):
            return None
        # Forks count their own builds. A low number on a log without errors may be one of those.
        return None if is_outside_history(target) and not logged.errors else target

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return artifact.logged is not None

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        model, logged = super().load(artifact), artifact.logged
        assert logged is not None
        shows = _parts_shown(logged)

        def is_known(setting: Setting[Any] | None, role: Role = "bos") -> bool:
            if setting is None or setting.origin == "declared":
                return setting is not None
            is_default = setting.origin == "default" and role in _ROLES_WITH_DEFAULTS
            return is_default and "absent keys" in shows and setting.location.key not in logged.unread

        return replace(
            model,
            ids={role: found for role, found in model.ids.items() if is_known(found, role)},
            add_bos=model.add_bos if is_known(model.add_bos) else None,
            add_eos=model.add_eos if is_known(model.add_eos) else None,
            stops=with_known_origins(model, logged.stops) or None,
            refusals=tuple(found for found in model.refusals if found.cause in ("wrong-type", "unknown-pre")),
            hidden=excerpt(_reason(logged), shows),
        )


def _reason(logged: Logged) -> str:
    if logged.is_whole:
        return _REASON
    return f"the load log lacks {'a part of ' if logged.has_dump else ''}the metadata dump; {HOW_TO_DUMP}"


def _parts_shown(logged: Logged) -> tuple[Part, ...]:
    """A key that is not in the log is absent only if the whole dump was pasted."""
    if logged.size is None:
        return ()  # no id can be judged without the number of tokens
    shown: list[Part] = ["architecture", "pipeline", "template files", "types", "keys", "bos", "eos"]
    if logged.stops:
        shown.append("stops")
    if logged.is_whole and logged.unread.isdisjoint((MODEL_KEY, PRE_KEY)):
        shown.append("absent keys")
    if logged.is_whole and all(key.startswith(("tokenizer.", "general.")) for key in logged.unread):
        shown.append("settings")
    return tuple(shown)
