"""One description of a tokenizer, whatever format it came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from tokcheck.editing.normalizers import normalizer_settings
from tokcheck.exporting.patterns import from_llamacpp
from tokcheck.knowledge.gguf_keys import PREPEND_SCHEME_KEY
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS, Step
from tokcheck.knowledge.tiktoken import R50K_PATTERN
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.setting import Role
from tokcheck.model.spelling import Spelling, to_byte_level
from tokcheck.model.vocab import WHOLE_KINDS, Vocab
from tokcheck.readers.tokenizer_json import is_version_2, steps
from tokcheck.runtimes.merge_order import merges_from_scores, reference_scores
from tokcheck.runtimes.runtime import Model

_ALGORITHMS = ("bpe", "spm", "unigram", "wordpiece")
_DIGITS = {True: r"\p{N}", False: r"\p{N}+"}


@dataclass(frozen=True)
class Description:
    name: str
    algorithm: str  # "bpe" merges by a list and "spm" by score; "unigram" or "wordpiece"
    vocab: Vocab  # without filler at its end
    rows: int  # of the embedding, where that is known
    scores: Sequence[float] | None
    # What is done to a text before it is split, under the names that GGUF and SentencePiece use.
    normalizer: Mapping[str, Any]
    prefix_scheme: str
    patterns: tuple[str, ...]  # applied in turn, in the syntax of `tokenizers`; what none matches is a piece too
    steps: frozenset[Step]  # what a GGUF's pre-tokenizer does besides
    ignore_merges: bool
    roles: Mapping[Role, int]
    # The ids that are put around every text.
    before: tuple[int, ...]
    after: tuple[int, ...]
    stops: tuple[int, ...]
    templates: Mapping[str, str]
    architecture: str | None
    context: int | None
    # The source's own file. A writer of the same format keeps what it states beyond this description.
    original: Artifact
    settings: Mapping[str, Any]  # the source's tokenizer_config.json

    @property
    def merges(self) -> Sequence[str]:
        if self.vocab.merges is not None:
            return self.vocab.merges
        return merges_from_scores(self.vocab, self.scores or [0.0] * len(self.vocab), longest_first=True)

    @property
    def is_byte_level(self) -> bool:
        return self.vocab.spelling is Spelling.BYTE_LEVEL

    @property
    def missing_bytes(self) -> bytes:
        """The bytes of valid UTF-8 for which a byte-level vocabulary has no token."""
        possible = (*range(0xC0), *range(0xC2, 0xF5)) if self.is_byte_level else ()
        return bytes(byte for byte in possible if to_byte_level(bytes([byte])) not in self.vocab.index)


def describe(model: Model) -> Description:
    """Raises `UnsupportedError` for a model whose tokenizer cannot be seen whole."""
    if error := model.encode_error:
        raise error
    pipeline, config = model.pipeline, model.config
    if model.traits.is_opaque or model.artifact.format is Format.OTHER:
        raise UnsupportedError("its tables and settings cannot be read; export from the model's files")
    if pipeline.algorithm not in _ALGORITHMS:
        raise UnsupportedError(f"no other format has its algorithm, {pipeline.algorithm}")
    before, after = _added_ids(model)
    vocab, scores = _without_filler(model.vocab), reference_scores(model)
    rows = model.embedding_rows.value if model.embedding_rows else 0
    templates = model.template_texts
    return Description(
        name=_name(model),
        algorithm=pipeline.algorithm,
        vocab=vocab,
        # A damaged config can claim any number of rows.
        rows=max(rows if rows <= 2 * len(model.vocab) else 0, len(model.vocab)),
        scores=None if scores is None else scores[: len(vocab)],
        normalizer=_normalizer(model),
        prefix_scheme=_prefix_scheme(model),
        patterns=_patterns(model),
        steps=next((it.steps for it in PRE_TOKENIZERS.values() if it.behaviour == pipeline.splitter), frozenset()),
        ignore_merges=pipeline.ignore_merges,
        roles={role: it.value for role, it in model.ids.items() if it.value is not None and vocab.has(it.value)},
        before=before,
        after=after,
        stops=tuple(sorted(filter(vocab.has, model.stops or ()), key=lambda i: i != model.id_of("eos"))),
        templates={name: text for name, text in templates.items() if name != model.overriding_template},
        architecture=config.architecture.value if config and config.architecture else None,
        context=config.context.value if config and config.context else None,
        original=model.artifact.main,
        settings=model.artifact.document("tokenizer_config.json"),
    )


def _name(model: Model) -> str:
    stated = model.artifact.content.value("general.name", str) if model.artifact.format is Format.GGUF else None
    return stated or PurePath(model.path).name


def _prefix_scheme(model: Model) -> str:
    """llama.cpp's BPE goes by a key of its own, and ignores `add_space_prefix`."""
    if model.artifact.format is Format.GGUF and model.pipeline.algorithm == "bpe":
        return model.artifact.content.value(PREPEND_SCHEME_KEY, str) or "never"
    return model.pipeline.prefix_scheme


def _added_ids(model: Model) -> tuple[tuple[int, ...], tuple[int, ...]]:
    plain, wrapped = model.encode("a") or [], model.encode("a", add_special=True) or []
    start = next((at for at in range(len(wrapped)) if wrapped[at : at + len(plain)] == plain), 0)
    return tuple(wrapped[:start]), tuple(wrapped[start + len(plain) :])


def _without_filler(vocab: Vocab) -> Vocab:
    """Filler that is typed as a special or added token stays, since a text can name it."""
    size = len(vocab)
    while (
        size and not (vocab.kinds[size - 1] in WHOLE_KINDS and vocab.texts[size - 1]) and vocab.is_placeholder(size - 1)
    ):
        size -= 1
    if size == len(vocab) and "" not in vocab.texts:
        return vocab
    # No format takes two tokens with one text, so each gap gets a name.
    texts = [text or f"[PAD{token_id}]" for token_id, text in enumerate(vocab.texts[:size])]
    return replace(vocab, texts=texts, kinds=vocab.kinds[:size])


def _normalizer(model: Model) -> dict[str, Any]:
    settings = normalizer_settings(model.pipeline.normalizer)
    if model.pipeline.algorithm == "wordpiece" and model.artifact.format is Format.GGUF:
        settings.setdefault("strip_accents", settings.setdefault("lowercase", True))
    if any(step.get("type") == "WhitespaceSplit" for step in steps(model.pipeline.splitter)):
        settings["remove_extra_whitespaces"] = True
    return settings


def _patterns(model: Model) -> tuple[str, ...]:
    main = model.artifact.main
    if main.format is Format.GGUF:
        return tuple(map(from_llamacpp, model.pipeline.patterns))
    if main.format is not Format.TOKENIZER_JSON or is_version_2(main.content):
        return model.pipeline.patterns
    return tuple(filter(None, map(_pattern_of_step, steps(main.content.get("pre_tokenizer")))))


def _pattern_of_step(step: Mapping[str, Any]) -> str | None:
    if step.get("type") == "ByteLevel" and step.get("use_regex", True):
        return R50K_PATTERN
    if step.get("type") == "Digits":
        return _DIGITS[bool(step.get("individual_digits"))]
    return step["pattern"].get("Regex") if step.get("type") == "Split" else None
