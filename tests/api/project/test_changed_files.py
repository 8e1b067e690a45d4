import shutil
from pathlib import Path

from tests.support import copy_folder


def checked(cli, *files):
    return [item["path"] for item in cli("pre-commit", "--format=json", *files).json["checked"]]


def test_siblings_check_their_folder_once(project, cli):
    files = ("bpe/tokenizer_config.json", "bpe/config.json", "bpe/additional_chat_templates/a.jinja", "bpe.gguf")
    assert checked(cli, *files) == ["bpe", "bpe.gguf"]


def test_a_gguf_in_a_changed_folder_is_checked_once(project, cli, monkeypatch):
    shutil.copy("bpe.gguf", "bpe")
    monkeypatch.chdir("bpe")
    assert [Path(path) for path in checked(cli, "bpe.gguf", "config.json")] == [Path(), Path("bpe.gguf")]


def test_a_config_without_a_tokenizer_is_not_ours(project, cli):
    (project / "app").mkdir()
    for name in ("config.json", "forest.model"):
        (project / "app" / name).write_text("not ours")
    assert cli("pre-commit", "app/config.json") == (0, "", "")


def test_a_broken_or_missing_tokenizer_is_reported(project, cli):
    for name, content in (("broken", "{"), ("missing", None)):
        copy_folder("bpe", name, {"tokenizer.json": content})
        assert cli("pre-commit", f"{name}/config.json").status == 2
