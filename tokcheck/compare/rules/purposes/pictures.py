"""A model that takes pictures has a projector beside it, or in its server."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.weights.lost import VISION
from tokcheck.knowledge.families import PICTURE_TOKENS, TEXT_ONLY_WIDTHS
from tokcheck.model.artifact import Format
from tokcheck.model.parts import Gap
from tokcheck.runtimes.chat.rendering import render_template
from tokcheck.runtimes.runtime import Model, conversations_for

_WITH_PROJECTORS = needs.each_side(
    lambda model: model.traits.places_pictures, "is not run by llama.cpp", Gap.OTHER_KIND
)


@rule(
    Stage.WEIGHTS,
    reads=[],
    effect="loads",
    uses=["files", "settings", "template text", "tokens"],
    needs=[_WITH_PROJECTORS, needs.CONTINUATION],
)
def projector_missing(model: Model) -> Iterator[Fault]:
    """A model's tags or template show that it takes pictures, and it has no projector.

    Harm: requests with a picture are refused. It is a warning for a server, and a note for a file, whose projector may
    be kept elsewhere.
    Example: llama-server started with a vision model's GGUF, and without `--mmproj`.
    Fix: get the model's mmproj file, and pass it with `--mmproj`.
    """
    if (sign := _sign_of_vision(model)) is None:
        return
    if (has_vision := model.network.has_vision()) is None:
        raise UncheckedError("it cannot be seen whether the model has a projector")
    if not has_vision:
        yield _fault(model, sign, is_guess=True)


@rule(
    Stage.WEIGHTS,
    reads=[],
    effect="loads",
    uses=["files"],
    needs=[needs.of_candidate(_WITH_PROJECTORS), needs.GENERATION],
)
def projector_lost(comparison: Comparison) -> Iterator[Fault]:
    """The reference takes pictures, and the candidate has no projector.

    Harm: requests with a picture are refused. It is a warning for a server, and a note for a file, whose projector may
    be kept elsewhere.
    Example: a vision model that was converted once, without a second run with `--mmproj`.
    Fix: convert the source with `--mmproj` too, and serve both files.
    """
    reference, candidate = comparison.reference, comparison.candidate
    # A projector that merely lies beside another GGUF need not be that model's.
    is_sure = reference.artifact.format is not Format.GGUF or _sign_of_vision(reference)
    if is_sure and reference.network.has_vision() and candidate.network.has_vision() is False:
        yield _fault(candidate, "the reference takes pictures", is_guess=False)


def _sign_of_vision(model: Model) -> str | None:
    is_gguf = model.artifact.format is Format.GGUF
    if is_gguf and "image-text-to-text" in (model.artifact.content.value("general.tags", list) or ()):
        return "its `general.tags` say that it takes pictures"
    name = model.main_jinja_template
    source = model.template_texts[name] if name else ""
    known = [text for text in PICTURE_TOKENS if text in source and text in model.vocab.index]
    rendered = (
        render_template(source, model.chat.template_variables(), conversations_for(name or "")) if known else None
    )
    token = next((text for text in known if rendered and text in rendered.texts.get("picture", "")), None)
    if token is None or model.network.width() in TEXT_ONLY_WIDTHS.get(token, ()):
        return None
    return f"its template writes `{token}` for a picture"


def _fault(model: Model, sign: str, is_guess: bool) -> Fault:
    is_live = model.traits.is_live
    if model.artifact.modelfile:
        advice = "name its mmproj file in a second `FROM` line, then run `ollama create` again"
    else:
        advice = f"{'start' if is_live else 'run'} llama-server with `--mmproj` and the model's own mmproj file"
    return Fault(
        f"pictures will be refused: there is no projector (mmproj) {'in the server' if is_live else 'beside the file'}",
        "projector",
        "warning" if is_live else "note",
        help=advice,
        notes=[sign],
        evidence={"is_shown": True},
        subjects=[VISION],
        advises_server=True,
        is_guess=is_guess,
    )
