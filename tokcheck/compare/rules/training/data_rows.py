"""Whether each row of a training set can be read and rendered, and whether all of it reaches the model."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare.rule import Fault
from tokcheck.compare.rules.training.view import data_rule, data_view
from tokcheck.model.display import count, listing, quote
from tokcheck.model.run import Run
from tokcheck.runtimes.runtime import Model
from tokcheck.training.flaws import FlawKind
from tokcheck.training.survey import TRAINER_MAX_LENGTH


@data_rule(effect="loads", cleans=[FlawKind.UNREADABLE])
def data_row_unreadable(model: Model, run: Run) -> Iterator[Fault]:
    """A row of the training set is malformed, or has no shape that trainers read.

    Harm: loading the set fails, or the row is left out. Nothing else about that row was checked.
    Example: a line of JSON that was cut off.
    Fix: drop the row (unsafe).
    """
    what = "there is nothing that a trainer can read"
    yield from data_view(model, run).faults(FlawKind.UNREADABLE, "error", what, "mend or remove these rows")


@data_rule(effect="loads", cleans=[FlawKind.REJECTED])
def data_row_rejected(model: Model, run: Run) -> Iterator[Fault]:
    """The chat template or the tokenizer fails on a row of the training set.

    Harm: the trainer stops with that exception while it prepares the set.
    Example: a system message for Gemma 2, or two user messages in a row for Mistral.
    Fix: give content and arguments the form that the template takes (safe), and drop the other rows (unsafe).
    """
    view = data_view(model, run)
    advice = "change these rows" if view.surveyor.preparer.can_chat else "set `tokenizer.chat_template`, and save it"
    yield from view.faults(FlawKind.REJECTED, "error", "the trainer will stop with an exception", advice)


@data_rule(effect="renders", cleans=[FlawKind.ROLE_UNKNOWN, FlawKind.ROLE_RENAMED])
def data_role_unknown(model: Model, run: Run) -> Iterator[Fault]:
    """A message of the training set has a role that the chat template does not know.

    Harm: the template leaves the message out, or writes a role that no server will send. ShareGPT's `human` and `gpt`
    get only a note, since most trainers rename them, as tokcheck does. TRL does not.
    Example: `"role": "bot"`.
    Fix: rename the roles that have one reading (safe), and drop the other rows (unsafe).
    """
    view = data_view(model, run)
    advice = "rename the roles to `system`, `user`, `assistant` and `tool`"
    what = f"the chat template does not know the role {view.quoted(FlawKind.ROLE_UNKNOWN)}"
    yield from view.faults(FlawKind.ROLE_UNKNOWN, "error", what, advice)
    what = "ShareGPT's `human` and `gpt` were read as `user` and `assistant`"
    advice = "with TRL, rename them yourself: it passes them to the chat template as they are"
    yield from view.faults(FlawKind.ROLE_RENAMED, "note", what, advice, is_shown=True)


@data_rule(effect="renders", cleans=[FlawKind.TEXT_DROPPED, FlawKind.TOOLS_DROPPED])
def data_text_dropped(model: Model, run: Run) -> Iterator[Fault]:
    """The chat template leaves out text, tools or tool calls that a row of the training set holds.

    Harm: the model is never trained on that. A call that is left out teaches it to answer with nothing.
    Example: the templates of Qwen 3 and DeepSeek R1 remove the reasoning of earlier turns.
    Fix: drop the rows (unsafe). Where only reasoning is lost, make each answer the last of a row of its own.
    """
    view = data_view(model, run)
    if found := view.survey.found.get(FlawKind.TEXT_DROPPED):
        what = f"the chat template drops the {' and the '.join(found.details)}, so the model will not learn it"
        advice = "move it to a field that the template writes, or train with a template that keeps it"
        if found.flaw.detail == "reasoning":
            advice = f"make each answer the last of a row of its own; if it is still dropped, {advice}"
        notes = [f"the first is {quote(found.flaw.lost_text, 80)}"]
        yield from view.faults(FlawKind.TEXT_DROPPED, "warning", what, advice, notes)
    if found := view.survey.found.get(FlawKind.TOOLS_DROPPED):
        what = (
            f"the chat template drops the {' and the '.join(found.details)}, so the model will not learn to use tools"
        )
        advice = "train with a template that writes tools and their calls, or leave these rows out"
        notes = [f"the first is {quote(found.flaw.lost_text, 80)}"]
        yield from view.faults(FlawKind.TOOLS_DROPPED, "warning", what, advice, notes)


@data_rule(effect="renders", cleans=[FlawKind.PARTS_PRINTED, FlawKind.ARGUMENTS_GARBLED])
def data_text_garbled(model: Model, run: Run) -> Iterator[Fault]:
    """Something in a row of the training set reaches the model in another form than it was written, or twice.

    Harm: the model learns to write Python's spelling of a list, or JSON inside a JSON string, which no client can read.
    Example: content as a list of parts, with a template that prints content as it comes.
    Fix: give content and arguments the form that the template takes (safe), and drop the other rows (unsafe).
    """
    view = data_view(model, run)
    what = "the chat template prints the content as a list of parts, and the model will learn that spelling"
    yield from view.faults(FlawKind.PARTS_PRINTED, "error", what, "make each `content` one text")
    what = "the chat template does not write a call's arguments as the JSON that they are, and the model will copy that"
    is_text_wanted = view.surveyor.expected.habits.arguments_as == "text"
    advice = (
        "store `arguments` as JSON text" if is_text_wanted else "store `arguments` as an object, and not as JSON text"
    )
    yield from view.faults(FlawKind.ARGUMENTS_GARBLED, "error", what, advice)
    what = (
        f"the chat template writes the {' and the '.join(view.details(FlawKind.TEXT_REPEATED))} message more than once"
    )
    yield from view.faults(FlawKind.TEXT_REPEATED, "warning", what, "unless that is meant, correct the template")


_SHAPES = (FlawKind.SHAPE_REFUSED, FlawKind.CELL_INVALID, FlawKind.SHAPES_MIXED, FlawKind.TEMPLATE_ARGUMENTS_UNEVEN)


@data_rule(effect="loads", cleans=_SHAPES)
def data_shape_refused(model: Model, run: Run) -> Iterator[Fault]:
    """TRL does not take the training set as it is written.

    Harm: TRL raises an error, or is left with no rows. Other trainers may take the set, so this is a warning.
    Example: `prompt` beside `messages`; a column named `conversation`; `messages` as JSON text.
    Fix: rename, parse or set aside the column (safe). Drop the rows that have an invalid field, or another form than
    most (unsafe).
    """
    view, refuses = data_view(model, run), "TRL will raise an error"
    advice = "; ".join(view.details(FlawKind.SHAPE_REFUSED))
    yield from view.faults(FlawKind.SHAPE_REFUSED, "warning", "the columns are not as TRL needs them", advice)
    what = f"{view.quoted(FlawKind.CELL_INVALID)} is not valid, and {refuses}"
    advice = "make `tools` a list of objects, and `chat_template_kwargs` an object"
    yield from view.faults(FlawKind.CELL_INVALID, "warning", what, advice)
    forms = listing(view.details(FlawKind.SHAPES_MIXED))
    what = f"the form is not that of the others, and TRL prepares every row as it does the first: {forms}"
    yield from view.faults(FlawKind.SHAPES_MIXED, "warning", what, "give all rows one form, or train on them apart")
    what = f"there is no `chat_template_kwargs`, which other rows have, and {refuses}"
    yield from view.faults(FlawKind.TEMPLATE_ARGUMENTS_UNEVEN, "warning", what, "give these rows an empty one, `{}`")
    if run.assistant_only:
        what = f"there is plain text, and with `assistant_only_loss` {refuses}"
        advice = "store the rows as `messages`, or leave that option out: a prompt is masked without it"
        yield from view.faults(FlawKind.NO_CONVERSATION, "warning", what, advice)


@data_rule(effect="encodes", cleans=[FlawKind.CUT])
def data_row_truncated(model: Model, run: Run) -> Iterator[Fault]:
    """Rows of the training set are longer than `--max-length`.

    Harm: the trainer cuts off their ends, and the stop token with them. It is an error if most rows lose their stop.
    Without `--max-length`, rows longer than TRL's default of 1,024 tokens get a note.
    Example: reasoning traces of 4,000 tokens, trained with `max_length=2048`.
    Fix: drop the rows that are longer than `--max-length` (unsafe), or raise the trainer's `max_length`.
    """
    view = data_view(model, run)
    survey, limit = view.survey, view.data.max_length
    stopless, emptied = survey.count(FlawKind.CUT_LOSES_STOP), survey.count(FlawKind.CUT_LOSES_ANSWER)
    cut = f"cut at {limit:,} tokens" if limit else f"cut at TRL's default of {TRAINER_MAX_LENGTH:,} tokens"
    what = f"the end is {cut}, and in {stopless:,} of them the stop token is lost"
    advice = f"leave these rows out, or train with `max_length={max(survey.lengths, default=0)}`, which holds all"
    yield from view.faults(
        FlawKind.CUT,
        "note" if limit is None else "error" if 2 * stopless > survey.rows else "warning",
        what,
        advice if limit else "pass your trainer's limit as --max-length",
        [f"in {count(emptied, 'row')} nothing of the answer is left"] if emptied else [],
        is_shown=True,
        rows_losing_stop=stopless,
    )
