"""Whether each row of a training set can be read and rendered, and whether all of it reaches the model."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare.rule import Fault
from tokcheck.compare.rules.training.view import data_rule, data_view
from tokcheck.model.display import count, quote
from tokcheck.model.run import Run
from tokcheck.runtimes.runtime import Model
from tokcheck.training.flaws import FlawKind
from tokcheck.training.survey import TRAINER_MAX_LENGTH


@data_rule(effect="loads")
def data_row_unreadable(model: Model, run: Run) -> Iterator[Fault]:
    """A row of the training set is malformed, or has no shape that trainers read.

    Harm: loading the set fails, or the row is left out. Nothing else about that row was checked.
    Example: a line of JSON that was cut off.
    Fix: none here. Mend or remove the row.
    """
    what = "there is nothing that a trainer can read"
    yield from data_view(model, run).faults(FlawKind.UNREADABLE, "error", what, "mend or remove these rows")


@data_rule(effect="loads")
def data_row_rejected(model: Model, run: Run) -> Iterator[Fault]:
    """The chat template or the tokenizer fails on a row of the training set.

    Harm: the trainer stops with that exception while it prepares the set.
    Example: a system message for Gemma 2, or two user messages in a row for Mistral.
    Fix: none here. Change the rows, or give the model a template that takes them.
    """
    view = data_view(model, run)
    advice = "change these rows" if view.surveyor.preparer.can_chat else "set `tokenizer.chat_template`, and save it"
    yield from view.faults(FlawKind.REJECTED, "error", "the trainer will stop with an exception", advice)


@data_rule(effect="renders")
def data_role_unknown(model: Model, run: Run) -> Iterator[Fault]:
    """A message of the training set has a role that the chat template does not know.

    Harm: the template leaves the message out, or writes a role that no server will send. ShareGPT's `human` and `gpt`
    get only a note, since most trainers rename them, as tokcheck does. TRL does not.
    Example: `"role": "bot"`.
    Fix: none here. Rename the roles.
    """
    view = data_view(model, run)
    advice = "rename the roles to `system`, `user`, `assistant` and `tool`"
    what = f"the chat template does not know the role {view.quoted(FlawKind.ROLE_UNKNOWN)}"
    yield from view.faults(FlawKind.ROLE_UNKNOWN, "error", what, advice)
    what = "ShareGPT's `human` and `gpt` were read as `user` and `assistant`"
    advice = "with TRL, rename them yourself: it passes them to the chat template as they are"
    yield from view.faults(FlawKind.ROLE_RENAMED, "note", what, advice, is_shown=True)


@data_rule(effect="renders")
def data_text_dropped(model: Model, run: Run) -> Iterator[Fault]:
    """The chat template leaves out text that a row of the training set holds.

    Harm: the model is never trained on that text.
    Example: the templates of Qwen 3 and DeepSeek R1 remove the reasoning of earlier turns.
    Fix: none here. Split the conversation so that each answer is the last of one row, or change the template.
    """
    view = data_view(model, run)
    if found := view.survey.found.get(FlawKind.TEXT_DROPPED):
        what = f"the chat template drops the {' and the '.join(found.details)}, so the model will not learn it"
        advice = "move it to a field that the template writes, or train with a template that keeps it"
        if found.flaw.detail == "reasoning":
            advice = f"make each answer the last of a row of its own; if it is still dropped, {advice}"
        notes = [f"the first is {quote(found.flaw.lost_text, 80)}"]
        yield from view.faults(FlawKind.TEXT_DROPPED, "warning", what, advice, notes)


@data_rule(effect="encodes")
def data_row_truncated(model: Model, run: Run) -> Iterator[Fault]:
    """Rows of the training set are longer than `--max-length`.

    Harm: the trainer cuts off their ends, and the stop token with them. It is an error if most rows lose their stop.
    Without `--max-length`, rows longer than TRL's default of 1,024 tokens get a note.
    Example: reasoning traces of 4,000 tokens, trained with `max_length=2048`.
    Fix: none here. Raise the trainer's `max_length`, or leave the long rows out.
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
