"""Weights that are NaN or infinite."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from math import prod

from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.weights.sampling import in_chosen_layers, rows_across
from tokcheck.model.display import count, listing, quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.memo import memoized
from tokcheck.model.progress import Advance
from tokcheck.model.run import Run
from tokcheck.runtimes.network.names import embedding_of
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.runtime import Model

_INTEGERS = re.compile(r"I\d+|BOOL")
_SAMPLED = re.compile(r"norm|attn_q|attn_k|[qk]_proj|qkv|^output\.|lm_head")
_SAMPLED_TENSORS, _SAMPLED_VALUES = 32, 1 << 14
_CHUNK_VALUES = 1 << 21


@rule(Stage.WEIGHTS, reads=["tensors"], effect="computes", on_reference=True)
def weights_not_finite(model: Model, run: Run) -> Iterator[Fault]:
    """A tensor holds NaN or Inf. Only a sample is read, unless `--scan-weights` is given.

    Harm: one such value spreads to every output, and the model writes one token for ever, or crashes.
    Example: a bfloat16 value too large for float16, or a block scale spoilt in quantizing.
    Fix: convert again, as bfloat16 or float32 if float16 overflowed.
    """
    tensors = weights_among(model.tensors)
    if not tensors:
        if run.every_value:
            raise UncheckedError("there are no weights to scan")
        return
    errors = read_everything(model, tensors, run) if run.every_value else read_a_sample(model, tensors, run)
    if spoilt := [tensor for tensor in tensors if tensor.non_finite_rows]:
        first = spoilt[0]
        yield Fault(
            f"the model may write garbage or crash: NaN or Inf in {count(spoilt, 'tensor')}: "
            f"{listing((quote(tensor.name) for tensor in spoilt), 3)}",
            first.location,
            help="convert again" + ("" if run.every_value else "; `--scan-weights` reads every tensor"),
            notes=[f"first in row {min(first.non_finite_rows):,}"] if first.row_count > 1 else [],
            evidence={"count": len(spoilt), "tensors": [tensor.name for tensor in spoilt[:16]]},
            subjects=["not-finite"],
        )
    if errors:
        raise UncheckedError(f"{count(errors, 'tensor')} could not be read: {errors[0]}")


def weights_among(tensors: Mapping[str, StoredTensor]) -> list[StoredTensor]:
    """The tensors that must be finite. Masks and scalar bounds may rightly be infinite, and integers cannot be."""
    return [
        tensor
        for name, tensor in tensors.items()
        if prod(tensor.shape) > 1 and "mask" not in name and not _INTEGERS.fullmatch(tensor.type_name)
    ]


def read_a_sample(model: Model, tensors: list[StoredTensor], run: Run) -> list[str]:
    by_name = {tensor.name: tensor for tensor in tensors if _SAMPLED.search(tensor.name) and tensor.decode}
    chosen = [by_name[name] for name in in_chosen_layers(by_name, run)[:_SAMPLED_TENSORS]]
    wanted = [(tensor, list(range(min(_SAMPLED_VALUES // tensor.width, tensor.row_count)))) for tensor in chosen]
    if embedding := embedding_of(model):
        wanted.append((embedding, rows_across(embedding, len(model.vocab) or embedding.row_count)))
    errors = []
    for tensor, rows in wanted:
        try:
            tensor.rows(rows)
        except UnsupportedError as error:
            errors.append(str(error))
    return errors


def read_everything(model: Model, tensors: list[StoredTensor], run: Run) -> list[str]:
    errors, done = [], 0
    total_bytes = sum(tensor.row_bytes * tensor.row_count for tensor in tensors)
    with run.progress(f"scanning {model.path}", total_bytes) as advance:
        for tensor in tensors:
            try:
                _scan(tensor, _scanned(run), done, advance)
            except UnsupportedError as error:
                errors.append(str(error))
            done += tensor.row_bytes * tensor.row_count
    return errors


@memoized
def _scanned(run: Run) -> dict[tuple[str, int], set[int]]:
    """The rows with NaN or Inf by file and offset, so that trying an edit does not scan the model again."""
    return {}


def _scan(tensor: StoredTensor, scanned: dict[tuple[str, int], set[int]], done: int, advance: Advance) -> None:
    tensor.require_readable()
    key = (tensor.planes[0].blob.name, tensor.planes[0].offset)
    if key not in scanned:
        step = max(_CHUNK_VALUES // tensor.width, 1)
        for start in range(0, tensor.row_count, step):
            end = min(start + step, tensor.row_count)
            tensor.decoded(list(range(start, end)))
            advance(done + end * tensor.row_bytes)
        scanned[key] = tensor.non_finite_rows
    tensor.non_finite_rows.update(scanned[key])
