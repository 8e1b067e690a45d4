"""What a base's tensors become when an adapter is merged into them. Only the rows that are asked for are worked out."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tokcheck.knowledge.recipes import Target, recipes_by_names
from tokcheck.knowledge.tensor_names import parsed
from tokcheck.model.artifact import Adapter
from tokcheck.runtimes.network.checkpoint import Checkpoint
from tokcheck.runtimes.network.config import Origin
from tokcheck.runtimes.network.placement import Placed, as_original, by_recipe
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.peft.settings import changes_its_base, rank_of, scale_of
from tokcheck.runtimes.peft.weights import AdapterWeights, factors, listed, trainable_tokens

if TYPE_CHECKING:
    from tokcheck.runtimes.network.decoding import Floats, Places

_ADDED_BY_PEFT = re.compile(r"^base_model\.model\.|\.(?:base_layer|modules_to_save|token_adapter)(?=\.|$)")
_MAGNITUDE = re.compile(r"\.(?:lora_magnitude_vector(?:\.weight)?|m)$")
_LOW_RANK = re.compile(r"\.(?:lora_(?:[AB]\.weight|[ab]|embedding_[AB])|trainable_tokens_delta)$")
_UNKNOWN = "tokcheck does not know how this kind of adapter changes it"


@dataclass(frozen=True, eq=False)
class AddedTensor(StoredTensor):
    """What merging adds to a tensor. `compute` gives some of its rows, and is None if they cannot be known."""

    compute: Callable[[Places], Floats] | None = None
    changed_rows: Sequence[int] = ()

    @property
    def is_computed(self) -> bool:
        return True

    @property
    def telling_rows(self) -> Sequence[int]:
        return self.changed_rows[:64]

    @property
    def why_unreadable(self) -> str | None:
        return None if self.compute else _UNKNOWN

    def decoded(self, rows: list[int]) -> Floats:
        import numpy as np

        assert self.compute is not None
        return self.compute(np.array(rows))


def _change(
    name: str, shape: tuple[int, ...], compute: Callable[[Places], Floats] | None, rows: Sequence[int] = ()
) -> AddedTensor:
    return AddedTensor(name, shape, "F32", (), None, compute=compute, changed_rows=rows)


def _rows(tensor: StoredTensor, rows: Places | None = None) -> Floats:
    """Not remembered, since an adapter may be as large as the memory."""
    import numpy as np

    return tensor.take((np.arange(tensor.row_count) if rows is None else rows) * tensor.width, tensor.width)


def merged_checkpoint(adapter: Adapter, weights: AdapterWeights, origin: Origin, base: Sequence[Placed]) -> Checkpoint:
    merger = _Merger(adapter, weights, origin, Checkpoint(base))
    saved = list(merger.saved_copies())
    replaced = {source for placed in saved for source in placed.sources}
    merger.base = Checkpoint([*(it for it in base if replaced.isdisjoint(it.sources)), *saved])
    return Checkpoint(merger.base.tensors, Checkpoint(merger.changes()))


class _Merger:
    def __init__(self, adapter: Adapter, weights: AdapterWeights, origin: Origin, base: Checkpoint) -> None:
        self.base, self._adapter, self._weights, self._origin = base, adapter, weights, origin
        self._recipes = next(recipes_by_names(origin.names), None)
        self._target: Target = "mlx" if adapter.is_mlx else "loaded"
        self._magnitudes = {
            _MAGNITUDE.sub(".weight", _ADDED_BY_PEFT.sub("", name)): tensor
            for name, tensor in weights.tensors.items()
            if _MAGNITUDE.search(name)
        }

    def saved_copies(self) -> Iterator[Placed]:
        """Whole tensors that were trained or resized, such as an embedding or a bias."""
        for name, tensor in self._weights.tensors.items():
            if _is_copy(name) and tensor.size:
                yield self._placed(tensor, _ADDED_BY_PEFT.sub("", name))

    def changes(self) -> Iterator[Placed]:
        for module, parts in self._weights.modules.items():
            name = f"{_ADDED_BY_PEFT.sub('', module)}.weight"
            first, second = factors(parts)
            if tokens := parts.get("trainable_tokens_delta"):
                yield from self._of_tokens(module, name, tokens)
            elif first and second and module.removesuffix(".base_layer").endswith(".experts"):
                yield from self._of_experts(_ADDED_BY_PEFT.sub("", module), first, second)
            elif first and second:
                yield self._placed(self._of_matrix(module, name, parts, first, second), name)
        yield from self._unknown_changes()

    def _placed(self, tensor: StoredTensor, name: str) -> Placed:
        ways = self._recipes.ways_to_make(self._target, parsed(name).pattern) if self._recipes else ()
        options = (by_recipe(tensor, way, self._origin.sizes) for way in ways)
        found = next((it for it in options if it and all(source in self.base for source in it.sources)), None)
        if found and not tensor.is_computed:
            return found
        # A change is a difference, so what a format adds to every value is not part of it.
        return found._replace(recipe=found.recipe._replace(adds=0)) if found else as_original(tensor, name)

    def _held(self, name: str) -> StoredTensor | None:
        holders = self.base.holders_of(parsed(name).stacked)
        return holders[0].tensor if len(holders) == 1 and not holders[0].is_rearranged else None

    def _of_matrix(
        self, module: str, name: str, parts: Mapping[str, StoredTensor], first: StoredTensor, second: StoredTensor
    ) -> AddedTensor:
        scale, held = scale_of(self._adapter, module), self._held(name)
        if len(first.shape) == len(second.shape) == 3:  # mlx-lm's experts
            return self._stacked(name, scale, second.shape[:2] + first.shape[2:], _by_expert(second), _by_expert(first))
        if len(first.shape) != 2 or len(second.shape) != 2:
            return _change(name, held.shape if held else (1,), None)
        is_table = "lora_embedding_A" in parts or "embed_tokens" in module
        # PEFT's product is B times A, with a row for each output. mlx-lm's is A times B, with a row for each input.
        left, right = (first, second) if self._adapter.is_mlx else (second, first)
        is_conv1d = bool(self._adapter.config.get("fan_in_fan_out") or re.search(r"\.c_(attn|fc|proj)$", module))
        is_flipped = not is_table if self._adapter.is_mlx else is_table or is_conv1d
        shape = (left.shape[0], right.shape[1])[:: -1 if is_flipped else 1]
        if scale is None or left.shape[1] != right.shape[0] or changes_its_base(self._adapter.config):
            return _change(name, shape, None)

        def product(rows: Places) -> Floats:
            return scale * (_rows(right).T[rows] @ _rows(left).T if is_flipped else _rows(left, rows) @ _rows(right))

        if (magnitude := self._magnitudes.get(name)) is None:
            return _change(name, shape, product)
        is_known = held and held.shape == shape and magnitude.size == shape[0] and not (is_table or is_conv1d)
        return _change(name, shape, _with_magnitude(product, held, magnitude) if held and is_known else None)

    def _of_experts(self, module: str, first: StoredTensor, second: StoredTensor) -> Iterator[Placed]:
        """PEFT does not say which of the targeted parameters a pair of factors is for, but their sizes differ."""
        rank, scale = rank_of(self._adapter, module), scale_of(self._adapter, module)
        if not (rank and len(first.shape) == len(second.shape) == 2 and first.shape[0] == second.shape[1]):
            return
        count, outputs, inputs = first.shape[0] // rank, second.shape[0], first.shape[1]

        def left(expert: int) -> Floats:
            return _rows(second).reshape(outputs, rank, count)[:, :, expert]

        def right(expert: int) -> Floats:
            import numpy as np

            return _rows(first, np.arange(expert * rank, (expert + 1) * rank))

        for target in listed(self._adapter.config, "target_parameters", str):
            name = f"{module}.{target.rpartition('.')[2]}"
            plain = self._stacked(name, scale, (count, outputs, inputs), left, right)
            flipped = self._stacked(
                name, scale, (count, inputs, outputs), lambda it: right(it).T, lambda it: left(it).T
            )
            # Where the checkpoint has the experts fused and either way fits, it has a row for each input.
            ways = (flipped, plain) if self._held(name) else (plain, flipped)
            if placed := next(filter(self._covers_its_sources, (self._placed(it, name) for it in ways)), None):
                yield placed
                return

    def _covers_its_sources(self, placed: Placed) -> bool:
        holders = self.base.holding(placed)
        if not holders or sum(map(self.base.size_of, placed.sources)) != placed.tensor.size:
            return False
        is_transposing = any(block.grain == 1 for it in (placed, holders[0]) for block in it.blocks)
        return holders[0].tensor.width == placed.tensor.shape[1 if is_transposing else 2]

    def _stacked(
        self,
        name: str,
        scale: float | None,
        shape: tuple[int, ...],
        left: Callable[[int], Floats],
        right: Callable[[int], Floats],
    ) -> AddedTensor:
        def product(rows: Places) -> Floats:
            import numpy as np

            experts, within = np.divmod(rows, shape[1])
            parts = [left(int(it))[within[experts == it]] @ right(int(it)) for it in np.unique(experts)]
            return np.concatenate([part * np.float32(scale or 0) for part in parts])

        return _change(name, shape, product if scale is not None else None)

    def _of_tokens(self, module: str, name: str, rows: StoredTensor) -> Iterator[Placed]:
        """PEFT saves the new rows themselves, in the order of their ids in the config."""
        ids, held = trainable_tokens(module, self._adapter.config), self._held(name)
        if held is None:
            return

        def difference(wanted: Places) -> Floats:
            import numpy as np

            found = np.zeros((len(wanted), held.width), "f4")
            for place in (place for place, row in enumerate(wanted.tolist()) if row in ids):
                found[place] = _rows(rows)[ids.index(wanted[place])] - _rows(held, wanted[place : place + 1])[0]
            return found

        is_known = rows.shape == (len(ids), held.width)
        yield as_original(_change(name, held.shape, difference if is_known else None, ids), name)

    def _unknown_changes(self) -> Iterator[Placed]:
        """Any other tensor of the adapter belongs to the longest module that its name starts with."""
        for name in self._weights.tensors:
            if _is_copy(name) or _LOW_RANK.search(name) or _MAGNITUDE.search(name):
                continue
            words = _ADDED_BY_PEFT.sub("", name).split(".")
            modules = (".".join(words[:end]) for end in range(len(words) - 1, 0, -1))
            module = next((it for it in modules if self._held(f"{it}.weight")), None)
            for part in (f"{module}.weight", f"{module}.bias") if module else ():
                if held := self._held(part):
                    yield as_original(_change(part, held.shape, None), part)


def _is_copy(name: str) -> bool:
    return name.endswith((".weight", ".bias")) and "lora_" not in name


def _by_expert(factor: StoredTensor) -> Callable[[int], Floats]:
    def rows_of(expert: int) -> Floats:
        import numpy as np

        return _rows(factor, np.arange(expert * factor.shape[1], (expert + 1) * factor.shape[1]))

    return rows_of


def _with_magnitude(
    product: Callable[[Places], Floats], base: StoredTensor, magnitude: StoredTensor
) -> Callable[[Places], Any]:
    """DoRA gives each merged row a trained length."""

    def difference(rows: Places) -> Any:
        before = _rows(base, rows)
        after = before + product(rows)
        return after * (_rows(magnitude).ravel()[rows] / ((after**2).sum(1) ** 0.5 + 1e-30))[:, None] - before

    return difference
