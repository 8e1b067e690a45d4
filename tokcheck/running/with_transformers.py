"""Runs a folder with transformers, in a child process."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import huggingface_hub.constants
import torch
import transformers

from tokcheck.model.errors import UnsupportedError
from tokcheck.running.memory import fits, free_bytes, refuse_unless_fits
from tokcheck.running.network import Floats, LocalNetwork
from tokcheck.running.plan import Loading
from tokcheck.runtimes.child.libraries import MACHINE_FAULTS, refusing

_FAULTS = (*MACHINE_FAULTS, torch.OutOfMemoryError)
# Only the plain attention applies every setting, such as Gemma 2's soft cap, but its memory grows with the square.
_LONGEST_PLAIN_ATTENTION = 2048
_SAFELY = {"trust_remote_code": False, "local_files_only": True}


class _InFloat32(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Widens each 16-bit weight for the moment in which it is used. The result is that of a model in float32."""

    def __torch_function__(self, function: Any, _: Any, arguments: Sequence[Any] = (), options: Any = None) -> Any:
        if function == torch.Tensor.dtype.__get__ and _is_half(arguments[0]):
            return torch.float32
        if getattr(function, "__name__", "") not in ("__get__", "__getitem__", "size", "dim"):
            arguments = [it.float() if _is_half(it) else it for it in arguments]
            options = {key: it.float() if _is_half(it) else it for key, it in (options or {}).items()}
        return function(*arguments, **(options or {}))


def _is_half(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)


def _auto_class(loading: Loading) -> Any:
    """A vision model is given only text, so its tower stays idle."""
    if loading.embeds:
        return transformers.AutoModel
    config = transformers.CONFIG_MAPPING[loading.model_type]
    if config in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    if config in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    raise UnsupportedError("transformers has no class that continues text with it")


class TransformersNetwork(LocalNetwork):
    def __init__(self, loading: Loading) -> None:
        # A config may name kernels on the Hub, which transformers would download and run.
        huggingface_hub.constants.HF_HUB_OFFLINE = True
        if loading.model_type not in transformers.CONFIG_MAPPING:
            raise UnsupportedError("transformers does not know its architecture, and code from a folder is never run")
        device, free = _roomiest_device(loading.stored_bytes)
        refuse_unless_fits(loading.stored_bytes, free)
        is_exact = fits(loading.stored_bytes + 4 * loading.weights, free) and not loading.is_quantized
        kind = _auto_class(loading)
        attention = "eager" if loading.longest <= _LONGEST_PLAIN_ATTENTION else "sdpa"
        try:
            with refusing(_FAULTS):
                model = kind.from_pretrained(
                    loading.path,
                    dtype=torch.float32 if is_exact else "auto",
                    attn_implementation=attention,
                    use_safetensors=True,
                    **_SAFELY,
                )
                self._model = model.to(device).eval()
        except ImportError as error:  # such as the library for its kind of quantization
            raise UnsupportedError(str(error).strip()) from None
        self._widens = self._model.dtype != torch.float32 and not loading.is_quantized and device != "mps"
        dtype = torch.float32 if self._widens else self._model.dtype
        self.activation_bits = {torch.float32: 16.0, torch.float16: 11.0}.get(dtype, 8.0)
        torch.set_grad_enabled(False)

    def _arithmetic(self) -> AbstractContextManager[Any]:
        return _InFloat32() if self._widens else nullcontext()

    def _tensor(self, values: Sequence[Any]) -> Any:
        return torch.tensor(values, device=self._model.device)

    def _layers(self) -> Sequence[Any]:
        count = getattr(self._model.config.get_text_config(), "num_hidden_layers", None)
        decoder = self._model.get_decoder() or self._model
        lists = (module for module in decoder.modules() if isinstance(module, torch.nn.ModuleList))
        return next((found for found in lists if len(found) == count), ())

    def _forward(self, ids: Sequence[int], positions: Sequence[int]) -> tuple[Floats, list[Floats]]:
        layers, kept = [], self._tensor(positions)

        def keep(module: Any, inputs: Any, output: Any) -> None:
            hidden = output[0] if isinstance(output, tuple) else output
            if hidden.shape[:-1] == (1, len(ids)):
                layers.append(hidden[0, kept].float().cpu().numpy())

        selects = "logits_to_keep" in inspect.signature(self._model.forward).parameters
        with ExitStack() as hooks, refusing(_FAULTS):
            hooks.enter_context(self._arithmetic())
            for layer in self._layers():
                hooks.enter_context(layer.register_forward_hook(keep))
            options = {"logits_to_keep": kept} if selects else {}
            logits = self._model(self._tensor([ids]), use_cache=False, **options).logits[0]
        return (logits if selects else logits[kept]).float().cpu().numpy(), layers

    def _top_tokens(self, ids: Sequence[int], most: int) -> Iterator[int]:
        """`generate` is not used, because it applies the folder's own penalties and may load its code."""
        text, cache = list(ids), None
        while True:
            with refusing(_FAULTS):
                output = self._model(
                    self._tensor([text[-1:] if cache else text]), past_key_values=cache, use_cache=True
                )
            cache = output.get("past_key_values")
            text.append(int(output.logits[0, -1].argmax()))
            yield text[-1]

    def embed(self, texts: Sequence[Sequence[int]]) -> list[Floats]:
        with refusing(_FAULTS), self._arithmetic():
            return [self._model(self._tensor([ids])).last_hidden_state[0].float().cpu().numpy() for ids in texts]


def _roomiest_device(weight_bytes: int) -> tuple[str, int]:
    """An accelerator if the weights fit on it, and how much memory is free there."""
    if torch.cuda.is_available() and fits(weight_bytes, free := torch.cuda.mem_get_info()[0]):
        return "cuda", free
    return "mps" if torch.backends.mps.is_available() else "cpu", free_bytes()
