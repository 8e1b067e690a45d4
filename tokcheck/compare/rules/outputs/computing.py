"""Whether the candidate computes what the reference does, and stops where it does."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.weights.causes import diagnosis_of
from tokcheck.compare.rules.weights.lost import left_behind
from tokcheck.compare.rules.weights.match import has_weights_to_match
from tokcheck.model.computation import Computation, Measured
from tokcheck.model.display import quote, shorten
from tokcheck.runtimes.network.names import layer_of

_POOLING_NAMES = {"cls": "CLS", "lasttoken": "last-token"}


def _computation(comparison: Comparison) -> Computation:
    if comparison.run.computation is None:
        raise UncheckedError("the models could not be run")
    return comparison.run.computation


@rule(Stage.OUTPUTS, reads=[], effect="loads", on_request="run")
def run_fails(comparison: Comparison) -> Iterator[Fault]:
    """The candidate does not load, crashes, or gives NaN, on ids on which the reference runs.

    Harm: it gives no answer, or one token for ever.
    Example: a float16 GGUF whose activations overflow.
    Fix: none by itself. Where the files show the cause, that finding has the help.
    """
    result = _computation(comparison)
    if result.failure:
        where = "" if result.layer is None else f", from layer {result.layer} on"
        yield Fault(
            f"the model does not work in {result.runtimes[1]}: {shorten(result.failure, 300)}{where}",
            "outputs",
            help="convert it again, as bfloat16 or float32 if float16 overflows, and try a newer runtime",
            evidence={"layer": result.layer},
            subjects=["outputs"],
        )


@rule(Stage.OUTPUTS, reads=[], effect="computes", on_request="run")
def outputs_differ(comparison: Comparison) -> Iterator[Fault]:
    """On the same ids, the candidate's outputs are further from the reference's than its quantization explains.

    Harm: worse answers or gibberish. It is a warning if the distance is only doubtful, and with `--base`.
    Example: an MLX loader that adds 1 to norms that the converter has already shifted.
    Fix: none by itself. Where the files show the cause, that finding has the help.
    """
    result = _computation(comparison)
    if result.answer == "cannot judge":
        raise UncheckedError("quantizing this model could explain any outputs; compare a 16-bit file with `--run`")
    if not result.departs or (measured := result.worst) is None:
        return
    is_error = result.answer == "broken" and not comparison.is_ancestor
    effect = "computes something else than" if result.answer == "broken" else "may be worse than"
    where = f" in a text of {measured.tokens:,} tokens" if measured is result.long else ""
    where += "" if result.layer is None else f", from layer {result.layer} on"
    is_loader, note, advice = _blame(comparison, result)
    yield Fault(
        f"the model {effect} the reference{where}",
        "outputs",
        "error" if is_error else "warning",
        blame="runtime" if is_loader else "candidate",
        help=advice,
        notes=[*_figures(result, measured), *filter(None, [note])],
        evidence={"layer": result.layer, "divergence": measured.divergence, "expected": measured.expected},
        subjects=["outputs"],
    )


def _figures(result: Computation, measured: Measured) -> Iterator[str]:
    precision = f"{result.bits:.1f} bits a weight explain" if result.bits and result.bits < 9 else "rounding explains"
    yield f"the {result.measure} is {measured.divergence:.3g}, and {precision} up to {measured.expected:.2g}"
    if result.matching_pooling:
        name = _POOLING_NAMES.get(result.matching_pooling, result.matching_pooling)
        yield f"its vectors are those that the reference would give with {name} pooling"
    if measured.grows_with_position:
        yield "the error grows with the position, which points to rope or a sliding window"
    elif measured.early is not None:
        yield "the error does not grow with the position"


def _blame(comparison: Comparison, result: Computation) -> tuple[bool, str, str]:
    """Whether the loader is at fault, a note on what the files show, and the help."""
    if comparison.has_explained_outputs:
        return False, "", ""
    if comparison.is_ancestor:
        return False, "a fine-tune is meant to differ from its base", "compare a conversion with the fine-tune itself"
    convert = "convert it again with a newer converter, and compare a 16-bit file first"
    if result.layer is None:
        return False, "" if result.worst and result.worst.layer_errors else "the layers could not be compared", convert
    if doubt := _what_was_not_compared(comparison, result.layer):
        return False, doubt, convert
    note = f"the files agree in that layer and the outputs do not, so the loader is at fault: {result.runtimes[1]}"
    return True, note, "try another version of the runtime, and report it there"


def _what_was_not_compared(comparison: Comparison, layer: int) -> str | None:
    """None if the settings, and every tensor that the layer's output rests on, are known to be the reference's."""
    if not has_weights_to_match(comparison):
        return "the tensors of that layer were not compared"
    diagnosis = diagnosis_of(comparison)
    layers = {layer, None} if layer == 0 else {layer}
    if names := [name for name in diagnosis.tally.not_compared if layer_of(name) in layers]:
        return f"{quote(names[0], 80)} could not be compared with the reference's"
    if names := [it.tensor.name for it in diagnosis.causes if layer_of(it.tensor.name) in layers]:
        return f"{quote(names[0], 80)} differs from the reference's"
    if names := [it.name for it in left_behind(diagnosis.match) if layer_of(it.name) in layers]:
        return f"nothing in the candidate was matched with the reference's {quote(names[0], 80)}"
    if unmet := needs.SAME_ARCHITECTURE(comparison.sides):
        return f"not all of its settings were compared: {unmet.reason}"
    return None


@rule(Stage.OUTPUTS, reads=[], effect="stops", on_request="run")
def answer_never_stops(comparison: Comparison) -> Iterator[Fault]:
    """Asked a short question, the reference answers and stops, and the candidate goes on.

    Harm: every reply runs to the length limit. It is an error if the candidate wrote the stop token and ignored it.
    Example: a GGUF whose EOS is not the token that ends a turn.
    Fix: none by itself. Where the files show the cause, that finding has the help.
    """
    result = _computation(comparison)
    for answer in (it for it in result.continuations if it.is_chat):
        if answer.ignored_stop is not None:
            token = quote(comparison.reference.text_of(answer.ignored_stop))
            yield Fault(
                f"asked a short question, the model writes {token} and does not stop",
                "outputs",
                help=f"make {token} (id {answer.ignored_stop}) a stop token",
                subjects=["stops", "eos"],
            )
        elif answer.reference_stops and not answer.candidate_stops and result.answer != "broken":
            yield Fault(
                "asked a short question, the model goes on long after the reference has stopped",
                "outputs",
                "warning",
                help="try a quantization with more bits",
                subjects=["outputs"] if result.answer == "doubtful" else ["long answer"],
            )
