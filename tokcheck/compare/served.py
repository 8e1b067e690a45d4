"""How the ordinary rules treat a running server: which cannot judge one, and what their help says instead."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tokcheck.compare.needs import REFERENCE, Gap, Sides, Unmet, first_unmet
from tokcheck.compare.rule import Fault, Rule, Stage, Subject
from tokcheck.compare.rules.servers.causes import TOKENIZER, Cause, causes_in
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import FLAG_KEYS, ROLE_KEYS
from tokcheck.runtimes.chat.prompts import render
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.runtime import server_of

if TYPE_CHECKING:
    from tokcheck.runtimes.servers.server import Server

_FILE_STAGES = (Stage.CONTAINER, Stage.ARCHITECTURE, Stage.WEIGHTS)
# A server has one template, whatever its files hold, and `template-mismatch` judges that.
_ABOUT_TEMPLATE_FILES = ("template-lost", "template-added", "served-prompt-differs")
_ABOUT_STOP_STRINGS = "ollama-stop-too-early"
_NEED_TYPES = ("special-id-mismatch", "scores-flat", "skipped-tokens-mismatch", "added-token-round-trip")
_NEED_TEMPLATE_TEXT = ("template-unsafe", "template-invalid", "template-runaway")
_NEED_STOPS = ("turn-end-not-stop", "turn-end-not-eos", "stop-token-opens-turn")
_NEED_FINISHED_TURN = (*_NEED_STOPS, _ABOUT_STOP_STRINGS, "generation-prompt-ignored", "reply-tag-skipped")
# In a file, trying an edit shows which findings follow from another. A server cannot be edited, so they are listed.
_FOLLOW_FROM: dict[str, tuple[Subject, ...]] = {
    "stop-token-lost": ("eos",),
    "stop-token-added": ("eos",),
    "turn-end-not-stop": ("eos", "lost stops"),
    "chat-bos-mismatch": ("add_bos",),
    "chat-bos-doubled": ("chat bos",),
    "decoding-mismatch": (TOKENIZER,),
    "marker-split": ("served markers",),
}


def unmet_by_server(rule: Rule, sides: Sides) -> Unmet | None:
    for model in sides.values():
        if (server := server_of(model)) and (unmet := _unmet(rule, model, server)):
            # A rule about folders is not worth listing as skipped.
            own = first_unmet(rule.needs, sides)
            return own if own and own.gap is Gap.OTHER_KIND else unmet
    return None


def _unmet(rule: Rule, model: Model, server: Server) -> Unmet | None:
    kind, name, stage = server.kind, rule.name, rule.stage
    if name.startswith("server-"):
        return None
    is_about_modelfile = name.startswith("ollama-") and name != _ABOUT_STOP_STRINGS
    if (stage is Stage.PIPELINE and rule.paired) or name in _ABOUT_TEMPLATE_FILES or is_about_modelfile:
        return Unmet("it is about files, and a server is judged by what it does", Gap.OTHER_KIND)
    if stage in _FILE_STAGES or name in _NEED_TEMPLATE_TEXT:
        return Unmet(f"{kind} does not show its files, settings and weights; check the model's files for those")
    if stage is Stage.TABLE and server.table == "seen":
        return Unmet(f"{kind} does not list its tokens")
    if (stage in (Stage.TYPES, Stage.PIPELINE) or name in _NEED_TYPES) and server.table != "whole":
        return Unmet(f"{kind} does not show the token types, merges and scores that it uses")
    if (rule.reads == "stops" or name in _NEED_STOPS) and model.stops is None:
        return Unmet(f"{kind} does not say which tokens end generation")
    if name in ("bos-mismatch", "eos-mismatch") and name[:3] not in model.ids:
        return Unmet(f"{kind} does not say which token is its {name[:3].upper()}")
    if stage is Stage.DECODING and server.no_decoding:
        return Unmet(server.no_decoding)
    if name in _NEED_FINISHED_TURN:
        try:
            reason = render(model, model.main_template or "").unknown.get("answer")
        except UnsupportedError as error:
            reason = str(error)
        return Unmet(reason) if reason else None
    return None


def as_served(rule: Rule, fault: Fault, subject: Any, sides: Sides) -> Fault:
    """Takes the edits away, since nothing is written to a server or copied from one, and names its flag instead."""
    if not any(map(server_of, sides.values())):
        return fault
    fault = replace(fault, edits=(), subjects=[*fault.subjects, *_FOLLOW_FROM.get(rule.name, ())])
    if rule.paired and rule.stage is Stage.TYPES and fault.severity == "error":
        # Without an edit to try, a text that differs by the runtime's own limit would pass for a proof.
        causes = causes_in(subject)
        shown = [text for text in subject.differing(fault.probes) if causes.of(text) is not Cause.LIMIT]
        fault = replace(fault, probes=shown, subjects=[*fault.subjects, *[TOKENIZER] * bool(shown)])
    server = next((server_of(model) for side, model in sides.items() if side != REFERENCE), None)
    if server is None or not fault.help or fault.blame == "runtime" or rule.name.startswith("server-"):
        return fault
    return replace(fault, help=_help(rule, fault, server))


def _help(rule: Rule, fault: Fault, server: Server) -> str:
    name, evidence = rule.name, fault.evidence
    wanted = evidence.get("reference")
    if name in ("stop-token-lost", "turn-end-not-stop") and server.ignores_eos:
        return f"start {server.kind} without --ignore-eos"
    if name in ("bos-mismatch", "eos-mismatch") and type(wanted) is int:
        return server.override(ROLE_KEYS["bos" if name == "bos-mismatch" else "eos"], wanted)
    if name in ("add-bos-mismatch", "bos-not-added"):
        return server.override(FLAG_KEYS["add_bos"], wanted is not False)
    if name in ("add-eos-mismatch", "eos-appended"):
        return server.override(FLAG_KEYS["add_eos"], wanted is True)
    if lost := evidence.get("lost") if name == "stop-token-lost" else None:
        return server.override(ROLE_KEYS["eot"], lost[0])
    if name == "turn-end-not-stop" and "turn_end" in evidence:
        return server.override(ROLE_KEYS["eos"], evidence["turn_end"])
    if name == _ABOUT_STOP_STRINGS:
        return "remove that `PARAMETER stop` line from the Modelfile, then run `ollama create` again"
    if rule.stage is not Stage.CHAT or name == "marker-split":
        return server.advice.tokenizer
    return fault.help if name == "template-mismatch" or fault.severity == "note" else server.advice.template
