"""A port with one fault gets that cause, and a faithful one passes."""

import json

import pytest
from sentencepiece import SentencePieceProcessor

import tokcheck
from tests.compare.rules.ports.small_port import SmallPort
from tests.support import FIXTURES, copy_folder, problems
from tokcheck.readers.sentencepiece_model import new_proto

CAUSES = {
    "prefix": "space-prefix",
    "always bos": "bos-or-eos",
    "never bos": "bos-or-eos",
    "specials split": "special-tokens",
    "no normalizer": "normalizer",
    "lowercase": "normalizer",
    "gpt-2's pattern": "split-pattern",
    "single digits": "split-pattern",
    "splits at spaces": "split-pattern",
    "spaces apart": "split-pattern",
    "merges reversed": "merge-order",
    "merges sorted": "merge-order",
    "merges from the left": "merge-order",
    "characters for bytes": "bytes",
    "ascii only": "bytes",
    "decodes each token": "decoding",
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    document = json.loads((FIXTURES / "bpe/tokenizer.json").read_bytes()) | {"normalizer": {"type": "NFC"}}
    return copy_folder(FIXTURES / "bpe", tmp_path_factory.mktemp("nfc"), {"tokenizer.json": json.dumps(document)})


def causes(report):
    return [finding.evidence["cause"] for finding in report.findings if finding.rule == "port-differs"]


def test_a_faithful_port_passes(reference):
    report = tokcheck.compare(reference, SmallPort(reference / "tokenizer.json"))
    assert (report.findings, report.skipped, report.pairs[0].verdict) == ((), (), "equivalent")
    assert report.pairs[0].probes > 1500


@pytest.mark.parametrize("fault", CAUSES)
def test_each_fault_gets_its_cause_and_a_short_proof(reference, fault):
    port = SmallPort(reference / "tokenizer.json", fault)
    report = tokcheck.compare(reference, port)
    assert (causes(report), report.ok, report.pairs[0].verdict) == ([CAUSES[fault]], False, "different")
    if fault not in ("decodes each token", "ascii only"):
        example = report.pairs[0].counterexample
        assert example["candidate"]["ids"] == port.encode(example["text"], example["add_special"])
        assert len(example["text"]) <= len("<|begin_of_text|>")


def test_two_faults_are_both_named(reference):
    port = SmallPort(reference / "tokenizer.json", "specials split")
    report = tokcheck.compare(reference, lambda text: port.encode(text, add_special=True))
    assert causes(report) == ["bos-or-eos", "special-tokens"]


def test_an_exception_is_shown_with_its_text(reference):
    port = SmallPort(reference / "tokenizer.json")
    report = tokcheck.compare(reference, lambda text: port.encode(text) if "|" not in text else {}[text])
    assert causes(report) == ["exception"]
    assert "KeyError: '|'" in str(report)


def test_ids_that_are_all_shifted_are_another_vocabulary(reference):
    port = SmallPort(reference / "tokenizer.json")
    assert causes(tokcheck.compare(reference, lambda text: [i + 1 for i in port.encode(text)])) == ["vocabulary"]


def sentencepiece_with(fault):
    real = SentencePieceProcessor(model_file=str(FIXTURES / "spm/tokenizer.model"))
    proto = new_proto()
    proto.ParseFromString(real.serialized_model_proto())
    proto.normalizer_spec.add_dummy_prefix = False
    bare = SentencePieceProcessor(model_proto=proto.SerializeToString())
    return {
        None: lambda text: real.encode(text),
        "space-prefix": lambda text: bare.encode(text),
        "bos-or-eos": lambda text: [*real.encode(text), real.eos_id()],
        "bytes": lambda text: [real.unk_id() if real.is_byte(i) else i for i in real.encode(text)],
    }[fault]


@pytest.mark.parametrize("cause", [None, "space-prefix", "bos-or-eos", "bytes"])
def test_a_port_of_sentencepiece(cause):
    report = tokcheck.compare(FIXTURES / "spm/tokenizer.model", sentencepiece_with(cause))
    assert causes(report) == ([cause] if cause else [])


def test_a_port_of_wordpiece_that_keeps_capitals(tmp_path):
    document = json.loads((FIXTURES / "wordpiece/tokenizer.json").read_bytes())
    document["normalizer"] |= {"lowercase": False, "strip_accents": False}
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    cased = tokcheck.load(tmp_path / "tokenizer.json")
    assert causes(tokcheck.compare(FIXTURES / "wordpiece", cased.encode)) == ["normalizer"]


@pytest.mark.parametrize("has_specials", [True, False])
def test_a_tiktoken_encoding(has_specials):
    import tiktoken

    port, vocab = SmallPort(FIXTURES / "bpe/tokenizer.json"), tokcheck.load(FIXTURES / "bpe")._model.vocab
    ranks = {vocab.surface(i): i for i in port.vocab.values() if i not in port.added.values()}
    encoding = tiktoken.Encoding(
        "own", pat_str=port.pattern, mergeable_ranks=ranks, special_tokens=port.added if has_specials else {}
    )
    assert causes(tokcheck.compare(FIXTURES / "bpe", encoding)) == ([] if has_specials else ["special-tokens"])


def test_a_corpus_is_measured(reference, tmp_path):
    (tmp_path / "a.txt").write_text("The boat\n\nthe boat\n")
    report = tokcheck.compare(
        reference, SmallPort(reference / "tokenizer.json", "lowercase"), corpus=tmp_path / "a.txt", jobs=2
    )
    assert (report.pairs[0].corpus["documents"], report.pairs[0].corpus["documents_differing"]) == (2, 1)
    assert problems(report) == [("port-differs", "error")]


@pytest.mark.parametrize("call", [tokcheck.check, tokcheck.load, lambda port: tokcheck.compare(port, FIXTURES / "bpe")])
def test_a_port_is_only_a_candidate(call):
    with pytest.raises(tokcheck.TokcheckError, match="can only be the candidate"):
        call(lambda text: [1])


def test_an_answer_that_is_no_ids_is_an_error():
    with pytest.raises(tokcheck.TokcheckError, match="which is no list of ids"):
        tokcheck.compare(FIXTURES / "bpe", lambda text: ["a"])


def test_a_split_special_token_that_is_also_the_unknown_one_has_one_cause(tmp_path):
    config = json.loads((FIXTURES / "bpe/tokenizer_config.json").read_bytes()) | {"unk_token": "<|endoftext|>"}
    folder = copy_folder(FIXTURES / "bpe", tmp_path / "unk", {"tokenizer_config.json": json.dumps(config)})
    port = SmallPort(folder / "tokenizer.json", "specials split")
    assert causes(tokcheck.compare(folder, port)) == ["special-tokens"]
