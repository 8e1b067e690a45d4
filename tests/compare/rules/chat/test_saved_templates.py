"""A template as an editor saves it is judged like the clean one."""

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, problems

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"


@pytest.mark.parametrize("ending", ["", "\n\n\n", "\n  \n"])
def test_a_missing_generation_prompt_is_found_before_blank_lines(tmp_path, ending):
    folder = copy_folder(FIXTURES / "bpe", tmp_path / "model", {"chat_template.jinja": (TURNS + ending).encode()})
    assert ("generation-prompt-ignored", "error") in problems(tokcheck.check(folder))
