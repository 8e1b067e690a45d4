"""`check` on a tree of models, on Ollama's store, on the Hub's cache and with `--installed`."""

import hashlib
import json
import shutil

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder
from tokcheck.sources.installed import installed_folders, repository_shown_by

GOOD, FAULTY = FIXTURES / "bpe.gguf", FIXTURES / "bpe-faulty.gguf"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "LLAMA_CACHE", "LOCALAPPDATA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / ".ollama/models"))
    monkeypatch.chdir(tmp_path)


def placed(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, path)


def linked(target, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def stored(store, name, source):
    digest = hashlib.sha256(source.read_bytes()).hexdigest()
    (manifest := store / "manifests/registry.ollama.ai/library" / name / "latest").parent.mkdir(parents=True)
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}
    manifest.write_text(json.dumps({"layers": [layer]}))
    return placed(source, store / f"blobs/sha256-{digest}")


def paths(items):
    return sorted(item.path for item in items)


def test_a_tree_gets_one_table_with_the_worst_first(cli, tmp_path):
    placed(GOOD, tmp_path / "models/a/b/c/good.gguf")
    placed(FAULTY, tmp_path / "models/z/faulty.gguf")
    copy_folder(FIXTURES / "spm", tmp_path / "models/runs/checkpoint-1")
    (tmp_path / "models/m-cut.gguf").write_bytes(GOOD.read_bytes()[:500])
    linked(tmp_path / "models", tmp_path / "models/a/loop")
    linked(tmp_path / "models/a/self", tmp_path / "models/a/self")
    run = cli("models")
    rows = run.out.partition("  file ")[2].splitlines()[1:5]
    assert [row.split()[0] for row in rows] == ["m-cut.gguf", "z/faulty.gguf", "a/b/c/good.gguf", "runs/checkpoint-1"]
    assert run.status == 2


def test_a_model_folder_does_not_stand_for_the_checkpoints_inside_it(tmp_path):
    copy_folder(FIXTURES / "spm", tmp_path / "model")
    copy_folder(FIXTURES / "spm", tmp_path / "model/checkpoint-1")
    assert paths(tokcheck.check("model").checked) == ["model"]


def test_weights_without_a_tokenizer_are_listed_as_skipped(tmp_path):
    placed(GOOD, tmp_path / "all/good.gguf")
    for name in ("config.json", "model.safetensors"):
        placed(FIXTURES / "bpe/config.json", tmp_path / "all/resnet" / name)
    report = tokcheck.check("all")
    assert (report.ok, [it.path for it in report.skipped if it.rule == "all"]) == (True, ["all/resnet"])


def test_a_store_that_is_not_the_active_one_is_read_by_its_manifests(tmp_path):
    stored(tmp_path / "backup", "boat", FAULTY)
    report = tokcheck.check("backup")
    assert (report.exit_status, paths(report.checked)) == (
        1,
        ["backup/manifests/registry.ollama.ai/library/boat/latest"],
    )


def test_installed_models_are_found_and_a_shared_file_is_checked_once(cli, tmp_path):
    blob = stored(tmp_path / ".ollama/models", "boat", GOOD)
    linked(blob, tmp_path / ".lmstudio/models/fan/boat/boat.gguf")
    repository = tmp_path / ".cache/huggingface/hub/models--acme--tiny"
    for file in (FIXTURES / "spm").iterdir():
        blob = placed(file, repository / "blobs" / hashlib.sha256(file.name.encode()).hexdigest())
        for commit in "12":
            linked(blob, repository / "snapshots" / commit / file.name)
    placed(FIXTURES / "bpe/config.json", repository / ".no_exist/1/tokenizer.json")
    old_download = placed(FIXTURES / "spm.gguf", tmp_path / ".cache/llama.cpp/fan_ferry_ferry.gguf")
    report = cli("check", "--installed", "--format", "json").json
    assert sorted(it["path"] for it in report["checked"]) == sorted(
        ["ollama:boat:latest", str(repository / "snapshots/1"), str(old_download)]
    )
    assert (report["ok"], sum("the same as" in it["reason"] for it in report["skipped"])) == (True, 2)


def test_with_nothing_installed_it_says_where_it_looked(cli):
    run = cli("check", "--installed")
    assert (run.status, ".lmstudio" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("system", "cache"), [("darwin", "Library/Caches"), ("win32", "AppData/Local"), ("linux", ".cache")]
)
def test_each_systems_folders(tmp_path, monkeypatch, system, cache):
    (tmp_path / ".lmstudio").mkdir()
    (tmp_path / ".lmstudio/settings.json").write_text(json.dumps({"downloadsFolder": str(tmp_path / "big disk")}))
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", system)
        assert {tmp_path / cache / "llama.cpp", tmp_path / "big disk"} <= set(installed_folders())


@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("ollama:hf.co/a/b-GGUF:Q4_K_M", "a/b-GGUF"),
        ("ollama:a/b:latest", None),
        ("ollama:example.org/a/b", None),
        ("store/manifests/hf.co/a/b/latest", "a/b"),
        (".cache/llama.cpp/a_b-GGUF_b-Q4_K_M.gguf", "a/b-GGUF"),
        ("downloads/a/b/c.gguf", None),
    ],
)
def test_what_a_name_shows(name, repository):
    assert repository_shown_by(name) == repository


def test_a_training_set_a_template_or_an_ollama_name_gets_the_command_that_was_meant(cli, tmp_path):
    placed(FIXTURES / "chats.jsonl", tmp_path / "data/train.jsonl")
    placed(GOOD, tmp_path / "m.gguf")
    (tmp_path / "t.jinja").write_text(tokcheck.show(GOOD, template="")["text"])
    stored(tmp_path / ".ollama/models", "boat", GOOD)
    meant = {
        ("data/train.jsonl",): "tokcheck check MODEL --data data/train.jsonl",
        ("check", "data"): "tokcheck check MODEL --data data",
        ("check", "m.gguf", "data/train.jsonl"): "tokcheck check m.gguf --data data/train.jsonl",
        ("compare", "m.gguf", "t.jinja"): "tokcheck set m.gguf chat_template=@t.jinja",
        ("boat",): "tokcheck check ollama:boat",
        ("compare", "llama3:8b"): "tokcheck check ollama:llama3:8b",
        ("chek", "m.gguf"): "tokcheck check",
    }
    runs = {words: cli(*words) for words in meant}
    assert {
        words: run.err for words, run in runs.items() if run.status != 2 or f"`{meant[words]}`" not in run.err
    } == {}


def test_alone_it_prints_three_commands(cli):
    assert [line.split()[1] for line in cli().out.splitlines() if line.startswith("  ")] == ["check", "compare", "fix"]
