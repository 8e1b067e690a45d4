"""Mended templates in the real engines: transformers, llama.cpp's server code and Ollama."""

import json
import re
from datetime import datetime

import pytest

import tokcheck
from tests.compare.rules.chat.flawed_templates import BOS, CALLS, DOUBLED_BOS, NOT_PORTABLE, chatml
from tests.conformance.real_chat import build_driver, real_prompts
from tests.conformance.test_chat import real_rendering, real_tokenizer, templated  # noqa: F401
from tests.conformance.test_ollama import real_prompt
from tests.conformance.tiny_models import tiny_gguf, tiny_model
from tests.support import FIXTURES, copy_folder, read_gguf, rewrite_gguf
from tokcheck.exporting.modelfile.proof import PLAIN_CONVERSATIONS, with_plain_json
from tokcheck.runtimes.chat.conversations import ANSWER, CONVERSATIONS, FOLLOW_UP, QUESTION
from tokcheck.runtimes.ollama.template import TODAY

GGUF, KEY = FIXTURES / "bpe.gguf", "tokenizer.chat_template"
PLAIN = list(PLAIN_CONVERSATIONS)
CONTEXT = 16384


@pytest.fixture(scope="module")
def driver(llama_source):
    return build_driver(llama_source)


def mended_in_gguf(template, tmp_path):
    path = rewrite_gguf(GGUF, tmp_path / "m.gguf", {KEY: template})
    assert tokcheck.fix(path, output=tmp_path / "out.gguf").edits
    return read_gguf(tmp_path / "out.gguf")[KEY]


def in_transformers(template, conversations):
    tokenizer = real_tokenizer(FIXTURES / "bpe")
    tokenizer.chat_template = template
    return {it.name: real_rendering(tokenizer, it) for it in conversations}


def without_bos(prompts):
    """The server takes one off, since it adds its own."""
    return {name: prompt.removeprefix(BOS) for name, prompt in prompts.items()}


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
def test_portable_spellings_give_llama_cpp_the_prompts_of_transformers(driver, tmp_path):
    originals = [chatml("{{ m.content }}{{ " + expression + " }}") for expression in NOT_PORTABLE]
    mended = [mended_in_gguf(template, tmp_path) for template in originals]
    # llama.cpp counts and cuts a text in bytes, so only ASCII has one length in both.
    conversations = [it for it in PLAIN if json.dumps(it.messages, ensure_ascii=False).isascii()]
    assert all(it is None or None in it.values() for it in real_prompts(driver, GGUF, originals, conversations))
    for original, template, served in zip(
        originals, mended, real_prompts(driver, GGUF, mended, conversations), strict=True
    ):
        assert in_transformers(template, PLAIN) == in_transformers(original, PLAIN)
        assert without_bos(served) == without_bos(in_transformers(original, conversations)), template


def test_one_bos_is_left(driver, tmp_path):
    mended = [mended_in_gguf(chatml(opening=opening), tmp_path) for opening in DOUBLED_BOS]
    [expected, *served] = real_prompts(driver, GGUF, [chatml(), *mended], PLAIN)
    assert served == [expected] * len(mended)
    assert [in_transformers(it, PLAIN) for it in mended] == [in_transformers(chatml(), PLAIN)] * len(mended)


def test_published_templates_take_null_content_and_arguments_as_text(templated, driver, tmp_path):  # noqa: F811
    folders = [
        *templated,
        copy_folder(FIXTURES / "bpe", tmp_path / "own", {"chat_template.jinja": chatml("{{ m.content }}" + CALLS)}),
    ]
    rules, offered, mended = ["tool-arguments-requoted", "template-fails"], 0, 0
    conversations = [it._replace(now=datetime.now()) for it in CONVERSATIONS.values()]
    for folder in folders:
        report = tokcheck.fix(folder, output=(out := tmp_path / "out" / folder.name), select=rules, unsafe=True)
        offered += len(report.edits) + sum("cannot be made" in notice for notice in report.notices)
        if not report.edits:
            continue
        mended += len(report.edits)
        sources = [real_tokenizer(it).chat_template for it in (folder, out)]
        before, after = (in_transformers(source, conversations) for source in sources)
        changed = {name for name, prompt in before.items() if prompt not in (None, after[name])}
        assert changed <= {"tool-call-text", "function-call", "tool-call-null", "tool-call-bare"}, folder.name
        if rules[0] in {edit.rule for edit in report.edits}:
            assert with_plain_json(after["tool-call-text"]) == with_plain_json(after["tool-call"]), folder.name
        if rules[1] in {edit.rule for edit in report.edits}:
            assert None not in (after["tool-call-null"], after["tool-call-bare"]), folder.name
        served_before, served_after = real_prompts(driver, GGUF, sources, conversations)
        assert all(served_after[name] == prompt for name, prompt in served_before.items() if prompt), folder.name
    print(f"{mended} of {offered} repairs were made")
    assert mended > 0.7 * offered


def test_marks_in_published_templates_give_transformers_the_assistants_turns(templated, tmp_path):  # noqa: F811
    messages, marked = [*CONVERSATIONS["turns"].messages, {"role": "assistant", "content": "By dusk."}], 0
    for folder in templated:
        out, options = tmp_path / folder.name, {"assistant_only": True, "select": "template-marks-missing"}
        if not tokcheck.fix(folder, output=out, **options).edits:
            continue
        marked += 1
        before, after = real_tokenizer(folder), real_tokenizer(out)
        for conversation in CONVERSATIONS.values():
            assert real_rendering(before, conversation) in (None, real_rendering(after, conversation)), folder.name
        encoded = after.apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True)
        trained = after.decode(
            [i for i, is_kept in zip(encoded["input_ids"], encoded["assistant_masks"], strict=True) if is_kept]
        )
        assert [text in trained for text in (ANSWER, "By dusk.", QUESTION, FOLLOW_UP)] == [True, True, False, False]
    print(f"{marked} of {len(templated)} templates were marked")
    assert marked >= 40


def test_ollama_gives_the_sources_prompts_from_our_modelfiles(templated, ollama, tmp_path):  # noqa: F811
    # Ollama drops the earliest messages of a prompt that is longer than the context.
    (tmp_path / "model.gguf").symlink_to(tiny_gguf(tiny_model("llama", max_position_embeddings=CONTEXT)))
    written, with_tools = 0, 0
    for folder in templated:
        try:
            if not tokcheck.export(folder, "modelfile", tmp_path / "Modelfile").written:
                continue
        except tokcheck.TokcheckError:
            continue
        takes_tools = ".Tools" in (tmp_path / "Modelfile").read_text()
        with (tmp_path / "Modelfile").open("a") as modelfile:
            modelfile.write(f"PARAMETER num_ctx {CONTEXT}\n")
        written, with_tools = written + 1, with_tools + takes_tools
        name, tokenizer = ollama.create("exported", tmp_path / "Modelfile"), real_tokenizer(folder)
        for conversation in [*PLAIN, *([CONVERSATIONS["tools"], CONVERSATIONS["tool-call"]] if takes_tools else [])]:
            expected = real_rendering(tokenizer, conversation)
            if expected is not None and conversation.messages[-1]["content"][:9] not in expected:
                expected = real_rendering(tokenizer, conversation.in_parts())
            if expected is not None:
                expected = re.sub(r"\d{4}-\d\d-\d\d", str(TODAY), expected.removeprefix(tokenizer.bos_token))
                spelled = with_plain_json if conversation.tools else str
                assert spelled(real_prompt(ollama, conversation, name)) == spelled(expected), (
                    folder.name,
                    conversation.name,
                )
    print(f"{written} of {len(templated)} templates were written, {with_tools} with tools")
    assert written >= 45
