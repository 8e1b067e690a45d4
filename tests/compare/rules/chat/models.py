"""The BPE fixture with one thing changed. Its template is ChatML."""

import re

from tests.support import FIXTURES, copy_folder, read_gguf, rewrite_gguf
from tokcheck.api.inputs import open_model
from tokcheck.compare.runner import run_rules
from tokcheck.editing.apply import apply

FOLDER, GGUF = FIXTURES / "bpe", FIXTURES / "bpe.gguf"
TEMPLATE, TYPES = "tokenizer.chat_template", "tokenizer.ggml.token_type"
CHATML = read_gguf(GGUF)[TEMPLATE]
TOKENS = read_gguf(GGUF)["tokenizer.ggml.tokens"]
BOS, END_OF_TEXT, START, END, PAD, SPARE = range(633, 639)
NEWLINE = TOKENS.index("Ċ")


def gguf(tmp_path, template=CHATML, source=GGUF, **keys):
    changes = {key if "." in key else f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return rewrite_gguf(source, tmp_path / "model.gguf", {TEMPLATE: template, **changes})


def folder(tmp_path, template=CHATML, stops=(END, END_OF_TEXT), name="model", **settings):
    edits = {
        "tokenizer_config.json": lambda config: config.update(chat_template=template, **settings),
        "generation_config.json": lambda config: config.update(eos_token_id=list(stops)),
        "config.json": lambda config: config.update(eos_token_id=list(stops)),
    }
    return copy_folder(FOLDER, tmp_path / name, edits)


def flagged(tmp_path, token_id, **flags):
    edits = {
        "tokenizer.json": lambda document: document["added_tokens"][token_id - BOS].update(flags),
        "tokenizer_config.json": lambda config: config["added_tokens_decoder"][str(token_id)].update(flags),
    }
    return copy_folder(FOLDER, tmp_path / "model", edits)


def chat_entries(path):
    found = (
        entry for cause in run_rules(None, open_model(path)).ledger.entries for entry in (cause, *cause.consequences)
    )
    return [
        entry
        for entry in found
        if re.search(r"\.(template_health|markers|turns|generation)$", entry.rule.function.__module__)
    ]


def entries(path, rule):
    return [entry for entry in chat_entries(path) if entry.rule.name == rule]


def severities(path, rule):
    return [entry.fault.severity for entry in entries(path, rule)]


def repaired(path, rule):
    """The model after the rule's own edits, which must cure it."""
    (entry,) = entries(path, rule)
    model = apply(open_model(path), entry.fault.edits)
    assert rule not in [other.rule.name for other in run_rules(None, model).ledger.entries]
    return model
