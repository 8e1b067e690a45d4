"""What the adapter rules share: the adapter's tensors beside its base's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokcheck.compare.rule import UncheckedError
from tokcheck.compare.rules.weights.embeddings import untrained_rows
from tokcheck.model.errors import ReadError
from tokcheck.readers.adapter import PICKLED_WEIGHTS, is_pickled, saved_tensors, weights_file
from tokcheck.runtimes.network.names import embedding_of, output_names, output_of
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.peft.runtime import base_of, inherits_stops
from tokcheck.runtimes.peft.weights import AdapterWeights, Rows, Table, adapter_weights, as_tied
from tokcheck.runtimes.runtime import Model

TABLE_NAMES: dict[Table, str] = {"embedding": "embedding", "output": "output matrix"}


def config_of(model: Model) -> Mapping[str, Any]:
    assert model.artifact.adapter is not None
    return model.artifact.adapter.config


def weights_of_adapter(model: Model) -> AdapterWeights:
    if weights := adapter_weights(model.artifact):
        return weights
    if is_pickled(model.artifact):
        raise UncheckedError(
            f"{PICKLED_WEIGHTS} is a pickle, which tokcheck never loads; save with `safe_serialization=True`"
        )
    error = saved_tensors(model.artifact)
    assert isinstance(error, ReadError)
    raise UncheckedError(f"{weights_file(model.artifact)} cannot be read: {error.cause}")


class Loaded(NamedTuple):
    model: Model
    base: Model
    weights: AdapterWeights

    @property
    def speaker(self) -> Model:
        """The side whose tokenizer, templates and stops are in force."""
        return self.model if len(self.model.vocab) else self.base

    @property
    def base_rows(self) -> int:
        if (rows := self.base.embedding_rows) is None:
            raise UncheckedError("the base has no weights, and no vocab_size")
        return rows.value

    @property
    def rows(self) -> int:
        """The number of rows once the base has been resized to fit."""
        exact, least = self.weights.exact_size, self.weights.least_size
        return exact.value if exact else max(self.base_rows, least.value if least else 0)

    @property
    def is_tied(self) -> bool:
        config = self.base.config
        if config and config.tied:
            return config.tied.value
        return bool(self.base.tensors) and not output_names(self.base)

    @property
    def tables(self) -> dict[Table, Rows]:
        """A model that generates nothing has no use for an output matrix."""
        rows = as_tied(self.weights.rows, config_of(self.model)) if self.is_tied else self.weights.rows
        return rows if self.speaker.purpose.may_generate else {"embedding": rows["embedding"]}

    def matrix(self, table: Table) -> StoredTensor:
        inherited = embedding_of if table == "embedding" or self.is_tied else output_of
        if found := self.tables[table].matrix or inherited(self.base):
            return found
        raise UncheckedError(f"the base's {TABLE_NAMES[table]} is not in a safetensors or GGUF file")

    def left_untrained(self, table: Table, ids: list[int]) -> dict[int, str]:
        """Those tokens whose row the adapter cannot train, and which looks untrained, each with the reason."""
        frozen = [i for i in ids if not self.tables[table].trains(i)]
        return untrained_rows(self.matrix(table), self.speaker, frozen) if frozen else {}


def loaded(model: Model) -> Loaded:
    """Raises `UncheckedError` unless both the base and the adapter's tensors are at hand."""
    assert model.artifact.adapter is not None
    if (base := base_of(model)) is None:
        raise UncheckedError(model.artifact.adapter.why_no_base)
    return Loaded(model, base, weights_of_adapter(model))


def is_never_written(model: Model, token_id: int) -> bool:
    """Whether this is an adapter, and neither it nor its base has learned to write the token."""
    try:
        return model.artifact.adapter is not None and bool(loaded(model).left_untrained("output", [token_id]))
    except UncheckedError:
        return False


def has_stops_of_base(model: Model) -> bool:
    return model.artifact.adapter is not None and inherits_stops(model)
