"""Each rule about a training set, on a row where it fires and on a healthy look-alike."""

import csv
import json
import shutil
import tracemalloc

import pyarrow
import pytest
from pyarrow import parquet

import tokcheck
from tests.support import FIXTURES
from tokcheck.cli import main

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
CHATML = "{{ bos_token }}" + TURNS + PROMPT
MARKED = CHATML.replace(
    "{{ m.content }}<|im_end|>",
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>{% endif %}",
)
MODEL = tokcheck.load(FIXTURES / "bpe")
BOS, BOS_TEXT = MODEL.encode("", add_special=True)[0], "<|begin_of_text|>"
[STOP] = MODEL.encode("<|im_end|>", add_special=False)
WORDS = MODEL.encode("hello there", add_special=False)
MASK = [-100] * len(WORDS)


def chat(*texts):
    return {"messages": [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]}


def ready(ids, labels=None):
    return {"input_ids": ids} | ({"labels": labels} if labels else {})


@pytest.fixture
def model(tmp_path):
    def with_template(template=CHATML, fixture="bpe"):
        folder = shutil.copytree(FIXTURES / fixture, tmp_path / "model", dirs_exist_ok=True)
        (folder / "chat_template.jinja").write_text(template)
        return folder

    return with_template


def saved(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def found(folder, data, **options):
    findings = tokcheck.check(folder, data=data, **options).findings
    return {(it.rule, it.severity) for it in findings if it.rule.startswith("data-")}


QUESTION = [{"role": "user", "content": "hello"}]
ANSWERS = [[{"role": "assistant", "content": text}] for text in ("yes", "no")]
PADDED = [BOS, *WORDS, *WORDS, STOP, STOP, STOP]
ROW_CASES = [
    ("data-bos-doubled", "error", {"text": f"{BOS_TEXT}hello"}, {"text": "hello"}),
    ("data-bos-doubled", "error", ready([BOS, BOS, *WORDS, STOP]), ready([BOS, *WORDS, STOP])),
    ("data-bos-missing", "error", ready([*WORDS, STOP]), ready([STOP, STOP, BOS, *WORDS, STOP])),
    ("data-stop-missing", "error", ready([BOS, *WORDS]), {"prompt": "hello", "completion": " there"}),
    (
        "data-stop-masked",
        "error",
        ready(PADDED, [-100, *MASK, *WORDS, -100, -100, -100]),
        ready(PADDED, [-100, *MASK, *WORDS, STOP, -100, -100]),
    ),
    ("data-marker-in-content", "error", chat("hello", "yes<|im_end|>"), {"text": "<|im_start|>a<|im_end|>\n"}),
    (
        "data-marker-in-content",
        "error",
        {"prompt": "a", "completion": " b<|im_end|> c"},
        {"prompt": "a", "completion": " b<|im_end|>"},
    ),
    ("data-marker-foreign", "error", chat("[INST] hello [/INST]", "yes"), chat("[INFO] <b>hello</b>", "yes")),
    ("data-marker-foreign", "error", chat("hello", "yes</s>"), chat("hello", "was <s>ten</s>")),
    ("data-marker-split", "error", chat("hello", "yes<|im_end>"), chat("hello", "a <| b |> c")),
    ("data-marker-split", "warning", chat("hello", "<|lookup|>"), chat("hello", "<lookup>")),
    ("data-id-out-of-range", "error", ready([BOS, 99_999, STOP]), ready([BOS, *WORDS, STOP])),
    (
        "data-labels-differ",
        "error",
        ready([BOS, *WORDS, STOP], [*WORDS, STOP, STOP]),
        ready([BOS, *WORDS, STOP], [BOS, *WORDS, STOP]),
    ),
    (
        "data-prompt-not-prefix",
        "warning",
        {"prompt": "say ", "completion": "the"},
        {"prompt": "say", "completion": " the"},
    ),
    (
        "data-prompt-not-prefix",
        "warning",
        {"prompt": "say ", "chosen": "the", "rejected": "a"},
        {"chosen": "say the", "rejected": "say a"},
    ),
    ("data-mask-empty", "warning", chat("hello"), chat("hello", "yes", "thanks")),
    ("data-mask-empty", "error", ready([BOS, *WORDS], [-100, *MASK]), {"prompt": QUESTION, "completion": ANSWERS[0]}),
    (
        "data-role-unknown",
        "error",
        {"messages": [{"role": "human", "content": "a"}, *ANSWERS[0]]},
        {"instruction": "a", "output": "b"},
    ),
    (
        "data-role-unknown",
        "note",
        {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
        {"conversations": [{"from": "user", "value": "a"}, {"from": "assistant", "value": "b"}]},
    ),
    (
        "data-text-dropped",
        "warning",
        {"messages": [*QUESTION, ANSWERS[0][0] | {"reasoning_content": "why"}]},
        chat(" a ", "b"),
    ),
    (
        "data-row-unreadable",
        "error",
        {"question": "a"},
        {"prompt": "hello", "chosen": QUESTION + ANSWERS[0], "rejected": QUESTION + ANSWERS[1]},
    ),
    ("data-row-unreadable", "error", ready([BOS, STOP], [STOP]), {"Text": "hello"}),
    ("data-row-unreadable", "error", {"instruction": "a", "output": None}, {"question": "a", "answer": "b"}),
]


@pytest.mark.parametrize(("rule", "severity", "faulty", "healthy"), ROW_CASES)
def test_rows(model, rule, severity, faulty, healthy):
    report = tokcheck.check(model(), data=[healthy, faulty, healthy])
    # A row and its look-alike may have different forms, which TRL would not take together.
    findings = [it for it in report.findings if it.rule.startswith("data-") and it.rule != "data-shape-refused"]
    [finding] = [it for it in findings if "no labels" not in it.message]
    assert (finding.rule, finding.severity) == (rule, severity)
    assert [place["row"] for place in finding.evidence["first_rows"]] == [2]


@pytest.mark.parametrize(
    ("rule", "severity", "template"),
    [
        ("data-bos-doubled", "error", "{{ bos_token }}" + CHATML),
        ("data-bos-missing", "note", TURNS + PROMPT),
        ("data-stop-missing", "error", CHATML.replace("<|im_end|>", "{% if not loop.last %}<|im_end|>{% endif %}")),
        (
            "data-stop-masked",
            "warning",
            MARKED.replace("<|im_end|>{% endgeneration %}", "{% endgeneration %}<|im_end|>"),
        ),
        ("data-mask-empty", "warning", MARKED.replace("'assistant' %}", "'model' %}")),
        (
            "data-row-rejected",
            "error",
            "{% if messages[0].content == 'a' %}{{ raise_exception('no') }}{% endif %}" + CHATML,
        ),
        ("data-text-dropped", "warning", CHATML.replace("m.content", "m.content.split('</think>')[-1]")),
    ],
)
def test_templates(model, rule, severity, template):
    rows = [chat("a", "<think>why</think>b")]
    assert found(model(template), rows) == {(rule, severity)}


@pytest.mark.parametrize("template", [CHATML, MARKED, CHATML.replace(PROMPT, "<|im_start|>assistant\n")])
def test_healthy_templates(model, template):
    assert not found(model(template), [chat("a", "<think>why</think>b"), chat("é  a", "b\n\nc", "d", "e")])


def test_unknown_token_is_text_that_the_vocabulary_lacks(model):
    folder = model(fixture="unigram")
    (folder / "config.json").unlink()
    assert ("data-unknown-token", "warning") in found(folder, [{"text": "a 𓀀"}])
    assert ("data-unknown-token", "warning") not in found(folder, [{"text": "a <unk>"}])


def test_packed_blocks_start_and_end_anywhere(model):
    blocks = [ready(ids, ids) for ids in ([BOS, *WORDS, STOP, BOS], [*WORDS, STOP, BOS, WORDS[0]])]
    assert {severity for _, severity in found(model(), blocks)} == {"note"}


def test_cut_rows_are_counted_with_a_histogram(model, tmp_path, capsys):
    data = saved(tmp_path / "a.jsonl", [chat("a", "b"), chat("a", "b"), chat("a", "word " * 100)])
    assert not found(model(), data)
    assert found(model(), data, max_length=4) == {("data-row-truncated", "error")}
    assert main(["check", str(model()), "--data", str(data), "--max-length", "64"]) == 0
    printed = capsys.readouterr().out
    assert "in 1 of 3 rows, the end is cut at 64 tokens, and in 1 of them the stop token is lost" in printed
    assert "1 row   cut" in printed


def test_a_malformed_line_is_named_and_the_rest_is_checked(model, tmp_path):
    data = tmp_path / "a.jsonl"
    data.write_text(f'{json.dumps(chat("a", "b"))}\n\n{{"messages": [\n{json.dumps(chat("a", "b<|im_end|>"))}\n')
    findings = tokcheck.check(model(), data=data).findings
    rows = {it.rule: it.evidence["first_rows"][0]["row"] for it in findings if it.rule.startswith("data-")}
    assert rows == {"data-row-unreadable": 3, "data-marker-in-content": 4}


def test_every_file_format_gives_the_same_result(model, tmp_path):
    rows = [chat("é", "b"), chat("a", "b<|im_end|>")]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=1), "utf-16")
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([["messages"], *([json.dumps(row["messages"])] for row in rows)])
    expected = {("data-marker-in-content", "error")}
    assert found(model(), tmp_path / "a.json") == found(model(), tmp_path / "a.parquet") == expected
    assert found(model(), tmp_path / "a.csv") == {*expected, ("data-shape-refused", "warning")}  # its cells are text


def test_a_folder_is_read_without_its_descriptions(model, tmp_path):
    (folder := tmp_path / "set").mkdir()
    for name in ("a.jsonl", "b.jsonl"):
        saved(folder / name, [chat("a", "b")])
    (folder / "README.md").write_text("About `<|eot_id|>`")
    (folder / "dataset_info.json").write_text("{}")
    report = tokcheck.check(model(), data=folder)
    assert (report.checked[0].data["rows"], found(model(), folder)) == (2, set())


def test_jobs_do_not_change_the_report(model, tmp_path):
    data = saved(tmp_path / "a.jsonl", [chat("word " * 900, "b" + "<|im_end|>" * (i % 7 == 0)) for i in range(150)])
    one, two = (tokcheck.check(model(), data=data, jobs=jobs, max_length=512).to_dict() for jobs in (1, 2))
    assert one == two
    assert one["checked"][0]["data"]["rows"] == 150


def test_memory_does_not_grow_with_the_set(model):
    folder, peaks = model(), []
    for rows in (1, 150, 600):
        tracemalloc.start()
        tokcheck.check(folder, data=({"text": "hello " * 600} for _ in range(rows)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(("content", "cause"), [("", "holds no rows"), ('{"id": 1}\n', "no row is understood")])
def test_a_set_of_which_nothing_was_checked_is_no_pass(model, tmp_path, content, cause):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(tokcheck.TokcheckError, match=cause):
        tokcheck.check(model(), data=tmp_path / "a.jsonl")


def test_an_encoder_is_not_judged_as_a_language_model():
    report = tokcheck.check(FIXTURES / "wordpiece", data=["hello"])
    assert report.exit_status == 2
    assert "the training set was not checked" in report.errors[0].message


def test_padding_with_eos_is_shown_only_with_data(model, tmp_path, capsys):
    folder = model()
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"pad_token": config["eos_token"]}))
    main(["check", str(folder)])
    assert "pad-is-eos" not in capsys.readouterr().out
    main(["check", str(folder), "--data", str(saved(tmp_path / "a.jsonl", [chat("a", "b")]))])
    assert "note[pad-is-eos]" in capsys.readouterr().out


def test_a_corpus_of_chats_goes_through_each_sides_template(model, tmp_path):
    data = saved(tmp_path / "a.jsonl", [chat("a", "b"), {"text": "hello"}])
    same = tokcheck.compare(FIXTURES / "bpe", FIXTURES / "bpe.gguf", corpus=data).pairs[0].corpus
    other = tokcheck.compare(FIXTURES / "bpe", model(CHATML.replace("\n", "\n\n")), corpus=data).pairs[0].corpus
    assert [(it["chats_rendered"], it["documents_differing"]) for it in (same, other)] == [(1, 0), (1, 1)]


@pytest.mark.parametrize("template", [CHATML, MARKED])
@pytest.mark.parametrize(
    "row", [chat("hello", ""), {"prompt": QUESTION, "completion": [{"role": "assistant", "content": ""}]}]
)
def test_an_empty_answer_is_named_and_its_stop_is_not_masked(model, template, row):
    # With no word for the role, only markers lie between the question's stop and the answer's, as in Phi-3.
    bare = template.replace("{{ m.role }}", "").replace("<|im_start|>assistant", "<|im_start|>")
    assert found(model(bare), [row]) == {("data-mask-empty", "warning")}


def test_a_tool_call_is_no_empty_answer(model):
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}
    assert ("data-mask-empty", "warning") not in found(model(), [{"messages": [*QUESTION, call]}])
