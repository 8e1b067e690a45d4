"""What llama.cpp's converter, mlx-lm and transformers make of a checkpoint's tensors, for each class of model.

scripts/generate_tensor_recipes.py writes the table by watching them. Names are patterns, as in `tensor_names.py`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tokcheck.knowledge.networks import named_row, row_names, shared_row

_TABLE = "tensor_recipes.tsv"
# "loaded" is a model in transformers' memory, to which adapters attach.
Target = Literal["gguf", "projector", "mlx", "loaded"]
# A whole number, or a sum of products such as `2*dim0*head_dim/3+dim1`. `dim0` is the made tensor's first dimension,
# and any other name is a key of the config.
Formula = int | str


class Recipe(NamedTuple):
    """How one tensor is made. It either copies one source in order, or is put together from blocks."""

    copies: str = ""
    # Each block is a source, its first place in the tensor and in the source, and then three numbers for each axis:
    # the length, the step in the tensor and the step in the source. A layer's experts count as one source.
    blocks: Sequence[Sequence[Any]] = ()
    adds: float = 0
    times: float = 1
    is_negated_exponential: bool = False

    @property
    def sources(self) -> set[str]:
        return {self.copies} if self.copies else {block[0] for block in self.blocks}


class ClassRecipes(NamedTuple):
    name: str
    row: Mapping[str, Any]

    @property
    def architecture(self) -> str | None:
        """llama.cpp's name for it. None if the converter took no tiny model of it."""
        return self.row.get("architecture")

    @property
    def model_type(self) -> str | None:
        return self.row.get("model_type")

    @property
    def sometimes_dropped(self) -> Sequence[str]:
        """The sources that the converter carries over in some layers only."""
        return list(self.row.get("sometimes_dropped", ()))

    @property
    def loaded_roots(self) -> Sequence[str]:
        """The whole names of the lists of layers, once transformers has loaded the model."""
        return list(self.row.get("loaded_roots", ()))

    def knows(self, target: Target) -> bool:
        return target in self.row

    def ways_to_make(self, target: Target, pattern: str) -> list[Recipe]:
        """For "mlx" and "loaded", a tensor that stays as it is has none."""
        return [Recipe(**way) for way in self.row.get(target, {}).get(pattern, ())]

    def every(self, target: Target) -> Iterator[tuple[str, Recipe]]:
        return ((made, way) for made in self.row.get(target, {}) for way in self.ways_to_make(target, made))


def recipes_by_names(names: Iterable[object]) -> Iterator[ClassRecipes]:
    """Each name is a class or a model type. Those that the table lacks are passed over."""
    for name in (it for it in names if isinstance(it, str)):
        name = shared_row(_TABLE)["model_type"].get(name, name)
        if row := named_row(_TABLE, name):
            yield ClassRecipes(name, row)


def recipes_by_architecture(architecture: object) -> ClassRecipes | None:
    """Those of the plainest class that converts to it."""
    return next(recipes_by_names([shared_row(_TABLE)["architecture"].get(str(architecture))]), None)


def is_for_own_code(architecture: str) -> bool:
    """Whether a GGUF architecture is that of a model which ships its own code, though a later class may share it."""
    namesakes = [name for name in row_names("gguf_conversions.tsv") if name.lower().startswith(architecture)]
    if namesakes and not any(recipes_by_names(namesakes)):
        return True
    return recipes_by_architecture(architecture) is None
