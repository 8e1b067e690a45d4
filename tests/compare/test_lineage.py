"""Nothing is copied from a reference that is not the model's source, and nothing is taken from a fine-tune."""

import shutil

import pytest

import tokcheck
from tests.compare.rules.weights import models as tiny
from tests.compare.variants import END, FOLDER, GGUF, OWN_TEMPLATE, SIZE, SPARE, T, contents, fine_tune, updating
from tests.support import FIXTURES, copy_folder, problems, read_gguf, rewrite_gguf

WRONG_PRE = {T + "pre": "default"}


def rules(report):
    return [(finding.rule, finding.severity) for finding in report.findings]


@pytest.mark.parametrize(
    ("config", "named"),
    [({"model_type": "qwen2"}, "qwen2"), ({"hidden_size": 96}, "96"), ({"num_hidden_layers": 7}, "layer count")],
)
@pytest.mark.parametrize("options", [{}, {"unsafe": True}, {"unsafe": True, "base": True}])
def test_another_model_with_the_same_vocabulary_is_refused(tmp_path, config, named, options):
    other = copy_folder(FOLDER, tmp_path / "other", {"config.json": updating(**config)})
    model = rewrite_gguf(GGUF, tmp_path / "model.gguf", WRONG_PRE)
    report = tokcheck.fix(model, reference=other, output=tmp_path / "out.gguf", **options)
    assert (rules(report), report.exit_status) == ([("reference-not-source", "error")], 1)
    assert named in report.findings[0].message
    assert not (tmp_path / "out.gguf").exists()
    assert {finding.fix for finding in tokcheck.compare(other, model).findings} == {None}


def test_the_source_is_accepted(tmp_path):
    model = rewrite_gguf(GGUF, tmp_path / "model.gguf", WRONG_PRE)
    report = tokcheck.fix(model, reference=FOLDER, in_place=True)
    assert "reference-not-source" not in dict(rules(report))
    assert read_gguf(model)[T + "pre"] == "llama-bpe"


def test_ignoring_the_objection_does_not_lift_it(tmp_path):
    model = shutil.copy(FIXTURES / "bpe-faulty.gguf", tmp_path / "model.gguf")
    report = tokcheck.fix(model, reference=FIXTURES / "spm", in_place=True, ignore="unrelated-tokenizers")
    assert (rules(report), report.written) == ([("unrelated-tokenizers", "error")], ())


def test_vocabularies_from_a_common_stock_are_unrelated(tmp_path):
    """As Qwen's is to Llama 3's: some tokens dropped early on, the rest in the same order, then others."""

    def regrown(tokens):
        kept = [text for i, text in enumerate(tokens[:460]) if i % 40 != 39]
        return kept + [f"own{i}" for i in range(len(tokens) - len(kept))]

    def shifted(tokens):
        return ["inserted", *tokens[:-1]]

    for change, rule in ((regrown, "unrelated-tokenizers"), (shifted, "ids-shifted")):
        model = rewrite_gguf(GGUF, tmp_path / "model.gguf", {T + "tokens": change})
        assert rule in dict(problems(tokcheck.compare(FOLDER, model)))


def test_a_reference_without_settings_must_have_the_same_tokens_to_be_sure(tmp_path):
    tune = copy_folder(fine_tune(tmp_path / "tune"), tmp_path / "bare", {"config.json": None})
    assert tokcheck.fix(GGUF, reference=tune).edits == ()
    assert tokcheck.fix(GGUF, reference=tune, unsafe=True).edits
    model = rewrite_gguf(GGUF, tmp_path / "model.gguf", WRONG_PRE)
    assert [edit.safe for edit in tokcheck.fix(model, reference=FOLDER / "tokenizer.json").edits] == [True]


def test_a_reference_that_does_not_load_gives_no_safe_edit(tmp_path):
    def damage(document):
        vocab = document["model"]["vocab"]
        vocab["Ġbo at"] = vocab.pop("Ġboat")

    assert (
        tokcheck.fix(GGUF, reference=copy_folder(FOLDER, tmp_path / "damaged", {"tokenizer.json": damage})).edits == ()
    )


def test_a_fine_tune_is_not_the_source_of_its_base(tmp_path):
    base = copy_folder(FOLDER, tmp_path / "base")
    report = tokcheck.fix(base, reference=fine_tune(tmp_path / "tune"), in_place=True, unsafe=True)
    assert (rules(report), contents(base)) == ([("reference-not-source", "error")], contents(FOLDER))


@pytest.mark.parametrize("base", [False, True])
def test_a_fine_tune_keeps_its_tokens_template_and_stop(tmp_path, base):
    tune = fine_tune(tmp_path / "tune")
    report = tokcheck.fix(tune, reference=FOLDER, base=base, unsafe=True, in_place=True)
    after = tokcheck.load(tune)
    assert list(after.tokens[SIZE:]) == ["<|ask|>", "<|done|>"]
    assert (after.chat_templates, after.special_ids["eos"]) == ({"default": OWN_TEMPLATE}, SIZE + 1)
    assert SIZE + 1 in after.stop_ids
    assert report.pairs[0].verdict == "different"
    assert base or "--base" in report.findings[0].help


def test_a_reserved_token_that_a_fine_tune_renamed_stays(tmp_path):
    renamed = {T + "tokens": lambda old: [*old[:SPARE], "<|tool|>", *old[SPARE + 1 :]]}
    model = rewrite_gguf(GGUF, tmp_path / "model.gguf", renamed | WRONG_PRE)
    assert tokcheck.fix(model, reference=FOLDER, in_place=True).written == ()
    tokcheck.fix(model, reference=FOLDER, base=True, unsafe=True, in_place=True)
    assert (read_gguf(model)[T + "tokens"][SPARE], read_gguf(model)[T + "pre"]) == ("<|tool|>", "llama-bpe")


def test_other_weights_show_a_fine_tune_whose_template_stays(tmp_path):
    source = tiny.write_folder(tmp_path / "source", tiny.random_weights())
    for seed, is_replaced in ((0, True), (1, False)):
        model = tiny.write_gguf(tmp_path / f"{seed}.gguf", tiny.converted(tiny.random_weights(seed)))
        rewrite_gguf(model, model, {"tokenizer.chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"})
        assert bool(tokcheck.fix(model, reference=source).edits) is is_replaced


def test_an_id_without_a_row_is_never_made_a_stop(tmp_path):
    unresized = fine_tune(tmp_path / "unresized", rows=SIZE, stop=END)
    report = tokcheck.fix(unresized, unsafe=True)
    assert report.edits == ()
    assert [finding.fix for finding in report.failing] == [None]
    resized = fine_tune(tmp_path / "resized", stop=END)
    tokcheck.fix(resized, unsafe=True, in_place=True)
    assert SIZE + 1 in tokcheck.load(resized).stop_ids


def test_a_fine_tunes_template_is_not_overwritten_by_a_stale_copy(tmp_path):
    tune = fine_tune(tmp_path / "tune")
    (tune / "chat_template.jinja").write_text(tokcheck.load(FOLDER).chat_templates["default"])
    (finding,) = tokcheck.check(tune, select="template-copies-disagree").findings
    assert finding.fix is None


def test_what_a_fine_tune_added_is_no_fault(tmp_path):
    assert problems(tokcheck.compare(FOLDER, fine_tune(tmp_path / "tune"), base=True)) == []


def test_a_fine_tune_that_forgot_its_stop_is_told_the_harm(tmp_path):
    tune = fine_tune(tmp_path / "tune")
    (tune / "generation_config.json").write_bytes((FOLDER / "generation_config.json").read_bytes())
    assert problems(tokcheck.compare(FOLDER, tune, base=True)) == [("turn-end-not-stop", "error")]
