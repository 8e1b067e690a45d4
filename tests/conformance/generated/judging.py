"""Exports one generated tokenizer to every format, and asks the real libraries whether each "exact" is true."""

import random
import tempfile
from pathlib import Path
from typing import NamedTuple

from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

import tokcheck
from tests.conformance import real_targets
from tests.conformance.generated.language import Language
from tests.conformance.generated.with_sentencepiece import tokenizer_model
from tests.conformance.generated.with_tokenizers import tokenizer_json
from tests.conformance.promises import FINDS_SPECIAL_TOKENS, promised
from tests.conformance.real_llama import Refused

FORMATS = ("folder", "tokenizer.json", "tokenizer.model", "gguf", "tiktoken", "llama2.c")
NAMES = {"gguf": "out.gguf", "llama2.c": "tokenizer.bin"}


class Outcome(NamedTuple):
    seed: int
    source: str
    to: str
    is_exact: bool
    untruth: str = ""


def generated(seed, folder):
    rng = random.Random(seed)
    language = Language(rng)
    make, name = (tokenizer_model, "tokenizer.model") if seed % 3 == 0 else (tokenizer_json, "tokenizer.json")
    return make(rng, language, folder / name), language.trials(seed)


def outcomes(seed, formats=FORMATS):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "out")).mkdir()
        path, texts = generated(seed, Path(name))
        source = tokcheck.load(path)
        return [judged(seed, path, source, to, folder / NAMES.get(to, to), texts) for to in formats]


def judged(seed, path, source, to, output, texts):
    try:
        report = tokcheck.export(source, to, output)
    except tokcheck.TokcheckError as error:
        return Outcome(seed, path.name, to, False, str(error) if "internal error" in str(error) else "")
    if not report.exact:
        return Outcome(seed, path.name, to, False)
    texts = promised(texts, source._model, to, report.notices)
    try:
        untruth = other_ids(path, to, output, texts, report.pattern) or other_text(
            path, to, output, texts, report.notices
        )
    except Refused as error:
        untruth = f"llama.cpp fails: {error}"
    return Outcome(seed, path.name, to, True, untruth)


def other_ids(path, to, output, texts, pattern):
    is_wrapped = path.name == "tokenizer.json" and to in FINDS_SPECIAL_TOKENS
    for add_special, tried in ((False, texts), (True, texts[:5] if is_wrapped else [])):
        expected = real_targets.encode(path.name, path, tried, add_special)
        cases = [(text, ids) for text, ids in zip(tried, expected, strict=True) if ids is not None]
        found = real_targets.encode(to, output, [text for text, _ in cases], add_special, pattern) if cases else []
        if wrong := [(*case, ids) for case, ids in zip(cases, found, strict=True) if case[1] != ids]:
            return f"{len(wrong)} texts get other ids, such as {min(wrong, key=lambda it: len(it[0]))!a}"
    return ""


def decoder_of(path):
    if path.name == "tokenizer.model":
        return SentencePieceProcessor(model_file=str(path)).decode
    return Tokenizer.from_file(str(path)).decode


def other_text(path, to, output, texts, notices):
    """Ids with a special token are left out, as each library skips or prints those in its own way."""
    if to not in ("tokenizer.json", "tokenizer.model"):
        return ""
    said, specials = " ".join(notices), set(tokcheck.load(path)._model.whole_ids)
    source, copy = decoder_of(path), decoder_of(output)
    for text, ids in zip(texts, real_targets.encode(path.name, path, texts), strict=True):
        if ids and specials.isdisjoint(ids):
            forms = [copy(ids), source(ids), *([text] if "come back as they were written" in said else [])]
            found, *allowed = (form.replace(" ", "") if "way with spaces" in said else form for form in forms)
            if found not in allowed:
                return f"{text!a} is decoded as {forms[0]!a}, and not {forms[1]!a}"
    return ""
