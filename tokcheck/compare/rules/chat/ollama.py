"""The template and stop strings that Ollama lays over a GGUF. Go templates are read, but not rendered."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat.markers import MARKER
from tokcheck.compare.rules.chat.view import before_answer, chat_of
from tokcheck.model.display import listing, quote
from tokcheck.model.edit import Edit
from tokcheck.runtimes.chat.conversations import ANSWER
from tokcheck.runtimes.runtime import Model

_PASSES_PROMPT_THROUGH = re.compile(r"\s*\{\{-?\s*\.Prompt\s*-?\}\}\s*")
_ACTION = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_STOP = "PARAMETER stop"


@rule(Stage.CHAT, needs=[needs.MODELFILE, needs.TEMPLATE, needs.CHAT])
def ollama_template_missing(model: Model) -> Iterator[Fault]:
    """A chat model has no Ollama template, or one that passes the bare prompt through.

    Harm: the model never sees its turn markers, so it rambles and does not stop. With no TEMPLATE at all, Ollama picks
    one only if it recognises the GGUF's, so that is a warning.
    Example: a Modelfile with only its FROM line.
    Fix: none automatic, since Ollama's templates are Go syntax. Copy the TEMPLATE of the family's library model.
    """
    modelfile = model.artifact.modelfile
    if modelfile is None or modelfile.last("RENDERER"):
        return
    template = modelfile.last("TEMPLATE")
    if template is None or not template.strip() or _PASSES_PROMPT_THROUGH.fullmatch(template):
        yield Fault(
            "there is no TEMPLATE, so the prompt format is left to Ollama's guess"
            if template is None
            else "the TEMPLATE passes the bare prompt through, and this is a chat model",
            "TEMPLATE",
            "warning" if template is None else "error",
            help="copy the TEMPLATE and stop lines that `ollama show --modelfile` prints for this model's family",
            subjects=["ollama template"],
        )


@rule(Stage.CHAT, needs=[needs.MODELFILE])
def ollama_template_mismatch(model: Model) -> Iterator[Fault]:
    """The Ollama template is for another chat format than the GGUF's.

    Harm: it overrides the GGUF's template, so prompts carry markers that the model does not know.
    Example: a ChatML TEMPLATE over a Llama 3 GGUF.
    Fix: none automatic. Copy the TEMPLATE of the family's library model.
    """
    modelfile = model.artifact.modelfile
    template = modelfile.last("TEMPLATE") if modelfile and not modelfile.last("RENDERER") else None
    if not template or not template.strip() or _PASSES_PROMPT_THROUGH.fullmatch(template):
        return
    if "{%" in template:
        yield Fault("the TEMPLATE is Jinja, and Ollama reads it as Go syntax", "TEMPLATE", subjects=["ollama template"])
        return
    if (chat := chat_of(model)) is None:
        raise UncheckedError("the GGUF has no chat template to hold Ollama's against")
    # Ollama adds the BOS itself, and may leave the turn's end to the model.
    spare = (model.id_of("bos"), model.id_of("eos"))
    needed = [model.text_of(i) for i in dict.fromkeys(chat.markers(chat.text("question"))) if i not in spare]
    own = "".join(found.value for found in (model.templates or {}).values())
    written = dict.fromkeys(MARKER.findall(_ACTION.sub(" ", template)))
    foreign = [marker for marker in written if marker not in own and marker not in model.vocab.index]
    if lacking := [marker for marker in needed if marker not in template]:
        yield Fault(
            f"the TEMPLATE never writes {listing(map(quote, lacking))}, which the GGUF's own template does",
            "TEMPLATE",
            "error" if foreign or lacking == needed else "warning",
            help="use the TEMPLATE of this model's family",
            notes=[f"it writes {listing(map(quote, foreign))}, which the vocabulary lacks"] if foreign else [],
            subjects=["ollama template"],
        )


@rule(Stage.CHAT, needs=[needs.MODELFILE, needs.TEMPLATE, needs.CHAT])
def ollama_stop_too_early(model: Model) -> Iterator[Fault]:
    """A stop string is one that the model writes before or within its answer.

    Harm: replies end after a few tokens. Openers that only the prompt holds, such as `<|im_start|>`, are harmless.
    Example: `<|message|>` among the stops of a model that writes `<|channel|>final<|message|>` first.
    Fix: remove it (safe).
    """
    modelfile = model.artifact.modelfile
    if modelfile is None or not modelfile.stops or (chat := chat_of(model)) is None:
        return
    openers = [before_answer(chat, name) for name in ("answer", "reasoning")]
    # Where white space ends a turn, as in RWKV's format, it is rightly a stop.
    ending = chat.between("answer", ANSWER)
    early = [stop for stop in modelfile.stops if stop.strip() and any(stop in opener for opener in openers)]
    blank = [stop for stop in modelfile.stops if not stop.strip() and not ending.startswith(stop or "\0")]
    if found := early or blank:
        kept = [stop for stop in modelfile.stops if stop not in found]
        yield Fault(
            f"replies stop at {listing(map(quote, found))}, which the model writes "
            + ("before its answer" if early else "within answers"),
            _STOP,
            "error" if early else "warning",
            help="remove it from the stop strings",
            subjects=["ollama stops"],
            edits=[Edit("modelfile", modelfile.with_stops(kept), safe=bool(early))],
        )
