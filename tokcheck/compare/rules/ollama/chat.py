"""The template and the stop strings that Ollama lays over a GGUF."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat.abilities import abilities_of
from tokcheck.compare.rules.chat.view import Chat, before_answer, jinja_chat_of, trained_chat_of
from tokcheck.compare.rules.ollama.format import format_faults, marker_fault, plain_chat
from tokcheck.compare.rules.ollama.own_format import mended
from tokcheck.knowledge.ollama import BEFORE, SINCE
from tokcheck.knowledge.targets import has_old_engine
from tokcheck.model.display import listing, quote, shell_path
from tokcheck.model.edit import Edit
from tokcheck.model.gguf import TEMPLATE_KEY
from tokcheck.model.ollama import TEMPLATE, TEMPLATE_SUBJECT
from tokcheck.model.parts import Gap
from tokcheck.model.targets import Harm, Target, only
from tokcheck.runtimes.chat.conversations import ANSWER, QUESTION
from tokcheck.runtimes.ollama.choice import choice_of, modelfile_of
from tokcheck.runtimes.ollama.runtime import holds_control_token
from tokcheck.runtimes.runtime import Model

_STOP = "PARAMETER stop"
_GGUF_ALONE = needs.each_side(lambda model: not model.artifact.modelfile, "has a Modelfile", Gap.OTHER_KIND)
_ONLY_BEFORE = f"this affects {BEFORE}; later versions never match a control token's text"


@rule(
    Stage.CHAT,
    reads=["template files", "prompts"],
    effect="renders",
    fix="sometimes",
    needs=[needs.MODELFILE, needs.TEMPLATE, needs.CHAT],
)
def ollama_template_missing(model: Model) -> Iterator[Fault]:
    """A chat model has no Ollama template, or one that passes the bare prompt through.

    Harm: the model never sees its turn markers, so it rambles and does not stop. Ollama 0.30 and later use the
    GGUF's own template, so a missing TEMPLATE is a warning in Ollama's store. In a Modelfile it is a note, because
    `ollama create` may add one, unless the model takes tools. A bare TEMPLATE is only a warning if the GGUF's template
    supports tools or thinking, because those versions then prefer it.
    Example: `TEMPLATE {{ .Prompt }}`, as `ollama show --modelfile` prints for a model that has none.
    Fix: write a TEMPLATE that is made from the GGUF's own template (safe, if it is proven to give the same prompts).
    """
    choice = choice_of(model.artifact)
    if choice.renderer or not choice.is_bare:
        return
    message = "replies may ramble and not stop: the TEMPLATE passes the bare prompt to a chat model"
    harm = Harm(has_old_engine) if choice.prefers_jinja else only("ollama")
    fault = mended(Fault(message, TEMPLATE, harm=harm, subjects=[TEMPLATE_SUBJECT]), model, model)
    if choice.template is not None:
        yield replace(fault, severity="warning" if choice.prefers_jinja else "error")
    elif not choice.prefers_jinja:
        yield replace(fault, message="the model gets the bare prompt, because there is a PARSER and no TEMPLATE")
    else:
        yield _left_to_jinja(model, fault)


def _left_to_jinja(model: Model, fault: Fault) -> Fault:
    is_stored = modelfile_of(model.artifact).is_stored
    unless = "" if is_stored else ", unless `ollama create` recognises the GGUF's"
    # None of the templates that `ollama create` can attach takes tools.
    loses_tools = abilities_of(model)["tools"]
    is_sure = is_stored or loses_tools
    return replace(
        fault,
        message=f"there is no TEMPLATE, so {BEFORE} sends the bare prompt{unless}; {SINCE} uses the GGUF's template",
        severity="warning" if is_sure else "note",
        harm=Harm(has_old_engine if is_sure else _may_have_old_engine),
        help="update Ollama, or add a TEMPLATE that is made from the GGUF's template"
        if fault.edits
        else "update Ollama",
        notes=[f"{BEFORE} also refuses requests with tools, which the GGUF's template takes"] if loses_tools else [],
    )


@rule(
    Stage.CHAT,
    reads=["files", "template text"],
    effect="renders",
    needs=[needs.GGUF, _GGUF_ALONE, needs.TEMPLATE, needs.CHAT],
)
def ollama_needs_template(model: Model) -> Iterator[Fault]:
    """Older versions of Ollama do not run a GGUF's own chat template.

    Harm: unless its Modelfile has a TEMPLATE, or `ollama create` adds one, the model gets the bare prompt. It is a
    finding only where `--for` names such a version.
    Example: a Modelfile of one FROM line, in Ollama 0.24.
    Fix: write the Modelfile with `tokcheck export --to modelfile`.
    """
    if not choice_of(model.artifact).renderer:
        yield Fault(
            f"{BEFORE} does not run the GGUF's chat template, so the prompts depend on the Modelfile",
            TEMPLATE_KEY,
            "note",
            harm=Harm(_may_have_old_engine, is_quiet=True),
            help=f"write one with `tokcheck export {shell_path(model.path)} --to modelfile -o Modelfile`",
            subjects=[TEMPLATE_SUBJECT],
        )


def _may_have_old_engine(target: Target) -> bool | None:
    return False if has_old_engine(target) is False else None


@rule(
    Stage.CHAT,
    reads=["template files", "prompts"],
    effect="renders",
    fix="sometimes",
    uses=["template text"],
    needs=[needs.MODELFILE],
)
def ollama_template_mismatch(model: Model) -> Iterator[Fault]:
    """The Ollama template and the GGUF's own template give different prompts.

    Harm: it is an error if a turn lacks a marker that the model was trained with. Different white space, a lost
    default system prompt and lost support for tools are warnings, and different wording of tools is a note.
    Example: a ChatML TEMPLATE over a Llama 3 GGUF; a TEMPLATE without `.Tools` over Qwen 3.
    Fix: write a TEMPLATE that is made from the GGUF's own template (safe for wrong markers, and otherwise unsafe).
    """
    if model.overriding_template != TEMPLATE or choice_of(model.artifact).is_bare:
        return
    if "{%" in model.template_texts[TEMPLATE]:
        message = "chat will not work: the TEMPLATE is Jinja, and Ollama reads it as Go syntax"
        yield mended(Fault(message, TEMPLATE, subjects=[TEMPLATE_SUBJECT]), model, model)
        return
    if (trained := jinja_chat_of(model)) is None:
        raise UncheckedError("the GGUF has no chat template to compare the TEMPLATE with")
    if (ours := plain_chat(model)) is None:
        return
    # Converters leave a foreign template in some GGUFs, and a TEMPLATE is the usual way to replace it.
    is_replacement = _has_turn_tokens(ours) and not _has_turn_tokens(trained)
    for fault in format_faults(trained, ours, "the GGUF's own template"):
        if is_replacement and fault.severity == "error":
            advice = "if the TEMPLATE is the right one, correct the GGUF's with `tokcheck set GGUF chat_template=@FILE`"
            fault = replace(fault, severity="warning", help=advice, edits=())
        yield replace(fault, is_guess=True, is_harmless_beside=partial(_has_markers_of, ours))


def _has_turn_tokens(chat: Chat) -> bool:
    ends = (chat.model.id_of("bos"), chat.model.id_of("eos"))
    return any(token_id not in ends for token_id in chat.markers(chat.between("question", QUESTION)))


def _has_markers_of(ours: Chat, reference: Model) -> bool:
    trained = jinja_chat_of(reference)
    return trained is not None and marker_fault(trained, ours, "") is None


@rule(
    Stage.CHAT,
    reads=["prompts"],
    effect="stops",
    fix="always",
    needs=[needs.MODELFILE, needs.TEMPLATE, needs.CHAT, needs.finished_turns],
)
def ollama_stop_too_early(model: Model) -> Iterator[Fault]:
    """A stop string is one that the model writes before or within its answer.

    Harm: replies end after a few tokens. Openers that only the prompt holds, such as `<|im_start|>`, are harmless.
    Example: `<|message|>` among the stops of a model that writes `<|channel|>final<|message|>` first.
    Fix: remove it (safe).
    """
    modelfile = model.artifact.modelfile
    if modelfile is None or not modelfile.stops or (chat := trained_chat_of(model)) is None:
        return
    openers = [before_answer(chat, name) for name in ("answer", "reasoning")]
    openers += [reply.unfinished for reply in chat.replies.values()]
    # Where white space ends a turn, as in RWKV's format, it is rightly a stop.
    ending = chat.between("answer", ANSWER)
    early = [stop for stop in modelfile.stops if stop.strip() and any(stop in opener for opener in openers)]
    blank = [stop for stop in modelfile.stops if not stop.strip() and not ending.startswith(stop or "\0")]
    if found := early or blank:
        kept = [stop for stop in modelfile.stops if stop not in found]
        is_control = all(holds_control_token(model, stop) for stop in found)
        yield Fault(
            f"replies stop at {listing(map(quote, found))}, which the model writes "
            + ("before its answer" if early else "within answers"),
            _STOP,
            "error" if early else "warning",
            help="remove it from the stop strings",
            harm=Harm(has_old_engine, severity=None) if is_control else None,
            notes=[_ONLY_BEFORE] if is_control else [],
            subjects=["ollama stops"],
            edits=[Edit("modelfile", modelfile.with_stops(kept), safe=bool(early))],
        )
