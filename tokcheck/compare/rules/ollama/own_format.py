"""The TEMPLATE and the stop strings that give a model its own chat format in Ollama."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from tokcheck.compare.rule import Fault, UncheckedError
from tokcheck.compare.rules.chat.view import ending_of, jinja_chat_of
from tokcheck.exporting.modelfile.proof import go_template_of
from tokcheck.knowledge.ollama import SINCE
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.model.ollama import RENDERER, TEMPLATE, Modelfile
from tokcheck.runtimes.chat.conversations import ANSWER, FOLLOW_UP
from tokcheck.runtimes.ollama.choice import modelfile_of
from tokcheck.runtimes.runtime import Model

_WRITE_IT = "replace the TEMPLATE with one that is made from the model's own chat template"
_BY_HAND = f"write the TEMPLATE by hand, or leave it out and use {SINCE}, which runs the GGUF's own"
# Ollama finds what a template can do by these fields.
_ABILITY_FIELDS = (".Tools", ".Thinking", ".Suffix")


def with_own_format(model: Model) -> Modelfile:
    """The model's Modelfile, if it has one, with the TEMPLATE and the stops that its Jinja template calls for."""
    modelfile = modelfile_of(model.artifact).without(RENDERER).without("PARSER")
    stops = list(dict.fromkeys([*modelfile.stops, *_stop_strings(model)]))
    return modelfile.with_value(TEMPLATE, go_template_of(model).source).with_stops(stops)


def _stop_strings(model: Model) -> list[str]:
    """The stop tokens that follow an answer. If none does, whatever the template writes there ends the reply."""
    with suppress(UncheckedError, UnsupportedError, EncodeError):
        if chat := jinja_chat_of(model):
            ending = ending_of(chat)
            stops = [token_id for token_id in ending.stoppers if token_id in (model.stops or ())]
            if not stops and ending.ender is not None:
                stops = [ending.ender]
            if stops:
                return [model.text_of(token_id) for token_id in stops]
            return chat.between("turns", ANSWER, FOLLOW_UP).strip().splitlines()[:1]
    return []


def mended(fault: Fault, model: Model, source: Model, is_sure: bool = True) -> Fault:
    """Offers the TEMPLATE that is made from the Jinja template of `source`, if one is proven.

    That is safe if it `is_sure` to be the model's format, and it takes no ability away.
    """
    try:
        template = go_template_of(source)
    except UnsupportedError:
        return replace(fault, help=fault.help or _BY_HAND)
    if template.differences:
        return replace(fault, help=fault.help or _BY_HAND)
    present = modelfile_of(model.artifact).last(TEMPLATE) or ""
    loses_ability = any(field in present and field not in template.source for field in _ABILITY_FIELDS)
    edit = Edit("template", template.source, TEMPLATE, safe=is_sure and not loses_ability)
    return replace(fault, help=fault.help or _WRITE_IT, edits=[edit])
