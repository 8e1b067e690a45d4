"""Our interpreter of llama.cpp's Jinja, held to the real engine's recorded prompts."""

import json

import pytest

from tests.runtimes.calls import never_called
from tests.runtimes.llamacpp.templates import BOS, ENDS, QUESTION, RECORDING, TEMPLATES
from tokcheck.runtimes.llamacpp import jinja
from tokcheck.runtimes.llamacpp.chat.server import ImitatedServer

REAL = json.loads(RECORDING.read_bytes())


def prompts_of(template):
    """As the recording has them: None if the server would not start, and None for a prompt that fails."""
    ours = ImitatedServer().render(template, template, ENDS, QUESTION)
    assert not ours.unknown
    text = ours.texts.get("question")
    return None if ours.fatal else {"question": text and text.removeprefix(BOS)}


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_prompt_is_the_real_engines(template):
    assert prompts_of(template) == REAL[template]


def test_the_templates_run_every_function_of_the_interpreter():
    assert never_called(jinja, lambda: list(map(prompts_of, TEMPLATES))) == []
