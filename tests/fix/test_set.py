import json
import shutil

import gguf
import pytest

from tests.compare.rules.weights.models import converted, random_weights, write_gguf
from tests.support import FIXTURES, copy_folder, read_gguf

ORIGINAL = read_gguf(FIXTURES / "bpe.gguf")
TOKENS = ORIGINAL["tokenizer.ggml.tokens"]


@pytest.fixture
def model(tmp_path):
    return shutil.copy(FIXTURES / "bpe.gguf", tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("word", "key", "value"),
    [
        ("eos=<|endoftext|>", "tokenizer.ggml.eos_token_id", TOKENS.index("<|endoftext|>")),
        ("pad=7", "tokenizer.ggml.padding_token_id", 7),
        ("pad= boat", "tokenizer.ggml.padding_token_id", TOKENS.index("Ġboat")),
        ("pad=", "tokenizer.ggml.padding_token_id", None),
        ("add_bos=false", "tokenizer.ggml.add_bos_token", False),
        ("tokenizer.ggml.add_bos_token=False", "tokenizer.ggml.add_bos_token", False),
        ("tokenizer.ggml.add_bos_token=", "tokenizer.ggml.add_bos_token", None),
        ("add_bos=", "tokenizer.ggml.add_bos_token", None),
        ("pre=qwen2", "tokenizer.ggml.pre", "qwen2"),
        ("general.name=a=b", "general.name", "a=b"),
        ("general.version=2", "general.version", "2"),
        ("llama.context_length=77", "llama.context_length", 77),
        ('general.tags:string[]=["a", "b"]', "general.tags", ["a", "b"]),
        ("token.<|reserved_0|>=<|tool|>", "tokenizer.ggml.tokens", [t.replace("reserved_0", "tool") for t in TOKENS]),
    ],
)
def test_only_the_named_key_changes(cli, model, word, key, value):
    assert cli("set", model, word, "--in-place").status != 2
    found = {name: item for name, item in read_gguf(model).items() if name != "tokcheck.padding"}
    assert found == {name: item for name, item in {**ORIGINAL, key: value}.items() if item is not None}


def test_a_new_rope_base_is_a_float_however_it_is_typed(cli, model):
    cli("set", model, "llama.rope.freq_base_swa=10000", "--in-place")
    assert gguf.GGUFReader(model).fields["llama.rope.freq_base_swa"].types == [gguf.GGUFValueType.FLOAT32]


def test_a_named_template_comes_from_a_file_and_keeps_the_default(cli, model, tmp_path):
    (tmp_path / "t.jinja").write_bytes("{{ messages }}\r\n".encode("utf-8-sig"))
    cli("set", model, f"chat_template.tool_use=@{tmp_path / 't.jinja'}", "--in-place")
    found = read_gguf(model)
    assert found["tokenizer.chat_template.tool_use"] == "{{ messages }}\n"
    assert found["tokenizer.chat_templates"] == ["tool_use"]
    assert found["tokenizer.chat_template"] == ORIGINAL["tokenizer.chat_template"]


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("eos=999999", "not a token id"),
        ("tokenizer.ggml.eos_token_id=-1", "not a token id"),
        ("eos=<|im_end>", "did you mean `<|im_end|>`"),
        ("add_bos=maybe", "true or false"),
        ("eso=1", "did you mean eos?"),
        ("EOS=1", "did you mean eos?"),
        ("addbos=true", "did you mean add_bos"),
        ("pre=no-such-name", "would not load"),
        ("token.5=<|im_end|>", "would not load"),
        ("tokenizer.ggml.merges=", "would not load"),
        ("tokenizer.ggml.model=bpe", "would not load"),
        ("chat_template={% if %}", "would not load"),
        ("chat_template=@no-such-file", "no such file"),
        ("llama.context_length=-5", "UINT32"),
        ("llama.context_lenght=5", "did you mean llama.context_length"),
        ("general.alignment=64", "layout"),
        ("eos", "KEY=VALUE"),
    ],
)
def test_a_bad_value_is_refused_and_nothing_is_written(cli, model, tmp_path, word, cause):
    run = cli("set", model, "general.name=changed", word, "--in-place")
    assert run.status == 2
    assert cause in run.err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [(FIXTURES / "bpe.gguf").read_bytes()]


def test_a_folder_changes_by_as_few_lines_as_it_can(cli, tmp_path):
    folder = copy_folder(FIXTURES / "bpe", tmp_path / "model")
    cli("set", folder, "config.json:max_position_embeddings=77", "--in-place")
    old, new = ((parent / "config.json").read_text().splitlines() for parent in (FIXTURES / "bpe", folder))
    assert sum(one != other for one, other in zip(old, new, strict=True)) == 1
    assert json.loads("".join(new))["max_position_embeddings"] == 77


def test_a_folder_key_cannot_name_another_file(cli, tmp_path):
    run = cli("set", copy_folder(FIXTURES / "bpe", tmp_path / "model"), "../other.json:a=1", "--in-place")
    assert run.status == 2
    assert not (tmp_path / "other.json").exists()


@pytest.mark.parametrize("word", ["llama.block_count=6", "llama.attention.layer_norm_rms_epsilon="])
def test_whatever_keeps_the_network_from_loading_is_refused(cli, tmp_path, word):
    path = write_gguf(tmp_path / "model.gguf", converted(random_weights()))
    before = path.read_bytes()
    assert cli("set", path, word, "--in-place").status == 2
    assert path.read_bytes() == before
    assert cli("set", path, "llama.context_length=77", "--in-place").status == 0
