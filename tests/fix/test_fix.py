import json
import shutil

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, read_gguf, rewrite_gguf

BPE, HEALTHY = FIXTURES / "bpe", FIXTURES / "bpe.gguf"
PRE = "tokenizer.ggml.pre"


@pytest.fixture
def faulty(tmp_path):
    return shutil.copy(FIXTURES / "bpe-faulty.gguf", tmp_path / "model.gguf")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_plan_shows_old_and_new_and_writes_nothing(cli, faulty, tmp_path):
    before = contents(tmp_path)
    run = cli("fix", faulty, "--from", BPE)
    assert run.status == 1
    assert f"{PRE}: `default` -> `llama-bpe`" in run.out
    assert "left for --unsafe: tokens-swapped" in run.out
    assert contents(tmp_path) == before


def test_the_report_says_whether_the_input_or_a_copy_changed(cli, faulty, tmp_path):
    assert f"changed a copy of {faulty}\n" in cli("fix", faulty, "--from", BPE, "-o", tmp_path / "out.gguf").out
    assert f"changed {faulty}\n" in cli("fix", faulty, "--from", BPE, "--in-place").out


def test_set_does_not_claim_to_have_tried_a_repair(cli):
    run = cli("set", HEALTHY, "type.<|im_start|>=normal", "pad=0", "--format", "json")
    assert (len(run.json["edits"]), run.json["unfixed"]) == (2, [])
    run = cli("set", FIXTURES / "bpe-faulty.gguf", "pad=0")
    assert "error[marker-split]" in run.out
    assert "finding left" not in run.out


def test_a_guess_needs_unsafe(faulty):
    assert problems(tokcheck.fix(faulty, reference=BPE, in_place=True)) == [("tokens-swapped", "error")]
    assert tokcheck.fix(faulty, reference=BPE, in_place=True, unsafe=True).ok
    assert read_gguf(HEALTHY).items() <= read_gguf(faulty).items()


def test_the_status_describes_the_output(cli, faulty, tmp_path):
    run = cli("fix", faulty, "--from", BPE, "--unsafe", "-o", tmp_path / "out.gguf", "--format", "json")
    assert (run.status, run.json["written"]) == (0, [str(tmp_path / "out.gguf")])
    assert {"location": PRE, "old": "default", "new": "llama-bpe"}.items() <= run.json["edits"][-1].items()
    assert faulty.read_bytes() == (FIXTURES / "bpe-faulty.gguf").read_bytes()


def test_a_repaired_copy_is_reported_as_compare_would_report_it(faulty, tmp_path):
    source = copy_folder(BPE, tmp_path / "source", {"tokenizer.model": "version https://git-lfs.github.com/spec/v1"})
    fixed = tokcheck.fix(faulty, reference=source, output=tmp_path / "out.gguf", unsafe=True)
    compared = tokcheck.compare(source, tmp_path / "out.gguf")
    assert problems(fixed) == [("unreadable-file", "warning")]
    assert (fixed.findings, fixed.checked) == (compared.findings, compared.checked)


def test_undo_takes_fixes_back_one_at_a_time(cli, faulty):
    states = [faulty.read_bytes()]
    for flags in ([], ["--unsafe"]):
        cli("fix", faulty, "--from", BPE, "--in-place", *flags)
        states.append(faulty.read_bytes())
    for state in reversed(states[:-1]):
        assert cli("undo", faulty).status == 0
        assert faulty.read_bytes() == state
    assert cli("undo", faulty).status == 2


def test_a_release_goes_into_one_folder_and_an_unreadable_file_stops_nothing(faulty, tmp_path):
    (tmp_path / "empty.gguf").touch()
    inputs = [faulty, tmp_path / "empty.gguf", HEALTHY]
    report = tokcheck.fix(*inputs, reference=BPE, output=tmp_path / "out", unsafe=True)
    assert (report.exit_status, problems(report)) == (2, [])
    assert sorted(contents(tmp_path / "out")) == ["bpe.gguf", "model.gguf"]


def test_the_reference_is_never_the_output(faulty, tmp_path):
    reference = shutil.copy(HEALTHY, tmp_path / "reference.gguf")
    with pytest.raises(tokcheck.TokcheckError):
        tokcheck.fix(faulty, reference=reference, output=reference)
    assert reference.read_bytes() == HEALTHY.read_bytes()


def test_an_ignored_rule_is_not_fixed(faulty):
    tokcheck.fix(faulty, reference=BPE, in_place=True, ignore="pre-mismatch")
    assert read_gguf(faulty)[PRE] == "default"


def test_a_new_pre_leaves_the_bos_as_it_was(tmp_path):
    source = rewrite_gguf(HEALTHY, tmp_path / "source.gguf", {"tokenizer.ggml.add_bos_token": False})
    model = rewrite_gguf(HEALTHY, tmp_path / "model.gguf", {"tokenizer.ggml.add_bos_token": None, PRE: "gpt-2"})
    tokcheck.fix(model, reference=source, in_place=True)
    assert (read_gguf(model)[PRE], read_gguf(model)["tokenizer.ggml.add_bos_token"]) == ("llama-bpe", False)


def test_a_lost_stop_takes_a_spare_slot(tmp_path):
    spare = tokcheck.load(BPE).tokens.index("<|reserved_0|>")
    edit = {"generation_config.json": lambda config: config["eos_token_id"].append(spare)}
    tokcheck.fix(HEALTHY, reference=copy_folder(BPE, tmp_path / "source", edit), output=tmp_path / "out.gguf")
    assert read_gguf(tmp_path / "out.gguf")["tokenizer.ggml.eot_token_id"] == spare


def test_a_file_alone_is_mended_where_there_is_one_reading(tmp_path):
    types = {"tokenizer.ggml.token_type": lambda old: [1 if kind == 6 else kind for kind in old]}
    model = rewrite_gguf(FIXTURES / "spm.gguf", tmp_path / "model.gguf", types)
    assert tokcheck.fix(model, in_place=True).ok
    assert read_gguf(model) == read_gguf(FIXTURES / "spm.gguf")


def test_a_folder_is_mended_in_every_file_that_states_the_value(cli, tmp_path):
    edits = {
        "tokenizer_config.json": lambda config: config.update(eos_token="<|pad|>"),
        "generation_config.json": lambda config: config.update(eos_token_id=tokcheck.load(BPE).special_ids["pad"]),
        "tokenizer.json": lambda document: document["model"].update(ignore_merges=False),
    }
    folder = copy_folder(BPE, tmp_path / "model", edits)
    broken = contents(folder)
    assert problems(tokcheck.fix(folder, reference=BPE, in_place=True)) == []
    for name in edits:
        assert json.loads((folder / name).read_bytes()) == json.loads((BPE / name).read_bytes())
    cli("undo", folder)
    assert contents(folder) == broken


def test_swapped_pieces_are_put_back_in_both_tokenizer_files(tmp_path):
    import sentencepiece.sentencepiece_model_pb2 as schema

    source = FIXTURES / "spm"
    proto = schema.ModelProto.FromString((source / "tokenizer.model").read_bytes())
    one, other = proto.pieces[400], proto.pieces[410]
    one.piece, one.score, other.piece, other.score = other.piece, other.score, one.piece, one.score
    edits = {
        "tokenizer.model": proto.SerializeToString(),
        "tokenizer.json": lambda document: document["model"]["vocab"].update({one.piece: 400, other.piece: 410}),
    }
    folder = copy_folder(source, tmp_path / "model", edits)
    assert tokcheck.fix(folder, reference=source, in_place=True, unsafe=True).ok
    assert (folder / "tokenizer.model").read_bytes() == (source / "tokenizer.model").read_bytes()
