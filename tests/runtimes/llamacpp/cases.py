"""Small cases with literal answers. tests/conformance confirms each answer with the real llama.cpp."""

import struct

from tests.runtimes.llamacpp.vocabularies import BYTE_TOKENS, bpe, metadata, spm
from tokcheck.model.gguf import Field, GgufType
from tokcheck.model.vocab import Kind

CONTROL, USER = Kind.CONTROL, Kind.USER_DEFINED
ABC = ("▁", "a", "b", "c", "ab", "bc")
# One rule, "A" to "b": the root, the node for "A" with its leaf at 0x40, and the replacement.
CHARSMAP = [*struct.pack("<257I", 1024, *[0] * 0x40, 1 << 31, 1 << 10 | 0x141, *[0] * 190), *b"b\0"]


def wordpiece(*tokens, **keys):
    ids = {"unknown_token_id": 0, "bos_token_id": 1, "seperator_token_id": 2}
    return metadata("bert", ["[UNK]", "[CLS]", "[SEP]", *tokens], **{**ids, **keys})


def unigram(**keys):
    scores = [0.0, 0.0, 0.0, -1.0, -2.0, -2.0, -5.0, -2.5]
    kinds = {"<pad>": CONTROL, "</s>": CONTROL, "<unk>": Kind.UNKNOWN}
    return metadata("t5", ["<pad>", "</s>", "<unk>", "▁", "a", "b", "ab", "▁a"], kinds, scores=scores, **keys)


def raw_bpe(model="gpt2", **keys):
    tokens = ["<bos>", "▁", "a", "▁a", "a▁a", "\n", "\n\n", *BYTE_TOKENS]
    return metadata(model, tokens, merges=["▁ a", "a ▁a"], bos_token_id=0, **keys)


def plamo(model):
    return metadata(model, ["<unk>", "<bos>", "<eos>", "<pad>", "a", " ", " a", *BYTE_TOKENS], scores=[-1.0] * 263)


def dna(**keys):
    return bpe("<dna>", "</dna>", "<oov>", "ACGTAC\ue000", "GTAAAA\ue000", model="hybriddna", **keys)


def phi3(name):
    return spm("<|endoftext|>", "<|user|>", "▁", "a", kinds={"<|user|>": CONTROL}, name=name)


# name: (metadata, text, ids with special tokens added and parsed)
ENCODINGS = {
    "spm-highest-score": (spm(*ABC, scores=[0.0] * 7 + [-2.0, -1.0] + [0.0] * 256), "abc", [1, 3, 4, 8]),
    "spm-equal-scores-go-left": (spm(*ABC), "abc", [1, 3, 7, 6]),
    "spm-space-after-special": (spm(*ABC), "a</s>b", [1, 3, 4, 2, 3, 5]),
    "spm-no-prefix": (spm(*ABC, add_space_prefix=False, add_bos_token=False, add_eos_token=True), "a", [4, 2]),
    "spm-byte-fallback": (spm("▁"), "é", [1, 3, 199, 173]),
    "spm-token-across-words": (spm("▁", "a", "a▁"), "a a", [1, 3, 5, 4]),
    "spm-invalid-utf8": (spm("▁", "a"), "\udcc3aa", [1, 3, 200, 102, 4]),
    "bpe-rank": (bpe("ab", "bc", merges=("b c", "a b")), "abc", [97, 257]),
    "bpe-first-duplicate-counts": (bpe("ab", "bc", merges=("a b", "b c", "a b")), "abc", [256, 99]),
    "bpe-orphan-merge-drops-the-space": (bpe(merges=("Ġ a",)), " a", [97]),
    "bpe-merges-stay-in-a-word": (bpe("a1", merges=("a 1",)), "a1", [97, 49]),
    "bpe-ignore-merges": (bpe("abc", pre="llama-bpe"), "abc", [11, 256]),
    "bpe-obeys-merges": (bpe("abc", pre="smaug-bpe"), "abc", [97, 98, 99]),
    "bpe-pinned-letter": (bpe("að", merges=("a ð",)), "a\U0002ebf0", [256, 174, 175, 176]),
    "bpe-newer-letter": (bpe("að", merges=("a ð",)), "a\U000105c0", [97, 240, 144, 151, 128]),
    "bpe-digits-from-the-right": (bpe("12", "34", merges=("1 2", "3 4"), pre="tiny_aya"), "1234", [49, 50, 257]),
    "bpe-digits-from-the-left": (bpe("12", "34", merges=("1 2", "3 4"), pre="dbrx"), "1234", [256, 51, 52]),
    "bpe-invalid-utf8": (bpe(), "\udcff", [239, 191, 189]),
    "gemma4": (raw_bpe("gemma4", add_bos_token=False), "a a\n\n!", [0, 4, 6, 40]),
    "mmbert": (raw_bpe(pre="mmbert"), "a a\n\n", [3, 3, 6]),
    "sarvam": (raw_bpe(pre="sarvam-moe", **{"metaspace.prepend_scheme": "first"}), "a\n\n", [3, 5, 5]),
    "whitespace": (bpe(model="whitespace"), "A b", [97, 98]),
    "soprano": (bpe(pre="soprano", unknown_token_id=0), "A \t b", [97, 0, 98]),
    "dna": (dna(), "x<dna>acgtacGT</dna>", [120, 256, 259, 260, 257]),
    "dna-auto-tags": (dna(dna_auto_tags=True), "xACGTAC", [120, 256, 259, 257]),
    "longest-special-wins": (bpe("<a", "a>>", kinds={"<a": CONTROL, "a>>": USER}), "<a>>", [60, 257]),
    "normal-marker-falls-apart": (bpe("<x>"), "<x>", [60, 120, 62]),
    "stop-name-becomes-control": (bpe("<eos>"), "<eos>", [256]),
    "phi3-rstrip": (phi3("Phi-3 mini"), "<|user|>  a", [1, 4, 5, 6]),
    "other-name-no-rstrip": (phi3("Phi-2"), "<|user|>  a", [1, 4, 5, 5, 5, 6]),
    "mask-lstrip": (bpe("<mask>", kinds={"<mask>": CONTROL}, pre="jina-v2-de"), "a <mask> ", [97, 256, 32]),
    "wordpiece": (wordpiece("▁ca", "fe", "▁!", add_bos_token=False), "CAFÉ! caz", [1, 3, 4, 5, 0, 2]),
    "wordpiece-cased": (wordpiece("▁É", "▁e", **{"normalizer.lowercase": False}), "É", [1, 3, 2]),
    "unigram": (unigram(add_space_prefix=True), "ab xyz", [7, 5, 3, 2, 1]),
    "unigram-extra-spaces": (unigram(remove_extra_whitespaces=True), "  a   b ", [7, 3, 5, 1]),
    "unigram-charsmap": (unigram(precompiled_charsmap=CHARSMAP), "aA", [4, 5, 1]),
    "unigram-ignores-overrides": (
        metadata("t5", ["a", "<|tool_response>", "?", "</s>"], {"</s>": CONTROL}),
        "</s>",
        [2, 1],
    ),
    "rwkv": (metadata("rwkv", ["<s>", "\\n", "a", "a\\n", "\\xc3\\xa9"], add_bos_token=True), "aa\né", [2, 3, 4]),
    "plamo2": (plamo("plamo2"), "\ufeff  a!", [5, 6, 40]),
    "plamo3": (plamo("plamo3"), "  a!", [5, 5, 4, 40]),
}

# name: (metadata, ids, whether special tokens are printed, bytes)
DECODINGS = {
    "spm": (spm("▁a"), [3, 3, 2, 259], True, b"a a</s>\xff"),
    "spm-hidden-special": (spm("▁a"), [1, 3, 2], False, b" a"),
    "clean-spaces": (bpe(), [*b"a , it 's ' b"], True, b"a, it's'b"),
    "spaces-kept": (bpe(pre="qwen2"), [*b"a , it 's"], True, b"a , it 's"),
    "outside-the-alphabet": (bpe("a b"), [256], True, b"a[UNK_BYTE_0x20a b]b"),
    "unused-is-empty": (bpe("x1", kinds={"x1": Kind.UNUSED}), [97, 256], True, b"a"),
    "dna": (dna(), [259], True, b"ACGTAC"),
}

# name: (metadata, cause, key under `tokenizer.ggml.`)
REFUSALS = {
    "int32-id": (spm(eos_token_id=Field(GgufType.INT32, 1)), "wrong-type", "eos_token_id"),
    "deprecated-id": (spm(prefix_token_id="1"), "wrong-type", "prefix_token_id"),
    "integer-flag": (spm(add_bos_token=1), "wrong-type", "add_bos_token"),
    "integer-pre": (spm(pre=1), "wrong-type", "pre"),
    "integer-name": (spm(name=3), "wrong-type", "general.name"),
    "uint32-types": (spm(token_type=Field(GgufType.ARRAY, [1] * 259, GgufType.UINT32)), "wrong-type", "token_type"),
    "double-scores": (spm(scores=Field(GgufType.ARRAY, [0.0] * 259, GgufType.FLOAT64)), "wrong-type", "scores"),
    "scalar-merges": (bpe(merges="a b"), "wrong-type", "merges"),
    "scalar-suppress": (spm(suppress_tokens=1), "wrong-type", "suppress_tokens"),
    "type-count": (spm(token_type_count=Field(GgufType.INT32, 2)), "wrong-type", "token_type_count"),
    "no-model": (metadata(None, ["a"]), "missing-key", "model"),
    "no-tokens": (metadata("llama", None, add_bos_token=False), "missing-key", "tokens"),
    "no-merges": (bpe(merges=None), "missing-key", "merges"),
    "unknown-model": (bpe(model="gpt9"), "unknown-model", "model"),
    "unknown-pre": (bpe(pre="qwen99"), "unknown-pre", "pre"),
    "short-types": (spm(token_type=[1]), "short-array", "token_type"),
    "short-scores": (spm(scores=[0.0]), "short-array", "scores"),
    "duplicate": (spm("a", "a"), "duplicate-token", "tokens"),
    "duplicate-before-nul": (spm("a", "a\0b"), "duplicate-token", "tokens"),
    "phi3-without-endoftext": (spm(name="my-phi3"), "missing-token", "general.name"),
    "plamo-without-bytes": (metadata("plamo2", [*"abcd", *BYTE_TOKENS[1:]]), "missing-token", "tokens"),
    "bos-without-id": (bpe(pre="glm4", add_bos_token=True), "no-id", "bos_token_id"),
    "eos-without-id": (raw_bpe("gemma4", add_eos_token=True), "no-id", "eos_token_id"),
    "sep-without-id": (wordpiece(seperator_token_id=None), "no-id", "seperator_token_id"),
    "unknown-scheme": (spm(**{"metaspace.prepend_scheme": "often"}), "bad-value", "metaspace.prepend_scheme"),
    "always-on-bpe": (bpe(**{"metaspace.prepend_scheme": "always"}), "bad-value", "metaspace.prepend_scheme"),
    "empty-charsmap": (unigram(precompiled_charsmap=[]), "bad-value", "precompiled_charsmap"),
    "cut-charsmap": (unigram(precompiled_charsmap=CHARSMAP[:99]), "bad-value", "precompiled_charsmap"),
    "wild-charsmap": (unigram(precompiled_charsmap=[4, 0, 0, 0, 0, 0, 0, 0, 0]), "bad-value", "precompiled_charsmap"),
    "short-byte-token": (spm("a", kinds={"a": Kind.BYTE}), "bad-value", "token_type"),
    "wordpiece-byte-token": (wordpiece("<0x41>"), "bad-value", "token_type"),
}

# Odd, but llama.cpp loads them.
ACCEPTED = {
    "unknown-pre-on-spm": spm(pre="qwen99"),
    "unknown-pre-on-gemma4": raw_bpe("gemma4", pre="qwen99"),
    "no-pre": bpe(pre=None),
    "empty-pre": bpe(pre=""),
    "kimi-without-merges": bpe(pre="kimi-k2", merges=None),
    "junk-merges": bpe(merges=("", "a", " ", "a b c", "\udcff x")),
    "scalar-merges-on-spm": spm(merges="a b"),
    "no-types": spm(token_type=None),
    "long-types": spm(token_type=[1] * 300),
    "unknown-types": spm(token_type=[7, -1, 300] + [1] * 256),
    "integer-scores": spm(scores=Field(GgufType.ARRAY, [1] * 259, GgufType.INT32)),
    "empty-tokens": spm("", "", "\0a"),
    "invalid-utf8": spm("\udcff"),
    "id-out-of-range": bpe(eos_token_id=256),
    "deprecated-id-wins": bpe(fim_pre_token_id=1, prefix_token_id=2),
    "always-on-spm": spm(**{"metaspace.prepend_scheme": "always"}),
    "stops-by-key": bpe(eos_token_id=1, eot_token_id=2, eom_token_id=3, fim_pad_token_id=4, padding_token_id=5),
    "stops-by-name": bpe("[PAD]", "<|im_end|>", "<|user|>", "<PRE>", "</s>"),
    "flint": bpe("<|user|>", pre="flint"),
    "harmony": bpe("<|end|>", "<|call|>", "<|return|>", "<|start|>", eot_token_id=256),
    "half-harmony": bpe("<|end|>", "<|call|>"),
    "plain-s": bpe("</s>", "<|tool_response>", eos_token_id=256),
    "plamo-eos-stops": bpe("</s>", "<|plamo:eos|>", eos_token_id=257),
    "plamo-eos-does-not-stop": bpe("</s>", "<|plamo:eos|>"),
    "beam": bpe("</s>", '<rfl:parameter name="'),
    "modern-bert": bpe("[MASK]", name="Modern-BERT"),
}

# name: (metadata, a text on which llama.cpp aborts)
ABORTS = {
    "missing-byte-token": (metadata("llama", ["<unk>", "<s>", "</s>", "▁"]), "x"),
    "space-in-a-raw-word": (bpe(pre="whitespace"), "a  b"),
    "unterminated-replacement": (unigram(precompiled_charsmap=CHARSMAP[:-1]), "A"),
}
