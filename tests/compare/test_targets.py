"""`--for`, and the table of versions. tests/conformance/test_versions.py asks the real programs."""

import json

import pytest

import tokcheck
from tests.compare.rules.chat.thinker import as_gguf, projector, thinker
from tests.runtimes.servers.vllm_setups import JOINS_SYSTEM, LOOPING_ECHO
from tests.sources.test_load_log import CURRENT
from tests.support import FIXTURES, problems, read_gguf, rewrite_gguf
from tokcheck.knowledge.targets import parse_targets

SETTINGS, END = "tokenizer_config.json", 634
# The converter does not know the hash of the byte-level fixture.
FORECAST = "converter-stops"


def setting(**values):
    return lambda document: document.update(values)


def verdicts(path, *targets):
    [checked] = tokcheck.check(path, targets=targets).checked
    return [it.verdict for it in checked.targets]


def judged(path, target):
    return problems(tokcheck.check(path, targets=target, ignore=FORECAST))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("llama.cpp@b9222", "llama.cpp b9222"),
        ("llama.cpp@9222", "llama.cpp b9222"),
        ("llama.cpp@0.3.16", "llama-cpp-python 0.3.16"),
        ("llama-cpp-python@0.3.17", "llama-cpp-python 0.3.17"),
        ("transformers@4", "transformers 4.57"),
        ("transformers@5.10.2", "transformers 5.10.2"),
        ("vLLM@v0.32.0+cpu", "vLLM 0.32"),
        ("ollama@0.24.0", "Ollama 0.24"),
        ("sglang@0.5.10.post1", "SGLang 0.5.10"),
    ],
)
def test_versions_as_people_write_them(name, shown):
    assert list(map(str, parse_targets(name))) == [shown]


@pytest.mark.parametrize(
    ("name", "words"),
    [("tgi", "choose from llama.cpp, ollama"), ("vllm@latest", "such as vllm@0."), ("llama.cpp@", "llama-cpp-python")],
)
def test_a_bad_name_is_status_2_with_the_choices(cli, name, words):
    run = cli("check", FIXTURES / "bpe", "--for", name)
    assert (run.status, words in run.err) == (2, True)


@pytest.mark.parametrize("name", ["bpe", "spm", "bpe.gguf", "spm.gguf"])
def test_a_healthy_model_gets_no_line_and_passes_everywhere(name):
    report = tokcheck.check(FIXTURES / name)
    assert "needs" not in str(report)
    for runtime, versions in report.checked[0].runs_on.items():
        assert versions["fails"] == []
        assert judged(FIXTURES / name, runtime) == []


@pytest.fixture
def recent(plant):
    """conda-forge's b9222 refuses this name, and knows `gpt-4o`, for which llama.cpp has the same code."""
    return plant.gguf("bpe", pre="talkie")


def test_what_harms_the_version_is_an_error_that_names_it(recent):
    report = tokcheck.check(recent, targets="llama.cpp@b9222", select="pre-recent")
    [finding] = report.findings
    assert (finding.severity, report.exit_status) == ("error", 1)
    assert "llama.cpp b9222" in finding.message.partition(":")[0]


def test_what_harms_only_others_is_a_note(recent):
    [finding] = tokcheck.check(recent, targets="llama.cpp", select="pre-recent").findings
    assert (finding.severity, "does not affect" in finding.evidence["notes"][-1]) == ("note", True)


def test_between_and_outside_the_measured_versions(recent):
    names = [f"llama.cpp@{it}" for it in ("b3000", "b8000", "b9300", "b10000", "b99999", "0.3.17", "0.3.38")]
    assert verdicts(recent, *names) == ["fails", "fails", "unknown", "works", "unknown", "fails", "works"]
    report = tokcheck.check(recent, targets="llama.cpp@b9300", select="pre-recent")
    assert (problems(report), "lies between b9222 and b9445" in str(report)) == ([("pre-recent", "warning")], True)


def test_fix_takes_an_older_name_only_for_a_build_that_needs_it(recent, tmp_path):
    assert tokcheck.fix(recent, select="pre-recent").edits == ()
    tokcheck.fix(recent, output=tmp_path / "old.gguf", targets="llama.cpp@b9222", select="pre-recent")
    assert read_gguf(tmp_path / "old.gguf")["tokenizer.ggml.pre"] == "gpt-4o"


def test_the_configuration_names_versions_and_the_option_replaces_them(recent, tmp_path):
    (config := tmp_path / "tokcheck.toml").write_text('for = ["llama.cpp@b9222"]')
    assert [tokcheck.check(recent, config=config, targets=it).ok for it in ((), "llama.cpp")] == [False, True]
    config.write_text('for = ["tgi"]')
    with pytest.raises(tokcheck.TokcheckError, match="choose from"):
        tokcheck.check(recent, config=config)


@pytest.mark.parametrize(("build", "expected"), [("9222", [("pre-recent", "error")]), ("10454", [])])
def test_a_log_supplies_its_own_build(tmp_path, build, expected):
    text = f"build: {build} (0123abcd) with cc for x86_64\n" + CURRENT.replace("llama-bpe", "talkie")
    (log := tmp_path / "load.log").write_text(text, "utf-8")
    assert problems(tokcheck.check(log, select="pre-recent")) == expected


def test_a_new_architecture_is_one_line_and_no_finding(plant, cli):
    gguf = plant.gguf("bpe", {"general.architecture": "qwen35"})
    report = tokcheck.check(gguf, select="build-too-old")
    assert (report.findings, "needs llama.cpp newer than b7880" in str(report)) == ((), True)
    assert problems(tokcheck.check(gguf, select="build-too-old", targets="llama.cpp@b7880")) == [
        ("build-too-old", "error")
    ]


def test_a_tensor_for_which_an_old_build_has_no_place(tmp_path):
    """Qwen 3's reranking head came after b6170."""
    gguf = as_gguf(thinker(tmp_path / "source"), tmp_path / "m.gguf", has_head=True)
    [finding] = tokcheck.check(gguf, targets="llama.cpp@b6170", select="build-too-old").failing
    assert "`cls.output.weight`" in finding.message
    assert tokcheck.check(gguf, targets="llama.cpp@b9222", select="build-too-old").ok


def test_a_jinja_function_that_an_old_build_lacks(plant):
    gguf = plant.gguf("bpe", {"tokenizer.chat_template": lambda text: "{{ '' if [1, 2] | max }}" + text})
    assert judged(gguf, "llama.cpp@b9222") == [("build-too-old", "error")]
    assert judged(gguf, "llama.cpp@b9837") == []


def test_a_projector_type(tmp_path):
    model = as_gguf(thinker(tmp_path / "source"), tmp_path / "m.gguf")
    eyes = rewrite_gguf(
        projector(tmp_path / "a.gguf"), tmp_path / "mmproj.gguf", {"clip.projector_type": "qwen3vl_merger"}
    )
    reports = (
        tokcheck.check(model, eyes, targets=f"llama.cpp@{it}", select="projector-recent") for it in ("b6170", "b9222")
    )
    assert list(map(problems, reports)) == [[("projector-recent", "error")], []]


@pytest.fixture
def llama_over_bytes(plant):
    return plant.folder("bpe", {SETTINGS: setting(tokenizer_class="LlamaTokenizerFast")})


def test_a_class_that_loses_spaces_in_some_releases(llama_over_bytes):
    names = ["transformers@4.57", "transformers@5.19", "transformers", "vllm@0.32", "vllm@0.36", "sglang"]
    assert verdicts(llama_over_bytes, *names) == ["works", "fails", "works", "fails", "unknown", "works"]
    report = tokcheck.check(llama_over_bytes, ignore=FORECAST)
    assert (problems(report), report.ok) == ([("class-replaces-pipeline", "warning")], True)


def test_its_repair_works_everywhere(llama_over_bytes, tmp_path):
    tokcheck.fix(llama_over_bytes, output=tmp_path / "mended", targets="vllm@0.32")
    [checked] = tokcheck.check(tmp_path / "mended").checked
    assert all(versions["fails"] == [] for versions in checked.runs_on.values())


def test_the_table_in_each_format(llama_over_bytes, cli):
    assert "fails in 5.3 to 5.21" in cli("show", llama_over_bytes).out
    assert (
        "| transformers | 4.57 to 5.2, 5.22 to 5.27 | 5.3 to 5.21 |"
        in cli("check", llama_over_bytes, "--format", "markdown").out
    )
    assert '<td class="error">5.3 to 5.21</td>' in cli("check", llama_over_bytes, "--format", "html").out
    [checked] = json.loads(cli("check", llama_over_bytes, "--format", "json").out)["checked"]
    assert "0.32" in checked["runs_on"]["vllm"]["fails"]


def test_a_model_type_that_a_release_lacks(plant):
    folder = plant.folder(
        "bpe", {"config.json": setting(model_type="qwen3_5_text", architectures=["Qwen3_5ForCausalLM"])}
    )
    reports = (
        tokcheck.check(folder, targets=it, select="release-too-old") for it in ("transformers@4.57", "transformers", ())
    )
    assert list(map(problems, reports)) == [[("release-too-old", "error")], [], []]


def test_a_fault_of_version_4_alone(plant):
    folder = plant.folder("bpe", {SETTINGS: setting(tokenizer_class="TokenizersBackend")})
    assert verdicts(folder, "transformers@4.57", "vllm@0.12", "vllm", "mlx-lm") == ["fails", "fails", "works", "works"]


def test_the_servers_stop_at_the_tokenizers_eos(plant):
    folder = plant.folder("bpe", dict.fromkeys(("config.json", "generation_config.json"), setting(eos_token_id=END)))
    assert verdicts(folder, "transformers", "vllm", "sglang", "mlx-lm") == ["fails", "works", "works", "works"]
    [finding] = tokcheck.check(folder).failing
    assert finding.message.startswith("in transformers, replies will not stop")
    assert tokcheck.compare(FIXTURES / "bpe", folder, targets="vllm", select="stop-token-lost").ok


def test_only_sglang_reads_a_stale_id_in_config_json(plant):
    folder = plant.folder("bpe", {"config.json": setting(eos_token_id=13)})
    assert ("stop-token-ordinary", "error") in judged(folder, "sglang")
    assert verdicts(folder, "sglang", "vllm", "transformers") == ["fails", "works", "works"]
    assert tokcheck.check(folder).ok


def test_a_template_that_fails_only_in_vllm(plant):
    folder = plant.folder("bpe", {SETTINGS: setting(chat_template=JOINS_SYSTEM)})
    [finding] = tokcheck.check(folder, fail_on="warning", ignore=FORECAST).failing
    assert (finding.severity, finding.message) == ("warning", "in vLLM, the chat template fails on a system message")
    assert [judged(folder, it) for it in ("vllm", "sglang")] == [[("template-fails", "error")], []]
    assert judged(plant.folder("bpe", {SETTINGS: setting(chat_template=LOOPING_ECHO)}), "vllm") == []


def test_show_gives_a_programs_own_prompt(plant):
    folder = plant.folder("bpe", {SETTINGS: setting(chat_template=LOOPING_ECHO)})
    shown = [tokcheck.show(folder, chat="question", targets=it) for it in ("vllm", "sglang")]
    assert [(it["renderer"], '"type": "text"' in it["text"]) for it in shown] == [("vLLM", True), ("SGLang", False)]


@pytest.mark.parametrize(
    ("name", "expected"), [("unlimited-chat", [("server-replaces-template", "warning")]), ("chat", [])]
)
def test_sglang_picks_a_format_by_the_path(plant, tmp_path, name, expected):
    folder = plant.folder("bpe", {}).rename(tmp_path / name)
    assert (judged(folder, "sglang"), judged(folder, "vllm"), judged(folder, ())) == (expected, [], [])


def test_ollama_without_a_template(tmp_path):
    gguf = as_gguf(thinker(tmp_path / "source"), tmp_path / "m.gguf")
    (modelfile := tmp_path / "Modelfile").write_text("FROM m.gguf\n")
    assert verdicts(modelfile, "ollama@0.24", "ollama@0.27", "ollama") == ["fails", "unknown", "works"]
    assert [judged(gguf, it) for it in ("ollama@0.24", "ollama", ())] == [
        [("ollama-needs-template", "warning")],
        [],
        [],
    ]


def test_a_runtime_that_does_not_load_such_files_is_not_known():
    assert verdicts(FIXTURES / "bpe.gguf", "vllm") == verdicts(FIXTURES / "spm", "llama.cpp") == ["unknown"]


def test_a_folder_that_the_converter_will_refuse():
    assert problems(tokcheck.check(FIXTURES / "bpe", targets="llama.cpp")) == [(FORECAST, "error")]
    assert problems(tokcheck.check(FIXTURES / "bpe", targets="vllm")) == []


def test_a_log_is_told_which_build_has_the_name(tmp_path):
    (log := tmp_path / "load.log").write_text(
        "error loading model architecture: unknown model architecture: 'mistral3'"
    )
    assert "build b7880 knows that name" in str(tokcheck.check(log))
