"""What a reranker's folder must hold."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare.rules.purposes.reranker_parts import Lack, has_head, lacks_of_pair
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.config import classes_of, has_classifier_class


def lacks_of_folder(model: Model) -> Iterator[Lack]:
    """A model that judges by writing `yes`, or that has code of its own, scores as only its card says."""
    folder = model.artifact
    is_bare = any(name.endswith("Model") and "LMHead" not in name for name in classes_of(folder))
    if "auto_map" in folder.document(CONFIG) or not (is_bare or has_classifier_class(folder)):
        return
    if model.tensors and not model.network.lacks_shards() and not has_head(model):
        advice = "save it again from `AutoModelForSequenceClassification`, with the head that was trained"
        yield Lack(
            "its head, so that transformers makes a random one", "tensors", advice, "warning" if is_bare else "error"
        )
    if model.pipeline.algorithm in ("unigram", "wordpiece") or model.id_of("cls") is not None:
        yield from lacks_of_pair(model, "copy `post_processor` from the source's tokenizer.json")
