"""Whether the markers and the ids in a training set are this model's own."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare.rule import Fault
from tokcheck.compare.rules.chat.markers import nearest_token
from tokcheck.compare.rules.training.view import data_rule, data_view
from tokcheck.knowledge.chat_formats import FORMAT_BY_EDGE_MARKER, FORMAT_BY_MARKER
from tokcheck.model.display import listing, quote
from tokcheck.model.run import Run
from tokcheck.runtimes.runtime import Model
from tokcheck.training.flaws import FlawKind


@data_rule(effect="encodes", cleans=[FlawKind.MARKER_IN_CONTENT])
def data_marker_in_content(model: Model, run: Run) -> Iterator[Fault]:
    """A message of the training set holds a stop token or a role marker.

    Harm: it is encoded as the real marker, so the model learns to stop early or to write both sides of a conversation.
    Example: answers that already end in `<|im_end|>`, after which the template writes another.
    Fix: take a stop token off the end of an answer (safe), and drop the other rows (unsafe).
    """
    view = data_view(model, run)
    what = (
        f"the content holds {view.quoted(FlawKind.MARKER_IN_CONTENT)}, which the model will take for the edge of a turn"
    )
    yield from view.faults(
        FlawKind.MARKER_IN_CONTENT, "error", what, "take it out: the trainer writes the markers itself"
    )


@data_rule(effect="encodes", cleans=[FlawKind.FOREIGN_MARKER])
def data_marker_foreign(model: Model, run: Run) -> Iterator[Fault]:
    """The training set holds the chat markers of another family of models.

    Harm: to this model they are ordinary text. It learns to spell them out, and they do not stop it.
    Example: a set rendered with ChatML's `<|im_end|>`, used to tune Llama 3.
    Fix: drop the rows (unsafe). If all have them, use `messages`, so that the model's own template is applied.
    """
    view = data_view(model, run)
    formats = FORMAT_BY_MARKER | FORMAT_BY_EDGE_MARKER
    names = listing(dict.fromkeys(formats[marker] for marker in view.details(FlawKind.FOREIGN_MARKER)))
    markers = view.quoted(FlawKind.FOREIGN_MARKER)
    what = f"there are markers of {names}, which this model will learn to spell out as text: {markers}"
    advice = "take them out, and give the trainer `messages`, so that it applies this model's template"
    yield from view.faults(FlawKind.FOREIGN_MARKER, "error", what, advice)


@data_rule(effect="encodes")
def data_marker_split(model: Model, run: Run) -> Iterator[Fault]:
    """A marker in the training set falls apart into several tokens.

    Harm: the model learns its spelling, and not the token. It is a warning if the vocabulary has no token like it.
    Example: `<|im_end>` for `<|im_end|>`, or a new `<|tool|>` that was never added to the tokenizer.
    Fix: none here. Correct the marker, or add it to the tokenizer.
    """
    view = data_view(model, run)
    what = f"{view.quoted(FlawKind.MARKER_SPLIT)} is in the vocabulary, and still falls apart into pieces"
    advice = "add it with `tokenizer.add_tokens(..., special_tokens=True)`"
    yield from view.faults(FlawKind.MARKER_SPLIT, "error", what, advice)
    meant = [
        quote(token) for marker in view.details(FlawKind.MARKER_UNKNOWN) if (token := nearest_token(model, marker))
    ]
    what = f"{view.quoted(FlawKind.MARKER_UNKNOWN)} is no token, and falls apart into pieces"
    advice = f"did you mean {listing(meant)}?" if meant else f"{advice}, and resize the embeddings"
    yield from view.faults(FlawKind.MARKER_UNKNOWN, "error" if meant else "warning", what, advice)


@data_rule(effect="encodes", cleans=[FlawKind.UNKNOWN_TOKEN])
def data_unknown_token(model: Model, run: Run) -> Iterator[Fault]:
    """Text of the training set is encoded as the unknown token.

    Harm: the model never sees that text, and learns to write the unknown token.
    Example: Chinese text for a vocabulary that has no byte fallback.
    Fix: drop the rows (unsafe), or add tokens for the characters.
    """
    view = data_view(model, run)
    what = f"some text is lost, because it is encoded as {quote(model.text_of(model.id_of('unk')))}"
    yield from view.faults(FlawKind.UNKNOWN_TOKEN, "warning", what, "add tokens for it, or leave these rows out")


@data_rule(effect="encodes", cleans=[FlawKind.ID_OUT_OF_RANGE])
def data_id_out_of_range(model: Model, run: Run) -> Iterator[Fault]:
    """The training set has an id for which the model has no embedding row.

    Harm: training stops with an IndexError, or with a device-side assert on a GPU.
    Example: `input_ids` made with another tokenizer, or tokens added without `resize_token_embeddings`.
    Fix: drop the rows (unsafe). If all have one, encode the set again or resize the embeddings.
    """
    view = data_view(model, run)
    ids, limit = listing(view.details(FlawKind.ID_OUT_OF_RANGE)), view.surveyor.expected.id_limit
    what = f"training will crash on the id {ids}, because the model's ids go from 0 to {limit - 1}"
    advice = "call `model.resize_token_embeddings(len(tokenizer))`"
    if view.is_encoded(FlawKind.ID_OUT_OF_RANGE):
        advice = "encode the set with this model's tokenizer; in `labels`, only -100 masks a token"
    yield from view.faults(FlawKind.ID_OUT_OF_RANGE, "error", what, advice)


@data_rule(effect="encodes", cleans=[FlawKind.LABELS_DIFFER])
def data_labels_differ(model: Model, run: Run) -> Iterator[Fault]:
    """A row's `labels` are neither its `input_ids` nor -100.

    Harm: transformers shifts the labels itself. Labels that are already shifted teach the model to skip a token.
    Example: `labels = input_ids[1:] + [eos]`.
    Fix: drop the rows (unsafe). If all differ, copy the ids into the labels.
    """
    what = "the labels differ from the ids at the same positions, so the model will learn the wrong next token"
    advice = "copy `input_ids` into `labels` without shifting them, and mask with -100"
    yield from data_view(model, run).faults(FlawKind.LABELS_DIFFER, "error", what, advice)
