"""Whether Ollama takes a Modelfile and its GGUF as they are written."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Mapping

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.ollama.own_format import mended
from tokcheck.editing.apply import apply
from tokcheck.knowledge import ollama as facts
from tokcheck.model.display import escape, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.ollama import RENDERER, TEMPLATE, TEMPLATE_SUBJECT, Command
from tokcheck.runtimes.chat.prompts import render
from tokcheck.runtimes.ollama.choice import choice_of, modelfile_of
from tokcheck.runtimes.ollama.go.syntax import GoSyntaxError
from tokcheck.runtimes.ollama.repairs import repairs_of
from tokcheck.runtimes.ollama.template import parsed
from tokcheck.runtimes.runtime import Model

# What Go's strconv accepts, with a name for it.
_VALUES = {
    int: (r"[+-]?[0-9]{1,19}", "a whole number"),
    float: (r"(?i)[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|0x[0-9a-f.]+p[+-]?[0-9]+)", "a number"),
    bool: (r"[01tTfF]|true|True|TRUE|false|False|FALSE", "true or false"),
    str: (r"(?s).*", "text"),
}
_REFUSES = "`ollama create` refuses the Modelfile"


def _suggestion(name: str, known: Collection[str], otherwise: str) -> str:
    close = difflib.get_close_matches(name.lower()[:100], known, 1, 0.8)
    return f"did you mean `{close[0]}`?" if close else otherwise


@rule(
    Stage.CHAT,
    reads=["template files", "prompts"],
    effect="loads",
    fix="sometimes",
    needs=[needs.MODELFILE],
    judges_unused_templates=True,
)
def ollama_modelfile_refused(model: Model) -> Iterator[Fault]:
    """`ollama create` refuses a PARAMETER, a MESSAGE or the TEMPLATE.

    Harm: the model cannot be created.
    Example: a `{{ range }}` without its `{{ end }}`; `PARAMETER max_tokens 512`, which Ollama calls `num_predict`.
    Fix: correct the line. A TEMPLATE is replaced with one that is made from the GGUF's own template (unsafe).
    """
    for command in modelfile_of(model.artifact).commands:
        # A stored model was accepted once, and Ollama ignores the parameters that it has since forgotten.
        if command.line and (found := _objection(command)):
            message = f"{_REFUSES}: on line {command.line}, {found[0]}"
            yield Fault(message, f"{command.name} {escape(command.key)}", help=found[1])
    template = choice_of(model.artifact).template or ""
    try:
        parsed(template)
    except GoSyntaxError as error:
        if "{%" not in template or choice_of(model.artifact).renderer:  # else ollama-template-mismatch reports it
            advice = "correct that line, counted from the start of the TEMPLATE"
            message = f"{_REFUSES}: the TEMPLATE is not a valid Go template"
            fault = Fault(message, TEMPLATE, help=advice, notes=[escape(str(error))], subjects=[TEMPLATE_SUBJECT])
            yield mended(fault, model, model, is_sure=False)


def _objection(command: Command) -> tuple[str, str] | None:
    """What is wrong, and what to do."""
    key = command.key
    if command.name == "MESSAGE" and key not in facts.MESSAGE_ROLES:
        return f"{quote(key)} is not a role", f"write one of {listing(map(quote, facts.MESSAGE_ROLES))}"
    if command.name != "PARAMETER" or key in facts.DEPRECATED_PARAMETERS:
        return None
    if key not in facts.PARAMETERS:
        return f"{quote(key)} is an unknown parameter", _suggestion(key, facts.PARAMETERS, "remove the line")
    pattern, kind = _VALUES[facts.PARAMETERS[key]]
    if re.fullmatch(pattern, command.value):
        return None
    return f"{quote(command.value)} is not {kind}", f"write only {kind} after `{key}`; a comment needs its own line"


@rule(
    Stage.CHAT,
    reads=["template files", "prompts"],
    effect="renders",
    fix="always",
    uses=["template text"],
    needs=[needs.MODELFILE],
)
def ollama_template_crlf(model: Model) -> Iterator[Fault]:
    """The TEMPLATE has Windows line ends, which Ollama keeps.

    Harm: every prompt has `\\r\\n` where the model was trained on `\\n`.
    Example: a Modelfile saved by Notepad, or checked out by Git with `core.autocrlf`.
    Fix: write the TEMPLATE with `\\n` (safe).
    """
    source = model.template_texts.get(TEMPLATE, "")
    if "\r\n" not in source:
        return
    plain = source.replace("\r\n", "\n")
    if render(model, TEMPLATE).texts != _with_template(model, plain):
        yield Fault(
            "prompts get `\\r\\n` in place of `\\n`, because the TEMPLATE has CRLF line ends",
            TEMPLATE,
            help="save the Modelfile with LF line ends",
            subjects=["ollama line ends"],
            edits=[Edit("template", plain, TEMPLATE)],
        )


def _with_template(model: Model, source: str) -> Mapping[str, str]:
    return render(apply(model, [Edit("template", source, TEMPLATE)]), TEMPLATE).texts


@rule(
    Stage.CHAT,
    reads=["template files", "prompts"],
    effect="renders",
    fix="sometimes",
    needs=[needs.MODELFILE, needs.CHAT],
)
def ollama_renderer_mismatch(model: Model) -> Iterator[Fault]:
    """The RENDERER is another family's, or one that Ollama does not have.

    Harm: it replaces every template, so prompts carry markers that the model does not know. With an unknown name every
    chat fails, unless the renderer is newer than tokcheck, so that is a warning.
    Example: `RENDERER gemma4`, left in a Modelfile that was copied for a Qwen model.
    Fix: remove the RENDERER and PARSER lines of another family (safe), or name the family's own.
    """
    choice = choice_of(model.artifact)
    if (name := choice.renderer) is None:
        return
    if (markers := facts.RENDERERS.get(name)) is None:
        message = f"every chat fails unless your Ollama has the renderer {quote(name)}, which tokcheck does not know"
        advice = _suggestion(name, facts.RENDERERS, "if chats fail, update Ollama or remove the RENDERER line")
        yield Fault(message, RENDERER, "warning", help=advice)
    elif not any(marker in model.vocab.index or marker in choice.jinja for marker in markers):
        yield Fault(
            "the model gets the wrong chat format: "
            f"the RENDERER {quote(name)} writes {listing(map(quote, markers))}, which the vocabulary lacks",
            RENDERER,
            help="remove the RENDERER and PARSER lines, or name those of this model's family",
            notes=["this affects every version of Ollama"],
            edits=[Edit("modelfile", modelfile_of(model.artifact).without(RENDERER).without("PARSER"))],
        )
    elif not choice.is_bare:
        yield Fault(f"Ollama ignores the TEMPLATE, because the renderer {quote(name)} comes first", RENDERER, "note")


@rule(
    Stage.PIPELINE,
    reads=["template files", "types", "tokens"],
    effect="encodes",
    fix="sometimes",
    needs=[needs.MODELFILE],
)
def ollama_key_replaced(model: Model) -> Iterator[Fault]:
    """Ollama tokenizes as if a key of the GGUF had another value.

    Harm: if only some versions of Ollama replace the value, the ids depend on the version, which is a warning. If all
    do, it is a note: only other programs use the stored value. The other rules use the value that Ollama puts in.
    Example: Ollama's own Gemma 3 has no `add_space_prefix`. Its old engine adds no space, and llama.cpp adds one.
    Fix: write that value into the GGUF, where only some versions use it (safe).
    """
    for key, field, missed_by in repairs_of(model.artifact):
        value = f"{len(field.value):,} items" if isinstance(field.value, list) else quote(str(field.value).lower())
        if missed_by is None:
            yield Fault(f"Ollama replaces this key with {value} as it loads the file; llama.cpp does not", key, "note")
        else:
            yield Fault(
                f"{missed_by} gives different ids from the other versions, which take this key to be {value}",
                key,
                "warning",
                help=f"set it to {value}",
                edits=[Edit("key", field, key)],
            )
