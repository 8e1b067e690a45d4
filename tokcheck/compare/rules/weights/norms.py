"""The 1 that some formats add to a norm's weights, and others leave to the loader."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.weights.causes import Diagnosis, TensorCause, diagnosis_of
from tokcheck.knowledge.recipes import recipes_by_names
from tokcheck.knowledge.tensor_names import parsed
from tokcheck.model.display import count, listing
from tokcheck.model.edit import Edit
from tokcheck.model.targets import AFTER_CONVERSION
from tokcheck.model.tensor_edit import AddToValues
from tokcheck.runtimes.network.names import layer_of
from tokcheck.runtimes.runtime import Model

_IN_MEMORY = "tokcheck sees only the files, not what a loader adds in memory"
# Relative errors: what each type loses by rounding. For bfloat16 it allows for two additions.
_ROUNDING = {"F32": 2**-22, "F16": 2**-9, "BF16": 2**-6}


def is_norm(name: str) -> bool:
    return "norm" in name.lower()


@rule(Stage.WEIGHTS, reads=["tensors"], effect="computes", fix="sometimes", needs=[needs.weights])
def norm_offset(comparison: Comparison) -> Iterator[Fault]:
    """The norm weights have had 1 added too often, or not often enough.

    Harm: every layer scales its input wrongly, and the model writes noise. Files cannot reveal what a loader adds in
    memory, so a file that passes can still be run wrongly.
    Example: an MLX folder that was converted twice, or a Gemma GGUF without the +1 that llama.cpp expects.
    Fix: add the difference (unsafe, and only to a new file).
    """
    diagnosis = diagnosis_of(comparison)
    wrong = sorted((it for it in diagnosis.of_kind("offset") if is_norm(it.tensor.name)), key=_by_layer)
    is_unclear = any(is_norm(it.tensor.name) for it in diagnosis.of_kind("near", "unrelated"))
    shifted = [it.tensor for it in diagnosis.match.compared if it.placed.recipe.adds and it.agrees]
    if wrong:
        yield _fault(diagnosis, wrong, is_unclear or any(map(is_norm, diagnosis.tally.not_compared)))
    elif is_unclear:
        raise UncheckedError("the norms differ too much from the reference's to look for an offset")
    elif reason := diagnosis.why_not_compared(lambda name: is_norm(name) and ".nextn." not in name):
        raise UncheckedError(reason)
    elif shifted and diagnosis.match.pairing.target == "mlx":
        message = f"the norms are stored with the +1 that mlx-lm expects; {_IN_MEMORY}"
        yield Fault(message, min(shifted, key=lambda it: layer_of(it.name) or 0).location, "note", subjects=["norms"])


def _by_layer(cause: TensorCause) -> int:
    return layer_of(cause.tensor.name) or 0


def _fault(diagnosis: Diagnosis, wrong: list[TensorCause], is_unclear: bool) -> Fault:
    first, checked = wrong[0], sum(is_norm(it.tensor.name) for it in diagnosis.match.compared)
    placed, excess = first.compared.placed, int(str(first.detail))
    expected = round(placed.recipe.adds - diagnosis.match.checkpoint.holding(placed)[0].recipe.adds)
    changes = {cause.tensor.name: _restoring(diagnosis, cause) for cause in wrong}
    return Fault(
        f"the model will talk nonsense: the norm weights are {abs(excess)} too {'high' if excess > 0 else 'low'} "
        f"(offset {expected + excess:+} from the reference's, where this format needs {expected:+})",
        first.tensor.location,
        help="convert again" if is_unclear else "correct them with `tokcheck fix --unsafe -o`, or convert again",
        notes=[f"in every element of {len(wrong)} of the {checked} norms read: {listing(changes, 2)}", _IN_MEMORY],
        evidence={"offset": expected + excess, "expected": expected},
        subjects=["norms"],
        edits=[] if is_unclear else [Edit("tensors", changes, safe=False)],
    )


def _restoring(diagnosis: Diagnosis, cause: TensorCause) -> AddToValues:
    """Adding rounds, so the reference's own values are written if the file differs from them by no more than that."""
    sample, excess = diagnosis.match.sample(cause.compared), int(str(cause.detail))
    holder = diagnosis.match.checkpoint.holding(cause.compared.placed)[0].tensor
    # llama.cpp's converter adds in float16 where that is the source's type.
    in_halves = diagnosis.match.pairing.target == "gguf" and holder.type_name == "F16"
    sizes = abs(sample.expected).clip(1).clip(abs(sample.found))
    deviation = (abs(sample.found - sample.expected - excess) / sizes).max()
    if deviation > _ROUNDING.get("F16" if in_halves else cause.tensor.type_name, 0):
        return AddToValues(-excess)
    return AddToValues(-excess, tuple(sample.expected.astype("f2" if in_halves else "f4").ravel().tolist()))


@rule(
    Stage.WEIGHTS,
    reads=["settings", "tensors"],
    effect="computes",
    needs=[needs.FOLDER],
    is_forecast=True,
    harm=AFTER_CONVERSION,
)
def converter_shifts_norms(model: Model) -> Iterator[Fault]:
    """An MLX folder holds its norms with 1 added, and llama.cpp's converter will add it again.

    Harm: none in MLX. A GGUF that is made of this folder writes noise. For a quantized folder this is a note.
    Example: a Qwen 3.5 that was fine-tuned and fused with mlx-lm, and then given to convert_hf_to_gguf.py.
    Fix: convert the Hugging Face checkpoint, or run `tokcheck fix FILE --from FOLDER --unsafe -o OUT` on the GGUF.
    """
    config, origin = model.config, model.network.origin()
    recipes = next(recipes_by_names(origin.names), None) if origin else None
    if not (config and config.flavour == "mlx" and recipes):
        return
    in_mlx = {made for made, way in recipes.every("mlx") if way.adds}
    in_both = {way.copies for _, way in recipes.every("gguf") if way.adds} & in_mlx
    if names := [name for name in model.tensors if parsed(name).pattern in in_both]:
        yield Fault(
            f"a GGUF of this folder will talk nonsense: MLX stores {count(names, 'norm')} with 1 added, "
            "and llama.cpp's converter adds it again",
            model.tensors[names[0]].location,
            # The converter is seldom given a quantized folder, which it has to unpack first.
            "note" if any(len(it.planes) > 1 for it in model.tensors.values()) else "warning",
            help="for llama.cpp, convert the Hugging Face checkpoint, or mend the GGUF with "
            "`tokcheck fix FILE --from FOLDER --unsafe -o OUT`",
            subjects=["converted norms"],
            is_guess=True,
        )
