"""Whether the files that hold the model are whole and well-formed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokcheck.compare import needs
from tokcheck.compare.novelty import has_new_architecture
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY
from tokcheck.knowledge.llamacpp import BLOCK_SIZES
from tokcheck.model.artifact import Format
from tokcheck.model.display import count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.errors import LfsPointerError, MissingFileError
from tokcheck.model.gguf import Field, GgufType
from tokcheck.readers import gguf_shards as split
from tokcheck.readers.safetensors import INDEX_FILE, Weights, weights_of
from tokcheck.runtimes.network import ggml
from tokcheck.runtimes.runtime import Model

_DOWNLOAD = "download or copy the file again"
_REFUSED = "llama.cpp will not load it"


def _shards(model: Model) -> list[split.Shard]:
    return split.shards_of(model.artifact).found if model.artifact.format is Format.GGUF else []


@rule(Stage.CONTAINER, reads=["files"], effect="loads", uses=["settings"], needs=[needs.GGUF])
def architecture_unknown(model: Model) -> Iterator[Fault]:
    """A GGUF names an architecture that the llama.cpp which tokcheck follows does not have.

    Harm: a llama.cpp that lacks it refuses the file. The model may be newer than tokcheck, so this is a warning, and
    its other unknown names are listed under it and never repaired. It is an error if the source's name is known.
    Example: `lama`, left by a script that renamed a `llama`.
    Fix: update tokcheck and llama.cpp, or convert again.
    """
    name = model.artifact.content.value(ARCHITECTURE_KEY, str)
    # Ollama's own engine has more architectures, and a file without tokens is not a language model's.
    if has_new_architecture(model) and len(model.vocab) and not model.artifact.modelfile:
        yield Fault(
            f"{_REFUSED}: the architecture {quote(name)} is unknown, and the reference's is not",
            ARCHITECTURE_KEY,
            help="convert again",
            subjects=["architecture", ARCHITECTURE_KEY],
            unknown_name=f"the architecture {quote(name)}",
        )


@rule(Stage.CONTAINER, reads=["files"], effect="loads", fix="sometimes", needs=[needs.GGUF])
def key_malformed(model: Model) -> Iterator[Fault]:
    """A GGUF key is repeated or empty, or holds an array of arrays.

    Harm: llama.cpp refuses the file, even if it has no use for the key.
    Example: a script that appends `tokenizer.chat_template` to a file that has one.
    Fix: keep the first of the repeated values (unsafe), and drop the other keys (safe only for an empty one).
    """
    header = model.artifact.content
    for key in dict.fromkeys(filter(None, header.repeated_keys)):
        edits = [Edit("key", header.metadata[key], key, safe=False)]
        yield Fault(
            f"{_REFUSED}: the key {quote(key)} occurs more than once",
            key,
            help="keep one value; `tokcheck fix FILE --unsafe --in-place` keeps the first",
            edits=edits,
        )
    for key, found in header.metadata.items():
        if not key:
            yield Fault(
                f"{_REFUSED}: a key has an empty name",
                "metadata",
                help="remove it with `tokcheck fix FILE --in-place`",
                edits=[Edit("key", None, key)],
            )
        elif found.item_type is GgufType.ARRAY:
            message = f"{_REFUSED}: {quote(key)} is an array of arrays"
            yield Fault(message, key, help="flatten or remove it", edits=[Edit("key", None, key, safe=False)])


@rule(Stage.CONTAINER, reads=["files"], effect="loads", fix="sometimes", needs=[needs.GGUF])
def alignment_invalid(model: Model) -> Iterator[Fault]:
    """`general.alignment` is not a UINT32, or not a power of two.

    Harm: llama.cpp refuses the file.
    Example: the key copied as a UINT64 by a metadata editor.
    Fix: store the same number as a UINT32 (safe). Any other value needs a new conversion.
    """
    header, key = model.artifact.content, ggml.ALIGNMENT_KEY
    found = header.metadata.get(key)
    if not ggml.has_valid_alignment(header):
        message = f"{_REFUSED}: the alignment is {quote(str(found.value))}, not a power of two"
        yield Fault(message, key, help="convert again")
    elif found and found.type is not GgufType.UINT32:
        edits = [Edit("key", Field(GgufType.UINT32, found.value), key)] if found.value < 1 << 32 else []
        advice = "store it as UINT32 with `tokcheck fix FILE --in-place`" if edits else "convert again"
        yield Fault(f"{_REFUSED}: {key} is {found.type_name}, and must be UINT32", key, help=advice, edits=edits)


@rule(Stage.CONTAINER, reads=["files"], effect="loads", needs=[needs.GGUF])
def shard_not_first(model: Model) -> Iterator[Fault]:
    """The file is a later part of a split GGUF.

    Harm: llama.cpp loads a split only by its first file, which alone holds the tokenizer.
    Example: `model-00002-of-00003.gguf` given as the model.
    Fix: use the first file. The others are checked with it.
    """
    for shard in _shards(model)[:1]:
        if number := split.shard_number(shard.header):
            total = split.shard_count(shard.header)
            advice = f"use the file that ends in {split.name_ending(0, total)}"
            message = f"{_REFUSED}: this is part {number + 1} of {total} of a split model"
            yield Fault(message, split.NUMBER_KEY, help=advice)


@rule(Stage.CONTAINER, reads=["files"], effect="loads", needs=[needs.GGUF_OR_FOLDER])
def shard_missing(model: Model) -> Iterator[Fault]:
    """A file of the weights is absent, unreadable, or from another split.

    Harm: the model does not load. A folder with no weights at all is treated as a tokenizer and passes. A folder whose
    weights are all Git LFS pointers gets a warning.
    Example: two of three files downloaded, or the first one renamed.
    Fix: put all the files in one folder, under their published names.
    """
    if model.artifact.format is not Format.GGUF:
        yield from _unreadable_safetensors(model)
        return
    shards = split.shards_of(model.artifact)
    if shards.unusable:
        yield _unusable(shards.unusable, split.COUNT_KEY)
    elif shards.is_complete and len(shards.found) > 1:
        declared = shards.found[0].header.value(split.TENSOR_COUNT_KEY, int)
        if declared != (held := sum(len(shard.header.tensors) for shard in shards.found)):
            message = f"{_REFUSED}: the files hold {count(held, 'tensor')}, and the first declares {declared or 'none'}"
            yield Fault(message, split.TENSOR_COUNT_KEY, help="take all the files from one release")


def _unreadable_safetensors(model: Model) -> Iterator[Fault]:
    weights = weights_of(model.artifact)
    readable = [file for file in weights.files if weights.in_file(file)]
    errors = weights.unreadable.values()
    if errors and (readable or not all(isinstance(error, MissingFileError) for error in errors)):
        is_unfetched = not readable and all(isinstance(error, LfsPointerError) for error in errors)
        causes = {file: error.cause for file, error in weights.unreadable.items()}
        fault = _unusable(causes, next(iter(causes)), is_unfetched)
        is_indexed = weights.has_index and any(isinstance(error, MissingFileError) for error in errors)
        note = f"{INDEX_FILE} names files that are not there; if the weights were saved again, the index is stale"
        yield replace(fault, notes=[note]) if is_indexed else fault


@rule(Stage.CONTAINER, reads=["files"], effect="loads", fix="sometimes", needs=[needs.FOLDER])
def index_stale(model: Model) -> Iterator[Fault]:
    """The index of the weights names other files than the folder has, or tensors that its files lack.

    Harm: transformers and vLLM follow the index, so they fail or run with random weights. mlx-lm ignores the index.
    Example: a model saved again in two files, beside the index of its three old ones.
    Fix: write the index anew (safe), if the files are one whole series. Otherwise save the model again.
    """
    weights = weights_of(model.artifact)
    lacking = weights.not_where_indexed()
    absent = [file for file, error in weights.unreadable.items() if isinstance(error, MissingFileError)]
    advice = "save the model again into an empty folder, so that the index is written anew"
    # If some of the files are there, shard-missing reports the rest.
    if absent and len(absent) == len(weights.files) and (present := weights.unindexed_files):
        yield Fault(
            f"the model will not load: the index names {count(absent, 'file')} that the folder lacks, "
            f"such as {quote(absent[0], 100)}",
            INDEX_FILE,
            help=advice,
            notes=[f"the folder has {listing(quote(file, 100) for file in present)}, which the index does not name"],
            evidence={"files": absent},
            edits=_new_index(weights, present) if _is_one_series(present) else [],
        )
    elif lacking and not weights.unreadable:
        message = (
            f"loading may fail or leave weights random: the index lists {count(lacking, 'tensor')} that its "
            f"files lack: {listing(map(quote, lacking), 3)}"
        )
        # The loader does not miss a tensor that it has no use for, and tensor-missing reports one that it needs.
        fault = Fault(message, INDEX_FILE, "warning", help=advice, evidence={"tensors": lacking})
        yield replace(fault, subjects=["tensor names"], edits=_new_index(weights, weights.files))


def _is_one_series(files: Sequence[str]) -> bool:
    total = len(files)
    return sorted(files) == [f"model-{part:05}-of-{total:05}.safetensors" for part in range(1, total + 1)]


def _new_index(weights: Weights, files: Sequence[str]) -> list[Edit]:
    """None is offered if a file is unreadable or empty, or if two hold the same tensor."""
    tensors = [tensor for file in files for tensor in weights.in_file(file).values()]
    places = {tensor.name: tensor.file for tensor in tensors}
    if len(places) < len(tensors) or set(places.values()) != set(files):
        return []
    index = {"metadata": {"total_size": sum(tensor.size for tensor in tensors)}, "weight_map": places}
    return [Edit("document", index, INDEX_FILE)]


def _unusable(causes: dict[str, str], location: str, is_mild: bool = False) -> Fault:
    samples = listing((f"{quote(file, 100)} ({cause})" for file, cause in causes.items()), 2)
    message = f"the model will not load: {count(causes, 'file')} of the weights cannot be used: {samples}"
    return Fault(message, location, "warning" if is_mild else "error", help=_DOWNLOAD, evidence={"files": list(causes)})


@rule(Stage.CONTAINER, reads=["files"], effect="loads", needs=[needs.GGUF])
def tensor_list_invalid(model: Model) -> Iterator[Fault]:
    """A GGUF's tensors do not lie one after another, or one has a name, shape or type that ggml refuses.

    Harm: llama.cpp refuses the file.
    Example: `general.alignment` changed without moving the data, or the retired type Q4_0_4_4.
    Fix: convert or quantize again.
    """
    shards = _shards(model)
    tensors = [tensor for shard in shards for tensor in shard.header.tensors]
    if faults := list(ggml.entry_faults(tensors)):
        message = f"{_REFUSED}, because of {count(faults, 'invalid tensor')}: {listing(faults, 2)}"
        # The gaps below the highest known type are retired ones.
        later_types = [tensor.ggml_type for tensor in tensors if tensor.ggml_type > max(BLOCK_SIZES)]
        unknown = f"the tensor type {later_types[0]}" if len(later_types) == len(faults) else ""
        yield Fault(message, "tensors", help="convert or quantize again", unknown_name=unknown)
        return
    for shard in shards:
        if shard.blob and ggml.has_valid_alignment(shard.header) and (found := ggml.first_misplaced(shard.header)):
            tensor, expected = found
            message = f"{_REFUSED}: {quote(tensor.name)} is at offset {tensor.offset:,}, and must be at {expected:,}"
            yield Fault(message, tensor.name, notes=[f"in {quote(shard.file_name, 100)}"], help="convert again")


@rule(Stage.CONTAINER, reads=["files"], effect="loads", needs=[needs.GGUF_OR_FOLDER, needs.TENSOR_LIST])
def file_truncated(model: Model) -> Iterator[Fault]:
    """Tensors reach past the end of their file.

    Harm: the model does not load, though tools that read only the header accept it.
    Example: a download that stopped halfway.
    Fix: download the file again.
    """
    for shard in _shards(model):
        header = shard.header
        if shard.blob and ggml.has_valid_alignment(header) and not ggml.first_misplaced(header):
            yield from _cut_short(shard.file_name, shard.blob.size, [ggml.data_end(header, t) for t in header.tensors])
    weights = weights_of(model.artifact)
    for file in weights.files:
        if tensors := list(weights.in_file(file).values()):
            yield from _cut_short(file, tensors[0].blob.size, [tensor.offset + tensor.size for tensor in tensors])


def _cut_short(file: str, size: int, ends: list[int]) -> Iterator[Fault]:
    if lost := sum(end > size for end in ends):
        yield Fault(
            f"the model will not load: {quote(file, 100)} is truncated, with {size:,} of {max(ends):,} bytes",
            file,
            help=_DOWNLOAD,
            notes=[f"data is missing for {lost:,} of {count(ends, 'tensor')}"],
            evidence={"size": size, "expected": max(ends)},
        )
