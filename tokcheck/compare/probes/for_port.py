"""More probes, for a tokenizer whose tables cannot be read, so that texts must reach all of them."""

from __future__ import annotations

from tokcheck.compare.probes.from_tokens import is_text, rival_probes, shape_probes, spread, unmerged_words
from tokcheck.model.batches import batches
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.runtime import Model

_PACKED_CHARACTERS = 400
_MOST_RIVALS = 64


def table_probes(model: Model) -> list[str]:
    """Every ordinary token that can be typed, each on a line, and texts in which tokens compete."""
    vocab = model.vocab
    ids = [i for i in vocab.ids_of(Kind.NORMAL) if not vocab.is_placeholder(i)]
    merged = [i for i in ids if len(vocab.texts[i]) > 1]
    lines = [*filter(is_text, map(vocab.meaning, ids)), *rival_probes(vocab, merged[:_MOST_RIVALS])]
    lines += rival_probes(vocab, spread(merged, _MOST_RIVALS))
    packed = map("\n".join, batches(dict.fromkeys(lines), _PACKED_CHARACTERS))
    whole_words = unmerged_words(vocab) if model.pipeline.ignore_merges else []
    return [*shape_probes(vocab, model.pipeline.patterns), *whole_words, *packed]
