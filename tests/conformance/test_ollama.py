"""Our model of Ollama against the real one. The templates that it ships are read from its binary."""

import json
import re
import struct

import pytest

import tokcheck
from tests.conformance.real_ollama import RefusedError
from tests.conformance.tiny_models import tiny_gguf, tiny_model
from tests.runtimes.ollama.samples import INVALID, LANGUAGE
from tests.support import copy_folder, problems, rewrite_gguf
from tokcheck.knowledge.ollama import DEPRECATED_PARAMETERS, PARAMETERS, RENDERERS
from tokcheck.readers.ollama import read_modelfile, read_stored
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, QUESTION
from tokcheck.runtimes.chat.prompts import prompt_ids, render
from tokcheck.runtimes.ollama.template import TODAY
from tokcheck.runtimes.registry import resolve
from tokcheck.sources.local import FileBlob

ASKED = [{"role": "user", "content": QUESTION}]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@pytest.fixture(scope="module")
def shipped(ollama_binary):
    """The files of Go's `embed.FS`: a table with an address and a length for each name and content, and a hash."""
    binary, entry = ollama_binary.read_bytes(), struct.Struct("<4Q16x")
    (table,), (size, count) = struct.unpack_from("<Q", binary, 32), struct.unpack_from("<HH", binary, 54)
    headers = [struct.unpack_from("<IIQQQQ", binary, table + i * size) for i in range(count)]
    segments = [(offset, address, length) for kind, _, offset, address, _, length in headers if kind == 1]

    def read(address, length):
        places = [
            offset + address - start for offset, start, room in segments if start <= address <= start + room - length
        ]
        return binary[places[0] : places[0] + length].decode(errors="replace") if places else ""

    known = b"chatml.gotmpl"
    found = binary.index(known)
    address = next(start + found - offset for offset, start, room in segments if offset <= found < offset + room)
    middle, files = binary.index(struct.pack("<QQ", address, len(known))), {}
    for step in (entry.size, -entry.size):
        place = middle
        while re.fullmatch(r"[\w-]+\.(gotmpl|json)", name := read(*entry.unpack_from(binary, place)[:2])):
            files[name] = read(*entry.unpack_from(binary, place)[2:])
            place += step
    return files


@pytest.fixture(scope="module")
def gguf():
    return tiny_gguf(tiny_model("llama"))


@pytest.fixture
def create(ollama, gguf, monkeypatch):
    """Stores the model `trial`, and gives it as tokcheck reads it from the store."""
    monkeypatch.setenv("OLLAMA_MODELS", str(ollama.models))
    ollama.create("base", f"FROM {gguf}\n")

    def create(**request):
        ollama.ask("/api/create", {"model": "trial", "from": "base", "stream": False, **request})
        return resolve(read_stored("trial"))

    return create


def as_sent(message):
    """The route for OpenAI's clients wants arguments as text, a picture's data, and `reasoning`."""
    message = json.loads(json.dumps(message))
    message["reasoning"] = message.get("thinking", "")
    for function in (call["function"] for call in message.get("tool_calls", ())):
        if not isinstance(function["arguments"], str):
            function["arguments"] = json.dumps(function["arguments"])
    for part in message["content"] if isinstance(message.get("content"), list) else ():
        if part["type"] == "image":
            part.update(type="image_url", image_url=f"data:image/png;base64,{PIXEL}")
    return message


def real_prompt(ollama, conversation, name="trial"):
    """None if Ollama answers with an error."""
    request = {"model": name, "messages": [*map(as_sent, conversation.messages)], "_debug_render_only": True}
    try:
        reply = ollama.ask("/v1/chat/completions", {**request, "tools": conversation.tools or None})
    except (RefusedError, json.JSONDecodeError):
        return None
    return re.sub(r"\d{4}-\d\d-\d\d", str(TODAY), reply["_debug_info"]["rendered_template"])


def compared(ollama, model, names=CONVERSATIONS, stored="trial"):
    """Asserts that the prompts are equal, and gives the real ones."""
    ours = render(model, "TEMPLATE")
    real = {name: real_prompt(ollama, CONVERSATIONS[name], stored) for name in names}
    assert ours.unknown.keys().isdisjoint(names)
    assert {name: ours.texts.get(name) for name in names} == real, model.template_texts["TEMPLATE"]
    return list(real.values())


def test_every_shipped_template_gives_the_real_prompts(ollama, create, shipped):
    sources = [text for name, text in shipped.items() if name.endswith(".gotmpl")]
    prompts = [prompt for source in sources for prompt in compared(ollama, create(template=source))]
    print(f"{len(sources)} templates: {len(prompts)} cases agree, of which {prompts.count(None)} are refusals")
    assert len(sources) == 20
    assert prompts.count(None) < len(prompts) / 2


def test_the_language_gives_the_real_prompts(ollama, create):
    for source, name, expected in LANGUAGE:
        assert compared(ollama, create(template=source), [name]) == [expected]


def test_a_modelfile_is_read_as_ollama_reads_it(ollama, gguf, tmp_path):
    template = "{{ range .Messages }}{{ .Role }}:\u00a0\r\n\t{{ .Content }}\r\n{{ end }}"
    lines = [
        f"FROM {gguf}",
        f'TEMPLATE """{template}"""',
        'SYSTEM "Be "brief"."',
        "MESSAGE user Hi",
        "MESSAGE assistant Ho",
    ]
    (tmp_path / "Modelfile").write_bytes("\r\n".join(lines).encode("utf-16"))
    model = resolve(read_modelfile(FileBlob(str(tmp_path / "Modelfile"))))
    prompts = compared(ollama, model, ["question", "system"], ollama.create("read", tmp_path / "Modelfile"))
    assert prompts[0].startswith('system:\r\n\tBe "brief".\r\nuser:')


def test_what_create_refuses(ollama, create, gguf, tmp_path):
    for source in INVALID:
        with pytest.raises(RefusedError, match="template"):
            create(template=source)
    accepted = "\n".join(
        f"PARAMETER {name} 1" for name in {*PARAMETERS, *DEPRECATED_PARAMETERS} - {"draft_num_predict"}
    )
    path = tmp_path / "Modelfile"
    for lines in (accepted, "PARAMETER tfs_z 1", "PARAMETER Seed 1", "PARAMETER top_k 1.0", "MESSAGE tool x"):
        path.write_text(f"FROM {gguf}\n{lines}\n")
        is_refused = ("ollama-modelfile-refused", "error") in problems(tokcheck.check(path))
        assert is_refused == (lines != accepted)
        if is_refused:
            with pytest.raises(RefusedError):
                ollama.create("refused", path)
        else:
            ollama.create("accepted", path)


@pytest.mark.parametrize("start", ["", "<s>"])
def test_a_bos_in_the_template_is_doubled(ollama, create, start):
    model = create(template=start + "[INST] {{ .Prompt }} [/INST]")
    reply = ollama.ask(
        "/api/chat", {"model": "trial", "messages": ASKED, "stream": False, "options": {"num_predict": 1}}
    )
    assert reply["prompt_eval_count"] == len(prompt_ids(model, render(model, "TEMPLATE").texts["question"]))
    found = [it for cause in tokcheck.check("ollama:trial").findings for it in (cause, *cause.consequences)]
    assert any((it.rule, it.severity) == ("chat-bos-doubled", "error") for it in found) == bool(start)


def test_renderers_write_the_markers_that_we_list(ollama, create):
    prompts = {}
    for name in RENDERERS:
        create(renderer=name)
        prompts[name] = real_prompt(ollama, CONVERSATIONS["turns"])
    known = {name: prompt for name, prompt in prompts.items() if prompt is not None}  # the others are newer
    assert len(known) >= 20
    assert [name for name, prompt in known.items() if not all(marker in prompt for marker in RENDERERS[name])] == []


def test_a_shipped_template_has_the_markers_of_the_jinja_that_it_replaces(shipped, gguf, tmp_path):
    failing = set()
    for pair in json.loads(shipped["index.json"]):
        rewrite_gguf(gguf, tmp_path / "m.gguf", {"tokenizer.chat_template": pair["template"]})
        (tmp_path / "Modelfile").write_text(f'FROM ./m.gguf\nTEMPLATE """{shipped[pair["name"] + ".gotmpl"]}"""\n')
        findings = tokcheck.check(tmp_path / "Modelfile").findings
        # Both templates are rightly called foreign on the fixture's vocabulary.
        errors = [it for it in findings if it.severity == "error"]
        errors = [it for it in errors if all(one.rule != "template-foreign" for one in (it, *it.consequences))]
        failing |= {(pair["name"], it.message) for it in errors if it.location == "TEMPLATE"}
    assert failing == set()


def test_a_gemma_3_that_ollama_converted_passes_and_gives_its_ids(ollama, monkeypatch, tmp_path):
    from transformers import AutoTokenizer

    monkeypatch.setenv("OLLAMA_MODELS", str(ollama.models))
    # Ollama's converter finds BOS and EOS only through the added tokens of a tokenizer.json.
    source = copy_folder(tiny_model("gemma3_text"), tmp_path / "source")
    AutoTokenizer.from_pretrained(source).save_pretrained(source)
    config = source / "tokenizer_config.json"  # transformers 5 drops this flag, and Ollama takes it to be false
    config.write_text(json.dumps({**json.loads(config.read_text()), "add_bos_token": True}))
    ollama.create("gemma", f"FROM {source}\n")
    request = {"model": "gemma", "prompt": QUESTION, "template": "{{ .Prompt }}", "options": {"num_predict": 1}}
    real = ollama.ask("/api/generate", {**request, "stream": False})["context"]
    ours = tokcheck.load("ollama:gemma").encode(QUESTION, add_special=False)
    assert real[: len(ours) - 1] == ours[:-1]  # the reply may merge with the last token
    report = tokcheck.compare(source, "ollama:gemma")
    assert ("ollama-key-replaced", "warning") in problems(report)
    assert [it.message for it in report.findings if it.severity == "error"] == []
