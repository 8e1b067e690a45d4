"""A value of the wrong JSON type gives a finding or a clear error."""

import base64
import json

import pytest

import tokcheck
from tests.readers.ordinary.folders import make
from tests.support import FIXTURES, HAS_TOKENIZERS_1, copy_folder, problems
from tokcheck.api.inputs import open_model


@pytest.mark.usefixtures("every_rule")
def test_a_normalizer_that_is_no_object_is_run_as_the_library_runs_it(tmp_path):
    """0.2x takes this one for a step that prepends "x", and 1.x refuses it."""
    folder = copy_folder(FIXTURES / "wordpiece", tmp_path, {"tokenizer.json": lambda d: d.update(normalizer=["x"])})
    assert ("load-refused" if HAS_TOKENIZERS_1 else "normalizer-mismatch", "error") in problems(
        tokcheck.compare(FIXTURES / "wordpiece", folder)
    )


@pytest.mark.parametrize("merges", ["x", 7, {"x": 1}])
def test_merges_that_are_no_list_are_refused(tmp_path, merges):
    folder = make("bpe", tmp_path, {"tokenizer.json": lambda d: d["model"].update(merges=merges)})
    with pytest.raises(tokcheck.TokcheckError, match="wrong shape"):
        tokcheck.load(folder)


@pytest.mark.parametrize(("file", "severity"), [("config.json", "error"), ("chat_template.json", "warning")])
def test_a_trailing_comma_is_an_error_where_it_stops_transformers(tmp_path, file, severity):
    folder = make("bpe", tmp_path, {file: '{"a": 1,}'})
    assert problems(tokcheck.check(folder)) == [("unreadable-file", severity)]


def test_tekken_ranks_written_as_text_sort_as_numbers(tmp_path):
    vocab = [{"rank": str(byte), "token_bytes": base64.b64encode(bytes([byte])).decode()} for byte in range(256)]
    config = {"pattern": ".", "default_vocab_size": 276, "default_num_special_tokens": 20}
    (tmp_path / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab}))
    assert open_model(tmp_path).vocab.texts[20 + ord("a")] == "a"
