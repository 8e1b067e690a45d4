"""Generated tokenizers keep their ids on the way through other formats and back."""

import tempfile
from pathlib import Path

import pytest
from gguf import GGUFWriter, TokenType
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tokcheck
from tokcheck.model.spelling import to_byte_level

LETTERS = "abcé"
NAMES = {"gguf": "model.gguf"}
# Shrinking would export hundreds of times.
quick = settings(max_examples=2, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
texts = st.lists(st.text(LETTERS, min_size=1, max_size=9), min_size=1, max_size=5).map(" ".join)


def grown(rng, alphabet, space):
    """Merges of earlier tokens, each making a new token in which a space can only come first."""
    tokens, merges = [*alphabet, space], []
    for _ in range(rng.randint(10, 60)):
        left, right = rng.choice(tokens), rng.choice(tokens)
        if space not in right and left + right not in tokens and len(left + right) < 7:
            tokens.append(left + right)
            merges.append((left, right))
    return tokens, merges


def byte_level(rng, writer):
    _, merges = grown(rng, sorted(set(to_byte_level(LETTERS.encode()))), "Ġ")
    tokens = [*to_byte_level(bytes(range(256))), *map("".join, merges)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(rng.choice(["gpt-2", "qwen2", "llama-bpe"]))
    writer.add_token_merges(list(map(" ".join, merges)))
    return tokens, [TokenType.NORMAL] * len(tokens)


def scored(rng, writer, model, byte_tokens):
    tokens, _ = grown(rng, LETTERS, "▁")
    # Distinct scores whose sums are exact, so that no rounding decides a tie.
    scores = [-score / 64 for score in rng.sample(range(64, 2000), len(tokens))]
    writer.add_tokenizer_model(model)
    writer.add_token_scores([0.0] * (3 + len(byte_tokens)) + scores)
    writer.add_add_space_prefix(rng.random() < 0.5)
    writer.add_unk_token_id(0)
    return byte_tokens + tokens, [TokenType.BYTE] * len(byte_tokens) + [TokenType.NORMAL] * len(tokens)


def sentencepiece_bpe(rng, writer):
    return scored(rng, writer, "llama", [f"<0x{byte:02X}>" for byte in range(256)])


def unigram(rng, writer):
    return scored(rng, writer, "t5", [])


def wordpiece(rng, writer):
    tokens = [token for token in grown(rng, "abce", "▁")[0] if token != "▁"]
    writer.add_tokenizer_model("bert")
    writer.add_unk_token_id(0)
    writer.add_sep_token_id(2)
    writer.add_pad_token_id(0)
    writer.add_mask_token_id(0)
    return tokens, [TokenType.NORMAL] * len(tokens)


def generated(path, algorithm, rng):
    writer = GGUFWriter(path, "llama")
    tokens, kinds = algorithm(rng, writer)
    writer.add_token_list(["<unk>", "<s>", "</s>", *tokens])
    first = TokenType.UNKNOWN if algorithm in (sentencepiece_bpe, unigram) else TokenType.CONTROL
    writer.add_token_types([first, TokenType.CONTROL, TokenType.CONTROL, *kinds])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("algorithm", "route"),
    [
        (byte_level, ("folder", "gguf")),
        (sentencepiece_bpe, ("tokenizer.json", "tokenizer.model", "gguf")),
        (unigram, ("tokenizer.model", "folder", "gguf")),
        (wordpiece, ("tokenizer.json", "gguf")),
    ],
)
@quick
@given(rng=st.randoms(use_true_random=True), samples=st.lists(texts, min_size=20, max_size=20))
def test_a_round_trip_keeps_the_tokens_and_the_ids(algorithm, route, rng, samples):
    with tempfile.TemporaryDirectory() as folder:
        first = last = tokcheck.load(generated(Path(folder, "source.gguf"), algorithm, rng))
        expected = [first.encode(text, add_special=False) for text in samples]
        for to in route:
            output = Path(folder, NAMES.get(to, to))
            # The libraries part ways on unknown characters, which the samples do not have.
            report = tokcheck.export(last, to, output, inexact=algorithm in (unigram, wordpiece))
            assert report.written, [finding.message for finding in report.findings]
            last = tokcheck.load(output)
            assert [last.encode(text, add_special=False) for text in samples] == expected
        assert list(last.tokens) == list(first.tokens)
