"""Servers, by their stand-ins. tests/conformance/test_servers.py has the real llama-server and Ollama."""

import re

import jinja2
import pytest

import tokcheck
from tests.compare.rules.chat.thinker import THINKER, thinker
from tests.runtimes.servers.stand_ins import LlamaServer, Sglang, StandIn, Tgi, Vllm
from tests.support import FIXTURES, copy_folder, problems
from tokcheck.runtimes.servers.server import with_arguments

BPE = FIXTURES / "bpe"
ALPACA = "{% for m in messages %}### {{ m.role }}: {{ m.content }}\n{% endfor %}### assistant:"
every_kind = pytest.mark.parametrize(("kind", "name"), [(Vllm, "vLLM"), (Sglang, "SGLang"), (Tgi, "TGI")])


@every_kind
def test_a_healthy_server_passes_and_what_it_hides_is_skipped(serve, kind, name):
    server = serve(kind())
    report = tokcheck.compare(BPE, server.url)
    assert (problems(report), report.pairs[0].verdict) == ([], "equivalent")
    assert report.pairs[0].runtimes[1].startswith(name)
    reasons = {skip.rule: skip.reason for skip in report.skipped}
    assert reasons["stop-token-lost"] == f"{name} does not say which tokens end generation"
    assert ("decoding-mismatch" in reasons) == (kind is Tgi)
    assert "template-mismatch" not in reasons
    assert server.connections == 1
    assert len(server.requests) < 300
    assert problems(tokcheck.check(server.url)) == []


def test_a_healthy_sentencepiece_model_passes(serve):
    assert tokcheck.compare(FIXTURES / "spm", serve(Tgi(FIXTURES / "spm")).url).ok


@every_kind
def test_a_wrong_template_is_named_with_its_flag(serve, kind, name):
    (finding,) = tokcheck.compare(BPE, serve(kind(template=ALPACA)).url).failing
    assert (finding.rule, finding.fix) == ("template-mismatch", None)
    assert ("--tokenizer-config-path" if kind is Tgi else "--chat-template") in finding.help


def test_a_server_without_a_template_fails(serve):
    assert problems(tokcheck.compare(BPE, serve(Vllm(template="")).url)) == [("template-mismatch", "error")]


def test_a_doubled_bos_is_found_with_and_without_a_reference(serve):
    url = serve(Sglang(doubles_bos=True)).url
    (finding,) = tokcheck.compare(BPE, url).failing
    assert "starts with 2 BOS tokens here, and with 1" in finding.message
    assert problems(tokcheck.check(url)) == [("chat-bos-doubled", "error")]


def test_a_bare_prompt_is_a_warning(serve):
    url = serve(Vllm(template="{% for m in messages %}{{ m.content }}{% endfor %}")).url
    assert ("server-prompt-bare", "warning") in problems(tokcheck.check(url))


def test_todays_date_in_a_prompt_is_no_difference(serve, tmp_path):
    def dated(config):
        config["chat_template"] = config["chat_template"].replace("}}", "}}Today: {{ strftime_now('%d %B %Y') }}", 1)

    folder = copy_folder(BPE, tmp_path, {"tokenizer_config.json": dated})
    assert problems(tokcheck.compare(folder, serve(Tgi(folder)).url)) == []


def test_another_default_for_thinking_is_a_warning_with_the_flag(serve, tmp_path):
    def thinking(config):
        config["chat_template"] += "{% if enable_thinking is false %}<think>{% endif %}"

    folder = copy_folder(BPE, tmp_path, {"tokenizer_config.json": thinking})
    server = Vllm(folder)
    server.template = "{% set enable_thinking = false %}" + server.template
    report = tokcheck.compare(folder, serve(server).url, select="template-mismatch")
    assert problems(report) == [("template-mismatch", "warning")]
    assert """'{"enable_thinking": true}' with --default-chat-template-kwargs""" in report.findings[0].help


def test_a_counterexample_is_shrunk_within_the_budget(serve):
    server = serve(Vllm(change=lambda text: text.replace("ß", "ss")))
    (finding,) = tokcheck.compare(BPE, server.url).failing
    assert (finding.rule, finding.evidence["counterexample"]["text"]) == ("server-ids-differ", "ß")
    assert len(server.requests) < 400


def test_a_marker_that_falls_apart_is_named(serve, tmp_path):
    server = serve(Tgi(change=lambda text: text.replace("<think>", "<think >")))
    (finding,) = tokcheck.compare(BPE, server.url).failing
    assert (finding.rule, finding.evidence["counterexample"]["text"]) == ("server-marker-split", "<think>")


def test_a_space_before_every_text_is_named(serve):
    server = serve(Tgi(change=lambda text: text and " " + text))
    assert tokcheck.compare(BPE, server.url).failing[0].rule == "server-space-prefix"


def test_two_swapped_tokens_are_found_by_decoding(serve, tmp_path):
    def swap(document):
        vocab = document["model"]["vocab"]
        vocab["Ġboat"], vocab["Ġlight"] = vocab["Ġlight"], vocab["Ġboat"]

    url = serve(Vllm(copy_folder(BPE, tmp_path, {"tokenizer.json": swap}))).url
    (finding,) = tokcheck.compare(BPE, url).failing
    assert (finding.rule, finding.evidence["id"]) == ("server-tokens-differ", 288)
    assert "--tokenizer" in finding.help


def test_another_librarys_habit_is_only_a_note(serve):
    url = serve(Sglang(change=lambda text: text.replace("e\u0301", "é"))).url
    report = tokcheck.compare(FIXTURES / "bpe.gguf", url)
    assert (problems(report), "server-tokenizer-limit" in [it.rule for it in report.findings]) == ([], True)


@pytest.mark.parametrize("name", ["unigram", "wordpiece"])
def test_llama_server_passes_with_each_kind_of_vocabulary(serve, name):
    assert tokcheck.compare(FIXTURES / name, serve(LlamaServer(FIXTURES / f"{name}.gguf")).url).failing == ()


def test_the_space_that_llama_cpp_puts_after_special_tokens_is_only_a_note(serve, tmp_path):
    def first_only(document):
        document["normalizer"] = None
        document["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}

    folder = copy_folder(FIXTURES / "spm", tmp_path, {"tokenizer.json": first_only})
    report = tokcheck.compare(folder, serve(LlamaServer(FIXTURES / "spm.gguf")).url)
    assert (report.failing, "server-tokenizer-limit" in [it.rule for it in report.findings]) == ((), True)


def test_llama_servers_tokens_are_compared_as_a_files_are(serve):
    report = tokcheck.compare(BPE, serve(LlamaServer(FIXTURES / "bpe-faulty.gguf")).url)
    assert (report.failing[0].rule, report.failing[0].evidence["count"]) == ("tokens-swapped", 2)
    assert not any(finding.fix for finding in report.findings)


def test_a_server_can_be_the_reference(serve):
    one, other = serve(Vllm()).url, serve(Sglang(template=ALPACA)).url
    assert tokcheck.compare(one, BPE).ok
    assert [finding.rule for finding in tokcheck.compare(one, other).failing] == ["template-mismatch"]


def test_a_run_whose_rules_were_all_skipped_is_no_pass(serve):
    assert tokcheck.check(serve(Tgi()).url, select="turn-end-not-stop").exit_status == 2


@every_kind
def test_the_other_commands_take_an_address(serve, cli, kind, name):
    url, ids = serve(kind()).url, tokcheck.load(BPE).encode("the boat")
    assert cli("encode", url, "--text", "the boat", "--format", "json").json["results"][0]["ids"] == ids
    assert tokcheck.load(url).encode("the boat", add_special=False) == ids[1:]
    decoded = cli("decode", url, "--ids", str(ids[1:]))
    assert "no route that decodes" in decoded.err if kind is Tgi else "the boat" in decoded.out
    shown = cli("show", url, "--format", "json").json
    assert (shown["tokens"], shown["templates"], shown["add_bos"]["value"]) == (None, None, True)
    served, stored = (cli("show", model, "--chat", "--format", "json").json["tokens"] for model in (url, BPE))
    assert [token["id"] for token in served] == [token["id"] for token in stored]
    assert "cannot be edited" in cli("fix", url, "--from", BPE).err


def test_an_embedder_needs_its_eos_and_no_chat_format(serve):
    server = LlamaServer(FIXTURES / "unigram.gguf", template="<|im_start|>{{ messages[0].content }}<|im_end|>")
    server.on_apply_template = lambda body: {"prompt": server.template}
    # As llama-server b9222 answers under --embeddings.
    server.on_completion = lambda _: (500, {"error": {"message": "the current context does not logits computation"}})
    assert problems(tokcheck.check(serve(server).url)) == []


@pytest.mark.parametrize(("opener", "expected"), [("im_start", []), ("start", [("template-foreign", "error")])])
def test_llama_servers_own_chatml_over_a_base_model_is_no_template(serve, opener, expected):
    fallback = (
        "{%- for message in messages -%}\n  {{- '<|im_start|>' + message.role + '\n' + message.content + "
        "'<|im_end|>\n' -}}\n{%- endfor -%}\n{%- if add_generation_prompt -%}\n  {{- '<|im_start|>assistant\n' -}}\n"
        "{%- endif -%}"
    )
    server = LlamaServer(FIXTURES / "spm.gguf", template=fallback.replace("im_start", opener))
    assert problems(tokcheck.check(serve(server).url)) == expected


def test_a_required_rule_that_cannot_see_the_template_fails(serve, cli):
    url = serve(Vllm()).url
    reasons = {skip.rule: skip.reason for skip in tokcheck.check(url).skipped}
    assert "template" in reasons["template-hidden-characters"]
    assert cli("check", url).status == 0
    assert cli("check", url, "--require", "template-hidden-characters").status == 2


class _OnlyOpenAi(StandIn):
    def on_v1_models(self, _):
        return {"data": [{"id": "org/ferry", "owned_by": "somebody"}]}


def test_any_other_openai_server_is_told_what_to_check_instead(serve):
    with pytest.raises(tokcheck.TokcheckError, match=r"`tokcheck check MODEL`.*org/ferry"):
        tokcheck.check(serve(_OnlyOpenAi()).url)


class _ParsingSglang(Sglang):
    """It writes what the pattern allows, and has a parser for calls that finds none."""

    def on_model_info(self, body):
        return super().on_model_info(body) | {"tool_call_parser": "pythonic", "reasoning_parser": None}

    def render(self, body):
        return self.source.render(messages=with_objects(body["messages"]), tools=self.tools, add_generation_prompt=True)

    def on_tokenize(self, body):
        self.tools = body.get("tools")
        return super().on_tokenize(body)

    def on_v1_chat_completions(self, body):
        text = re.sub(r"\\(.)", lambda found: found[1].replace("n", "\n"), body["regex"])
        assert re.fullmatch(body["regex"], text)
        return {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}


def with_objects(messages):
    return [with_arguments(message, as_text=False) for message in messages]


def test_sglang_is_forced_by_a_pattern(serve, tmp_path):
    server = _ParsingSglang(thinker(tmp_path / "model"))
    server.source = jinja2.Template(THINKER)
    [finding] = tokcheck.check(serve(server).url, select="server-reply-misread").failing
    assert "come back as text" in finding.message
    assert "--tool-call-parser" in finding.help
