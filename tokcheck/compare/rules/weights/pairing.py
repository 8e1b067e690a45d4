"""Gives every tensor of two models its place in the checkpoint from which both come."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tokcheck.knowledge.recipes import ClassRecipes, Target, recipes_by_architecture, recipes_by_names
from tokcheck.knowledge.tensor_names import parsed
from tokcheck.model.errors import UnsupportedError
from tokcheck.readers.gguf_purpose import is_projector
from tokcheck.runtimes.network.config import Origin
from tokcheck.runtimes.network.names import embedding_of, gguf_name, output_of, weights_in
from tokcheck.runtimes.network.placement import Placed, as_copy, as_original, by_recipe
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.runtime import Model

OUTPUT_SOURCE = "lm_head.weight"
_MTP_LAYER = re.compile(r"^(?:\w+\.)*mtp\.layers\.(\d{1,3})\.")
_OLD_NORM_NAMES = {"gamma": "weight", "beta": "bias"}


class PlacedTensors(NamedTuple):
    placed: list[Placed]
    unplaced: list[StoredTensor]


class Pairing(NamedTuple):
    reference: PlacedTensors
    candidate: PlacedTensors
    recipes: ClassRecipes | None
    # Which program made the candidate of the checkpoint. None if both sides have one layout.
    target: Target | None


def layout_kind(model: Model) -> Target:
    flavour = model.config.flavour if model.config else "transformers"
    return "gguf" if flavour in ("gguf", "llama2.c") else "mlx" if flavour == "mlx" else "loaded"


def architecture_named(model: Model) -> str | None:
    config = model.config
    name = config and (config.model_type if config.is_restated else config.architecture)
    return name.value if name else None


def pair_up(reference: Model, candidate: Model, needs_places: bool = False) -> Pairing:
    """Two models of one layout pair by name, unless `needs_places` asks for the checkpoint's places all the same."""
    sides = (reference, candidate)
    kinds, origin = [layout_kind(it) for it in sides], reference.network.origin() or candidate.network.origin()
    architecture = next((architecture_named(it) for it in sides if layout_kind(it) == "gguf"), None)
    if origin is None or (kinds[0] == kinds[1] != "loaded" and not needs_places):
        by_name = [PlacedTensors(list(map(as_original, weights_in(it.tensors))), []) for it in sides]
        return _with_tied_output(Pairing(by_name[0], by_name[1], recipes_by_architecture(architecture), None), *sides)
    made: Target = "projector" if is_projector(candidate.artifact) else "gguf"
    named = recipes_by_names(origin.names)
    own = (it for it in named if (it.knows(made) if made == "projector" else architecture in (None, it.architecture)))
    recipes = next(own, None)
    placer = Placer(recipes or recipes_by_architecture(architecture), origin, is_guess=recipes is None)
    folder, other = sorted(sides, key=lambda it: ("loaded", "mlx", "gguf").index(layout_kind(it)))
    placed = {id(folder): placer.in_folder(folder, None)}
    if layout_kind(other) == "gguf":
        placed[id(other)] = placer.in_gguf(weights_in(other.tensors), made, placed[id(folder)], architecture)
    else:
        placed[id(other)] = placer.in_folder(other, placed[id(folder)])
    target = kinds[1] if kinds[0] != kinds[1] else None
    return _with_tied_output(Pairing(placed[id(reference)], placed[id(candidate)], placer.recipes, target), *sides)


class Placer(NamedTuple):
    recipes: ClassRecipes | None
    origin: Origin
    is_guess: bool  # the recipes are those of a related class, if there are any

    def in_folder(self, model: Model, other: PlacedTensors | None) -> PlacedTensors:
        """A tensor that no recipe makes is the checkpoint's own."""
        kind, side = layout_kind(model), PlacedTensors([], [])
        is_unknown = kind == "mlx" and (self.is_guess or not (self.recipes and self.recipes.knows(kind)))
        made = self.recipes.every(kind) if self.recipes and kind == "loaded" else ()
        # transformers changes some tensors as it loads them and keeps their names. A file has them unchanged.
        original_names = {source for _, recipe in made for source in recipe.sources}
        available = other and _sources_in(other)
        for tensor in weights_in(model.tensors):
            name = self._usual_name(tensor.name)
            ways = [] if parsed(tensor.name).pattern in original_names else self._ways(tensor, kind)
            found = next((it for it in ways if it and (not available or it.sources <= available)), None)
            if found or not ways:
                # MLX stores the channels of a convolution last, and its libraries for pictures are not in the table.
                is_guess = is_unknown or (kind == "mlx" and not found and len(tensor.shape) > 2)
                side.placed.append((found or as_original(tensor, name))._replace(is_guess=is_guess))
            else:
                side.placed.append(as_original(tensor)._replace(is_guess=True))
        return side

    def in_gguf(
        self, tensors: Sequence[StoredTensor], target: Target, folder: PlacedTensors, architecture: str | None
    ) -> PlacedTensors:
        side, available = PlacedTensors([], []), _sources_in(folder)
        for tensor in tensors:
            if found := next((it for it in self._ways(tensor, target) if it and it.sources <= available), None):
                side.placed.append(found._replace(is_guess=self.is_guess))
            else:
                side.unplaced.append(tensor)
        usual = dict(_usual_gguf_names(folder, _sources_in(side), architecture)) if side.unplaced else {}
        guessed = [as_copy(it, usual[it.name], is_guess=True) for it in side.unplaced if it.name in usual]
        return PlacedTensors(side.placed + guessed, [it for it in side.unplaced if it.name not in usual])

    def _usual_name(self, name: str) -> str:
        """Old checkpoints have other words for a norm's parts. A GGUF numbers the MTP block after the last layer."""
        stem, _, part = name.rpartition(".")
        if stem.endswith("LayerNorm") and part in _OLD_NORM_NAMES:
            return f"{stem}.{_OLD_NORM_NAMES[part]}"
        layers = self.origin.sizes.get("num_hidden_layers")
        return _MTP_LAYER.sub(lambda found: f"layers.{layers + int(found[1])}.", name) if layers else name

    def _ways(self, tensor: StoredTensor, target: Target) -> list[Placed | None]:
        ways = self.recipes.ways_to_make(target, parsed(tensor.name).pattern) if self.recipes else ()
        return [by_recipe(tensor, recipe, self.origin.sizes) for recipe in ways]


def _sources_in(side: PlacedTensors) -> set[str]:
    return {source for placed in side.placed for source in placed.sources}


def _usual_gguf_names(folder: PlacedTensors, used: set[str], architecture: str | None) -> Iterator[tuple[str, str]]:
    """The names that the `gguf` package gives to the sources that no recipe has used."""
    with suppress(UnsupportedError):
        for placed in (it for it in folder.placed if not it.is_rearranged and used.isdisjoint(it.sources)):
            if architecture and (name := gguf_name(placed.tensor.name, architecture)):
                yield name, placed.blocks[0].source


def _with_tied_output(pairing: Pairing, reference: Model, candidate: Model) -> Pairing:
    """Where the reference has one matrix for both, the candidate may hold a copy of it as its output matrix."""
    embedding, output = embedding_of(reference), output_of(candidate)
    sources = _sources_in(pairing.reference)
    has_source = any(it.tensor is output and it.sources <= sources for it in pairing.candidate.placed)
    if embedding is None or output is None or has_source or output_of(reference):
        return pairing
    # A reference that says that it is not tied has only lost its own matrix.
    tied = reference.config and reference.config.tied
    shared = as_copy(embedding, OUTPUT_SOURCE, is_guess=bool(tied and not tied.value))
    placed, unplaced = pairing.candidate
    placed = [*(it for it in placed if it.tensor is not output), as_copy(output, OUTPUT_SOURCE)]
    return pairing._replace(
        reference=pairing.reference._replace(placed=[*pairing.reference.placed, shared]),
        candidate=PlacedTensors(placed, [it for it in unplaced if it is not output]),
    )
