"""Turns the edit that would mend a file into what to change in a server."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tokcheck.model.edit import ADDED_ENDS, Edit
from tokcheck.model.gguf import FLAG_KEYS, ROLE_KEYS
from tokcheck.model.setting import is_role
from tokcheck.runtimes.runtime import Model

if TYPE_CHECKING:
    from tokcheck.runtimes.servers.server import Server


def advice_for(server: Server, model: Model, edits: Sequence[Edit], is_about_prompts: bool) -> str:
    if not edits:
        return server.advice.template if is_about_prompts else server.advice.tokenizer
    setting, value = edits[0].setting, edits[0].value
    if is_role(setting) and value is not None:
        return server.override(ROLE_KEYS[setting], value)
    if setting in ADDED_ENDS:
        return server.override(FLAG_KEYS[setting], value)
    if setting == "stops":
        return _for_stops(server, model, value)
    if setting == "modelfile":
        return "remove that `PARAMETER stop` line from the Modelfile, then run `ollama create` again"
    return server.advice.template if setting == "template" else server.advice.tokenizer


def _for_stops(server: Server, model: Model, wanted: Sequence[int]) -> str:
    lacking = [token_id for token_id in wanted if token_id not in (model.stops or ())]
    if not lacking:
        return server.advice.tokenizer
    if server.ignores_eos:
        return f"start {server.kind} without --ignore-eos"
    return server.override(ROLE_KEYS["eos" if lacking[0] == wanted[0] else "eot"], lacking[0])
