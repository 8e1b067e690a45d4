"""Whatever a file holds, a command gives a result or a refusal, and never an internal error."""

import io
import re
import shutil
from contextlib import redirect_stderr, redirect_stdout

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.readers.hostile.samples import seeds, tekken
from tests.support import FIXTURES, ROOT, Type, Typed, copy_folder, read_gguf, rewrite_gguf
from tokcheck.cli import main
from tokcheck.model.gguf import ROLE_KEYS

# The healthy model to compare with, by format.
REFERENCES = {
    **dict.fromkeys(("gguf", "tiktoken", "tekken", "modelfile", "log", "safetensors"), "bpe"),
    **dict.fromkeys(("llama2c-tokenizer", "llama2c-model", "sentencepiece"), "spm"),
}
ODD_BYTES = st.sampled_from([b"\0", b"\xff" * 8, bytes(8), b"\n", b'"', b"9", b"-", b"\xff\xff\xff\x7f"])
PLACES = st.integers(0, 200) | st.integers(0, 20_000)
DAMAGE = st.lists(st.tuples(PLACES, ODD_BYTES | st.binary(max_size=4), st.sampled_from("=====+$")), max_size=3)


def survives(reference, path):
    for words in (["check", path], ["compare", reference, path], ["compare", path, reference], ["show", path]):
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
            status = main(list(map(str, words)))
        assert status in (0, 1, 2)
        assert "internal error" not in errors.getvalue(), words


def damaged(content, damage):
    for place, new, how in damage:
        place %= len(content) + 1
        content = content[:place] + new + {"=": content[place + len(new) :], "+": content[place:], "$": b""}[how]
    return content


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    shutil.copy(FIXTURES / "bpe.gguf", folder / "model.gguf")
    copy_folder(FIXTURES / "bpe", folder / "weights")
    return folder


@pytest.fixture(scope="module")
def healthy(scratch):
    models = [(FIXTURES / name).read_bytes() for name in ("spm/tokenizer.model", "unigram/spiece.model")]
    return seeds(scratch) | {"tekken": [tekken()], "sentencepiece": models}


@pytest.mark.parametrize("form", REFERENCES)
@settings(max_examples=5)
@given(seed=st.integers(0, 5), damage=DAMAGE)
def test_a_damaged_file(scratch, healthy, form, seed, damage):
    path = scratch / ("weights/model.safetensors" if form == "safetensors" else "input")
    path.write_bytes(damaged(healthy[form][seed % len(healthy[form])], damage))
    survives(FIXTURES / REFERENCES[form], path.parent if form == "safetensors" else path)


def keys_that_are_read():
    """From the source, so that a new key is covered at once."""
    source = "".join(path.read_text("utf-8") for path in (ROOT / "tokcheck").rglob("*.py"))
    whole = re.findall(r'"((?:tokenizer|general|split)\.[a-z_.]+[a-z])"', source)
    endings = re.findall(r'[".]((?:attention|rope)\.[a-z_.]+|[a-z_]+_(?:length|count|size|type))"', source)
    return sorted({*whole, *ROLE_KEYS.values(), *(f"llama.{ending}" for ending in endings)})


def integers(bits, signed):
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
    return st.sampled_from([0, 1, low, high]) | st.integers(max(low, -2), min(high, 700))


WORDS = st.sampled_from(["", "llama", "gpt2", "bert", "t5", "rwkv", "plamo2", "none", "yarn", "<0xZZ>", "a b", "{{"])
SCALARS = {
    **{Type[f"{'' if signed else 'U'}INT{bits}"]: integers(bits, signed) for bits in (8, 32, 64) for signed in (0, 1)},
    Type.FLOAT32: st.floats(width=32),
    Type.FLOAT64: st.floats(),
    Type.BOOL: st.booleans(),
    Type.STRING: WORDS | st.binary(max_size=6),
}
KEYS = keys_that_are_read()


def any_value(kind):
    items = SCALARS[kind]
    return items.map(lambda one: Typed(one, kind)) | st.lists(items, max_size=4).map(
        lambda many: Typed(many, Type.ARRAY, kind)
    )


def same_type(old):
    """A value of the right type gets past the loader and reaches the rules."""
    if not isinstance(old, list):
        return SCALARS[{str: Type.STRING, bool: Type.BOOL, int: Type.UINT32, float: Type.FLOAT32}[type(old)]]
    item = SCALARS[Type.INT32] if isinstance(old[0], int) else same_type(old[0])
    return st.tuples(st.integers(0, len(old) - 1), item).map(lambda at: [*old[: at[0]], at[1], *old[at[0] + 1 :]])


@pytest.mark.parametrize("name", ["bpe", "spm", "unigram", "wordpiece"])
@settings(max_examples=8)
@given(data=st.data())
def test_metadata_of_any_type_and_value(scratch, name, data):
    source = FIXTURES / f"{name}.gguf"
    old = read_gguf(source)
    values = st.none() | st.sampled_from(list(SCALARS)).flatmap(any_value)
    changes = data.draw(st.dictionaries(st.sampled_from(KEYS) | st.sampled_from(list(old)), values, max_size=4))
    changes |= {
        key: data.draw(same_type(old[key])) for key in data.draw(st.lists(st.sampled_from(list(old)), max_size=3))
    }
    survives(FIXTURES / name, rewrite_gguf(source, scratch / "changed.gguf", changes))
