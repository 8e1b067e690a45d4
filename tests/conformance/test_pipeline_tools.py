"""The hook under real pre-commit, the Action under actionlint and bash, and completion in zsh and fish."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conformance.conftest import CACHE, installed, require_modules
from tests.support import FIXTURES, ROOT, copy_folder

WORKFLOW = ROOT / "docs" / "guides" / "example-workflow.yml"


@pytest.fixture
def tools():
    return installed(CACHE / "pipeline-tools" / "bin")


def run(*command, cwd, **variables):
    words = [str(word) for word in command]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH" and not name.startswith("GIT_")}
    return subprocess.run(
        words, cwd=cwd, env=env | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def commit(folder):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
        assert run("git", *words, cwd=folder).returncode == 0
    return run("git", "rev-parse", "HEAD", cwd=folder).stdout.strip()


def test_the_hook_installs_and_runs_under_pre_commit(tmp_path):
    require_modules("pre_commit")
    hooks, work = tmp_path / "hooks", tmp_path / "work"
    shutil.copytree(ROOT / "tokcheck", hooks / "tokcheck", ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".pre-commit-hooks.yaml", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, hooks)
    copy_folder(FIXTURES / "bpe", work / "model")
    config = f"repos: [{{repo: '{hooks}', rev: '{commit(hooks)}', hooks: [{{id: tokcheck}}]}}]"
    (work / ".pre-commit-config.yaml").write_text(config)
    (work / "config.json").write_text("{}")
    commit(work)

    def hook(*words):
        home = str(tmp_path / "home")
        return run(sys.executable, "-m", "pre_commit", "run", "-v", *words, cwd=work, PRE_COMMIT_HOME=home)

    healthy = hook("--all-files")
    assert healthy.returncode == 0, healthy.stdout
    assert healthy.stdout.count("model (") == 1
    copy_folder(work / "model", work / "model", {"tokenizer_config.json": lambda c: c.update(chat_template="{% if")})
    run("git", "add", ".", cwd=work)
    faulty = hook()
    assert faulty.returncode == 1
    assert "error[" in faulty.stdout
    assert faulty.stdout.count("model (") == 1


@pytest.mark.parametrize("uses", ["OWNER/tokcheck@COMMIT", "./"])
def test_the_example_workflow_passes_actionlint(tmp_path, tools, uses):
    """With a local action, actionlint also holds the inputs to action.yml."""
    (folder := tmp_path / ".github" / "workflows").mkdir(parents=True)
    (folder / "tokcheck.yml").write_text(WORKFLOW.read_text().replace("OWNER/tokcheck@COMMIT", uses))
    shutil.copy(ROOT / "action.yml", tmp_path)
    commit(tmp_path)
    done = run(tools / "actionlint", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.fixture
def action():
    require_modules("yaml")
    import yaml

    return yaml.safe_load((ROOT / "action.yml").read_text())


def test_the_actions_scripts_hold_no_expression_and_pass_shellcheck(tmp_path, tools, action):
    scripts = "".join(step.get("run", "") for step in action["runs"]["steps"])
    assert "${{" not in scripts
    (tmp_path / "steps.sh").write_text(scripts)
    done = run(tools / "shellcheck", "--shell=bash", "steps.sh", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.fixture
def run_action(tmp_path, action):
    """Runs the last step as a runner does, with this checkout standing in for the installed copy."""
    (program := tmp_path / "tokcheck" / "bin" / "tokcheck").parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec "{sys.executable}" -m tokcheck "$@"\n')
    program.chmod(0o755)
    shutil.copytree(FIXTURES, tmp_path / "work")
    step = action["runs"]["steps"][-1]

    def run_action(**given):
        inputs = {f"${{{{ inputs.{k} }}}}": given.get(k, v.get("default", "")) for k, v in action["inputs"].items()}
        env = {name: inputs[expression] for name, expression in step["env"].items()}
        return run("bash", "-eo", "pipefail", "-c", step["run"], cwd=tmp_path / "work", RUNNER_TEMP=tmp_path, **env)

    return run_action


def test_the_action_gates(run_action):
    assert run_action(paths="bpe\r\n  spm.g*\n\n").returncode == 0
    faulty = {"reference": "bpe", "paths": "bpe-faulty.gguf"}
    assert run_action(**faulty, format="json", output="saved report.json").returncode == 1
    assert run_action(**faulty, baseline="saved report.json").returncode == 0
    assert run_action(paths="").returncode == 2


@pytest.mark.parametrize("name", ["paths", "reference", "fail-on", "config", "baseline", "format"])
def test_the_actions_inputs_stay_text(tmp_path, run_action, name):
    for text in ("\"; touch made; ' $(touch made) `touch made`", "--help"):
        assert run_action(**{"paths": "bpe", name: text}).returncode == 2
    assert not (tmp_path / "work" / "made").exists()


def test_fish_completes(tmp_path, tools, cli):
    (tmp_path / "tokcheck.fish").write_text(cli("completion", "fish").out)
    for line, offered in (
        ("compa", "compare"),
        ("check --select eos-mism", "eos-mismatch"),
        ("check tokc", "tokcheck.fish"),
    ):
        script = f"source tokcheck.fish; complete -C 'tokcheck {line}'"
        assert run(tools / "fish", "--no-config", "-c", script, cwd=tmp_path).stdout.split()[:1] == [offered]


def test_zsh_completes(tmp_path, tools, cli):
    (tmp_path / "_tokcheck").write_text(cli("completion", "zsh").out)
    script = """zmodload zsh/zpty; zpty shell "$1" -f
        zpty -w shell 'fpath=($PWD $fpath); autoload compinit; compinit -uD; tokcheck() { echo "got:$3:"; }'
        zpty -w shell $'tokcheck check --select eos-mism\\t'
        zpty -w shell exit
        while zpty -r shell line; do print -r -- $line; done"""
    done = run(tools / "zsh", "-fc", script, "zsh", tools / "zsh", cwd=tmp_path, TERM="xterm")
    assert "got:eos-mismatch:" in done.stdout
