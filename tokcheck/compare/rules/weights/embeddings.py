"""The embedding's rows, and the output matrix that may share them."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat.view import chat_of
from tokcheck.compare.rules.weights.embedding_match import embeddings, has_other_embedding, sampled_runs
from tokcheck.compare.rules.weights.sampling import affordable, are_floats, finite_rows, lengths, median, rows_across
from tokcheck.knowledge.targets import in_majors
from tokcheck.model.display import count, listing
from tokcheck.model.edit import Edit
from tokcheck.model.targets import Harm
from tokcheck.runtimes.network.names import embedding_of, layer_of, output_names, output_of
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.runtime import Model

# Distances between two copies of a row that rounding, or quantizing each in its own way, can explain.
_ROUNDED, _QUANTIZED = 2**-6, 0.6

# Shares of a usual row's length. Untrained markers lie within 0.022 of another special, trained ones 0.126 away.
_EMPTY, _COPY = 0.01, 0.05
# A row counts as the average one if it is within this share of a usual row's distance from the average.
_AVERAGE = 0.25
_SPECIAL_BYTES = 256 << 10
_MOST_TOKENS = 16


@rule(Stage.WEIGHTS, reads=["tensors"], effect="computes", uses=["tokens"], needs=[needs.weights])
def embedding_shifted(comparison: Comparison) -> Iterator[Fault]:
    """The embedding's rows are shifted against the token list.

    Harm: each token is read as its neighbour. SmolLM2's perplexity goes from 13 to 3,400.
    Example: a row inserted at the front for a new pad token, with the tokens left where they were.
    Fix: convert again.
    """
    runs = sampled_runs(comparison)
    if shifted := [run for run in runs if run.shift]:
        shift, first, last = shifted[0].shift, shifted[0].ids[0], shifted[-1].ids[-1]
        yield Fault(
            f"the model will talk nonsense: the embedding rows are shifted by {shift:+} against the tokens",
            embeddings(comparison).candidate.location,
            help="convert again",
            notes=[f"in {len(shifted)} of the {count(runs, 'run')} of rows read, between ids {first} and {last}"],
            evidence={"shift": shift, "first": first, "last": last},
            subjects=["embedding"],
        )
    elif has_other_embedding(comparison):
        raise UncheckedError("the embedding differs too much from the reference's to look for shifted rows")


@rule(
    Stage.WEIGHTS,
    reads=["tensors"],
    effect="computes",
    uses=["ids", "prompts"],
    needs=[needs.weights, needs.TEMPLATE, needs.CHAT],
    on_reference=True,
)
def token_untrained(model: Model) -> Iterator[Fault]:
    """A token that the chat template writes has an embedding row that looks untrained.

    Harm: the model cannot tell the marker from other reserved tokens, so it may not stop, or write those in its place.
    Example: a LoRA fine-tune of a base model that left the embedding frozen.
    Fix: train the embedding and output layers too, start from the instruct model, or use markers that were trained.
    """
    if embedding_of(model) is None or not (chat := chat_of(model)):
        return
    used = {i for name in ("question", "turns", "system") for i in chat.markers(chat.text(name))}
    if reasons := untrained(model, sorted(used)):
        yield Fault(
            f"replies may not stop: the chat template uses {count(reasons, 'token')} whose embedding looks untrained: "
            + listing(map(model.describe, reasons)),
            "embedding",
            "warning",
            help="train the embedding and output layers, and for longer if you did, since new rows start alike; "
            "or use markers that the model was trained with",
            notes=[f"the row of id {i} {reason}" for i, reason in reasons.items()],
            evidence={"ids": list(reasons)},
            subjects=list(reasons),
        )


@rule(
    Stage.WEIGHTS,
    reads=["tensors"],
    effect="computes",
    fix="always",
    needs=[needs.FOLDER, needs.SETTINGS, needs.weights],
    on_reference=True,
)
def tied_embeddings_differ(model: Model) -> Iterator[Fault]:
    """The config ties the output matrix to the embedding, but the folder stores two different matrices.

    Harm: a loader that obeys the config discards the trained output matrix. mlx-lm and transformers 4 do; transformers
    5 warns and keeps both, so this is an error only in an MLX folder.
    Example: a LoRA that trained both, merged with `tie_word_embeddings` left true.
    Fix: set `tie_word_embeddings` to false (unsafe: the stored output matrix may be the stale one).
    """
    config = model.config
    if config and config.tied and config.tied.value and (output := _own_output(model)):
        yield Fault(
            "some loaders will discard the output matrix: it differs from the embedding, "
            "but tie_word_embeddings is true",
            config.tied.location,
            "error" if config.discards_tied_output else "warning",
            harm=Harm(lambda target: target.runtime == "mlx-lm" or in_majors([4]).to(target)),
            help="set it to false if the two were trained separately",
            notes=[f"mlx-lm and transformers 4 use one matrix for both, though {output.name} is stored"],
            subjects=["tied"],
            edits=[Edit("key", False, config.tied.location.edit_key, safe=False)],
        )


@rule(Stage.WEIGHTS, reads=["tensors"], effect="computes", needs=[needs.weights])
def output_matrix_lost(comparison: Comparison) -> Iterator[Fault]:
    """The reference has an output matrix of its own, and the candidate has only the embedding.

    Harm: the next token is chosen with the wrong matrix, and the model often repeats one token.
    Example: a merged fine-tune converted while `tie_word_embeddings` was still true.
    Fix: set `tie_word_embeddings` to false in the source, and convert again.
    """
    candidate = comparison.candidate
    if candidate.network.lacks_shards():
        raise UncheckedError("a part of the split GGUF is missing")
    embedding = embedding_of(candidate)
    if embedding is None or _may_have_output(candidate, embedding):
        return
    if output := _own_output(comparison.reference):
        yield Fault(
            "the model will pick the wrong tokens: there is no output matrix, "
            f"though the reference's {output.name} differs from its embedding",
            embedding.location,
            help="set tie_word_embeddings to false in the source, and convert again",
            subjects=["tied"],
        )


def _may_have_output(model: Model, embedding: StoredTensor) -> bool:
    """Loaders name the output matrix in many ways, so any other matrix with a row for each token may be it."""
    others = (it for it in model.tensors.values() if it.name != embedding.name and layer_of(it.name) is None)
    return bool(output_names(model)) or any(it.shape[:1] == embedding.shape[:1] and it.shape[1:] for it in others)


def _own_output(model: Model) -> StoredTensor | None:
    """The output matrix, or None if it is missing or only a copy of the embedding."""
    embedding, output = embedding_of(model), output_of(model)
    if embedding is None or output is None or embedding.shape != output.shape:
        return None
    specials = [i for i in model.whole_ids if i < embedding.row_count]
    # A fine-tune may have trained the rows of its markers alone.
    ids = [*rows_across(embedding, len(model.vocab)), *specials[:8], *specials[-8:]]
    one, other = finite_rows(embedding, ids), finite_rows(output, ids)
    allowed = _ROUNDED if are_floats(embedding, output) else _QUANTIZED
    return output if (lengths(one - other) > allowed * lengths(one).clip(median(lengths(one)))).any() else None


def untrained(model: Model, ids: list[int]) -> dict[int, str]:
    """Those of these special tokens whose embedding row looks untrained, each with the reason."""
    embedding = embedding_of(model)
    return untrained_rows(embedding, model, ids) if embedding else {}


def untrained_rows(embedding: StoredTensor, model: Model, ids: list[int]) -> dict[int, str]:
    """The same for any matrix that has a row for each of the model's tokens."""
    if not (ids := [i for i in ids if i < embedding.row_count][:_MOST_TOKENS]):
        return {}
    sample = finite_rows(embedding, rows_across(embedding, len(model.vocab)))
    centre, usual = sample.mean(0), median(lengths(sample))
    spread = median(lengths(sample - centre))
    specials = _specials_near(model, embedding, ids)
    rows, reasons = finite_rows(embedding, specials), {}
    for i in ids if spread > _COPY * usual else ():
        row = rows[specials.index(i)]
        copies = [j for j, gap in zip(specials, lengths(rows - row), strict=True) if j != i and gap < _COPY * usual]
        if lengths(row) < _EMPTY * usual:
            reasons[i] = "is almost zero"
        elif copies:
            reasons[i] = f"is almost equal to that of {model.describe(copies[0])}"
        elif lengths(row - centre) < _AVERAGE * spread:
            reasons[i] = "is almost the average row"
    return reasons


def _specials_near(model: Model, embedding: StoredTensor, ids: list[int]) -> list[int]:
    """These ids, and the special tokens closest to them."""
    near = {j for i in ids for j in range(i - 64, i + 65)}.intersection(model.whole_ids)
    ranked = sorted((j for j in near if j < embedding.row_count), key=lambda j: (min(abs(j - i) for i in ids), j))
    return sorted({*ids, *ranked[: affordable(embedding, _SPECIAL_BYTES, 8, 64)]})
