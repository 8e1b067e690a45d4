"""Our model of llama.cpp against the real one: same ids, bytes, stops, types and refusals."""

import functools
import itertools
import random
import re
import subprocess
import unicodedata

import gguf
import pytest

from tests.conformance.real_llama import RealLlama, Refused
from tests.conformance.texts import invalid_texts, seeded_texts, texts_around
from tests.runtimes.llamacpp import cases
from tests.runtimes.llamacpp.vocabularies import BYTE_TOKENS, bpe, metadata, spm
from tests.support import Type, Typed, rewrite_gguf
from tokcheck.knowledge import llamacpp, pins
from tokcheck.knowledge.history import LLAMA_CPP
from tokcheck.knowledge.llamacpp import MODELS
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS
from tokcheck.model.gguf import MERGES_KEY, SCORES_KEY, TOKENS_KEY, TYPES_KEY
from tokcheck.model.spelling import BYTE_ALPHABET, Spelling, to_byte_level
from tokcheck.model.vocab import WHOLE_KINDS, Kind
from tokcheck.readers.gguf_header import read_header
from tokcheck.runtimes.llamacpp.encoding import introsort
from tokcheck.runtimes.llamacpp.encoding.encoder import ExactEncoder
from tokcheck.runtimes.llamacpp.vocab.loader import load_vocab
from tokcheck.sources.local import FileBlob

CORPUS_FILES = [
    *(f"converted/{name}" for name in ("gemma-3", "llama-2", "llama-3-8b", "mistral-7b-instruct-v0.3", "qwen3")),
    *(f"gguf/{name}" for name in ("baichuan", "bert-bge", "deepseek-coder", "deepseek-llm", "falcon", "gpt-2")),
    *(f"gguf/{name}" for name in ("gpt-neox", "llama-spm", "mpt", "phi-3", "refact", "starcoder")),
]
TEXTS = seeded_texts(2000)
FEW_TEXTS = TEXTS[:500]


def read(path):
    return read_header(FileBlob(path)).metadata


@pytest.fixture
def write(tmp_path):
    """`write(fields)` gives the path of a GGUF with this metadata and no tensors."""
    empty = tmp_path / "empty.gguf"
    writer = gguf.GGUFWriter(empty, "llama")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()

    def typed(field):
        return Typed(field.value, Type(field.type), None if field.item_type is None else Type(field.item_type))

    return lambda fields: rewrite_gguf(empty, tmp_path / "made.gguf", {k: typed(v) for k, v in fields.items()})


def assert_same_loading(vocab, real):
    assert vocab.refusals == ()
    assert vocab.kinds == real.kinds()
    assert set(vocab.stops) == real.stops()
    assert (vocab.lstrip, vocab.rstrip) == real.stripping()
    flags = real.flags()
    assert flags.pop("ignore_merges") == vocab.ignore_merges
    assert flags == {flag: getattr(vocab.options, flag) for flag in flags}
    for role, token_id in real.special_ids().items():
        if vocab.id_origins.get(role) == "name":
            # Which of several fitting names wins depends on the order of a hash table.
            assert vocab.texts[token_id] in llamacpp.ROLE_NAMES[role]
        else:
            assert vocab.ids[role] == token_id, role


def assert_same_ids(encoder, real, texts, **options):
    expected = real.encode_many(texts, **options)
    wrong = [(t, ids) for t, ids in zip(texts, expected, strict=True) if encoder.encode(t, **options) != ids]
    assert sorted(wrong, key=lambda case: len(case[0]))[:3] == []
    return expected


def assert_agreement(path, texts, extras=100, encoder=None):
    """Also on `extras` texts of each hard kind: special tokens, invalid UTF-8, and random ids to decode."""
    encoder = encoder or ExactEncoder(load_vocab(read(path)))
    vocab, rng = encoder.vocab, random.Random(0)
    markers = [text for text, kind in zip(vocab.texts, vocab.kinds, strict=True) if kind in WHOLE_KINDS] or ["<s>"]
    with RealLlama(path) as real:
        assert_same_loading(vocab, real)
        sequences = assert_same_ids(encoder, real, texts)[:extras]
        sequences += assert_same_ids(encoder, real, ["", *texts_around(markers, extras)], add_special=True)
        assert_same_ids(encoder, real, texts_around(markers, extras // 2, seed=1), parse_special=False)
        assert_same_ids(encoder, real, invalid_texts(extras // 2))
        sequences += [rng.choices(range(len(vocab.texts)), k=8) for _ in range(extras)]
        for special in (True, False):
            assert [encoder.decode(ids, special=special) for ids in sequences] == real.decode_many(sequences, special)


# Real vocabularies


def test_llama_cpp_s_own_cases(corpus):
    inputs = sorted((corpus / "gguf").glob("*.gguf.inp"))
    assert inputs
    for path in inputs:
        encoder = ExactEncoder(load_vocab(read(path.with_suffix(""))))
        texts = path.read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
        expected = [list(map(int, line.split())) for line in path.with_suffix(".out").read_text().splitlines()]
        assert [encoder.encode(text, parse_special=False) for text in texts] == expected, path.name


@pytest.mark.parametrize("name", CORPUS_FILES)
def test_corpus_vocabulary(corpus, name):
    assert_agreement(corpus / f"{name}.gguf", TEXTS)


@pytest.mark.parametrize("name", ["gemma-4", "nomic-bert-moe", "qwen35"])
def test_llama_cpp_s_vocabulary(llama_source, name):
    assert_agreement(llama_source / "models" / f"ggml-vocab-{name}.gguf", TEXTS)


@pytest.fixture(scope="session")
def t5(hub_folder, convert):
    return convert(hub_folder("google-t5/t5-small"), "--vocab-only")


def test_t5(t5):
    assert_agreement(t5, TEXTS)


@pytest.mark.parametrize(
    "changes",
    [
        {"remove_extra_whitespaces": False},
        {"remove_extra_whitespaces": False, "add_space_prefix": False, "precompiled_charsmap": None},
        {"scores": None},
        {"token_type": lambda kinds: random.Random(0).choices([1] * 40 + [0, 2, 3, 4, 5], k=len(kinds))},
    ],
    ids=["spaces-kept", "no-normalization", "no-scores", "scrambled-types"],
)
def test_changed_unigram(t5, tmp_path, changes):
    changes = {f"tokenizer.ggml.{key}": change for key, change in changes.items()}
    assert_agreement(rewrite_gguf(t5, tmp_path / "t5.gguf", changes), FEW_TEXTS)


def test_unigram_with_nfc(t5, tmp_path):
    changes = {"tokenizer.ggml.normalizer.nfc": True, "tokenizer.ggml.precompiled_charsmap": None}
    path = rewrite_gguf(t5, tmp_path / "t5.gguf", changes)
    texts = [unicodedata.normalize("NFD", text) for text in FEW_TEXTS]
    known = [text for text in texts if all(unicodedata.ucd_3_2_0.category(char) != "Cn" for char in text)]
    assert_agreement(path, known, extras=0)


@pytest.mark.parametrize(("lowercase", "strip_accents"), [(False, None), (False, True), (True, False)])
def test_wordpiece_options(corpus, tmp_path, lowercase, strip_accents):
    prefix = "tokenizer.ggml.normalizer."
    changes = {prefix + "lowercase": lowercase, prefix + "strip_accents": strip_accents}
    assert_agreement(rewrite_gguf(corpus / "gguf/bert-bge.gguf", tmp_path / "bert.gguf", changes), FEW_TEXTS)


# Damaged vocabularies


def _renamed(tokens):
    return [f"{text}?{i}" if i % 7 == 0 else text for i, text in enumerate(tokens)]


def _shuffled(items):
    return random.Random(0).sample(items, len(items))


def _some_special(kinds):
    rng = random.Random(0)
    return [rng.choice((3, 4)) if kind == 1 and rng.random() < 0.2 else kind for kind in kinds]


DAMAGE = {
    "orphan-merges-and-missing-bytes": ("gpt-2", {TOKENS_KEY: _renamed}),
    "duplicate-merges": ("gpt-2", {MERGES_KEY: lambda merges: merges[5000:0:-3] + merges + merges[:5000]}),
    "shuffled-merges": ("gpt-2", {MERGES_KEY: _shuffled}),
    "nul-in-merges": ("gpt-2", {MERGES_KEY: lambda merges: [merge[:4] + "\0" + merge[4:] for merge in merges]}),
    "overlapping-bpe-specials": ("gpt-2", {TYPES_KEY: _some_special}),
    "equal-scores": ("llama-spm", {SCORES_KEY: lambda scores: [-1000.0] * len(scores)}),
    "shuffled-scores": ("llama-spm", {SCORES_KEY: _shuffled}),
    "no-scores-or-types": ("llama-spm", {SCORES_KEY: None, TYPES_KEY: None}),
    "literal-spaces": ("llama-spm", {TOKENS_KEY: lambda tokens: [text.replace("▁t", " t") for text in tokens]}),
    "overlapping-stripped-specials": ("phi-3", {TYPES_KEY: _some_special}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_vocabulary(corpus, tmp_path, damage):
    name, changes = DAMAGE[damage]
    assert_agreement(rewrite_gguf(corpus / f"gguf/{name}.gguf", tmp_path / "damaged.gguf", changes), FEW_TEXTS)


def test_overlapping_whitespace_specials_with_stripping(write):
    tokens = ["".join(chars) for length in (2, 3, 4) for chars in itertools.product("a \n", repeat=length)][::2]
    fields = spm("<|endoftext|>", *tokens, kinds=dict.fromkeys(tokens, Kind.USER_DEFINED), name="phi3")
    assert_agreement(write(fields), [], extras=1000)


def test_special_tokens_that_exhaust_the_quicksort(write, monkeypatch):
    """Lengths that rise and fall again make `std::sort` fall back on its heap sort."""
    heap_sorts, heap_sorted = [], introsort._heap_sorted
    monkeypatch.setattr(introsort, "_heap_sorted", lambda items: heap_sorts.append(items) or heap_sorted(items))
    lengths = range(2, 150)
    tokens = ["a" + "b" * n for n in lengths] + ["b" * n + "c" for n in reversed(lengths)]
    path = write(bpe(*tokens, kinds=dict.fromkeys(tokens, Kind.USER_DEFINED)))
    assert_agreement(path, ["a" + "b" * n + "c" for n in lengths], extras=0)
    assert heap_sorts


# Every pre-tokenizer


@functools.cache
def split_detector(is_byte_level):
    """A vocabulary that merges any neighbours in the texts, in random order, so that each misplaced split shows."""
    spell = (lambda text: to_byte_level(text.encode())) if is_byte_level else (lambda text: text.replace(" ", "▁"))
    texts = [spell(text.replace("\0", "")) for text in FEW_TEXTS]
    merges = _shuffled(sorted({" ".join(pair) for text in texts for pair in itertools.pairwise(text)}))
    words = {spell(word) for text in FEW_TEXTS for word in re.findall(r" ?[a-z]+|\n+", text)}
    base = BYTE_ALPHABET if is_byte_level else [*BYTE_TOKENS, *sorted(set("".join(texts[:250])))]
    tokens = list(dict.fromkeys([*base, *(merge.replace(" ", "") for merge in merges), *sorted(words), "<mask>"]))
    fields = metadata("gpt2", tokens, {"<mask>": Kind.CONTROL}, merges=merges, unknown_token_id=1)
    return ExactEncoder(load_vocab(fields))


def detector_for(name):
    return split_detector(PRE_TOKENIZERS[name].spelling is Spelling.BYTE_LEVEL).with_pre(name)


def changed(encoder, model="gpt2", **keys):
    return encoder.vocab.metadata | metadata(model, None, token_type=None, **keys)


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizer(write, name):
    encoder = detector_for(name)
    if name == "whitespace":
        # Under any other model, llama.cpp aborts on two spaces.
        encoder = ExactEncoder(load_vocab(changed(encoder, model="whitespace")))
    assert_agreement(write(encoder.vocab.metadata), FEW_TEXTS, extras=20, encoder=encoder)


def test_names_behave_alike_only_if_the_table_says_so():
    names = {family.behaviour: name for name, family in PRE_TOKENIZERS.items() if name != "whitespace"}
    by_ids = {}
    for name in names.values():
        assert by_ids.setdefault(repr(list(map(detector_for(name).encode, FEW_TEXTS))), name) == name


@pytest.mark.parametrize("name", ["qwen2", "sarvam-moe"])
def test_metaspace_before_the_first_word(write, name):
    assert_agreement(write(changed(detector_for(name), **{"metaspace.prepend_scheme": "first"})), FEW_TEXTS)


def test_the_tables_have_every_name_in_the_source(llama_source):
    source = (llama_source / "src/llama-vocab.cpp").read_text()
    assert set(re.findall(r'tokenizer_pre == "([^"]+)"', source)) == set(PRE_TOKENIZERS)
    assert set(re.findall(r'tokenizer_model == "([^"]+)"', source)) == set(MODELS)
    roles, by_pre = llamacpp.ROLE_NAMES.values(), llamacpp.STOP_NAMES_BY_PRE.values()
    known = set(itertools.chain(*roles, *by_pre, llamacpp.STOP_NAMES, llamacpp.ALWAYS_PRINTED))
    assert set(re.findall(r't\.first == "([^"]+)"', source)) == known


def test_names_that_the_old_build_accepts(write, old_llama_bin):
    def accepts(name):
        command = [old_llama_bin / "llama-tokenize", "-m", write(bpe(pre=name)), "-p", "a"]
        return subprocess.run(command, capture_output=True).returncode == 0

    known = LLAMA_CPP.at("pre", f"b{pins.OLD_LLAMA_BUILD}")
    assert [name for name in PRE_TOKENIZERS if accepts(name) != (name in known)] == []


def test_every_token_name_has_its_effect(write):
    for name in sorted({*itertools.chain(*llamacpp.ROLE_NAMES.values()), *llamacpp.STOP_NAMES}):
        with RealLlama(write(bpe(name))) as real:
            assert_same_loading(load_vocab(bpe(name)), real)


# Algorithms for which no real vocabulary is at hand


def _substrings(sources, count, longest):
    rng = random.Random(0)
    starts = ((source, rng.randrange(len(source))) for source in rng.choices(sources, k=count))
    return sorted({source[start : start + rng.randint(1, longest)] for source, start in starts})


def test_rwkv(write):
    pieces = {bytes([byte]) for byte in range(256)}.union(_substrings([text.encode() for text in TEXTS], 9000, 8))
    tokens = ["<s>", *(repr(piece)[2:-1] for piece in sorted(pieces)), "\\xZZa", "a\\x4", "b\\"]
    assert_agreement(write(metadata("rwkv", tokens, {"<s>": Kind.CONTROL})), TEXTS)


@pytest.mark.parametrize("model", ["plamo2", "plamo3"])
def test_plamo(write, model):
    rng, markers = random.Random(0), ["<|plamo:unk|>", "<|plamo:bos|>", "<|plamo:eos|>", "<|plamo:pad|>"]
    texts = [*TEXTS[:1700], *texts_around([*markers, "<|plamo:|>", "<|plamo:aaaa|>", ">>>>", "<<<<"], 300)]
    pieces = [piece for piece in _substrings(texts, 9000, 6) if "\0" not in piece]
    tokens = list(dict.fromkeys([*markers, *BYTE_TOKENS, *pieces]))
    scores = [rng.choice((-rng.random() * 20, -rng.random() * 20, -5.0, -1000.0, -3000.0)) for _ in tokens]
    fields = metadata(model, tokens, dict.fromkeys(markers, Kind.CONTROL), scores=scores, add_bos_token=True)
    assert_agreement(write(fields), texts)


@pytest.mark.parametrize(("auto_tags", "tails"), [(False, []), (True, ["ANNNNN", "CTNNNN"])])
def test_dna(write, auto_tags, tails):
    rng = random.Random(0)
    kmers = [*map("".join, itertools.product("ACGT", repeat=6)), *tails][1:]
    parts = ("<dna>", "</dna>", "ACGTAC", "acgt", "N", "CT", "A", " ", "\xa0", "é", "x", "AC GT\tA CCA T G", "GATTACA")
    texts = ["".join(rng.choices(parts, k=rng.randint(1, 12))) for _ in range(2000)]
    tokens = ("<dna>", "</dna>", "<oov>", *(kmer + "\ue000" for kmer in kmers))
    assert_agreement(write(bpe(*tokens, model="hybriddna", pre="qwen2", dna_auto_tags=auto_tags)), texts)


# The answers that the offline tests expect


@pytest.mark.parametrize("name", cases.ENCODINGS)
def test_literal_ids(write, name):
    fields, text, ids = cases.ENCODINGS[name]
    with RealLlama(write(fields)) as real:
        assert real.encode(text, add_special=True) == ids
        assert_same_loading(load_vocab(fields), real)


@pytest.mark.parametrize("name", cases.DECODINGS)
def test_literal_bytes(write, name):
    fields, ids, special, expected = cases.DECODINGS[name]
    with RealLlama(write(fields)) as real:
        assert real.decode_many([ids], special) == [expected]


@pytest.mark.parametrize("name", cases.ACCEPTED)
def test_oddities_really_load(write, name):
    assert_agreement(write(cases.ACCEPTED[name]), TEXTS[:10], extras=10)


@pytest.mark.parametrize("name", cases.REFUSALS)
def test_each_refusal_really_is_one(write, name):
    fields, cause, _ = cases.REFUSALS[name]
    if cause == "no-id":
        with RealLlama(write(fields)) as real, pytest.raises(Refused, match="LLAMA_TOKEN_NULL"):
            real.encode("", add_special=True)
    else:
        with pytest.raises(Refused):
            RealLlama(write(fields))


@pytest.mark.parametrize("name", cases.ABORTS)
def test_each_abort_really_is_one(write, name):
    fields, text = cases.ABORTS[name]
    with RealLlama(write(fields)) as real, pytest.raises(Refused):
        real.encode(text)


def test_greedy_generation(smollm2_f16):
    with RealLlama(smollm2_f16, vocab_only=False) as real:
        assert "Paris" in real.greedy("The capital of France is", 4)
