"""What a reranker's GGUF must hold, and whether the converter will write it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.llamacpp.carried import pooling_of
from tokcheck.compare.rules.purposes.basis import as_sure_as_its_purpose
from tokcheck.compare.rules.purposes.reranker_parts import CONVERT_AGAIN, Lack, has_head, lacks_of_pair
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY, POOLINGS
from tokcheck.knowledge.networks import network
from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.model.targets import AFTER_CONVERSION
from tokcheck.readers.card import card_text
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.llamacpp.purpose import JUDGING_PROMPT_KEY, is_encoder
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.config import classes_of

_CONVERTER_NAME = re.compile(r"(?i)qwen3-(vl-)?reranker")
_CONVERTIBLE = ("Qwen3ForCausalLM", "Qwen3VLForConditionalGeneration")


def lacks_of_gguf(model: Model) -> Iterator[Lack]:
    gguf = model.artifact
    loaded, judges = network(name := gguf.content.value(ARCHITECTURE_KEY)), not is_encoder(gguf)
    if loaded is None:
        raise UncheckedError("tokcheck does not know how llama.cpp scores with this architecture")
    if not any(place.startswith("cls") for place in loaded.places):
        advice = "use the probabilities of its answer as its card says, and not `/v1/rerank`"
        yield Lack(f"a head, for which llama.cpp's {quote(name)} has no place", ARCHITECTURE_KEY, advice, "warning")
        return
    again = CONVERT_AGAIN if judges else "convert it again, from the folder that has the classifier"
    if model.tensors and not model.network.lacks_shards() and not has_head(model):
        yield Lack("its head, `cls.output.weight`", "tensors", again)
    prompt = model.template_texts.get("rerank", "")
    if (judges or prompt) and not ("{query}" in prompt and "{document}" in prompt):
        yield Lack("a judging prompt with `{query}` and `{document}`", JUDGING_PROMPT_KEY, again)
    elif not prompt:
        yield from lacks_of_pair(model, "turn `add_bos_token` and `add_eos_token` on")
    if (pooling := pooling_of(model)) and pooling.value != POOLINGS["rank"]:
        is_as_converted = not judges and pooling.origin == "default"
        edits = model.network.setting_edits(pooling.location, POOLINGS["rank"])
        advice = f"serve it with that flag, or set {quote(pooling.location.key)} to {POOLINGS['rank']}"
        unsafe = tuple(replace(edit, safe=False) for edit in edits)
        yield Lack("rank pooling", pooling.location, advice, "note" if is_as_converted else "warning", unsafe)


@rule(
    Stage.PIPELINE,
    reads=["files", "network files"],
    effect="computes",
    needs=[needs.RERANKER, needs.FOLDER],
    is_forecast=True,
    harm=AFTER_CONVERSION,
)
def converter_drops_head(model: Model) -> Iterator[Fault]:
    """llama.cpp's converter will take this reranker for a chat model.

    Harm: the GGUF gets no head, no judging prompt and no rank pooling, so its rerank scores mean nothing.
    Example: a fine-tune of Qwen3-Reranker that is published under a name of its own.
    Fix: convert it from a folder whose name holds `qwen3-reranker`.
    """
    folder = model.artifact
    if any(name in _CONVERTIBLE for name in classes_of(folder)[:1]) and not _is_known_to_converter(folder):
        message = "llama.cpp's converter will write no head for reranking: it knows a Qwen 3 reranker only by its name"
        advice = "convert it from a folder whose name holds `qwen3-reranker`"
        yield as_sure_as_its_purpose(model, Fault(message, CONFIG, "warning", help=advice, subjects=["converter head"]))


def _is_known_to_converter(folder: Artifact) -> bool:
    names = (PurePath(folder.path).name, str(folder.document(CONFIG).get("_name_or_path")))
    titles = re.findall(r"# (\S+)", card_text(folder))
    return any(map(_CONVERTER_NAME.search, names)) or any(map(_CONVERTER_NAME.match, titles))
