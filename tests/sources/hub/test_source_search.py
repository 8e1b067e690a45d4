"""`compare CANDIDATE` finds the source, and `check` only suggests it."""

import json
import shutil

import pytest

from tests.sources.hub.server import REPO
from tests.support import FIXTURES, copy_folder, rewrite_gguf

SOURCE, GOOD = FIXTURES / "bpe", FIXTURES / "bpe.gguf"
SOURCE_KEY, BASE_KEY = "general.source.repo_url", "general.base_model.0.repo_url"
URL = f"https://huggingface.co/{REPO}"


def gguf_at(path, changes=None, source=GOOD):
    path.parent.mkdir(parents=True, exist_ok=True)
    return rewrite_gguf(source, path, changes or {})


def card_at(folder, *repositories):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "README.md").write_text(f"---\nbase_model: [{', '.join(repositories)}]\n---\n")
    return folder / "README.md"


def source_in(run):
    assert run.status in (0, 1), run.err
    return run.json["pairs"][0]["source"]


def test_a_key_names_the_source_and_the_report_says_why(hub, tokcheck, tmp_path):
    hub.publish(SOURCE)
    run = tokcheck("compare", gguf_at(tmp_path / "m.gguf", {SOURCE_KEY: URL}, FIXTURES / "bpe-faulty.gguf"))
    assert run.status == 1
    assert (
        f"source: {REPO}; the file's {SOURCE_KEY} names it; confirmed by vocabulary and shapes; there were no"
        in run.out
    )
    assert f"--from hf://{REPO}" in run.out.splitlines()[-1]


@pytest.mark.parametrize("folder", ["home/hub/models--fan--quants/snapshots/1", ".lmstudio/models/fan/quants"])
def test_the_path_shows_the_repository_whose_card_names_the_source(hub, tokcheck, tmp_path, folder):
    hub.publish(SOURCE)
    hub.publish({"README.md": card_at(tmp_path / "card", REPO)}, "fan/quants")
    source = source_in(tokcheck("compare", gguf_at(tmp_path / folder / "m.gguf"), "--format", "json"))
    assert (source["repository"], source["is_ancestor"], "fan/quants" in source["reason"]) == (REPO, False, True)


def test_a_guess_that_is_another_model_is_passed_over(hub, tokcheck, tmp_path):
    hub.publish(FIXTURES / "spm", "acme/other")
    hub.publish(SOURCE)
    card_at(tmp_path, "acme/missing", REPO)
    path = gguf_at(tmp_path / "m.gguf", {SOURCE_KEY: "acme/other"})
    assert source_in(tokcheck("compare", path, "--format", "json"))["repository"] == REPO


def test_an_ancestor_is_used_as_with_base(hub, tokcheck, tmp_path):
    hub.publish(SOURCE)
    path = gguf_at(tmp_path / "m.gguf", {BASE_KEY: URL, "tokenizer.chat_template": lambda old: "Be kind. " + old})
    run = tokcheck("compare", path, "--format", "json")
    assert (run.status, source_in(run)["is_ancestor"]) == (0, True)


@pytest.mark.parametrize(
    ("named", "words"),
    [([REPO, "acme/twin"], "several models"), (["acme/other"], "unrelated"), (["/etc", "http://x/a/b"], "nothing in")],
)
def test_several_sources_or_none_exit_with_2(hub, tokcheck, tmp_path, named, words):
    for repository, folder in ((REPO, SOURCE), ("acme/twin", SOURCE), ("acme/other", FIXTURES / "spm")):
        hub.publish(folder, repository)
    card_at(tmp_path, *named)
    run = tokcheck("compare", gguf_at(tmp_path / "m.gguf"))
    assert (run.status, words in run.err, "tokcheck compare" in run.err) == (2, True, True)


def test_the_cache_comes_first_and_the_files_name_finds_it_there(hub, tokcheck, tmp_path):
    hub.publish(SOURCE, "acme/Little-Boat")
    assert tokcheck("check", "hf://acme/Little-Boat").status == 0
    hub.requests.clear()
    source = source_in(tokcheck("compare", gguf_at(tmp_path / "little-boat.Q4_K_M.gguf"), "--format", "json"))
    assert (source["repository"], source["is_from_cache"], hub.requests) == ("acme/Little-Boat", True, [])


@pytest.mark.parametrize("has_history", [True, False])
def test_a_file_that_is_older_than_its_source_is_out_of_date(hub, tokcheck, tmp_path, has_history):
    config = json.loads((SOURCE / "tokenizer_config.json").read_bytes())
    config["chat_template"] = "Be kind. " + config["chat_template"]
    newer = copy_folder(SOURCE, tmp_path / "newer", {"tokenizer_config.json": json.dumps(config)})
    for folder in (SOURCE, SOURCE, newer, newer):
        hub.publish(folder)
    hub.faults |= set() if has_history else {"no-history"}
    changes = {SOURCE_KEY: URL, "tokenizer.ggml.pre": "gpt-2"}
    run = tokcheck("compare", gguf_at(tmp_path / "m.gguf", changes))
    dated = [line.strip() for line in run.out.splitlines() if "out of date since" in line]
    assert (run.status, "pre-mismatch" in run.out, len(dated)) == (1, True, has_history)
    assert all(
        line.startswith("out of date since 2025-03-01") and "chat_template (`Change 3`" in line for line in dated
    )


def test_check_ends_with_the_command_and_uses_no_network(hub, tokcheck, tmp_path):
    shutil.copy(GOOD, tmp_path / "unknown.gguf")
    gguf_at(tmp_path / "m.gguf", {SOURCE_KEY: URL})
    known, unknown = (tokcheck("check", name).out.splitlines()[-1] for name in ("m.gguf", "unknown.gguf"))
    assert known.startswith("only its source can show")
    assert (known.endswith(": tokcheck compare m.gguf"), unknown, hub.requests) == (True, "passed: no findings", [])


def test_a_fix_without_the_source_says_what_is_still_unseen_and_how_to_go_back(hub, tokcheck, tmp_path):
    gguf_at(tmp_path / "m.gguf", {SOURCE_KEY: URL, "tokenizer.ggml.pre": "llama_bpe"})
    lines = tokcheck("fix", "m.gguf", "--unsafe", "--in-place").out.splitlines()
    assert "wrote m.gguf; `tokcheck undo` takes it back" in lines
    assert (lines[-1].endswith(": tokcheck compare m.gguf"), hub.requests) == (True, [])
