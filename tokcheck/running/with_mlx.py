"""Runs an MLX folder with mlx-lm, in a child process."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm import utils
from mlx_lm.models.cache import make_prompt_cache

from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.running.memory import fits, free_bytes, refuse_unless_fits
from tokcheck.running.network import Floats, LocalNetwork
from tokcheck.running.plan import Loading
from tokcheck.runtimes.child.libraries import MACHINE_FAULTS, refusing

_CHUNK = 512


class MlxNetwork(LocalNetwork):
    activation_bits = 8.0  # bfloat16

    def __init__(self, loading: Loading) -> None:
        folder = Path(loading.path)
        # Versions of mlx-lm before `trust_remote_code` run this file without asking.
        if utils.load_config(folder).get("model_file"):
            raise UnsupportedError("it brings its own code in `model_file`, and code from a folder is never run")
        refuse_unless_fits(loading.stored_bytes, free_bytes())
        try:
            with refusing(MACHINE_FAULTS):
                self._model = utils.load_model(folder)[0]
        except EncodeError as error:
            if str(error).endswith("not supported."):
                raise UnsupportedError("the installed mlx-lm does not know its architecture") from None
            raise
        # On a processor, float32 is many times faster.
        if mx.default_device() == mx.cpu and fits(2 * loading.stored_bytes, free_bytes()):
            self._model.set_dtype(mx.float32)
            self.activation_bits = 16.0
        self._outputs: list[Any] = []
        for layer in self._model.layers:
            layer.__class__ = self._recording(type(layer))

    def _recording(self, kind: Any) -> type:
        """MLX has no hooks, so each layer gets a subclass that keeps its output."""

        def call(layer: Any, *arguments: Any, **options: Any) -> Any:
            output = kind.__call__(layer, *arguments, **options)
            self._outputs.append(output[0] if isinstance(output, tuple) else output)
            return output

        return type(kind.__name__, (kind,), {"__call__": call})

    def _run(self, ids: Sequence[int], cache: Any) -> Any:
        self._outputs.clear()
        return self._model(mx.array([ids]), cache=cache)[0]

    def _forward(self, ids: Sequence[int], positions: Sequence[int]) -> tuple[Floats, list[Floats]]:
        chunks = []
        with refusing(MACHINE_FAULTS):
            cache = make_prompt_cache(self._model)
            for start in range(0, len(ids), _CHUNK):
                chunk = ids[start : start + _CHUNK]
                kept = mx.array([place - start for place in positions if start <= place < start + _CHUNK], mx.int32)
                logits = self._run(chunk, cache)
                outputs = [logits, *(output[0] for output in self._outputs if output.shape[:-1] == (1, len(chunk)))]
                chunks.append([np.array(output[kept].astype(mx.float32)) for output in outputs])
        logits, *layers = map(np.concatenate, zip(*chunks, strict=True))
        return logits, layers

    def _top_tokens(self, ids: Sequence[int], most: int) -> Iterator[int]:
        cache = make_prompt_cache(self._model)
        while True:
            with refusing(MACHINE_FAULTS):
                ids = [int(self._run(ids, cache)[-1].argmax())]
            yield ids[0]
