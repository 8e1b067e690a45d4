import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, rewrite_gguf

BPE, HEALTHY = FIXTURES / "bpe", FIXTURES / "bpe.gguf"


def write(path, architecture, keys=(), **options):
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, field in keys:
        writer.add_key_value(key, field.contents(), *field.types)
    for name in ("a.weight", "b.weight"):
        writer.add_tensor(name, np.zeros(8, "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture
def release(tmp_path):
    folder = tmp_path / "a release"
    folder.mkdir()
    for number, name in enumerate(("m-Q2_K.gguf", "m-Q4_K_M.GGUF", "m-Q8_0.gguf")):
        rewrite_gguf(HEALTHY, folder / name, {"general.file_type": number})
    rewrite_gguf(HEALTHY, folder / "m-Q5_0.gguf", {"tokenizer.ggml.pre": "gpt-2"})
    write(folder / "mmproj.gguf", "clip")
    return folder


def names(items):
    return [Path(item.path).name for item in items]


def test_the_odd_file_out_is_found(release):
    report = tokcheck.compare(BPE, release)
    assert names(report.failing) == ["m-Q5_0.gguf"]
    first = str(release / "m-Q2_K.gguf")
    assert [checked.same_as for checked in report.checked] == [None, first, None, first]
    assert names(skip for skip in report.skipped if "projector" in skip.reason) == ["mmproj.gguf"]


def test_a_twin_gets_the_findings_that_it_would_get_alone(release):
    shutil.copy(release / "m-Q5_0.gguf", release / "m-Q6_K.gguf")
    together, alone = tokcheck.compare(BPE, release), tokcheck.compare(BPE, release / "m-Q6_K.gguf")
    path = alone.checked[0].path
    assert [finding for finding in together.findings if finding.path == path] == list(alone.findings)
    assert {skip for skip in together.skipped if skip.path == path} == set(alone.skipped)
    assert alone.pairs[0] in together.pairs


def test_a_table_of_the_same_size_is_not_taken_for_the_one_before(release):
    shutil.copy(FIXTURES / "bpe-faulty.gguf", release / "m-Q3_K.gguf")
    report = tokcheck.compare(BPE, release)
    assert names(finding for finding in report.findings if finding.rule == "tokens-swapped") == ["m-Q3_K.gguf"]


def test_an_unreadable_file_stops_no_other(release):
    (release / "m-IQ1.gguf").write_text("<html>")
    report = tokcheck.check(str(release / "*.gguf"))
    assert (report.exit_status, names(report.errors), len(report.checked)) == (2, ["m-IQ1.gguf"], 3)


def test_a_split_counts_once_and_may_have_its_own_folder(release):
    (release / "F16").mkdir()
    keys = [item for item in gguf.GGUFReader(HEALTHY).fields.items() if item[0].startswith("tokenizer.")]
    write(release / "F16/m.gguf", "test", keys, split_max_tensors=1)
    for sources in ([release], sorted((release / "F16").iterdir())):
        assert [name for name in names(tokcheck.check(*sources).checked) if "-of-" in name] == ["m-00001-of-00002.gguf"]


def test_a_gguf_beside_the_sources_weights_is_not_meant(tmp_path):
    folder = copy_folder(BPE, tmp_path / "model", {"out.gguf": HEALTHY.read_bytes()})
    assert names(tokcheck.check(folder).checked) == ["model", "out.gguf"]
    (folder / "pytorch_model.bin").touch()
    assert names(tokcheck.check(folder).checked) == ["model"]


def test_where_one_model_is_needed_the_usual_quant_stands_in(release):
    assert Path(tokcheck.load(release).path).name == "m-Q4_K_M.GGUF"


def test_a_release_is_fixed_into_a_folder(release, tmp_path):
    assert problems(tokcheck.fix(release, reference=BPE, output=tmp_path / "fixed")) == []
    assert {path.name for path in (tmp_path / "fixed").iterdir()} == {path.name for path in release.iterdir()}
