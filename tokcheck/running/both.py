"""Runs the reference once, and each candidate in turn."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from tokcheck.model.artifact import Format
from tokcheck.model.computation import Computation, Continuation, Measured
from tokcheck.model.errors import EncodeError, RunError, UnsupportedError, WorkerError
from tokcheck.model.progress import Display
from tokcheck.readers.folder import MODULES, pooling_config, pooling_modes
from tokcheck.running.launching import Trace, library_for, runner_name, trace_of
from tokcheck.running.measuring import ANSWERS, cosine_distance, first_non_finite_layer, measure, pooled
from tokcheck.running.memory import TOO_LARGE
from tokcheck.running.plan import RunPlan, plan_for
from tokcheck.running.tolerance import Tolerance, effective_bits
from tokcheck.runtimes.runtime import Model

_POOLINGS = ("mean", "cls", "lasttoken", "max")


@contextmanager
def _as_run_error(model: Model, *kinds: type[Exception]) -> Iterator[None]:
    caught: tuple[type[Exception], ...] = (WorkerError, *kinds)
    try:
        yield
    except caught as error:
        raise RunError(model.path, f"it cannot be run: {error}") from None


class Runner:
    """Raises `RunError` for a reference that does not run, and for a candidate that cannot be tried."""

    def __init__(self, reference: Model, corpus: Iterable[str] | None, is_long: bool, progress: Display) -> None:
        self._reference, self._progress, self._has_corpus = reference, progress, corpus is not None
        with _as_run_error(reference, EncodeError, UnsupportedError):
            library_for(reference)
            _refuse_more_than_pooling(reference)
            self._plan: RunPlan = plan_for(reference, corpus, is_long)

    @cached_property
    def _expected(self) -> Trace | RunError:
        try:
            with _as_run_error(self._reference, EncodeError, UnsupportedError):
                trace = trace_of(self._reference, self._plan, self._reference.stops or (), self._progress, None)
                if not _is_finite(trace):
                    raise EncodeError("its own outputs are NaN")
        except RunError as error:
            is_too_large = TOO_LARGE in error.cause and (effective_bits(self._reference) or 0) > 9
            advice = "; a Q8_0 GGUF of it takes half of that, and serves as a reference for smaller quants"
            return RunError(error.path, error.cause + advice) if is_too_large else error
        return trace

    def compute(self, candidate: Model) -> Computation:
        with _as_run_error(candidate, UnsupportedError):
            runtimes = runner_name(self._reference), runner_name(candidate)
        if isinstance(expected := self._expected, RunError):
            raise expected
        result = Computation(runtimes=runtimes, answer="broken", bits=effective_bits(candidate))
        result = replace(result, reference_precision=_precision(self._reference, expected))
        try:
            with _as_run_error(candidate, UnsupportedError):
                stops = self._reference.stops if candidate.stops is None else candidate.stops
                found = trace_of(candidate, self._plan, stops or (), self._progress, expected)
        except EncodeError as error:
            return replace(result, failure=str(error))
        result = replace(result, continuations=tuple(self._continuations(candidate, expected, found)))
        if not _is_finite(found):
            layer = first_non_finite_layer(found.scores)
            return replace(result, failure="its outputs are NaN or null", non_finite_layer=layer)
        tolerance = Tolerance.of([self._reference, candidate], [expected.activation_bits, found.activation_bits])
        tolerance = tolerance._replace(is_own_text=self._has_corpus)
        if self._plan.sentences:
            return self._compare_vectors(result, candidate, expected, found, tolerance)
        count = len(self._plan.passages)
        short = measure(expected.scores[:count], found.scores[:count], tolerance)
        long = measure(expected.scores[count:], found.scores[count:], tolerance) if self._plan.long_passage else None
        answer = max((it.answer for it in (short, long) if it), key=ANSWERS.index)
        return replace(result, answer=answer, short=short, long=long)

    def _continuations(self, candidate: Model, expected: Trace, found: Trace) -> Iterator[Continuation]:
        model, stops = self._reference, self._reference.stops or {}
        own_stops = stops if candidate.stops is None else candidate.stops
        for prompt, one, other in zip(self._plan.prompts, expected.written, found.written, strict=True):
            texts = (model.decode_many([[i for i in ids if model.vocab.has(i)]])[0] for ids in (one, other))
            reference_text, candidate_text = (text if isinstance(text, str) else "" for text in texts)
            yield Continuation(
                prompt=prompt.text,
                reference=reference_text,
                candidate=candidate_text,
                is_chat=prompt.is_chat,
                reference_stops=bool(one) and one[-1] in stops,
                candidate_stops=bool(other) and other[-1] in own_stops,
                ignored_stop=next((i for i in other[:-1] if i in stops), None),
            )

    def _compare_vectors(
        self, result: Computation, candidate: Model, expected: Trace, found: Trace, tolerance: Tolerance
    ) -> Computation:
        mode = _pooling(self._reference) or "mean"
        vectors, result = pooled(found.vectors, _pooling(candidate) or mode), replace(result, measure="cosine distance")
        if vectors.shape[1] != (width := expected.vectors[0].shape[1]):
            return replace(result, failure=f"its vectors have {vectors.shape[1]:,} values, and not {width:,}")
        distances = {name: cosine_distance(pooled(expected.vectors, name), vectors) for name in (mode, *_POOLINGS)}
        answers = {name: tolerance.judge(distance, tolerance.cosine_distance) for name, distance in distances.items()}
        nearest = min(distances, key=distances.__getitem__)
        is_other_pooling = answers[nearest] == "as expected" and distances[mode] > 3 * distances[nearest] + 0.001
        answer = "broken" if is_other_pooling else answers[mode]
        measured = Measured(
            tokens=self._plan.longest,
            positions=len(vectors),
            divergence=distances[mode],
            expected=tolerance.cosine_distance,
            answer=answer,
        )
        return replace(result, answer=answer, short=measured, matching_pooling=nearest if is_other_pooling else None)


def _precision(model: Model, trace: Trace) -> str:
    if model.artifact.format is not Format.FOLDER:
        return "its runtime's own precision"
    return {16.0: "float32", 11.0: "float16"}.get(trace.activation_bits, "bfloat16")


def _is_finite(trace: Trace) -> bool:
    """A log probability of minus infinity is a token that the model rules out."""
    has_nan = any(np.isnan(it.logprobs).any() for it in trace.scores)
    return not has_nan and all(np.isfinite(vector).all() for vector in trace.vectors)


def _pooling(model: Model) -> str | None:
    config = pooling_config(model.artifact)
    return None if config is None else next(iter(pooling_modes(config)), None)


def _refuse_more_than_pooling(model: Model) -> None:
    modules = model.artifact.documents.get(MODULES)
    if isinstance(modules, list) and any("Dense" in str(module) for module in modules):
        raise UnsupportedError("it has a Dense module after its pooling, which tokcheck does not apply")
    if "ForSequenceClassification" in str(model.artifact.document("config.json").get("architectures")):
        raise UnsupportedError("it is a classifier, and only language and embedding models are run")
