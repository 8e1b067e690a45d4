"""Whether the rows of a training set start and end as the model must, and whether their answers are learned."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tokcheck.compare.rule import Fault
from tokcheck.compare.rules.training.view import DataView, data_rule, data_view
from tokcheck.model.display import listing, quote
from tokcheck.model.report import Severity
from tokcheck.model.run import Run
from tokcheck.readers.examples import ChatExample, Text
from tokcheck.runtimes.runtime import Model
from tokcheck.training.flaws import FlawKind

_NEWEST_TRL_MENDS_IT = "TRL adds the second up to version 1.20, as does any call of the tokenizer with its defaults"
_OPEN_REASONING = re.compile(r"(?i)[<\[][^/<\[]*(think|thought|reason)[^<\[]*\Z")
_REASON_OR_NOT = (
    "the prompt opens the model's reasoning: give each answer its `reasoning_content`, or give each row "
    '`"chat_template_kwargs": {"enable_thinking": false}`'
)
_FIX_MARKS = "`tokcheck fix MODEL --assistant-only` does that"


def _if_assistant_only(run: Run) -> Severity:
    return "error" if run.assistant_only else "warning"


def _is_packed(view: DataView) -> bool:
    """Documents that are joined and cut into blocks of one length start and end anywhere."""
    survey = view.survey
    return survey.rows > 1 and len(survey.lengths) == 1 and FlawKind.SEVERAL_DOCUMENTS in survey.found


@data_rule(effect="encodes", cleans=[FlawKind.BOS_DOUBLED])
def data_bos_doubled(model: Model, run: Run) -> Iterator[Fault]:
    """A row of the training set starts with two BOS tokens.

    Harm: the model is tuned on an opening that it will not get when it is served, and answers worse.
    Example: conversations rendered by `apply_chat_template(tokenize=False)` into `text`, to which the trainer adds BOS.
    Fix: take it out of the text or the ids (safe). If the template writes both, `chat-bos-doubled` mends that.
    """
    view = data_view(model, run)
    bos = quote(model.text_of(model.id_of("bos")))
    advice = f"take {bos} off the start of the text, or give the trainer `messages` and let it apply the template"
    if view.is_encoded(FlawKind.BOS_DOUBLED):
        advice = "encode rendered conversations with `add_special_tokens=False`"
    what = f"{bos} comes twice at the start, and the model will get it only once when it is served"
    found = view.survey.found.get(FlawKind.BOS_DOUBLED)
    is_text = found and found.sample and isinstance(found.sample.example, Text)
    if found and not is_text and not view.is_encoded(FlawKind.BOS_DOUBLED):
        advice = f"write {bos} only once, at the very start of the chat template"
    yield from view.faults(FlawKind.BOS_DOUBLED, "error", what, advice, [_NEWEST_TRL_MENDS_IT] if is_text else [])


@data_rule(effect="encodes")
def data_bos_missing(model: Model, run: Run) -> Iterator[Fault]:
    """A row of the training set does not start with the BOS token that the model gets when it is served.

    Harm: training and serving differ from the first token. It is a note where the template writes no BOS, since
    transformers then serves none either, and for documents that are packed into blocks.
    Example: plain text encoded with `add_special_tokens=False` for Gemma.
    Fix: none here. Encode with BOS.
    """
    view = data_view(model, run)
    bos = quote(model.text_of(model.id_of("bos")))
    what = f"{bos} is missing at the start, where the model will get it when it is served"
    yield from view.faults(
        FlawKind.BOS_MISSING, "note" if _is_packed(view) else "error", what, f"start each row with {bos}"
    )
    what = f"the chat template writes no {bos}, though the tokenizer adds it to plain text and llama.cpp to every chat"
    yield from view.faults(FlawKind.BOS_NOT_IN_TEMPLATE, "note", what, "start the template with `{{ bos_token }}`")


@data_rule(effect="stops")
def data_stop_missing(model: Model, run: Run) -> Iterator[Fault]:
    """An answer in the training set ends in no stop token.

    Harm: the model does not learn to stop. Plain text is safe, because TRL appends EOS to it.
    Example: a chat template that writes nothing after the last answer, or `input_ids` made without EOS.
    Fix: none here. End each answer with a stop token.
    """
    view = data_view(model, run)
    stops = listing(quote(model.text_of(stop)) for stop in sorted(view.surveyor.expected.stops))
    where = "`input_ids` and `labels`" if view.is_encoded(FlawKind.STOP_MISSING) else "answer, in the chat template,"
    yield from view.faults(
        FlawKind.STOP_MISSING,
        "note" if _is_packed(view) else "error",
        "the answer ends in no stop token, so the model will not learn to stop",
        f"end each {where} with one of the model's stop tokens: {stops}",
    )


@data_rule(effect="stops")
def data_stop_masked(model: Model, run: Run) -> Iterator[Fault]:
    """The stop token that ends an answer is left out of the loss.

    Harm: the model does not learn to stop, though the loss looks healthy.
    Example: `labels[labels == pad_token_id] = -100`, where the padding token is EOS.
    Fix: none here. Mask padding by its position, or pad with another token.
    """
    view = data_view(model, run)
    expected = view.surveyor.expected
    advice = "keep the stop token's label: mask padding by `attention_mask` and not by id, or pad with an unused token"
    what = "the stop token is masked like padding, so the model will not learn to stop"
    yield from view.faults(FlawKind.STOP_MASKED, "error", what, advice)
    what = "`assistant_only_loss` would mask the stop token, and the model would not learn to stop"
    advice = f"in the chat template, move the stop token inside `{{% generation %}}`; {_FIX_MARKS}"
    yield from view.faults(FlawKind.STOP_OUTSIDE_ASSISTANT_MASK, _if_assistant_only(run), what, advice)
    if expected.pad in expected.stops and view.survey.count(FlawKind.UNLABELLED) > view.survey.count(
        FlawKind.STOP_MISSING
    ):
        what = "there are no labels, and a collator that masks padding by its id will mask the stop token too"
        advice = (
            "add `labels`, or pad with an unused token; TRL's own collator is safe, and that of transformers is not"
        )
        yield from view.faults(FlawKind.UNLABELLED, "note", what, advice, is_shown=True)


@data_rule(effect="renders", cleans=[FlawKind.PROMPT_NOT_PREFIX])
def data_prompt_not_prefix(model: Model, run: Run) -> Iterator[Fault]:
    """A prompt's ids are not the start of the ids of the prompt with its answer.

    Harm: the loss mask moves, and the model is trained after other tokens than it will be given.
    Example: the prompt `Answer: ` and the answer `yes`. Together, the space joins ` yes`.
    Fix: move the space to the start of the answer (safe).
    """
    view = data_view(model, run)
    found = view.survey.found.get(FlawKind.PROMPT_NOT_PREFIX)
    if found and (sample := found.sample) and (prompt := sample.prompt_text) is not None:
        advice = "end the prompt where a token ends, and start the answer with a space"
        if isinstance(sample.example, ChatExample) and _OPEN_REASONING.search(prompt):
            advice = _REASON_OR_NOT
        elif isinstance(sample.example, ChatExample) or not sample.text.startswith(prompt):
            advice = "the template's generation prompt is not how these answers start; make the answers start that way"
        elif prompt.endswith(" "):
            advice = "move the space from the end of the prompt to the start of the answer"
        what = "the prompt gets other ids once its answer follows, which shifts the loss mask"
        yield from view.faults(FlawKind.PROMPT_NOT_PREFIX, "warning", what, advice)


@data_rule(effect="encodes", cleans=[FlawKind.NOTHING_TRAINED, FlawKind.NO_ANSWER, FlawKind.EMPTY_ANSWER])
def data_mask_empty(model: Model, run: Run) -> Iterator[Fault]:
    """A row of the training set has no answer to learn from.

    Harm: its loss is empty, which gives NaN or stops the trainer. An empty answer teaches the model to say nothing.
    Example: labels that are all -100, because the collator did not find the marker that opens the answer.
    Fix: drop the rows (unsafe), or mend the masking.
    """
    view = data_view(model, run)
    what = "every label is masked, so there is nothing to learn"
    yield from view.faults(FlawKind.NOTHING_TRAINED, "error", what, "mend the masking, or leave these rows out")
    what = "there is no assistant message, so the assistant mask is empty"
    yield from view.faults(
        FlawKind.NO_ANSWER, _if_assistant_only(run), what, "add the answers, or leave these rows out"
    )
    what = "the answer is empty, so the model will learn to stop at once"
    yield from view.faults(FlawKind.EMPTY_ANSWER, "warning", what, "add the answers, or leave these rows out")
    what = "the assistant mask is empty, so `assistant_only_loss` stops the trainer"
    advice = f"in the chat template, put every answer inside `{{% generation %}}`; {_FIX_MARKS}"
    yield from view.faults(FlawKind.ASSISTANT_MASK_EMPTY, _if_assistant_only(run), what, advice)
