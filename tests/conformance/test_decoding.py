"""Decoding and pairs against the real libraries: whole and streamed, with special tokens kept and skipped."""

import itertools
import random
from pathlib import Path

import mistral_common
import pytest
import sentencepiece
from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from tests.support import FIXTURES, copy_folder
from tokcheck.api.inputs import open_model
from tokcheck.compare.rules.decoding.samples import EVERYDAY, PLAIN
from tokcheck.model.run import Run

BASES = ["bpe", "spm", "unigram", "wordpiece"]


def sequences_for(model):
    texts = [*EVERYDAY, *(f"the {model.text_of(i)} boat{model.text_of(i)}s" for i in model.whole_ids[:8])]
    return [model.encode(text, add_special) for text in texts for add_special in (False, True)]


def assert_decodes_as(engine, path, more=()):
    ours, real = open_model(path), open_model(path, Run(engines=frozenset({engine})))
    assert real.traits.is_opaque
    sequences = [*sequences_for(ours), *more]
    for options in itertools.product((False, True), repeat=2):
        assert ours.decode_many(sequences, *options) == real.decode_many(sequences, *options), options
    return ours, real


@pytest.mark.parametrize("base", BASES)
def test_llama_cpp(base):
    draw = random.Random(0)
    assert_decodes_as("llama.cpp", FIXTURES / f"{base}.gguf", [draw.choices(range(300), k=8) for _ in range(100)])


@pytest.mark.parametrize("clean_up", [False, True])
@pytest.mark.parametrize("base", BASES)
def test_transformers(tmp_path, base, clean_up):
    edits = {"tokenizer_config.json": lambda config: config.update(clean_up_tokenization_spaces=clean_up)}
    models = assert_decodes_as("transformers", copy_folder(FIXTURES / base, tmp_path, edits))
    ours, real = (model.tokenizer.pair_encoder().encode_pairs([(PLAIN, "a"), (PLAIN, None)]) for model in models)
    assert ours == real


def test_tokens_that_only_the_side_files_add_or_mark(tmp_path):
    def edit(config):
        config["added_tokens_decoder"]["639"]["special"] = True
        config["added_tokens_decoder"]["640"] = {"content": "<|more|>", "special": True}
        config["added_tokens_decoder"]["641"] = {"content": "Quayside", "special": False}

    folder = copy_folder(FIXTURES / "bpe", tmp_path, {"tokenizer_config.json": edit})
    assert_decodes_as("transformers", folder, [[300, 639, 640, 641, 301]])


@pytest.mark.parametrize("base", ["spm", "wordpiece"])
def test_a_folder_without_tokenizer_json(tmp_path, base):
    assert_decodes_as("transformers", copy_folder(FIXTURES / base, tmp_path, {"tokenizer.json": None}))


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("base", BASES)
def test_the_stream_of_tokenizers(base, skip):
    path = FIXTURES / base / "tokenizer.json"
    ours, real = open_model(path), Tokenizer.from_file(str(path))
    for ids in sequences_for(ours):
        stream = DecodeStream(skip_special_tokens=skip)
        assert ours.decode_many([ids], skip, streamed=True) == ["".join(stream.step(real, i) or "" for i in ids)]


def test_sentencepiece_and_llama2c(corpus):
    path = corpus / "llama2c/tokenizer.model"
    real = sentencepiece.SentencePieceProcessor(str(path))
    sequences = real.encode(list(EVERYDAY), add_bos=True, add_eos=True)
    for model in map(open_model, (path, corpus / "llama2c/tokenizer.bin")):
        assert model.decode_many(sequences, skip_special=True) == real.decode(sequences)


def test_tekken():
    path = Path(mistral_common.__file__).parent / "data/tekken_240718.json"
    ours, real = open_model(path), Tekkenizer.from_file(path)
    sequences = [real.encode(text, bos=True, eos=True) for text in EVERYDAY]
    for skip, policy in ((False, SpecialTokenPolicy.KEEP), (True, SpecialTokenPolicy.IGNORE)):
        expected = [real.decode(ids, policy) for ids in sequences]
        assert ours.decode_many(sequences, skip) == ours.decode_many(sequences, skip, streamed=True) == expected
