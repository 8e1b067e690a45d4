"""An adapter on its base. What the adapter's own files do not say, the base says."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import PurePath

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.parts import NETWORK, Gap, NotShown, Part
from tokcheck.model.setting import Location, Setting
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Vocab
from tokcheck.readers.claims import id_claims
from tokcheck.runtimes.network.config import ModelConfig
from tokcheck.runtimes.peft.weights import adapter_weights
from tokcheck.runtimes.purpose import Purpose, refined
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Encoder, Merged, Model, Pipeline, Runtime, TokenizerFacet
from tokcheck.runtimes.transformers.config import purpose_by_configs
from tokcheck.runtimes.transformers.runtime import FolderNetwork, Transformers

_TASKS_WITHOUT_GENERATION = ("SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS", "FEATURE_EXTRACTION")


def base_of(model: Model) -> Model | None:
    adapter = model.artifact.adapter
    return resolve(adapter.base) if adapter and adapter.base else None


def inherits_stops(model: Model) -> bool:
    base = base_of(model)
    return bool(base and base.stops) and not id_claims(model.artifact, "eos")


def _left_to_the_base(artifact: Artifact) -> dict[Part, NotShown]:
    """The network is the base's, and so is the tokenizer if the adapter has none. Their faults are the base's too."""
    assert artifact.adapter is not None
    hidden = dict.fromkeys(NETWORK, NotShown("an adapter holds no whole network; check its base", Gap.OTHER_KIND, ()))
    if not artifact.adapter.has_tokenizer:
        hidden["own tokenizer"] = NotShown(
            "the adapter has no tokenizer of its own; check its base", Gap.OTHER_KIND, ()
        )
    return hidden


class AdaptedNetwork(FolderNetwork):
    def config(self) -> ModelConfig | None:
        base = base_of(self.model)
        return super().config() or (base.config if base and base.artifact.format is Format.FOLDER else None)

    def merged(self) -> Merged | None:
        adapter, weights, base = self.model.artifact.adapter, adapter_weights(self.model.artifact), base_of(self.model)
        if not (adapter and weights and base and (origin := base.network.origin())):
            return None
        from tokcheck.runtimes.peft.merging import merged_checkpoint  # it needs numpy, which is slow to import

        return Merged(base, partial(merged_checkpoint, adapter, weights, origin))

    def embedding_rows(self) -> Setting[int] | None:
        """The rows once the base has been resized to fit the adapter's tensors."""
        weights, base = adapter_weights(self.model.artifact), base_of(self.model)
        if weights is None or weights.exact_size:
            return weights.exact_size if weights else None
        rows, least = base.embedding_rows if base else None, weights.least_size
        if rows and least and least.value > rows.value:
            return least
        return rows and replace(rows, location=Location("the base's embedding"))


class Peft(Transformers):
    """A folder with a tokenizer, which is its own or its base's."""

    network = AdaptedNetwork

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return artifact.adapter is not None and bool(artifact.parts)

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        model = super().load(artifact)
        model = replace(model, hidden={**model.hidden, **_left_to_the_base(artifact)})
        base = base_of(model)
        if base is None or not inherits_stops(model):
            return model
        stops = (base.stops or {}).items()
        return replace(model, stops={i: replace(it, location=Location(f"the base's {it.location}")) for i, it in stops})

    def run_for_real(self, model: Model, path: str) -> Model:
        has_tokenizer = model.artifact.adapter and model.artifact.adapter.has_tokenizer
        return super().run_for_real(model, path) if has_tokenizer else model

    def purpose(self, model: Model) -> Setting[Purpose]:
        adapter, own = model.artifact.adapter, purpose_by_configs(model.artifact)
        assert adapter is not None
        if own.value is Purpose.UNKNOWN and adapter.config.get("task_type") in _TASKS_WITHOUT_GENERATION:
            return Setting(Purpose.ENCODER, Location("task_type", "adapter_config.json"))
        stated = purpose_by_configs(adapter.base) if own.value is Purpose.UNKNOWN and adapter.base else own
        return refined(stated, None, PurePath(model.path).name)


class _NoTokenizer(TokenizerFacet):
    def encoder(self) -> Encoder:
        raise UnsupportedError("it is an adapter without a tokenizer")


class BareAdapter(Runtime):
    """A LoRA GGUF, or a folder that has no tokenizer and no base folder to take one from."""

    tokenizer = _NoTokenizer

    def __init__(self, library: str) -> None:
        self.library = library

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return artifact.adapter is not None

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        runtime = cls("llama.cpp" if artifact.format is Format.GGUF else "peft")
        vocab, hidden = Vocab([], b"", Spelling.BYTE_LEVEL), _left_to_the_base(artifact)
        return Model(artifact, runtime, vocab, b"", Pipeline("none"), {"tokens": ""}, hidden=hidden)
