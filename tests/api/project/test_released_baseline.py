"""A baseline that the first release saved still matches, though messages and conversations have changed since."""

from pathlib import Path

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, rewrite_gguf

BASELINE = Path(__file__).parent / "samples" / "baseline-with-template.json"
FAULTS = {
    "tokenizer.chat_template": lambda text: text.replace("message['role'] + '\\n'", "message['role'] + ': '"),
    "tokenizer.ggml.add_bos_token": False,
}


@pytest.mark.parametrize(("more", "new"), [({}, []), ({"tokenizer.ggml.pre": "qwen2"}, [("pre-mismatch", "error")])])
def test_only_what_has_changed_is_new(tmp_path, monkeypatch, more, new):
    monkeypatch.chdir(tmp_path)
    copy_folder(FIXTURES / "bpe", tmp_path / "bpe")
    rewrite_gguf(FIXTURES / "bpe-faulty.gguf", tmp_path / "model.gguf", FAULTS | more)
    report = tokcheck.compare("bpe", "model.gguf", baseline=BASELINE)
    assert problems(report) == new
    assert {"tokens-swapped", "template-mismatch"} <= {item.finding.rule for item in report.hidden}
