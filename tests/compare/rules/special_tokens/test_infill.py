import pytest

import tokcheck
from tests.support import FIXTURES, problems, read_gguf, rewrite_gguf

SEED = ("<[fim-prefix]>", "<[fim-suffix]>", "<[fim-middle]>")


def with_tokens(tmp_path, names, keys=()):
    size = len(read_gguf(FIXTURES / "bpe.gguf")["tokenizer.ggml.tokens"])
    changes = {
        "tokenizer.ggml.tokens": lambda tokens: [*tokens, *names],
        "tokenizer.ggml.token_type": lambda types: types + [3] * len(names),
        **{f"tokenizer.ggml.{key}_token_id": size + place for place, key in enumerate(keys)},
    }
    gguf = rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "model.gguf", changes)
    return tokcheck.check(gguf, select="infill-token-unknown")


@pytest.mark.parametrize("names", [SEED, ("<|fim_begin|>", "<|fim_hole|>", "<|fim_end|>")])
def test_unknown_names_are_given_with_their_keys(tmp_path, names):
    [finding] = with_tokens(tmp_path, names).findings
    assert (finding.severity, finding.location) == ("warning", "tokenizer.ggml.fim_pre_token_id")
    assert all(name in finding.message for name in names)


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        (SEED, ("fim_pre", "fim_suf", "fim_mid")),
        (SEED, ("prefix", "suffix", "middle")),
        (("<fim_prefix>", "<fim_suffix>", "<fim_middle>"), ()),
        (("<pre>", "</pre>", "<end>"), ()),
    ],
)
def test_tokens_that_are_found_or_are_not_for_infill_pass(tmp_path, names, keys):
    assert not with_tokens(tmp_path, names, keys).findings


def test_a_chat_model_that_may_only_have_inherited_them_gets_a_note(tmp_path):
    report = with_tokens(tmp_path, ("[PREFIX]", "[SUFFIX]", "[MIDDLE]"))
    assert (problems(report), len(report.findings)) == ([], 1)
