"""Chooses the library for a model, and has it carry out a plan in a child process."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from math import prod
from typing import Any, NamedTuple

from tokcheck.model.artifact import Format
from tokcheck.model.errors import UnsupportedError, UsageError
from tokcheck.model.progress import Display
from tokcheck.running.network import Floats, Scores
from tokcheck.running.plan import Loading, RunPlan
from tokcheck.running.with_servers import served_network
from tokcheck.runtimes.child.encoders import runtime_name
from tokcheck.runtimes.child.worker import Remote
from tokcheck.runtimes.network.names import weights_in
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.runtime import server_of
from tokcheck.sources.local import unchanged_path

_CONTINUED_TOKENS, _ANSWER_TOKENS = 20, 48
_PATIENCE_SECONDS = 6 * 3600.0
# In tokens read, for the progress bar: what loading costs, and writing one token.
_LOADING_COST, _WRITING_COST = 400, 6


class Library(NamedTuple):
    package: str
    modules: tuple[str, ...]
    install: str
    network: str


_TRANSFORMERS = Library(
    "transformers", ("torch", "transformers"), "torch transformers", "with_transformers:TransformersNetwork"
)
_LLAMA_CPP = Library("llama_cpp_python", ("llama_cpp",), "llama-cpp-python", "with_llamacpp:LlamaCppNetwork")
_MLX = Library("mlx_lm", ("mlx_lm", "mlx"), "mlx-lm 'mlx[cpu]'", "with_mlx:MlxNetwork")


class Trace(NamedTuple):
    """All that one model made of a plan."""

    scores: list[Scores]
    written: list[list[int]]
    vectors: list[Floats]
    activation_bits: float


def library_for(model: Model) -> Library | None:
    """None for a server. Raises `UnsupportedError` for what cannot be run, and `UsageError` for a missing library."""
    if model.purpose in (Purpose.ENCODER_DECODER, Purpose.SPEECH):
        raise UnsupportedError(f"it is {model.purpose.value}, and only language and embedding models are run")
    if server := server_of(model):
        served_network(server)
        return None
    if model.artifact.adapter:
        raise UnsupportedError("it is an adapter; merge it into its base first")
    if model.artifact.format not in (Format.GGUF, Format.FOLDER) or not model.tensors:
        raise UnsupportedError("it holds no weights as a GGUF or as safetensors")
    if unchanged_path(model.artifact.source) is None:
        raise UnsupportedError("it is not on this computer; download it first")
    is_mlx = model.config is not None and model.config.flavour == "mlx"
    library = _LLAMA_CPP if model.artifact.format is Format.GGUF else _MLX if is_mlx else _TRANSFORMERS
    if not all(map(find_spec, library.modules)):
        raise UsageError(f"running {model.path} needs a library that is not installed: pip install {library.install}")
    return library


def runner_name(model: Model) -> str:
    library = library_for(model)
    return runtime_name(library.package).replace("_", "-") if library else model.runtime.name


def trace_of(model: Model, plan: RunPlan, stops: Collection[int], progress: Display, reference: Trace | None) -> Trace:
    """Raises `EncodeError` if the library fails on the model. With a `reference`, its likeliest tokens are scored."""
    limits = [_most_tokens(plan, place, reference) for place in range(len(plan.prompts))]
    costs = [_LOADING_COST, *(len(it.ids) for it in plan.scored), *(_WRITING_COST * most for most in limits)]
    with progress(f"running {model.path}", sum(costs)) as advance, _loaded(model, plan) as (call, bits):
        advance(costs[0])
        if plan.sentences:
            return Trace([], [], call("embed", plan.sentences), bits)
        requests: list[tuple[Any, ...]] = []
        for place, passage in enumerate(plan.scored):
            known = reference.scores[place] if reference else None
            requests.append(
                ("score", passage.ids, *((known.positions.tolist(), known.ids) if known else (passage.positions, None)))
            )
        requests += [("generate", it.ids, most, set(stops)) for it, most in zip(plan.prompts, limits, strict=True)]
        results = []
        for request in requests:
            results.append(call(*request))
            advance(sum(costs[: len(results) + 1]))
    return Trace(results[: len(plan.scored)], results[len(plan.scored) :], [], bits)


def _most_tokens(plan: RunPlan, place: int, reference: Trace | None) -> int:
    if not plan.prompts[place].is_chat:
        return _CONTINUED_TOKENS
    # A healthy candidate may be wordier than its reference.
    has_stopped = reference is not None and len(reference.written[place]) < _ANSWER_TOKENS
    return 2 * _ANSWER_TOKENS if has_stopped else _ANSWER_TOKENS


@contextmanager
def _loaded(model: Model, plan: RunPlan) -> Iterator[tuple[Callable[..., Any], float]]:
    """Gives a function that calls the network's methods by name, and the precision in which it computes."""
    if server := server_of(model):
        network = served_network(server)
        yield (lambda method, *arguments: getattr(network, method)(*arguments)), 8.0
        return
    library = library_for(model)
    assert library is not None
    child = Remote("the runtime", f"tokcheck.running.{library.network}", _loading(model, plan))

    def call(method: str, *arguments: Sequence[Any]) -> Any:
        return child.call(method, *arguments, seconds=_PATIENCE_SECONDS)

    try:
        yield call, call("precision")
    finally:
        child.stop()  # so that only one model is in memory at a time


def _loading(model: Model, plan: RunPlan) -> Loading:
    tensors, model_type = model.tensors.values(), model.artifact.document("config.json").get("model_type")
    return Loading(
        path=str(unchanged_path(model.artifact.source)),
        model_type=str(model_type),
        stored_bytes=sum(tensor.row_bytes * tensor.row_count for tensor in tensors),
        weights=sum(prod(tensor.shape) for tensor in tensors),
        is_quantized=any(map(_is_quantized, weights_in(model.tensors))),
        embeds=bool(plan.sentences),
        longest=plan.longest,
    )


def _is_quantized(tensor: StoredTensor) -> bool:
    return len(tensor.shape) > 1 and tensor.type_name not in ("F32", "F16", "BF16", "I64", "BOOL")
