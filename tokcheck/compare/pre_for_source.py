"""Which `pre` name a GGUF of this tokenizer would need."""

from __future__ import annotations

from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.compare.rules.pipeline.pre_fit import Fit, best_fit, splitting_probes, whole_word_probes
from tokcheck.model import gguf as keys
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.gguf import Field, GgufType, Header
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Loaded


def as_gguf(model: Loaded, pre: str = "default") -> Loaded:
    """The tables alone, as a converter would write them."""
    vocab = model.vocab
    metadata = {
        keys.MODEL_KEY: Field(GgufType.STRING, "gpt2"),
        keys.PRE_KEY: Field(GgufType.STRING, pre),
        keys.TOKENS_KEY: Field(GgufType.ARRAY, vocab.texts, GgufType.STRING),
        keys.TYPES_KEY: Field(GgufType.ARRAY, list(vocab.kinds), GgufType.INT32),
        keys.MERGES_KEY: Field(GgufType.ARRAY, vocab.merges or [], GgufType.STRING),
    }
    return resolve(Artifact(model.path, Format.GGUF, Header(3, metadata)))


def fit_for(model: Loaded) -> Fit | None:
    """Raises `EncodeError` if the tokenizer does not load."""
    derived = model.artifact.main.derived
    if "pre fit" not in derived:
        texts = splitting_probes(model, built_in_probes(), whole_word_probes(model))
        gguf = as_gguf(model)
        # llama.cpp cuts these out by name, whatever the `pre`.
        by_name = [gguf.text_of(i) for i in set(gguf.whole_ids) - set(model.whole_ids)]
        texts = [text for text in texts if not any(name in text for name in by_name)]
        derived["pre fit"] = best_fit(model, gguf, texts) if texts else None
    fit: Fit | None = derived["pre fit"]
    return fit
