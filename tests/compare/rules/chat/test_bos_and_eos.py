import pytest

import tokcheck
from tests.compare.rules.chat.models import BOS, CHATML, FOLDER, GGUF, TOKENS, folder, gguf, repaired, severities
from tests.support import FIXTURES, problems
from tokcheck.knowledge import families as knowledge

WITHOUT_BOS = CHATML.replace("{{ bos_token }}", "")


@pytest.fixture
def family_that_needs_bos(monkeypatch):
    monkeypatch.setattr(knowledge, "FAMILIES", (knowledge.Family("Tiny", {BOS: TOKENS[BOS]}, adds_bos=True),))


@pytest.mark.parametrize(
    ("start", "add_bos", "expected"),
    [
        ("{{ bos_token }}", True, []),
        ("", True, []),
        ("{{ bos_token }}", False, []),
        ("{{ bos_token * 2 }}", True, ["error"]),
        ("{{ '\\n' + bos_token }}", True, ["error"]),
        ("{{ '\\n' + bos_token }}", False, []),
    ],
)
def test_bos_is_counted_as_llama_server_does(tmp_path, start, add_bos, expected):
    assert severities(gguf(tmp_path, start + WITHOUT_BOS, add_bos_token=add_bos), "chat-bos-doubled") == expected


def test_bos_in_both_template_and_tokenizer_is_left_alone():
    (finding,) = [finding for finding in tokcheck.check(FOLDER).findings if finding.rule == "chat-bos-doubled"]
    assert (finding.severity, finding.fix) == ("note", None)


def test_bos_taken_out_of_the_template(tmp_path, family_that_needs_bos):
    assert severities(folder(tmp_path, WITHOUT_BOS), "chat-bos-missing") == ["warning"]
    assert severities(gguf(tmp_path, WITHOUT_BOS), "chat-bos-missing") == []
    assert severities(FOLDER, "chat-bos-missing") == []


def test_family_that_needs_a_bos_gets_none(tmp_path, family_that_needs_bos):
    path = gguf(tmp_path, add_bos_token=False)
    assert severities(path, "bos-not-added") == ["warning"]
    assert repaired(path, "bos-not-added").add_bos.value


def test_unknown_family_may_go_without_bos(tmp_path):
    assert severities(gguf(tmp_path, add_bos_token=False), "bos-not-added") == []


def test_default_bos_that_is_punctuation(tmp_path):
    assert severities(gguf(tmp_path, WITHOUT_BOS, bos_token_id=None, add_bos_token=False), "bos-ordinary") == []
    assert severities(gguf(tmp_path, WITHOUT_BOS, bos_token_id=11, add_bos_token=False), "bos-ordinary") == ["warning"]
    assert severities(gguf(tmp_path, bos_token_id=None, add_bos_token=False), "bos-ordinary") == ["error"]
    path = gguf(tmp_path, bos_token_id=None)
    assert severities(path, "bos-ordinary") == ["error"]
    assert repaired(path, "bos-ordinary").id_of("bos") == BOS
    assert severities(GGUF, "bos-ordinary") == []


def test_eos_flag_saved_from_training(tmp_path):
    path = gguf(tmp_path, add_eos_token=True)
    assert severities(path, "eos-appended") == ["error"]
    assert not repaired(path, "eos-appended").add_eos.value


@pytest.mark.parametrize("name", ["unigram", "unigram.gguf", "wordpiece", "wordpiece.gguf"])
def test_encoders_want_their_eos(name):
    assert severities(FIXTURES / name, "eos-appended") == []


def test_embedding_model_on_a_decoder_wants_its_eos(tmp_path):
    assert severities(gguf(tmp_path, add_eos_token=True, **{"llama.pooling_type": 3}), "eos-appended") == []


def test_bos_that_only_llama_cpp_adds_to_a_chat(tmp_path):
    report = tokcheck.compare(folder(tmp_path, WITHOUT_BOS), gguf(tmp_path, WITHOUT_BOS))
    assert problems(report) == []
    assert ("chat-bos-mismatch", "note", "runtime") in [(it.rule, it.severity, it.blame) for it in report.findings]
    healthy = tokcheck.compare(FOLDER, GGUF)
    assert problems(healthy) == []
    assert "chat-bos-mismatch" not in [it.rule for it in healthy.findings]


def test_template_without_bos_is_masked_only_by_llama_cpp(tmp_path):
    assert problems(tokcheck.compare(FOLDER, gguf(tmp_path, WITHOUT_BOS))) == [("template-mismatch", "warning")]
    assert problems(tokcheck.compare(FOLDER, folder(tmp_path, WITHOUT_BOS))) == [("template-mismatch", "error")]
