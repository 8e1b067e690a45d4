"""Runs a GGUF with llama-cpp-python, in a child process."""

from __future__ import annotations

import ctypes
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import llama_cpp as api
import numpy as np
import psutil

from tokcheck.model.errors import EncodeError
from tokcheck.running.memory import free_bytes, refuse_unless_fits
from tokcheck.running.network import Floats, LocalNetwork
from tokcheck.running.plan import Loading

_BATCH = 512
_LAYER_OUTPUT = re.compile(rb"l_out-(\d+)")
_F32 = 0
_ALL_LAYERS = 9999


class _TensorStart(ctypes.Structure):
    """The first fields of `ggml_tensor`. The rest of it changes between releases."""

    _fields_ = (("type", ctypes.c_int), ("buffer", ctypes.c_void_p), ("shape", ctypes.c_int64 * 4))


class LlamaCppNetwork(LocalNetwork):
    def __init__(self, loading: Loading) -> None:
        # To multiply by a quantized matrix, llama.cpp rounds the activations to 8 bits.
        self.activation_bits = 8.0 if loading.is_quantized else 11.0
        self._errors: list[str] = []
        self._logger = api.llama_log_callback(self._log)
        api.llama_log_set(self._logger, ctypes.c_void_p())
        api.llama_backend_init()
        # llama-cpp-python does not wrap these two, which its library gets from ggml.
        library = api.llama_cpp._lib
        self._name_of = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)(("ggml_get_name", library))
        arguments = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
        self._copy = ctypes.CFUNCTYPE(None, *arguments)(("ggml_backend_tensor_get", library))
        self._model = self._load(loading.path, _ALL_LAYERS) if api.llama_supports_gpu_offload() else None
        if not self._model:
            refuse_unless_fits(loading.stored_bytes, free_bytes())
            self._model = self._load(loading.path, 0)
        if not self._model:
            raise self._failure("the file does not load")
        self._vocab_size = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self._model))

    def _log(self, level: int, text: bytes, _: Any) -> None:
        if b"error" in text or b"failed" in text or b"invalid" in text:
            self._errors.append(text.decode(errors="replace").strip().partition(": ")[2])

    def _failure(self, otherwise: str) -> EncodeError:
        return EncodeError(next(filter(None, self._errors), otherwise))

    def _load(self, path: str, layers_on_gpu: int) -> Any:
        self._errors.clear()
        parameters = api.llama_model_default_params()
        parameters.n_gpu_layers = layers_on_gpu
        return api.llama_model_load_from_file(os.fsencode(path), parameters)

    @contextmanager
    def _context(self, length: int, **settings: Any) -> Iterator[Any]:
        """llama.cpp chooses `longrope`'s factors by the size of the context, so each text gets one of its own size."""
        parameters = api.llama_context_default_params()
        threads = psutil.cpu_count(logical=False) or 1
        sizes = {
            "n_ctx": length,
            "n_batch": _BATCH,
            "n_ubatch": _BATCH,
            "n_threads": threads,
            "n_threads_batch": threads,
        }
        for name, value in (sizes | settings).items():
            setattr(parameters, name, value)
        if not (context := api.llama_init_from_model(self._model, parameters)):
            raise self._failure("no context can be made for it")
        try:
            yield context
        finally:
            api.llama_free(context)

    def _decode(self, context: Any, ids: Sequence[int], start: int, wanted: Sequence[int]) -> None:
        """`wanted` are the places in `ids` whose outputs are needed."""
        batch = api.llama_batch_init(len(ids), 0, 1)
        batch.n_tokens, outputs = len(ids), set(wanted)
        for place, token in enumerate(ids):
            batch.token[place], batch.pos[place], batch.logits[place] = token, start + place, place in outputs
            batch.n_seq_id[place], batch.seq_id[place][0] = 1, 0
        status = api.llama_decode(context, batch)
        api.llama_batch_free(batch)
        if status:
            raise self._failure(f"llama_decode returns {status}")

    def _logits(self, context: Any, place: int) -> Floats:
        if not (found := api.llama_get_logits_ith(context, place)):
            raise self._failure("it gives no logits")
        return np.ctypeslib.as_array(found, (self._vocab_size,)).copy()

    def _forward(self, ids: Sequence[int], positions: Sequence[int]) -> tuple[list[Floats], list[Floats]]:
        outputs: dict[int, Floats] = {}

        def observe(tensor: int, is_asking: bool, _: Any) -> bool:
            """It is first asked whether it wants a tensor, and then called again once that is computed."""
            named, start = _LAYER_OUTPUT.fullmatch(self._name_of(tensor)), _TensorStart.from_address(tensor)
            is_wanted = bool(named) and start.type == _F32 and start.shape[2:] == [1, 1]
            if named and is_wanted and not is_asking:
                values = outputs[int(named[1])] = np.empty((start.shape[1], start.shape[0]), np.float32)
                self._copy(tensor, values.ctypes.data, 0, values.nbytes)
            return is_wanted or not is_asking

        logits: list[Floats] = []
        layers: dict[int, list[Floats]] = defaultdict(list)
        callback = api.ggml_backend_sched_eval_callback(observe)
        with self._context(len(ids), cb_eval=callback) as context:
            for start in range(0, len(ids), _BATCH):
                chunk = ids[start : start + _BATCH]
                kept = [place - start for place in positions if start <= place < start + _BATCH]
                outputs.clear()
                self._decode(context, chunk, start, kept)
                logits += [self._logits(context, place) for place in kept]
                for layer, values in outputs.items():
                    # The last layer is computed only for the positions whose logits are wanted.
                    layers[layer].append(values[kept] if len(values) == len(chunk) else values)
        return logits, [np.concatenate(layers[layer]) for layer in sorted(layers)]

    def _top_tokens(self, ids: Sequence[int], most: int) -> Iterator[int]:
        with self._context(len(ids) + most) as context:
            done = 0
            while True:
                for start in range(0, len(ids), _BATCH):
                    chunk = ids[start : start + _BATCH]
                    self._decode(context, chunk, done + start, [len(chunk) - 1])
                done, ids = done + len(ids), [int(self._logits(context, -1).argmax())]
                yield ids[0]

    def embed(self, texts: Sequence[Sequence[int]]) -> list[Floats]:
        width, vectors = api.llama_model_n_embd_out(self._model), []
        for ids in texts:
            with self._context(len(ids), embeddings=True) as context:
                self._decode(context, ids, 0, range(len(ids)))
                pooled = api.llama_get_embeddings_seq(context, 0)
                rows = (
                    [pooled] if pooled else [api.llama_get_embeddings_ith(context, place) for place in range(len(ids))]
                )
                if not all(rows):
                    raise self._failure("it gives no embeddings")
                vectors.append(np.stack([np.ctypeslib.as_array(row, (width,)) for row in rows]))
        return vectors
