"""The set-ups of vLLM whose real replies are recorded in vllm_replies.jsonl, by scripts/record_vllm.py."""

from typing import NamedTuple

from tests.compare.rules.chat.thinker import TAGS, THINKER, thinker
from tests.support import FIXTURES, copy_folder

_TURNS = (
    "{{ bos_token }}{% for m in messages %}BEFORE{{ '<|im_start|>' + m.role + '\\n' }}THOUGHT"
    "{{ m.content + '<|im_end|>\\n' }}{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)
PLAIN = _TURNS.replace("BEFORE", "").replace("THOUGHT", "")
REASONING = _TURNS.replace("BEFORE", "").replace(
    "THOUGHT", "{{ '<think>' + m.reasoning_content + '</think>' if m.reasoning_content }}"
)
NO_SYSTEM = _TURNS.replace("THOUGHT", "").replace(
    "BEFORE", "{{ raise_exception('System role not supported') if m.role == 'system' }}"
)

_OPEN = "{{ bos_token }}{{ tools | tojson if tools }}{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}"
_CLOSE = "<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
_PARTS = "{% for part in m.content %}{{ part.text }}{% endfor %}"
# These show all that vLLM hands to a template.
ECHO = _OPEN + "{{ m | dictsort | tojson }}" + _CLOSE
LOOPING_ECHO = _OPEN + "{{ m | dictsort | tojson }}{% if false %}" + _PARTS + "{% endif %}" + _CLOSE
JOINS_SYSTEM = (
    _OPEN
    + "{% if m.role == 'system' %}{{ m.content + '\\n' }}{% elif m.content is string %}{{ m.content }}{% else %}"
    + _PARTS
    + "{% endif %}"
    + _CLOSE
)


class Setup(NamedTuple):
    template: str | None  # the source's
    flags: tuple[str, ...] = ()
    # It runs a model, where the others only render.
    has_engine: bool = False
    special: tuple[str, ...] = ()

    def source(self, folder):
        if self.has_engine:
            return thinker(folder, self.template, special=self.special)
        edits = {"tokenizer_config.json": lambda config: config.update(chat_template=self.template)}
        return copy_folder(FIXTURES / "bpe", folder, edits)


def _parsing(calls=None, reasoning=None, template=THINKER, special=()):
    flags = ("--enable-auto-tool-choice", "--tool-call-parser", calls) if calls else ()
    return Setup(template, (*flags, *(("--reasoning-parser", reasoning) if reasoning else ())), True, special)


SETUPS = {
    "healthy": Setup(PLAIN),
    "reasoning": Setup(REASONING),
    "base model": Setup(None),
    "echo": Setup(ECHO),
    "echo with a loop": Setup(LOOPING_ECHO),
    "joins the system text": Setup(JOINS_SYSTEM),
    "content as parts": Setup(PLAIN, ("--chat-template-content-format", "openai")),
    "no system messages": Setup(PLAIN, ("--chat-template", NO_SYSTEM)),
    "another template": Setup(PLAIN, ("--chat-template", PLAIN.replace("assistant", "model"))),
    "right parsers": _parsing("hermes", "qwen3"),
    "wrong parsers": _parsing("pythonic", "deepseek_r1"),
    "no parser": _parsing(),
    "no parser, special tags": _parsing(special=TAGS),
    "another family's reasoning": _parsing("hermes", "granite"),
    "embedder": Setup(THINKER, ("--runner", "pooling", "--convert", "embed"), True),
}
