"""Whether an adapter's files are whole, and were made for this base."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Stage, UncheckedError, rule
from tokcheck.compare.rules.peft.view import Loaded, config_of, loaded, weights_of_adapter
from tokcheck.knowledge.recipes import recipes_by_names
from tokcheck.knowledge.tensor_names import parsed, root_of, unwrapped
from tokcheck.model.artifact import Adapter, Format
from tokcheck.model.display import count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.errors import LfsPointerError, MissingFileError, ReadError, UnsupportedError
from tokcheck.model.setting import Location
from tokcheck.readers.adapter import ADAPTER_CONFIG, saved_tensors, weights_file
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.network.names import gguf_name, layer_of
from tokcheck.runtimes.peft.settings import wrong_settings
from tokcheck.runtimes.peft.weights import IN_MIXTURE, Update, adapter_weights, factors, listed, table_of
from tokcheck.runtimes.runtime import Model

_PEFT_PREFIX = "base_model.model."
_NUMBER = re.compile(r"\d+")
_SAVE_AGAIN = "download or save it again; under ZeRO-3 or FSDP, gather the parameters before saving"
_NAME_THE_BASE = "load it onto the model that it was trained on, and name that with `compare --base BASE ADAPTER`"
Shape = tuple[int, ...]


@rule(Stage.CONTAINER, reads=[], effect="loads", fix="sometimes", needs=[needs.ADAPTER])
def adapter_damaged(model: Model) -> Iterator[Fault]:
    """An adapter's config or weights are unreadable, empty or cut short, or do not belong together.

    Harm: it does not load, or loads and changes nothing.
    Example: the adapter_model.safetensors of a few bytes that is saved under ZeRO-3 without gathering the parameters;
    an `r` that is not the rank of the tensors.
    Fix: write a mistyped setting as PEFT needs it (safe), or make it fit the tensors (unsafe: the config may be another
    run's). Damaged tensors must be downloaded or saved again.
    """
    adapter, is_folder = model.artifact.adapter, model.artifact.format is Format.FOLDER
    assert adapter is not None
    if adapter.config_error:
        yield _damage(ADAPTER_CONFIG, f"{ADAPTER_CONFIG} cannot be read: {adapter.config_error}")
    elif is_folder and not adapter.is_mlx:
        yield from _config_faults(model, adapter)
    # A checkout or a cache may hold the small files alone, as for a whole model.
    error, file = (saved_tensors(model.artifact), weights_file(model.artifact)) if is_folder else (None, "tensors")
    if isinstance(error, ReadError) and not isinstance(error, MissingFileError | LfsPointerError):
        yield _damage(file, f"{file} cannot be read: {error.cause}")
        return
    weights = weights_of_adapter(model)
    halves = [module for module, parts in weights.modules.items() if factors(parts).count(None) == 1]
    hollow = [name for name, tensor in weights.tensors.items() if not all(tensor.shape)]
    if not weights.tensors:
        yield _damage(file, "it holds no tensors")
    elif hollow:
        yield _damage(file, f"it has {count(hollow, 'empty tensor')}: {listing(map(quote, hollow), 1)}")
    elif halves:
        yield _damage(file, f"one of the two matrices is missing for {listing(map(quote, halves), 2)}")
    elif not all(tensor.is_whole for tensor in weights.tensors.values()):
        yield _damage(file, "its tensor data is cut short")


def _config_faults(model: Model, adapter: Adapter) -> Iterator[Fault]:
    if adapter.config_encoding:
        yield Fault(
            f"the adapter does not load: {ADAPTER_CONFIG} {adapter.config_encoding}",
            ADAPTER_CONFIG,
            help="save it as UTF-8, without a byte-order mark",
            subjects=[Named("file", ADAPTER_CONFIG)],
            edits=[Edit("encoding", None, ADAPTER_CONFIG)],
        )
    for wrong in wrong_settings(adapter.config, adapter_weights(model.artifact)):
        effect = "the adapter does not load" if wrong.prevents_loading else "a part of the adapter is ignored"
        location = Location(wrong.key, ADAPTER_CONFIG)
        edits = [] if wrong.right is None else [Edit("key", wrong.right, location.edit_key, safe=wrong.is_sure)]
        yield Fault(f"{effect}: {wrong.cause}", location, help=wrong.help, subjects=[wrong.key], edits=edits)


def _damage(file: str, cause: str) -> Fault:
    return Fault(f"the adapter cannot be used: {cause}", file, help=_SAVE_AGAIN, subjects=[Named("file", file)])


@rule(Stage.ARCHITECTURE, reads=[], effect="loads", fix="sometimes", needs=[needs.ADAPTER])
def adapter_base_mismatch(model: Model) -> Iterator[Fault]:
    """An adapter was made for another base, as its shapes or its target modules show.

    Harm: with other shapes it does not load. PEFT passes over modules and layers that the base lacks, and leaves layers
    that the adapter lacks as they were, so the model runs with a part of its training.
    Example: an adapter for the 8B model of a family, loaded onto the 3B; one that was saved before transformers moved
    a vision model's layers under `language_model`.
    Fix: rename tensors that have an older layout's names, in a copy (safe). Otherwise name the right base. Two bases of
    the same shape, such as a model and its instruct version, look alike.
    """
    pair = loaded(model)
    if misnamed := _misnamed(pair):
        yield misnamed
    elif found := misfit(pair):
        effect, cause, location = found
        message = f"{effect}, because it does not fit this base: {cause}"
        yield Fault(message, location, help=_NAME_THE_BASE, subjects=["base"])


def _misnamed(pair: Loaded) -> Fault | None:
    """PEFT attaches by the names that the base has in memory, which need not be those in its files."""
    origin, adapter = pair.base.network.origin(), pair.model.artifact.adapter
    is_peft = adapter and not adapter.is_mlx and pair.model.artifact.format is Format.FOLDER
    if not (is_peft and origin) or "auto_map" in pair.base.artifact.document(CONFIG):
        return None
    known = list(recipes_by_names(origin.names))
    if not known or known[0].name != origin.names[0] or not known[0].loaded_roots:
        return None
    # It may have been loaded without its head or with another, which takes one word off a name or adds one.
    roots = {root for recipes in known for root in recipes.loaded_roots}
    roots |= {root.partition(".")[2] for root in roots}
    roots.add("language_model.model.layers")  # PEFT renames the old layout of LLaVA's relatives as it loads
    is_bare = not re.search("For|Head", known[0].name)
    found = {root_of(it.module): it for it in pair.weights.updates if parsed(f"{it.module}.weight").layer is not None}
    if not found or any(root in roots or (is_bare and root.partition(".")[2] in roots) for root in found):
        return None
    wrong, update = next(iter(found.items()))
    right = next((root for root in known[0].loaded_roots if unwrapped(root) == unwrapped(wrong)), None)
    if right is None:
        return None
    moved = [name for name in pair.weights.tensors if name.removeprefix(_PEFT_PREFIX).startswith(f"{wrong}.")]
    return Fault(
        f"PEFT will run the bare base: the adapter's tensors are under {quote(wrong)}, "
        f"and transformers loads those layers as {quote(right)}",
        update.location,
        help=f"rename the adapter's tensors from {quote(wrong)} to {quote(right)}, "
        "or load it with the version of transformers that trained it",
        subjects=["base"],
        edits=[Edit("tensor names", {name: _moved(name, wrong, right) for name in moved})],
    )


def _moved(name: str, old_root: str, new_root: str) -> str:
    return _PEFT_PREFIX + new_root + name.removeprefix(_PEFT_PREFIX).removeprefix(old_root)


def misfit(pair: Loaded) -> tuple[str, str, Location] | None:
    """The effect, the cause and the place of the first sign of another base."""
    refused, is_gguf = "the adapter does not load", pair.model.artifact.format is Format.GGUF
    if is_gguf and (cause := _other_architecture(pair)):
        return refused, cause, Location("general.architecture")
    shapes, updates = _base_shapes(pair), _updates(pair)
    if not updates:
        raise UncheckedError("tokcheck knows the shapes of LoRA's tensors only, and the adapter has none")
    for key, update in updates.items():
        if (shape := shapes.get(key)) and not _fits(pair, update, shape):
            sizes = f"{_shown(update.shape)} in the adapter and {_shown(shape)} in the base"
            return refused, f"{quote(update.module)} is {sizes}", update.location
    if is_gguf and pair.is_tied and (tied := updates.get("embedding") or updates.get("output")):
        cause = f"it changes {quote(tied.module)} alone, and the base uses one matrix as embedding and output"
        return "llama.cpp refuses the adapter or aborts", cause, tied.location
    if lacking := _lacking(pair, updates, shapes):
        is_refused = is_gguf or not any(key in shapes for key in updates)
        cause = f"the base has no {listing((quote(update.module) for update in lacking), 2)}"
        return refused if is_refused else "a part of the adapter is ignored", cause, lacking[0].location
    if layers := _layers_left_out(pair, updates, shapes):
        cause = f"it targets every layer, and has no tensors for layer {listing(map(str, layers))}"
        return "the adapter changes only a part of the model", cause, Location("target_modules", ADAPTER_CONFIG)
    if not any(key in shapes for key in updates):
        raise UncheckedError("the adapter's modules cannot be matched with the base's tensors")
    return None


def fitting(model: Model) -> Loaded:
    """The adapter with its base, unless that is known to be the wrong one. Its rows would then say nothing."""
    pair, found = loaded(model), None
    with suppress(UncheckedError, UnsupportedError):
        found = misfit(pair)
    if found:
        raise UncheckedError("the adapter was made for another base")
    return pair


def _shown(shape: Shape) -> str:
    return " x ".join(f"{size:,}" for size in shape)


def _architecture(pair: Loaded) -> str | None:
    """llama.cpp's name for the base's architecture."""
    config = pair.base.config
    stated = config and (config.model_type if config.is_restated else config.architecture)
    return stated.value if stated else None


def _other_architecture(pair: Loaded) -> str | None:
    own, expected = pair.model.artifact.content.value("general.architecture", str), _architecture(pair)
    return f"it is for {quote(own)}, and the base is {quote(expected)}" if own and expected not in (None, own) else None


def _key(pair: Loaded, module: str, side: Model) -> str:
    """A name for the module that is the same in the adapter and in the base."""
    if table := table_of(module):
        return table
    formats = {pair.model.artifact.format, pair.base.artifact.format}
    if Format.GGUF not in formats or side.artifact.format is Format.GGUF:
        return unwrapped(module)
    if (architecture := _architecture(pair)) is None:
        raise UncheckedError("tokcheck does not know the GGUF names of the base's tensors; name a base in this format")
    return (gguf_name(f"{module}.weight", architecture) or module).removesuffix(".weight")


def _updates(pair: Loaded) -> dict[str, Update]:
    """A whole copy of the embedding shows the model's width as well as a low-rank update does."""
    found = {_key(pair, update.module, pair.model): update for update in pair.weights.updates}
    for table, rows in pair.weights.rows.items():
        if matrix := rows.matrix:
            found[table] = Update(matrix.name, (matrix.shape[0], matrix.shape[1]), matrix.location)
    return found


def _base_shapes(pair: Loaded) -> dict[str, Shape | None]:
    """By module. Where a quantizer has packed a matrix, the config gives its shape, and else it is None."""
    if not pair.base.tensors:
        raise UncheckedError("the base has no safetensors or GGUF weights whose shapes could be compared")
    shapes: dict[str, Shape | None] = {}
    for name, tensor in pair.base.tensors.items():
        module, _, part = name.rpartition(".")
        key = _key(pair, module, pair.base)
        is_plain = tensor.decode is not None or pair.base.artifact.format is Format.GGUF
        if part == "weight" and is_plain and len(tensor.shape) == 2 and tensor.shape[1] > 1:
            shapes[key] = tensor.shape
        else:
            shapes.setdefault(key, _shape_by_config(pair.base, key))
    if pair.is_tied and "embedding" in shapes:
        shapes.setdefault("output", shapes["embedding"])
    return shapes


def _shape_by_config(base: Model, key: str) -> Shape | None:
    config, found = base.config, re.fullmatch(r"layers\.\d+\.(?:mlp\.(gate|up|down)|self_attn\.([kv]))_proj", key)
    if not (config and config.architecture and config.hidden and found):
        return None
    if found[1] and config.feed_forward and not any("expert" in name for name in base.tensors):
        shape = (config.feed_forward.value, config.hidden.value)
        return shape[::-1] if found[1] == "down" else shape
    if found[2] and config.kv_heads and config.head_size:
        return config.kv_heads.value * config.head_size.value, config.hidden.value
    return None


def _fits(pair: Loaded, update: Update, shape: Shape) -> bool:
    is_folder = pair.model.artifact.format is Format.FOLDER
    if is_folder and any(update.location == it.size.location for it in pair.weights.rows.values() if it.size):
        return update.shape[1] == shape[1]  # the base can be resized to other rows
    # GPT-2 stores its matrices transposed, and PEFT finds that out whatever its config says.
    is_conv1d = re.search(r"\.c_(?:attn|fc|proj)$", update.module) or _architecture(pair) == "gpt2"
    may_be_transposed = is_conv1d or config_of(pair.model).get("fan_in_fan_out")
    return update.shape == shape or bool(may_be_transposed and update.shape == shape[::-1])


def _lacking(pair: Loaded, updates: dict[str, Update], shapes: dict[str, Shape | None]) -> list[Update]:
    """The modules that the base surely lacks. One that may only have another name in its checkpoint does not count."""
    if config_of(pair.model).get("layer_replication") or pair.base.network.lacks_shards():
        return []
    if pair.base.layout is None:  # a weights file is unreadable, or the names are not the usual ones
        return []
    is_same_format = pair.model.artifact.format is pair.base.artifact.format
    if is_same_format and pair.model.artifact.format is Format.GGUF:
        return [update for key, update in updates.items() if key not in shapes]
    leaves, layers = {key.rpartition(".")[2] for key in shapes}, pair.base.layout.layers
    return [
        update
        for key, update in updates.items()
        if key not in shapes and re.match(r"(?:layers|blk|h)\.\d", key)
        if layer_of(f".{key}") not in layers
        or (is_same_format and key.rpartition(".")[2] not in leaves and not IN_MIXTURE.search(key))
    ]


def _layers_left_out(pair: Loaded, updates: dict[str, Update], shapes: dict[str, Shape | None]) -> list[int]:
    """The base's layers, past the adapter's last, that have a module which the config targets in every layer."""
    config, depth = config_of(pair.model), pair.base.config.layers if pair.base.config else None
    targets = listed(config, "target_modules", str)
    is_limited = config.get("layers_to_transform") is not None or config.get("exclude_modules")
    own = {key: layer for key in updates if re.match(r"layers\.", key) and (layer := layer_of(f".{key}")) is not None}
    if is_limited or not (depth and own and targets) or any(re.search(r"(?:^|\.)\d", name) for name in targets):
        return []
    kinds = {_NUMBER.sub("", key) for key in own}
    layers = {layer_of(f".{key}") or 0 for key in shapes if _NUMBER.sub("", key) in kinds}
    return sorted(layer for layer in layers if max(own.values()) < layer < depth.value)
