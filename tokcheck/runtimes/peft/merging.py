"""Finds which of a base's tensors each tensor of an adapter replaces or adds to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from tokcheck.knowledge.recipes import Target, recipes_by_names
from tokcheck.knowledge.tensor_names import parsed
from tokcheck.model.artifact import Adapter
from tokcheck.runtimes.network.checkpoint import Checkpoint
from tokcheck.runtimes.network.config import Origin
from tokcheck.runtimes.network.placement import Placed, as_original, by_recipe
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.peft import additions
from tokcheck.runtimes.peft.settings import changes_its_base, rank_of, scale_of
from tokcheck.runtimes.peft.weights import AdapterWeights, factors, listed, table_of, trainable_tokens

_ADDED_BY_PEFT = re.compile(r"^base_model\.model\.|\.(?:base_layer|modules_to_save|token_adapter)(?=\.|$)")
_MAGNITUDE = re.compile(r"\.(?:lora_magnitude_vector(?:\.weight)?|m)$")
_LOW_RANK = re.compile(r"\.(?:lora_(?:[AB]\.weight|[ab]|embedding_[AB])|trainable_tokens_delta)$")
# GPT-2 stores these with a row for each input.
_CONV1D = re.compile(r"\.c_(?:attn|fc|proj)$")


def merged_checkpoint(adapter: Adapter, weights: AdapterWeights, origin: Origin, base: Sequence[Placed]) -> Checkpoint:
    saved = list(_Merger(adapter, weights, origin, Checkpoint(base)).saved_copies())
    replaced = {source for placed in saved for source in placed.sources}
    tensors = [*(it for it in base if replaced.isdisjoint(it.sources)), *saved]
    return Checkpoint(tensors, Checkpoint(_Merger(adapter, weights, origin, Checkpoint(tensors)).changes()))


def _plain(name: str) -> str:
    return _ADDED_BY_PEFT.sub("", name)


def _is_copy(name: str) -> bool:
    return name.endswith((".weight", ".bias")) and "lora_" not in name


class _Merger:
    def __init__(self, adapter: Adapter, weights: AdapterWeights, origin: Origin, base: Checkpoint) -> None:
        self._adapter, self._weights, self._origin, self._base = adapter, weights, origin, base
        self._recipes = next(recipes_by_names(origin.names), None)
        self._target: Target = "mlx" if adapter.is_mlx else "loaded"
        magnitudes = ((name, it) for name, it in weights.tensors.items() if _MAGNITUDE.search(name))
        self._magnitudes = {_MAGNITUDE.sub(".weight", _plain(name)): it for name, it in magnitudes}

    def saved_copies(self) -> Iterator[Placed]:
        """Whole tensors that were trained or resized, such as an embedding or a bias."""
        return (
            self._placed(it, _plain(name)) for name, it in self._weights.tensors.items() if _is_copy(name) and it.size
        )

    def changes(self) -> Iterator[Placed]:
        for module, parts in self._weights.modules.items():
            name, (a, b) = f"{_plain(module)}.weight", factors(parts)
            if (trained := parts.get("trainable_tokens_delta")) and (held := self._held(name)):
                ids = trainable_tokens(module, self._adapter.config)
                yield as_original(additions.for_tokens(name, held, trained, ids), name)
            elif a and b and _plain(module).endswith(".experts"):
                yield from self._for_experts(_plain(module), a, b)
            elif a and b and (addition := self._for_matrix(module, a, b, parts)):
                yield self._placed(addition, name)
            elif a or b:
                yield from self._unknown_for(_plain(module))
        for name in self._weights.tensors:
            if not (_is_copy(name) or _LOW_RANK.search(name) or _MAGNITUDE.search(name)):
                yield from self._unknown_for(_plain(name))

    def _placed(self, tensor: StoredTensor, name: str) -> Placed:
        """An adapter names a tensor as the base has it in memory, which may be fused from several in its files."""
        ways = self._recipes.ways_to_make(self._target, parsed(name).pattern) if self._recipes else ()
        options = (by_recipe(tensor, way, self._origin.sizes) for way in ways)
        found = next((it for it in options if it and all(source in self._base for source in it.sources)), None)
        return found or as_original(tensor, name)

    def _held(self, name: str) -> StoredTensor | None:
        holders = self._base.holders_of(parsed(name).stacked)
        return holders[0].tensor if len(holders) == 1 and not holders[0].is_rearranged else None

    def _for_matrix(
        self, module: str, a: StoredTensor, b: StoredTensor, parts: Mapping[str, StoredTensor]
    ) -> additions.Addition | None:
        name, config, is_mlx = f"{_plain(module)}.weight", self._adapter.config, self._adapter.is_mlx
        scale = None if changes_its_base(config) else scale_of(self._adapter, module)
        if scale is not None and len(a.shape) == len(b.shape) == 3 and a.shape[:2] == b.shape[::2]:
            return additions.for_mlx_experts(name, scale, a, b)
        # PEFT's product is B times A, with a row for each output. mlx-lm's is A times B, with a row for each input.
        left, right = (a, b) if is_mlx else (b, a)
        if scale is None or not (len(a.shape) == len(b.shape) == 2 and left.shape[1] == right.shape[0]):
            return None
        is_conv1d = not is_mlx and bool(config.get("fan_in_fan_out") or _CONV1D.search(module))
        has_row_for_each_input = is_conv1d or table_of(module) == "embedding" or "lora_embedding_A" in parts
        addition = additions.product(name, scale, left, right, is_transposed=has_row_for_each_input != is_mlx)
        if (magnitude := self._magnitudes.get(name)) is None:
            return addition
        held = self._held(name)
        if held is None or has_row_for_each_input or (held.shape, magnitude.size) != (addition.shape, held.shape[0]):
            return None
        return additions.with_magnitude(addition, held, magnitude)

    def _for_experts(self, module: str, a: StoredTensor, b: StoredTensor) -> Iterator[Placed]:
        """PEFT does not say which of the targeted parameters a pair of factors is for, but their sizes differ."""
        rank, scale = rank_of(self._adapter, module), scale_of(self._adapter, module)
        options: list[Placed] = []
        if rank and scale is not None and len(a.shape) == len(b.shape) == 2 and a.shape[0] == b.shape[1]:
            for target in listed(self._adapter.config, "target_parameters", str):
                name = f"{module}.{target.rpartition('.')[2]}"
                both = additions.for_peft_experts(name, scale, a, b, rank)
                # Where the checkpoint has the experts fused and either way fits, it has a row for each input.
                options += [self._placed(it, name) for it in (reversed(both) if self._held(name) else both)]
        if fitting := next(filter(self._fits_its_sources, options), None):
            yield fitting
            return
        layer = parsed(f"{module}.").layer
        experts = (
            it for it in self._base.tensors if "experts" in it.tensor.name and parsed(it.tensor.name).layer == layer
        )
        yield from (it._replace(tensor=additions.unknown(it.tensor.name, it.tensor.shape)) for it in experts)

    def _fits_its_sources(self, placed: Placed) -> bool:
        holders = self._base.holding(placed)
        if not holders or sum(map(self._base.size_of, placed.sources)) != placed.tensor.size:
            return False
        is_transposing = any(block.grain == 1 for it in (placed, holders[0]) for block in it.blocks)
        return holders[0].tensor.width == placed.tensor.shape[1 if is_transposing else 2]

    def _unknown_for(self, name: str) -> Iterator[Placed]:
        """A change that tokcheck cannot work out belongs to the longest module that its name starts with."""
        words = name.split(".")
        modules = (".".join(words[:end]) for end in range(len(words), 0, -1))
        module = next((it for it in modules if self._held(f"{it}.weight")), None)
        for part in (f"{module}.weight", f"{module}.bias") if module else ():
            if held := self._held(part):
                yield as_original(additions.unknown(part, held.shape), part)
