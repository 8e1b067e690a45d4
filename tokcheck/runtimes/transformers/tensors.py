"""The tensors of a folder's safetensors files. The three parts of a matrix that MLX has quantized count as one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from math import prod
from typing import Any

from tokcheck.model.artifact import Artifact
from tokcheck.readers.folder import CONFIG
from tokcheck.readers.safetensors import Tensor, weights_of
from tokcheck.runtimes.network.decoding import FLOAT_SIZES, from_affine
from tokcheck.runtimes.network.layout import Layout, layout_of
from tokcheck.runtimes.network.tensors import Plane, StoredTensor, float_tensor
from tokcheck.runtimes.transformers.config import kind_of

_EMBEDDING_NAME = re.compile(
    r"(?!.*(?:vision|visual|audio|speech|talker|codec|depth))(?:.*\.)?"
    r"(?:embed_tokens|wte|word_embeddings|tok_embeddings|embed_in|shared)\.weight"
)
# MLX packs each row into U32. Other quantizers pack across rows, or flatten the matrix.
_KEEPS_ROWS = ("F32", "F16", "BF16", "U32")


def folder_tensors(folder: Artifact) -> Iterator[StoredTensor]:
    listed = {tensor.name: tensor for tensor in weights_of(folder).find(lambda _: True)}
    settings = folder.document(CONFIG).get("quantization")
    quantized = {name: found for name in listed if (found := _affine(name, listed, settings))}
    parts = {name.removesuffix("weight") + part for name in quantized for part in ("scales", "biases")}
    yield from (quantized.get(name) or plain_tensor(tensor) for name, tensor in listed.items() if name not in parts)


def plain_tensor(tensor: Tensor) -> StoredTensor:
    if _holds_floats(tensor):
        return float_tensor(tensor.name, tensor.shape, tensor.blob, tensor.offset, tensor.dtype, tensor.file)
    return StoredTensor(tensor.name, tensor.shape, tensor.dtype, (), None, tensor.file)


def _holds_floats(tensor: Tensor) -> bool:
    return tensor.dtype in FLOAT_SIZES and tensor.size == prod(tensor.shape) * FLOAT_SIZES[tensor.dtype]


def _affine(name: str, listed: Mapping[str, Tensor], settings: Any) -> StoredTensor | None:
    module, codes = name.removesuffix(".weight"), listed[name]
    scales, biases = listed.get(f"{module}.scales"), listed.get(f"{module}.biases")
    if not (scales and biases and isinstance(settings, dict) and _fit_together(codes, scales, biases)):
        return None
    own = settings[module] if isinstance(settings.get(module), dict) else settings
    group_size = own.get("group_size", settings.get("group_size"))
    if own.get("mode", "affine") != "affine" or type(group_size) is not int or group_size < 1:
        return None
    width = scales.shape[-1] * group_size
    bits, rest = divmod(codes.shape[-1] * 32, width)
    if rest or not 1 <= bits <= 8 or own.get("bits", bits) != bits:
        return None
    planes = tuple(
        Plane(part.blob, part.offset, part.size // prod(part.shape[:-1])) for part in (codes, scales, biases)
    )
    decode = partial(from_affine, bits, scales.dtype)
    return StoredTensor(name, (*codes.shape[:-1], width), f"{bits}-bit affine", planes, decode, codes.file)


def _fit_together(codes: Tensor, scales: Tensor, biases: Tensor) -> bool:
    has_codes = codes.dtype == "U32" and len(codes.shape) > 1 and codes.size == prod(codes.shape) * 4
    are_alike = (scales.dtype, scales.shape, scales.size) == (biases.dtype, biases.shape, biases.size)
    return (
        has_codes and are_alike and _holds_floats(scales) and scales.size > 0 and codes.shape[:-1] == scales.shape[:-1]
    )


def embedding_tensor(folder: Artifact) -> Tensor | None:
    """The table of the tokenizer's ids, by the name that the model's class gives it, or else by a usual name."""
    kind = kind_of(folder)
    if kind and kind.is_built and kind.embedding is None:
        return None
    usual = _tallest(weights_of(folder).find(_EMBEDDING_NAME.fullmatch))
    if kind is None or kind.embedding is None or _EMBEDDING_NAME.fullmatch(f"{kind.embedding.module}.weight"):
        return usual
    ending = f".{kind.embedding.module}.weight"
    return _tallest(weights_of(folder).find(lambda name: f".{name}".endswith(ending))) or usual


def _tallest(tensors: Iterable[Tensor]) -> Tensor | None:
    """Of several tables, the tallest is the text model's."""
    matrices = [tensor for tensor in tensors if len(tensor.shape) == 2 and tensor.shape[1] > 1]
    return max(matrices, key=lambda tensor: tensor.shape[0], default=None)


def folder_layout(folder: Artifact) -> Layout | None:
    weights = weights_of(folder)
    tensors = [tensor for file in weights.files for tensor in weights.in_file(file).values()]
    rows = ((t.name, t.shape[0] if len(t.shape) == 2 and t.dtype in _KEEPS_ROWS else None) for t in tensors)
    return None if weights.unreadable else layout_of(rows)
