"""Published chat templates and models, held to the real transformers."""

import json
import re
from types import SimpleNamespace

import pytest

import tokcheck
from tests.conformance.conftest import require_modules
from tests.support import FIXTURES, copy_folder, rewrite_gguf
from tokcheck.api.inputs import open_model
from tokcheck.api.showing import chat
from tokcheck.compare.catalog import all_rules
from tokcheck.compare.solo import faults_of
from tokcheck.knowledge.llamacpp import BUILT_IN
from tokcheck.model.run import Run
from tokcheck.runtimes.chat.conversations import CONVERSATIONS
from tokcheck.runtimes.chat.prompts import render
from tokcheck.runtimes.chat.sandbox import TODAY

CHAT_RULES = [
    rule
    for rule in all_rules()
    if not rule.paired and re.search(r"\.(template_health|markers|turns|generation)$", rule.function.__module__)
]
MARKER = re.compile(r"<[|｜][^<>\s]{1,40}>|<[a-z_:]+\|?>|</[a-z_:]+>|\[/?[A-Z_]{4,}\]|<SPECIAL_\d+>")
# A stop token of each family, by a part of the template's file name. The first match wins.
STOPS = {
    "Apertus": "<|assistant_end|>",
    "Apriel": "<|end|>",
    "Seed": "<seed:eos>",
    "Cohere": "<|END_OF_TURN_TOKEN|>",
    "GLM": "<|user|>",
    "GigaChat": "<|message_sep|>",
    "Mistral": "</s>",
    "mistral": "</s>",
    "Reka": "<sep>",
    "deepseek": "<｜end▁of▁sentence｜>",
    "gemma-2": "<end_of_turn>",
    "gemma-4": "<turn|>",
    "granite": "<|end_of_text|>",
    "rwkv": "</s>",
    "firefunction": "<|eot_id|>",
    "functionary": "<|eot_id|>",
    "meta-llama": "<|eot_id|>",
    "Phi-3": "<|end|>",
    "gpt-oss": "<|return|>",
    "": "<|im_end|>",
}


def chat_errors(path):
    model = open_model(path)
    faults = ((rule.name, fault) for rule in CHAT_RULES for fault in faults_of(rule, model, Run()))
    return [(name, fault.message) for name, fault in faults if fault.severity == "error"]


def folder_for(template, target, stop):
    """The small BPE fixture, given this template and a token for each of its markers."""
    source = template.read_text()
    known = json.loads((FIXTURES / "bpe/tokenizer.json").read_text())["added_tokens"]
    ids = {token["content"]: token["id"] for token in known}
    texts = [text for text in dict.fromkeys([*MARKER.findall(source), "</s>", stop]) if text not in ids]
    added = [{**known[0], "id": known[-1]["id"] + 1 + place, "content": text} for place, text in enumerate(texts)]
    ids |= {token["content"]: token["id"] for token in added}

    def configure(config):
        del config["added_tokens_decoder"]
        config.update(chat_template=source, eos_token=stop)

    edits = {
        "tokenizer.json": lambda document: document["added_tokens"].extend(added),
        "tokenizer_config.json": configure,
        "generation_config.json": lambda config: config.update(eos_token_id=ids[stop]),
    }
    return copy_folder(FIXTURES / "bpe", target, edits)


@pytest.fixture(scope="module")
def templated(corpus, tmp_path_factory):
    root = tmp_path_factory.mktemp("templates")
    files = sorted((corpus / "templates").glob("*.jinja"))
    assert files
    return [folder_for(file, root / file.stem, next(STOPS[key] for key in STOPS if key in file.name)) for file in files]


def real_rendering(tokenizer, conversation, tokenize=False):
    variables = conversation.variables
    messages = variables.pop("messages")
    try:
        if conversation.keeps_nulls:
            from transformers.utils.chat_template_utils import render_jinja_template

            variables |= {"chat_template": tokenizer.chat_template, **tokenizer.special_tokens_map}
            [text] = render_jinja_template([messages], **variables)[0]
            return tokenizer.encode(text, add_special_tokens=False) if tokenize else text
        return tokenizer.apply_chat_template(messages, tokenize=tokenize, return_dict=False, **variables)
    except Exception:
        return None


def real_tokenizer(folder):
    require_modules("transformers")
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder)


def test_published_templates_render_as_in_transformers(templated, monkeypatch):
    require_modules("transformers")
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", SimpleNamespace(now=lambda: TODAY))
    for folder in templated:
        tokenizer, rendered = real_tokenizer(folder), render(open_model(folder), "default")
        assert rendered.fatal is None, folder.name
        for name, conversation in CONVERSATIONS.items():
            expected = real_rendering(tokenizer, conversation.with_tools() if rendered.needs_tools else conversation)
            assert rendered.texts.get(name) == expected, (folder.name, name)


def test_published_templates_raise_an_error_only_where_transformers_does(templated):
    for folder in templated:
        if errors := chat_errors(folder):
            assert [rule for rule, _ in errors] == ["template-fails"], folder.name
            assert real_rendering(real_tokenizer(folder), CONVERSATIONS["turns"]) is None, folder.name


def is_about_template(rule):
    """A published template is rightly called foreign on the fixture's vocabulary."""
    return rule.startswith("template-") and rule != "template-foreign"


def test_published_templates_render_well_enough_for_a_gguf(corpus, tmp_path):
    for file in (corpus / "templates").glob("*.jinja"):
        path = rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "m.gguf", {"tokenizer.chat_template": file.read_text()})
        assert [error for error in chat_errors(path) if is_about_template(error[0])] == [], file.name


@pytest.mark.parametrize("name", ["phi-3-mini", "mistral-7b-instruct-v0.3", "qwen3"])
def test_shown_chat_has_the_ids_of_transformers(corpus, name):
    folder = corpus / "hf" / name
    expected = real_rendering(real_tokenizer(folder), CONVERSATIONS["system-turns"], tokenize=True)
    assert [token["id"] for token in chat(open_model(folder))["tokens"]] == expected


def test_healthy_files_raise_no_error(corpus, llama_source):
    # The one has the fault of Llama 3's first release, and the other has Llama 3's template over other tokens.
    folders = [folder for folder in (corpus / "hf").iterdir() if folder.name not in ("llama-3-8b", "phi-3-small")]
    paths = [*corpus.glob("*/*.gguf"), *(llama_source / "models").glob("*.gguf"), *folders]
    assert {path.name: errors for path in paths if (errors := chat_errors(path))} == {}


@pytest.mark.parametrize(
    "repo",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "google-t5/t5-small",
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/roberta-base",
        "google-bert/bert-base-uncased",
    ],
)
def test_hub_models_raise_no_error(hub_folder, repo):
    assert chat_errors(hub_folder(repo)) == []


def test_first_llama3_release_fails_on_its_turn_ender(corpus):
    report = tokcheck.check(corpus / "hf/llama-3-8b")
    (finding,) = [finding for finding in report.findings if finding.rule == "turn-end-not-stop"]
    assert (finding.severity, finding.evidence["turn_end"], finding.fix) == ("error", 128009, "unsafe")


def test_built_in_names_are_those_of_llama_cpp(llama_source):
    source = (llama_source / "src/llama-chat.cpp").read_text()
    assert set(re.findall(r'\{ "([\w.-]+)",\s+LLM_CHAT_TEMPLATE_', source)) == BUILT_IN
