"""Presents a loaded transformers model as the folder that saving it would give. Its weights are not copied."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from typing import Any

from tokcheck.model.blob import Blob, MemoryBlob
from tokcheck.readers.folder import CONFIG, GENERATION_CONFIG
from tokcheck.readers.safetensors import SINGLE_FILE

_TYPES = {"torch.float32": "F32", "torch.float16": "F16", "torch.bfloat16": "BF16"}


def is_transformers_model(thing: object) -> bool:
    return all(hasattr(thing, name) for name in ("config", "state_dict", "get_input_embeddings"))


def files_of_model(model: Any) -> dict[str, Callable[[], Blob]]:
    config = json.loads(model.config.to_json_string())
    plain = model.get_base_model() if hasattr(model, "get_base_model") else model
    documents = {CONFIG: config | {"architectures": [type(plain).__name__]}}
    if getattr(model, "generation_config", None) is not None:
        documents[GENERATION_CONFIG] = json.loads(model.generation_config.to_json_string())
    files: dict[str, Callable[[], Blob]] = {
        name: partial(MemoryBlob, name, json.dumps(document).encode()) for name, document in documents.items()
    }
    # Adapted, quantized and offloaded weights are not held as they would be saved. PEFT adapts the inner model too.
    tensors = {} if hasattr(model, "peft_config") else _distinct(model.state_dict())
    if tensors and all(str(it.dtype) in _TYPES and not it.is_meta for it in tensors.values()):
        files[SINGLE_FILE] = partial(_TensorsAsFile, tensors)
    return files


def _distinct(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """A tied matrix is saved once, under its first name."""
    first_names = {tensor.data_ptr(): name for name, tensor in reversed(list(tensors.items()))}
    return {name: tensor for name, tensor in tensors.items() if first_names[tensor.data_ptr()] == name}


class _TensorsAsFile(Blob):
    """A safetensors file whose bytes are taken from the tensors as they are asked for."""

    name = SINGLE_FILE

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._tensors = list(tensors.values())
        self._starts = [0, *accumulate(it.numel() * it.element_size() for it in self._tensors)]
        entries = {
            name: {
                "dtype": _TYPES[str(it.dtype)],
                "shape": list(it.shape),
                "data_offsets": self._starts[place : place + 2],
            }
            for place, (name, it) in enumerate(tensors.items())
        }
        header = json.dumps(entries).encode()
        self._head = len(header).to_bytes(8, "little") + header
        self.size = len(self._head) + self._starts[-1]

    def read(self, offset: int, length: int) -> bytes:
        import torch

        parts = [self._head[offset : offset + length]]
        start, end = max(offset - len(self._head), 0), min(offset + length, self.size) - len(self._head)
        while start < end:
            place = bisect_right(self._starts, start) - 1
            stored = self._tensors[place].detach().reshape(-1).view(torch.uint8)
            parts.append(stored[start - self._starts[place] : end - self._starts[place]].cpu().numpy().tobytes())
            start += len(parts[-1])
        return b"".join(parts)
