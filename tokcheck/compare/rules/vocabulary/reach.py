"""Whether text can produce the vocabulary's tokens.

A token that is a whole word should come out when that word is encoded. Healthy vocabularies have a few that do not,
so only a large class of such tokens is reported, under the cause that explains it.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.vocabulary.spelling_fit import ordinary_sample
from tokcheck.knowledge.gguf_keys import NORMALIZER_KEYS
from tokcheck.model.artifact import Format
from tokcheck.model.display import listing, quote
from tokcheck.model.memo import memoized
from tokcheck.model.setting import Location
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Vocab
from tokcheck.readers.folder import TOKENIZER_CONFIG
from tokcheck.readers.tokenizer_json import steps
from tokcheck.runtimes.runtime import Model

_FEWEST_WORDS, _MOST_WORDS = 8, 60
# A class of words matters if it is this much of all words, and is lost if this much of it is.
_LARGE, _NEARLY_ALL = 0.02, 0.9
# From here on come the scripts without spaces, which many pipelines cut into characters on purpose.
_FIRST_CJK = "\u2e80"


def _without_accents(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFD", text) if not unicodedata.combining(char))


class _Folding(NamedTuple):
    """A way in which a normalizer makes different words alike."""

    apply: Callable[[str], str]
    action: str
    words: str
    # What turns it on and off in tokenizer_config.json, and by its name in `NORMALIZER_KEYS`.
    config_key: str = ""
    gguf_name: str = ""


_CASE = _Folding(str.lower, "lowercased", "capital letters", "do_lower_case", "lowercase")
_ACCENTS = _Folding(_without_accents, "stripped of accents", "accents", "strip_accents", "strip_accents")
_NFKC = _Folding(lambda text: unicodedata.normalize("NFKC", text), "normalized by NFKC", "compatibility characters")
_FOLDINGS = (_CASE, _NFKC, _ACCENTS)


@memoized
def _words(vocab: Vocab) -> dict[_Folding | None, dict[int, str]]:
    """A sample of the tokens that are whole words, by the first folding that would change them."""
    found: dict[_Folding | None, dict[int, str]] = {folding: {} for folding in (None, *_FOLDINGS)}
    for token_id in ordinary_sample(vocab):
        meaning = vocab.meaning(token_id)
        word = meaning[1:]
        if meaning.startswith(" ") and len(word) > 1 and word.isalpha() and max(word) < _FIRST_CJK:
            found[next((it for it in _FOLDINGS if it.apply(word) != word), None)][token_id] = word
    return found


def _encode_words(model: Model, words: list[str]) -> list[list[int]]:
    """Each word follows another, so that it has a space before it whatever is done at the start of a text."""
    return [ids or [] for ids in model.encode_many([f"a {word}" for word in words])]


def _lost(model: Model, folding: _Folding | None) -> tuple[dict[int, str], float]:
    """The tried words of a class that do not produce their token, and their share. A small class is not tried."""
    classes = _words(model.vocab)
    words = classes[folding]
    if len(words) < max(_FEWEST_WORDS, _LARGE * sum(map(len, classes.values()))):
        return {}, 0
    tried = list(words)[:: len(words) // _MOST_WORDS + 1]
    encoded = _encode_words(model, [words[i] for i in tried])
    lost = {i: words[i] for i, ids in zip(tried, encoded, strict=True) if i not in ids}
    return lost, len(lost) / len(tried)


@rule(Stage.PIPELINE, reads=["types", "tokens"], effect="encodes", uses=["files", "pipeline"], needs=[needs.encoder])
def words_unreachable(model: Model) -> Iterator[Fault]:
    """Many words have a token of their own, and encoding the word does not give it.

    Harm: text is cut into other pieces than in training. If only a part of the words is lost, this is a warning.
    Example: a Unigram table run as BPE, or a Metaspace step with another character than the tokens' `▁`.
    Fix: name the right algorithm, or restore the source's pipeline.
    """
    lost, share = _lost(model, None)
    cause = _wrong_algorithm(model) if share >= 0.15 else None
    if not cause and share < 0.5:
        return
    reason, advice = (
        cause or _wrong_space(model) or ("", "run `tokcheck compare SOURCE MODEL` to find what was changed")
    )
    token_id, word = next(iter(lost.items()))
    pieces = " ".join(quote(model.text_of(i)) for i in _encode_words(model, [word])[0][:8])
    yield Fault(
        f"words will be cut wrongly: about {share:.0%} of the whole-word tokens are never produced"
        + (reason and f", because {reason}"),
        model.locate("algorithm" if cause else "splitter"),
        "error" if share >= _NEARLY_ALL else "warning",
        help=advice,
        notes=[f"{quote('a ' + word)} becomes {pieces or 'nothing'}, without {model.describe(token_id)}"],
        evidence={"ids": list(lost)},
        subjects=["algorithm", "splitter", "merges", "scores"],
        is_guess=True,
        assumes_complete=True,
    )


def _wrong_algorithm(model: Model) -> tuple[str, str] | None:
    """SentencePiece scores a BPE token by its rank, a whole number, and a Unigram token by its log probability."""
    scores, algorithm = model.vocab.scores, model.pipeline.algorithm
    seen = {scores[i] for i in _words(model.vocab)[None] if i < len(scores)} if scores else set()
    if len(seen) < _FEWEST_WORDS:
        return None
    whole = sum(float(score).is_integer() for score in seen) / len(seen)
    is_gguf = model.artifact.format is Format.GGUF
    if algorithm == "spm" and whole < 0.1:
        return "a Unigram table is run as BPE", f"set the tokenizer model to {'t5' if is_gguf else 'Unigram'}"
    if algorithm == "unigram" and whole > 0.9:
        return "a BPE table is run as Unigram", f"set the tokenizer model to {'llama' if is_gguf else 'BPE'}"
    return None


def _wrong_space(model: Model) -> tuple[str, str] | None:
    if not model.traits.stores_pipeline or model.vocab.spelling is not Spelling.METASPACE:
        return None
    written = " "
    for step in (*steps(model.pipeline.normalizer), *steps(model.artifact.main.content.get("pre_tokenizer"))):
        if step.get("type") == "ByteLevel":
            return "text is spelled byte by byte, and the tokens are not", "replace the ByteLevel step with Metaspace"
        if step.get("type") == "Metaspace":
            written = str(step.get("replacement"))
        elif step.get("type") == "Replace" and step.get("pattern") == {"String": " "}:
            written = str(step.get("content"))
    if written == "▁":
        return None
    return (
        f"the pipeline writes a space as {quote(written)}, and the tokens as `▁`",
        "make the Metaspace or Replace step write `▁` (U+2581)",
    )


@rule(Stage.PIPELINE, reads=["types", "tokens"], effect="encodes", uses=["pipeline"], needs=[needs.encoder])
def normalizer_hides_tokens(model: Model) -> Iterator[Fault]:
    """The normalizer removes capitals, accents or compatibility characters that many tokens have.

    Harm: those tokens are never produced. The model may have been trained so, and that makes this a warning.
    Example: a cased BERT whose tokenizer_config.json lacks `do_lower_case`, which defaults to true.
    Fix: turn the step off, unless the model was trained with it.
    """
    for folding in _FOLDINGS:
        lost, share = _lost(model, folding)
        words = list(lost.values())
        if share < _NEARLY_ALL or _lost(model, None)[1] >= 0.5:
            continue
        is_folded = _encode_words(model, words) == _encode_words(model, list(map(folding.apply, words)))
        cause = f"text is {folding.action}" if is_folded else "the pipeline changes or splits such words"
        location, advice = _switch(model, folding if is_folded else None, False)
        yield Fault(
            f"tokens with {folding.words}, such as {listing(map(model.describe, lost), 2)}, are never produced, "
            f"because {cause}",
            location,
            "warning",
            help=f"{advice}, unless the model was trained this way",
            evidence={"ids": list(lost)},
            subjects=["normalizer"],
            is_guess=True,
            assumes_complete=True,
        )
        return  # BERT's lowercasing strips accents too, so a second finding would have the same cause


@rule(Stage.PIPELINE, reads=["types", "tokens"], effect="encodes", uses=["files", "pipeline"], needs=[needs.encoder])
def normalizer_step_missing(model: Model) -> Iterator[Fault]:
    """The vocabulary has no capitals or no accents, and the normalizer does not remove them from text.

    Harm: such words become the unknown token. The model may have been trained so, and that makes this a warning.
    Example: `do_lower_case: false` over the vocabulary of an uncased BERT.
    Fix: turn the step on, unless the model was trained without it.
    """
    classes = _words(model.vocab)
    words = [word for word in classes[None].values() if word.isascii()][:_MOST_WORDS]
    if classes[_CASE] or len(words) < _FEWEST_WORDS:
        return
    changed = {_CASE: [word.capitalize() for word in words]}
    # BERT strips accents along with case. Any other vocabulary may just have been trained on text without them.
    if model.pipeline.algorithm == "wordpiece" and not classes[_ACCENTS]:
        changed[_ACCENTS] = [word.replace("e", "é") for word in words if "e" in word]
    for folding, texts in changed.items():
        unknown = [text for text, ids in zip(texts, _encode_words(model, texts), strict=True) if _is_lost(model, ids)]
        if unknown and len(unknown) >= _NEARLY_ALL * len(texts) and _lost(model, None)[1] < 0.5:
            location, advice = _switch(model, folding, True)
            yield Fault(
                f"words with {folding.words}, such as {quote(unknown[0])}, get the unknown token, because the "
                f"vocabulary has none and text is not {folding.action}",
                location,
                "warning",
                help=f"{advice}, unless the model was trained this way",
                subjects=["normalizer"],
                is_guess=True,
                assumes_complete=True,
            )
            return


def _is_lost(model: Model, ids: list[int]) -> bool:
    """Whether the word after the leading `a` holds the unknown token."""
    return any(i == model.id_of("unk") or model.text_of(i) in ("[UNK]", "<unk>") for i in ids[1:])


def _switch(model: Model, folding: _Folding | None, value: bool) -> tuple[Location, str]:
    """Where this format turns a folding on or off, and what to write there."""
    word, location = str(value).lower(), model.locate("normalizer")
    if folding and folding.config_key and model.pipeline.algorithm == "wordpiece":
        if model.artifact.format is Format.GGUF:
            key = NORMALIZER_KEYS[folding.gguf_name]
            return Location(key), f"set {key} to {word}"
        advice = f"set `{folding.config_key}` to {word} in {TOKENIZER_CONFIG}"
        if needs.TOKENIZER_JSON({needs.MODEL: model}):
            return Location(folding.config_key, TOKENIZER_CONFIG), advice
        return location, f"{advice}, and `{folding.gguf_name}` in the normalizer"
    return location, "add that step to the normalizer" if value else "remove that step from the pipeline"
