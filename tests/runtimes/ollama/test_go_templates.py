import pytest

from tests.runtimes.calls import never_called
from tests.runtimes.ollama.samples import INVALID, LANGUAGE
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import Header
from tokcheck.runtimes.chat.conversations import CONVERSATIONS
from tokcheck.runtimes.ollama import go
from tokcheck.runtimes.ollama.rendering import render_go


def rendered(source, name="question"):
    return render_go(Artifact("m", Format.GGUF, Header(3, {})), source, [CONVERSATIONS[name]])


@pytest.mark.parametrize(("source", "name", "expected"), LANGUAGE)
def test_prompts(source, name, expected):
    found = rendered(source, name)
    assert (found.texts.get(name), name in found.failures) == (expected, expected is None)


@pytest.mark.parametrize("source", INVALID)
def test_what_go_does_not_parse(source):
    assert rendered(source).fatal.kind == "syntax"


NOT_IMITATED = [
    '{{ define "a" }}{{ end }}',
    "{{ html .Prompt }}",
    '{{ printf "%9d" 1 }}',
    "{{ range 999999999999 }}{{ end }}",
    "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
]


@pytest.mark.parametrize("source", NOT_IMITATED, ids=range(5))
def test_anything_else_is_unknown(source):
    with pytest.raises(UnsupportedError, match="does not render"):
        rendered(source)


def test_a_string_cannot_grow_without_bound():
    assert rendered('{{ $a := "a" }}{{ range 99 }}{{ $a = print $a $a }}{{ end }}').fatal.kind == "runaway"


def test_the_samples_run_every_function_of_the_interpreter():
    def render_all():
        for source, name, _ in LANGUAGE:
            rendered(source, name)
        for source in INVALID:
            rendered(source)
        for source in NOT_IMITATED[:3]:
            test_anything_else_is_unknown(source)

    assert never_called(go, render_all) == []
