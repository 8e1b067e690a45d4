"""A value of the wrong JSON type gives a finding or a clear error."""

import pytest

import tokcheck
from tests.ordinary.folders import make
from tests.support import FIXTURES, copy_folder, problems


@pytest.mark.usefixtures("every_rule")
def test_a_normalizer_that_is_no_object_is_run_as_the_library_runs_it(tmp_path):
    """It takes this one for a step that prepends "x"."""
    folder = copy_folder(FIXTURES / "wordpiece", tmp_path, {"tokenizer.json": lambda d: d.update(normalizer=["x"])})
    assert ("normalizer-mismatch", "error") in problems(tokcheck.compare(FIXTURES / "wordpiece", folder))


@pytest.mark.parametrize("merges", ["x", 7, {"x": 1}])
def test_merges_that_are_no_list_are_refused(tmp_path, merges):
    folder = make("bpe", tmp_path, {"tokenizer.json": lambda d: d["model"].update(merges=merges)})
    with pytest.raises(tokcheck.TokcheckError, match="wrong shape"):
        tokcheck.load(folder)


@pytest.mark.parametrize(("file", "severity"), [("config.json", "error"), ("chat_template.json", "warning")])
def test_a_trailing_comma_is_an_error_where_it_stops_transformers(tmp_path, file, severity):
    folder = make("bpe", tmp_path, {file: '{"a": 1,}'})
    assert problems(tokcheck.check(folder)) == [("unreadable-file", severity)]
