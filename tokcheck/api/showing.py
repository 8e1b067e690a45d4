"""The facts that `tokcheck show` prints."""

from __future__ import annotations

import os
import sys
from datetime import datetime
from typing import Any

from tokcheck.api.network_facts import network_facts
from tokcheck.knowledge.families import family_of
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS
from tokcheck.model.artifact import Format, Logged
from tokcheck.model.blob import MemoryBlob
from tokcheck.model.display import escape, listing, quote
from tokcheck.model.errors import UnsupportedError, UsageError
from tokcheck.model.gguf import FLAG_KEYS, MODEL_KEY, TEMPLATE_KEY
from tokcheck.model.setting import Setting
from tokcheck.model.spelling import spell
from tokcheck.model.vocab import WHOLE_KINDS, Kind
from tokcheck.readers.chat_request import read_chat_request
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.runtime import Model, conversations_for
from tokcheck.runtimes.servers.runtime import server_of
from tokcheck.sources.local import FileBlob

_SHOWN_BY_DEFAULT = ("system-turns", "turns", "question")


def overview(model: Model) -> dict[str, Any]:
    vocab, pipeline = model.vocab, model.pipeline
    family = family_of(vocab, model.artifact.logged)
    is_ranked = model.artifact.main.format in (Format.TIKTOKEN, Format.TEKKEN)
    facts = {
        "path": model.path,
        "format": model.artifact.format.value,
        "runtime": model.runtime.name,
        **_purpose_facts(model),
        "network": None if server_of(model) else network_facts(model),
        "algorithm": "bpe by rank" if is_ranked else pipeline.algorithm,
        "family": family and family.name,
        "tokens": len(vocab),
        "types": {kind.name.lower(): number for kind in Kind if (number := vocab.kinds.count(kind))},
        "merges": None if vocab.merges is None else len(vocab.merges),
        "pre": pipeline.pre,
        "pre_that_fits": _pre_that_fits(model),
        "patterns": list(pipeline.patterns),
        "ignore_merges": pipeline.ignore_merges,
        "space_prefix": pipeline.prefix_scheme,
        "special": {role: _token(model, found) for role, found in model.ids.items() if found.value is not None},
        "add_bos": _setting(model.add_bos),
        "add_eos": _setting(model.add_eos),
        "stops": None if model.stops is None else [_token(model, stop) for stop in model.stops.values()],
        "templates": None if model.templates is None else {name: _setting(t) for name, t in model.templates.items()},
    }
    if server_of(model):
        return facts | _told_by_server(model)
    return facts | _stated_by_log(model, model.artifact.logged) if model.artifact.logged else facts


def _purpose_facts(model: Model) -> dict[str, Any]:
    from tokcheck.compare.rules.chat.abilities import abilities_of, purpose_name  # only this view needs the rules' code
    from tokcheck.compare.rules.chat.parsers import parser_flags

    name, stated = purpose_name(model), model.stated_purpose
    basis = "guessed from its name" if stated.origin == "name" else str(stated.location)
    return {
        "purpose": name,
        "purpose_basis": "it has a chat template" if name == "chat" else name and basis,
        "abilities": abilities_of(model),
        "vllm_parsers": parser_flags(model),
    }


def _told_by_server(model: Model) -> dict[str, Any]:
    """Replaces the facts that were filled in for the rules. None stands for what the server does not tell."""
    untold: dict[str, Any] = {}
    if not model.shows("template text"):
        untold["templates"] = None
    if not model.shows("types"):
        untold |= {"types": {}, "space_prefix": None, "ignore_merges": None}
    if not model.shows("tokens"):
        untold |= {"algorithm": None, "family": None, "tokens": None}
    return untold


def _stated_by_log(model: Model, logged: Logged) -> dict[str, Any]:
    """Replaces the facts that came from filler or from defaults. None stands for what the log does not state."""
    metadata = model.artifact.content.metadata

    def token(found: Setting[Any]) -> dict[str, Any]:
        is_stated = found.origin == "declared" and found.location.key not in logged.summarized
        place = {} if is_stated else {"origin": "log", "location": "printed in the log"}
        return _token(model, found) | {"text": logged.tokens.get(found.value)} | place

    def flag(found: Setting[bool] | None) -> dict[str, Any] | None:
        return _setting(found) if found and found.origin == "declared" else None

    shown = {role: it for role, it in model.ids.items() if it.origin == "declared" and it.value is not None}
    # The dump cuts every text after a few characters, so a template's length is not known.
    templates = {name: {**(_setting(it) or {}), "is_cut": True} for name, it in (model.templates or {}).items()}
    return {
        "is_log": True,
        "algorithm": model.pipeline.algorithm if MODEL_KEY in metadata else None,
        "tokens": logged.size,
        "types": {},
        "merges": logged.merges,
        "space_prefix": model.pipeline.prefix_scheme if FLAG_KEYS["add_space_prefix"] in metadata else None,
        **({} if model.pipeline.pre in PRE_TOKENIZERS else {"patterns": [], "ignore_merges": None}),
        "special": {role: token(found) for role, found in shown.items()},
        "add_bos": flag(model.add_bos),
        "add_eos": flag(model.add_eos),
        "stops": [token(stop) for stop in model.stops.values()] if model.stops else None,
        "templates": templates or ({} if logged.is_whole and TEMPLATE_KEY not in logged.unread else None),
    }


def _pre_that_fits(model: Model) -> dict[str, Any] | None:
    if not model.traits.stores_pipeline:
        return None  # return early, because the imports below load the probes, which is slow
    from tokcheck.compare.needs import is_byte_level_json
    from tokcheck.compare.rules.llamacpp.pre_fit import fit_for

    fit = fit_for(model) if is_byte_level_json(model) and not model.encode_error else None
    return None if fit is None else {"names": list(fit.names), "exact": not fit.failures}


def _setting(found: Setting[Any] | None) -> dict[str, Any] | None:
    return None if found is None else {"value": found.value, "origin": found.origin, "location": str(found.location)}


def _token(model: Model, found: Setting[Any]) -> dict[str, Any]:
    text = model.text_of(found.value)
    return {"id": found.value, "text": text, "origin": found.origin, "location": str(found.location)}


def _refuse_log(model: Model) -> None:
    if model.artifact.logged:
        raise UsageError(f"{model.path} is a load log, which holds neither the tokens nor the template; name the GGUF")


def template(model: Model, name: str = "") -> dict[str, Any]:
    """The text of the template with that name, or of the one for ordinary chat."""
    _refuse_log(model)
    texts = model.template_texts if model.shows("template text") else {}
    name = name or model.main_template or next(iter(texts), "")
    if name not in texts:
        others = f" named {quote(name)}; it has {listing(map(quote, texts), 8)}" if texts else ""
        raise UsageError(f"{model.path} shows no chat template{others}")
    return {"path": model.path, "template": name, "text": texts[name]}


def token_variants(model: Model, query: str) -> list[dict[str, Any]]:
    """The tokens that a text or an id names, each with its leading-space variants."""
    _refuse_log(model)
    if not model.shows("tokens"):
        raise UsageError(f"{model.path}: this server does not list its tokens; `encode` and `decode` ask it about one")
    vocab = model.vocab
    named = [int(query)] if query.isascii() and query.isdecimal() and len(query) < 12 else []
    named = [i for i in (*named, vocab.index.get(query)) if i is not None and vocab.has(i)]
    found = list(named)
    for bare in dict.fromkeys(text.lstrip(" ") for text in (*map(vocab.meaning, named), query)):
        for meaning in (bare, " " + bare, "  " + bare):
            texts = (spell(meaning, vocab.spelling), meaning)
            found += [vocab.index[text] for text in texts if text and text in vocab.index]
    return [
        {
            "id": i,
            "text": vocab.texts[i],
            "piece": vocab.surface(i).decode("utf-8", "backslashreplace"),
            "type": vocab.kind(i).name.lower(),
            "score": vocab.scores[i] if vocab.scores else None,
            "roles": [role for role, setting in model.ids.items() if setting.value == i]
            + (["stop"] if i in (model.stops or ()) else []),
        }
        for i in dict.fromkeys(found)
    ]


def chat(model: Model, conversation: str = "") -> dict[str, Any]:
    """A conversation as the model receives it, given by its name or by a file that holds it.

    The default is the longest ordinary one that the template renders.
    """
    from tokcheck.runtimes.chat.prompts import LONGEST_PROMPT, prompt_ids

    _refuse_log(model)
    wanted = [_conversation(conversation)] if conversation else [CONVERSATIONS[key] for key in _SHOWN_BY_DEFAULT]
    name = model.chat.template_for(wanted[0])
    if name is None:
        raise UsageError(f"{model.path} has no chat template")
    tried = {it.name: it for it in wanted}
    if wanted[0].name in CONVERSATIONS:  # the last two show whether the template must be given tools
        tried = {it.name: it for it in conversations_for(name) if it.name in (*tried, "question", "tools")}
    timed = [it._replace(now=datetime.now()) for it in tried.values()]
    rendered = model.chat.render_conversations(name, model.chat.template_variables(), timed)
    shown = next((it for it in wanted if it.name in rendered.texts), wanted[-1])
    if failure := rendered.fatal or rendered.failures.get(shown.name):
        cause = escape(failure.message)
        raise UsageError(f"in {model.chat.renderer_name}, the chat template fails on {shown.title}: {cause}")
    if shown.name not in rendered.texts:
        reason = escape(rendered.unknown.get(shown.name, "it does not say"))
        raise UnsupportedError(f"what {model.chat.renderer_name} makes of {shown.title} is not known: {reason}")
    text = rendered.texts[shown.name]
    ids = prompt_ids(model, text, LONGEST_PROMPT + 2 * len(repr(shown)))
    return {
        "path": model.path,
        "runtime": model.runtime.name,
        "renderer": model.chat.renderer_name,
        "template": name,
        "conversation": shown.name,
        "notes": list(rendered.caveats.get(shown.name, ())),
        "text": text,
        "tokens": [_chat_token(model, token_id) for token_id in ids],
    }


def _conversation(name_or_path: str) -> Conversation:
    if name_or_path in CONVERSATIONS:
        return CONVERSATIONS[name_or_path]
    if name_or_path != "-" and not os.path.lexists(name_or_path):
        raise UsageError(f"{quote(name_or_path, 200)} is neither a file nor a conversation: {', '.join(CONVERSATIONS)}")
    blob = MemoryBlob("standard input", sys.stdin.buffer.read()) if name_or_path == "-" else FileBlob(name_or_path)
    return Conversation(name_or_path, f"the conversation in {escape(blob.name)}", **read_chat_request(blob)._asdict())


def _chat_token(model: Model, token_id: int) -> dict[str, Any]:
    return {
        "id": token_id,
        "piece": model.surface([token_id]).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace"),
        "whole": model.vocab.has(token_id) and model.vocab.kinds[token_id] in WHOLE_KINDS,
        "stop": token_id in (model.stops or ()),
    }
