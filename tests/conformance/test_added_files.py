import tokcheck
from tests.support import copy_folder, read_gguf


def test_the_converter_accepts_gemma_with_our_tokenizer_model(corpus, convert, tmp_path):
    source = corpus / "hf" / "gemma-3"
    folder = copy_folder(source, tmp_path / "gemma-3", {"tokenizer.model": None})
    report = tokcheck.fix(folder, in_place=True)
    assert ("tokenizer.model", True) in [(edit.location, edit.safe) for edit in report.edits], report.notices
    converted = convert(folder, "--vocab-only")
    assert len(set(read_gguf(converted)["tokenizer.ggml.scores"])) > 200_000
    assert tokcheck.compare(source, converted).ok
