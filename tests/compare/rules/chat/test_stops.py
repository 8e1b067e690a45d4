import pytest

import tokcheck
from tests.compare.rules.chat.models import (
    CHATML,
    END,
    END_OF_TEXT,
    FOLDER,
    GGUF,
    NEWLINE,
    SPARE,
    START,
    chat_entries,
    entries,
    folder,
    gguf,
    repaired,
    severities,
)
from tests.support import FIXTURES, copy_folder, problems

RUNS_ON = "turn-end-not-stop"
OWN_ENDER = CHATML.replace("<|im_end|>", "<|reserved_0|>")


def turns(user, assistant, prompt=""):
    return (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}"
        + assistant.replace("TEXT", "{{ m.content }}")
        + "{% else %}"
        + user.replace("TEXT", "{{ m.content }}")
        + "{% endif %}{% endfor %}{% if add_generation_prompt %}"
        + prompt
        + "{% endif %}"
    )


@pytest.mark.parametrize("path", [FOLDER, GGUF, FIXTURES / "spm", FIXTURES / "spm.gguf"])
def test_healthy_chat_models_pass(path):
    assert [entry for entry in chat_entries(path) if entry.fault.severity != "note"] == []


def test_eos_that_ends_documents_and_not_turns(tmp_path):
    path = folder(tmp_path, stops=[END_OF_TEXT], eos_token="<|endoftext|>")
    (entry,) = entries(path, RUNS_ON)
    assert entry.fault.severity == "error"
    assert "base model" in entry.fault.help
    assert not any(edit.safe for edit in entry.fault.edits)
    model = repaired(path, RUNS_ON)
    assert (model.id_of("eos"), set(model.stops)) == (END, {END, END_OF_TEXT})


def test_generation_config_that_omits_the_tokenizers_eos(tmp_path):
    assert severities(folder(tmp_path, stops=[END_OF_TEXT]), RUNS_ON) == ["error"]


def test_base_model_keeps_its_eos(tmp_path):
    path = folder(tmp_path, stops=[END_OF_TEXT], name="Tiny-1B-Base", eos_token="<|endoftext|>")
    report = tokcheck.fix(path, unsafe=True)
    assert (report.ok, report.edits, entries(path, RUNS_ON)) == (True, (), [])
    assert any(skip.rule == RUNS_ON and "base model" in skip.reason for skip in report.skipped)


def test_base_model_needs_no_template(tmp_path):
    assert tokcheck.check(folder(tmp_path, None, stops=[END_OF_TEXT], eos_token="<|endoftext|>")).ok


def test_folder_that_lists_no_stops_is_only_warned(tmp_path):
    whole = folder(tmp_path, eos_token="<|endoftext|>")
    path = copy_folder(whole, tmp_path / "part", {"config.json": None, "generation_config.json": None})
    assert severities(path, RUNS_ON) == ["warning"]


def test_gguf_whose_turn_ender_is_no_stop(tmp_path):
    path = gguf(tmp_path, OWN_ENDER)
    assert severities(path, RUNS_ON) == ["error"]
    assert SPARE in repaired(path, RUNS_ON).stops


def test_eos_after_the_last_turn_alone_comes_too_late(tmp_path):
    template = OWN_ENDER + "{% if not add_generation_prompt %}<|endoftext|>{% endif %}"
    path = gguf(tmp_path, template)
    assert severities(path, RUNS_ON) == ["error"]


def test_ender_that_stops_by_its_name_is_a_note(tmp_path):
    path = gguf(tmp_path, eos_token_id=END_OF_TEXT)
    assert severities(path, RUNS_ON) == []
    assert severities(path, "turn-end-not-eos") == ["note"]


@pytest.mark.parametrize(
    "template",
    [
        turns("<|im_start|>TEXT<|im_end|>", "<think>TEXT<|reserved_0|><|im_end|>", "<think>"),
        turns("<|im_end|>TEXT", "<|im_start|>TEXT", "<|im_start|>"),
        turns("TEXT<|pad|>", "TEXT{{ '<|im_end|>' if loop.last else '<|pad|>' }}"),
    ],
    ids=["text closed before the turn", "the user's opener stops", "the last turn has its own ender"],
)
def test_other_ways_to_end_a_turn(tmp_path, template):
    assert problems(tokcheck.check(gguf(tmp_path, template))) == []


@pytest.mark.parametrize("changes", [{"stops": [END_OF_TEXT, END]}, {"eos_token": "<|endoftext|>"}])
def test_ender_that_a_single_eos_reader_misses(tmp_path, changes):
    assert severities(folder(tmp_path, **changes), "turn-end-not-eos") == ["note"]
    assert severities(FOLDER, "turn-end-not-eos") == []


def test_newline_among_the_stops(tmp_path):
    path = folder(tmp_path, stops=[END, NEWLINE])
    assert severities(path, "stop-token-ordinary") == ["error"]
    assert list(repaired(path, "stop-token-ordinary").stops) == [END]


def test_default_eos_that_is_punctuation(tmp_path):
    path = gguf(tmp_path, eos_token_id=None)
    assert severities(path, "stop-token-ordinary") == ["error"]
    assert repaired(path, "stop-token-ordinary").id_of("eos") in (END, END_OF_TEXT)


def test_format_that_ends_turns_with_plain_text(tmp_path):
    template = turns("User: TEXT{{ '\\n' }}", "Bot: TEXT{{ '\\n' }}", "Bot:")
    assert tokcheck.check(gguf(tmp_path, template, eot_token_id=NEWLINE)).ok


def test_stop_that_the_model_writes_before_its_answer(tmp_path):
    template = turns("<|im_start|>TEXT<|im_end|>", "<|im_start|>final<|reserved_0|>TEXT<|im_end|>", "<|im_start|>")
    assert severities(gguf(tmp_path, template), "stop-token-opens-turn") == []
    path = gguf(tmp_path, template, eot_token_id=SPARE)
    assert severities(path, "stop-token-opens-turn") == ["error"]
    assert SPARE not in repaired(path, "stop-token-opens-turn").stops


def test_stop_that_opens_every_turn(tmp_path):
    assert severities(folder(tmp_path, stops=[END, START]), "stop-token-opens-turn") == ["warning"]


def test_pad_that_is_eos_matters_only_to_training(tmp_path):
    assert severities(folder(tmp_path, pad_token="<|im_end|>"), "pad-is-eos") == ["note"]
    assert severities(FOLDER, "pad-is-eos") == []
