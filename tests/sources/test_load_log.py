import re

import pytest

import tokcheck
from tests.support import FIXTURES, problems

BPE = FIXTURES / "bpe"
# As llama.cpp prints fixtures/bpe.gguf, with fewer keys.
CURRENT = """\
llama_model_loader: loaded meta data with 9 key-value pairs and 21 tensors from m.gguf (version GGUF V3 (latest))
llama_model_loader: Dumping metadata keys/values. Note: KV overrides do not apply in this output.
llama_model_loader: - kv   0:                       general.architecture str              = llama
llama_model_loader: - kv   1:                       tokenizer.ggml.model str              = gpt2
llama_model_loader: - kv   2:                         tokenizer.ggml.pre str              = llama-bpe
llama_model_loader: - kv   3:                      tokenizer.ggml.tokens arr[str,640]     = ["!", "\\"", "#", ...
llama_model_loader: - kv   4:                      tokenizer.ggml.merges arr[str,375]     = ["Ġ Ġ", "h e", "Ġ ...
llama_model_loader: - kv   5:                tokenizer.ggml.bos_token_id u32              = 633
llama_model_loader: - kv   6:                tokenizer.ggml.eos_token_id u32              = 636
llama_model_loader: - kv   7:               tokenizer.ggml.add_bos_token bool             = true
llama_model_loader: - kv   8:                    tokenizer.chat_template str              = {{ bos_token }}{% for m...
print_info: n_vocab               = 640
print_info: BOS token             = 633 '<|begin_of_text|>'
print_info: EOS token             = 636 '<|im_end|>'
print_info: LF token              = 198 'Ċ'
print_info: EOG token             = 634 '<|endoftext|>'
print_info: EOG token             = 636 '<|im_end|>'
"""
OLD = re.sub(r".*EOG.*\n", "", CURRENT).replace("print_info", "llm_load_print_meta")
WITHOUT_VALUES = re.sub(r"(- kv +\d+: +\S+ \w+).*", r"\1", OLD)
FORMS = {
    "current": CURRENT.encode(),
    "old": OLD.encode(),
    "oldest": WITHOUT_VALUES.encode(),
    "journal": re.sub(r"(?m)^", "Nov 26 20:52:05 host server[7]: \x1b[32m", CURRENT).encode(),
    "quoted": ("[log] It never stops!\n```\n" + CURRENT + "```\n").replace("\n", "\r\n").encode("utf-16"),
}


def log(tmp_path, content):
    (tmp_path / "pasted.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / "pasted.txt"


def errors(report):
    return [rule for rule, severity in problems(report) if severity == "error"]


@pytest.mark.parametrize("form", FORMS)
def test_a_healthy_log_passes_and_lists_what_it_cannot_show(tmp_path, form):
    report = tokcheck.compare(BPE, log(tmp_path, FORMS[form]))
    assert (problems(report), report.pairs[0].verdict) == ([], "unknown")
    assert {"tokens-swapped", "turn-end-not-stop"} <= {skip.rule for skip in report.skipped}


@pytest.mark.parametrize("text", [CURRENT, OLD, WITHOUT_VALUES], ids=["current", "old", "oldest"])
def test_a_wrong_eos_shows_in_every_layout(tmp_path, text):
    wrong = text.replace("636 '<|im_end|>'", "11 ','").replace("= 636", "= 11")
    assert errors(tokcheck.compare(BPE, log(tmp_path, wrong)))[0] == "eos-mismatch"


def test_a_wrong_pre_is_named_from_the_references_tables(tmp_path):
    [finding] = tokcheck.compare(BPE, log(tmp_path, CURRENT.replace("llama-bpe", "gpt-2"))).failing
    assert (finding.rule, finding.help) == ("pre-mismatch", "set it to llama-bpe")


def test_a_key_is_missing_only_if_the_whole_dump_was_pasted(tmp_path):
    without = re.sub(r".*ggml\.pre.*\n", "", CURRENT)
    assert errors(tokcheck.check(log(tmp_path, without))) == []
    assert errors(tokcheck.check(log(tmp_path, without.replace("with 9", "with 8")))) == ["pre-missing"]


def test_a_log_without_its_dump_says_so(tmp_path):
    with pytest.raises(tokcheck.TokcheckError, match="metadata dump"):
        tokcheck.check(log(tmp_path, CURRENT.splitlines()[0]))
