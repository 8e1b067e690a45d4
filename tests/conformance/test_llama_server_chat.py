"""Our rendering of a GGUF's chat, held to llama.cpp's own library."""

import json
import os
import runpy
from collections import Counter
from datetime import datetime

import pytest

from tests.conformance.real_chat import build_driver, real_prompts
from tests.conformance.test_chat import STOPS, folder_for, is_about_template
from tests.runtimes.llamacpp.templates import BOS, ENDS, QUESTION, RECORDING, STATEMENTS, TEMPLATES
from tests.support import FIXTURES, ROOT, rewrite_gguf
from tokcheck.api.inputs import open_model
from tokcheck.compare.rules.llamacpp.portable_spellings import EXPRESSIONS
from tokcheck.compare.runner import run_rules
from tokcheck.knowledge import llamacpp_jinja
from tokcheck.runtimes.chat.conversations import CONVERSATIONS
from tokcheck.runtimes.chat.prompts import render
from tokcheck.runtimes.chat.sandbox import Sandbox
from tokcheck.runtimes.llamacpp.chat.handlers import MESSAGE_REWRITES
from tokcheck.runtimes.llamacpp.chat.server import ImitatedServer
from tokcheck.runtimes.llamacpp.jinja.library import GLOBALS, IMPLEMENTED
from tokcheck.runtimes.llamacpp.jinja.predicates import PREDICATES

GGUF = FIXTURES / "bpe.gguf"
VALUES = [
    "' é b\\nC '",
    "'12.5x'",
    "3",
    "-2.5",
    "true",
    "none",
    "nothing",
    "[2, 1, 2]",
    "('b', 'a')",
    "{'b': 1, 'a': [2]}",
]
ARGUMENTS = ["", "('b')", "(1)", "('b', 'x')", "(attribute='a')"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "~", "==", "<", "in", "not in", "and", "**"]


@pytest.fixture(scope="module")
def driver(llama_source):
    return build_driver(llama_source)


def outcomes(driver, templates, conversations):
    """Counts the prompts that are equal and those that we declare unknown, and fails on any other."""
    conversations = [it._replace(now=datetime.now()) for it in conversations]
    counts, wrong = Counter(), []
    for template, real in zip(templates, real_prompts(driver, GGUF, templates, conversations), strict=True):
        ours = ImitatedServer().render(template, template, ENDS, conversations)
        for name in (it.name for it in conversations):
            text = ours.texts[name].removeprefix(BOS) if name in ours.texts else None
            counts["unknown" if name in ours.unknown else "equal"] += 1
            if name not in ours.unknown and (text, bool(ours.fatal)) != (real and real[name], real is None):
                wrong.append((template[:80], name, text, real and real[name]))
    assert wrong == []
    return counts


def test_table_is_what_the_source_says(llama_source):
    generate = runpy.run_path(str(ROOT / "scripts/generate_llamacpp_jinja.py"))["generate"]
    assert generate(llama_source) == json.loads((ROOT / "tokcheck/knowledge/llamacpp_jinja.json").read_bytes())


def test_everything_in_the_table_is_implemented():
    assert all(names <= IMPLEMENTED[kind].keys() for kind, names in llamacpp_jinja.METHODS.items())
    assert (set(GLOBALS), set(PREDICATES)) == (llamacpp_jinja.FUNCTIONS, llamacpp_jinja.TESTS)
    assert set(MESSAGE_REWRITES) == {handler.name for handler in llamacpp_jinja.HANDLERS if handler.rewrites}


def test_corpus_templates(driver, corpus):
    templates = [file.read_text() for file in (corpus / "templates").glob("*.jinja")]
    counts = outcomes(driver, templates, CONVERSATIONS.values())
    assert counts == {"equal": len(templates) * (len(CONVERSATIONS) - 1), "unknown": len(templates)}  # the picture


def test_llama_cpps_own_templates(driver, llama_source):
    templates = [file.read_text() for file in (llama_source / "models/templates").glob("*.jinja")]
    counts = outcomes(driver, templates, CONVERSATIONS.values())
    assert counts["unknown"] <= len(templates) < counts["equal"]


def test_every_filter_test_and_operator_on_every_type(driver):
    filters = sorted({*Sandbox().filters, *set().union(*llamacpp_jinja.METHODS.values())})
    uses = [f"| {name}{arguments}" for name in filters for arguments in ARGUMENTS]
    uses += [f"is {name}{arguments}" for name in Sandbox().tests if name.isalpha() for arguments in ARGUMENTS[:3]]
    uses += [f"{symbol} {other}" for symbol in OPERATORS for other in VALUES] + ["[0]", "['b']", "[1:]", ".b"]
    templates = [
        f"{{% set v = ({value}) {use} %}}<{{{{ v }}}}|{{{{ tojson(v) }}}}>" for value in VALUES for use in uses
    ]
    counts = outcomes(driver, [*templates, *STATEMENTS], QUESTION)
    assert counts["unknown"] * 100 < counts["equal"]


def test_the_recorded_prompts_are_the_real_engines(driver):
    real = dict(zip(TEMPLATES, real_prompts(driver, GGUF, TEMPLATES, QUESTION), strict=True))
    if os.environ.get("TOKCHECK_RECORD"):
        RECORDING.write_text(json.dumps(real, indent=1) + "\n")
    assert json.loads(RECORDING.read_bytes()) == real


def test_portable_spellings_run_alike_in_both_engines(driver):
    start = "{% set s, x, y, new, n, items = 'a-b-c', '-', 'a', '+', 1, ['p', 'q'] %}"
    templates = [f"{start}{{{{ ({text}) | string }}}}" for key, text in EXPRESSIONS.items() if key != "groupby"]
    real = [prompts and prompts["question"] for prompts in real_prompts(driver, GGUF, templates, QUESTION)]
    assert real == [Sandbox().from_string(template).render() for template in templates]


def test_chatml_for_a_gguf_without_a_template(driver, tmp_path):
    path = rewrite_gguf(GGUF, tmp_path / "m.gguf", {"tokenizer.chat_template": None})
    model, conversations = open_model(path), [CONVERSATIONS[name] for name in ("system-turns", "parts", "tool-call")]
    ours = model.chat.render_conversations("default", ENDS, conversations)
    assert [ours.texts] == real_prompts(driver, path, [""], conversations)


def test_advised_settings_restore_the_sources_prompt_in_the_real_engine(driver, corpus, tmp_path):
    advised = 0
    for file in sorted((corpus / "templates").glob("*.jinja")):
        folder = folder_for(file, tmp_path / file.stem, next(STOPS[key] for key in STOPS if key in file.name))
        path = rewrite_gguf(GGUF, tmp_path / "m.gguf", {"tokenizer.chat_template": file.read_text()})
        ledger = run_rules(open_model(folder), open_model(path)).ledger
        faults = [(it.rule.name, it.fault) for cause in ledger.entries for it in (cause, *cause.consequences)]
        assert [name for name, fault in faults if is_about_template(name) and fault.severity == "error"] == []
        for fault in (fault for name, fault in faults if name == "served-prompt-differs"):
            settings, expected = fault.evidence["chat_template_kwargs"], render(open_model(folder), "default").texts
            if (
                "question" in fault.evidence["conversations"]
                and not any("no setting" in it for it in fault.notes)
                and settings
            ):
                stop = open_model(folder).chat.template_variables()["eos_token"]
                source = file.read_text().replace("eos_token", json.dumps(stop, ensure_ascii=False))
                (real,) = real_prompts(driver, GGUF, [source], [QUESTION[0]._replace(template_arguments=settings)])
                assert real["question"] == expected["question"].removeprefix(BOS), file.name
                advised += 1
    assert advised
