"""Whether the tokens are spelled as the declared algorithm expects. The table alone shows it."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.knowledge.families import family_of
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.gguf import MERGES_KEY, MODEL_KEY, PRE_KEY, Field, GgufType
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes.runtime import Model

_SAMPLE = 1500
_FROM_SOURCE = "`tokcheck fix FILE --from SOURCE`"
_RESTORE = "restore the source's with `tokcheck export SOURCE --to tokenizer.json -o OUT`"
_MARKS = ("Ġ", "▁", "##")
# A vocabulary puts its own mark on a fifth of its tokens or more, and another's on hardly any.
_COMMON, _RARE = 0.05, 0.005


def ordinary_sample(vocab: Vocab) -> list[int]:
    """Ordinary tokens, evenly spread over the table. The step is odd, since tables may alternate two kinds."""
    return [i for i in range(0, len(vocab), len(vocab) // _SAMPLE | 1) if vocab.kinds[i] == Kind.NORMAL]


def _mark_instead_of(expected: str, vocab: Vocab) -> str | None:
    """The mark that the tokens start with, if they lack the expected one."""
    texts = [vocab.texts[i] for i in ordinary_sample(vocab)]

    def share(mark: str) -> float:
        return sum(text.startswith(mark) and text != mark for text in texts) / max(len(texts), 1)

    return None if share(expected) > _RARE else next((mark for mark in _MARKS if share(mark) >= _COMMON), None)


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes", needs=[needs.GGUF])
def algorithm_unsuited(model: Model) -> Iterator[Fault]:
    """A GGUF's tokens are spelled for another algorithm than the one that it names.

    Harm: no token that starts a word can be produced. llama.cpp aborts on a space, or drops it.
    Example: Qwen's byte-level vocabulary written as tokenizer model `llama` by an old converter.
    Fix: name the right model (unsafe), if the file holds the merges or scores that it needs. Else convert again.
    """
    vocab, header = model.vocab, model.artifact.content
    expected = {Spelling.BYTE_LEVEL: "Ġ", Spelling.METASPACE: "▁"}.get(vocab.spelling)
    if not expected or not (mark := _mark_instead_of(expected, vocab)):
        return
    values: dict[str, str] = {}
    if mark == "Ġ":
        kind, family = "byte-level BPE, so the tokenizer model should be `gpt2`", family_of(vocab)
        if header.value(MERGES_KEY) and family and family.pre:
            values = {MODEL_KEY: "gpt2", PRE_KEY: family.pre}
    elif mark == "▁":
        kind = "SentencePiece's, so the tokenizer model should be `llama`, or `t5` for Unigram"
        values = {MODEL_KEY: "llama"} if vocab.scores else {}
    else:
        kind = "WordPiece with `##`, which llama.cpp reads only as model `bert` and respelled with `▁`"
    settings = " and ".join(f"{key} to {value}" for key, value in values.items())
    yield Fault(
        f"words cannot be encoded as {quote(str(header.value(MODEL_KEY)))}: the vocabulary is {kind}",
        MODEL_KEY,
        help=f"set {settings}, or run {_FROM_SOURCE}" if values else f"run {_FROM_SOURCE}, or convert again",
        evidence={"expected": expected, "found": mark},
        subjects=["algorithm", "byte tokens", "scores", "merges", "pre"],
        edits=[Edit("key", Field(GgufType.STRING, value), key, safe=False) for key, value in values.items()],
    )


@rule(Stage.PIPELINE, reads=["types", "tokens"], effect="encodes", uses=["files", "pipeline"])
def subword_prefix_unused(model: Model) -> Iterator[Fault]:
    """WordPiece looks for the rest of a word under a prefix that the tokens do not have.

    Harm: every word that is not one token becomes the unknown token, or is built from the wrong pieces.
    Example: `continuing_subword_prefix` set to `@@` over a vocabulary with `##`, or a `▁` vocabulary run as WordPiece.
    Fix: set the prefix that the tokens have, or restore the source's tokenizer.
    """
    if model.pipeline.algorithm != "wordpiece" or not model.traits.stores_pipeline:
        return
    prefix = model.artifact.main.content["model"].get("continuing_subword_prefix", "##")
    if not isinstance(prefix, str):
        return
    # Every token starts with an empty prefix, so look for one that none has.
    mark = _mark_instead_of(prefix or "\0", model.vocab)
    if mark == "##" or (mark and prefix):
        yield Fault(
            f"words of several tokens cannot be encoded: WordPiece continues a word with {quote(prefix)}, "
            f"and the tokens are marked with `{mark}`",
            model.locate("algorithm"),
            help="set `continuing_subword_prefix` to `##`" if mark == "##" else _RESTORE,
            evidence={"expected": prefix, "found": mark},
            subjects=["algorithm"],
        )
