"""Picks llama.cpp's error and warning lines out of a log, without what other programs wrap around them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tokcheck.knowledge.llamacpp_messages import WARNINGS

_MOST_MESSAGES = 20
_ERROR = re.compile(
    r"(?:error loading model(?: vocabulary| hyperparameters| architecture)?: (?:done_getting_tensors: )?)+(.+)"
    r"|(?:gguf_init_from_\w+|failed to quantize|failed to initialize the context|exception loading model): (.+)"
    r"|(GGML_ASSERT[(:].+|CUDA error: .+|unknown (?:model architecture|pre-tokenizer type): '.+)"
    r"|(?:what\(\): +|uncaught exception of type )(.+)"
    # llama.cpp's own prefix: the time, then E for an error.
    r"|\d\.\d{3}\.\d{3} E (?:llama_model_\w+|load|load_\w+|llama_init_\w+): (.+)"
)
# These follow the line that gives the cause, so they count only where there is no such line.
_AFTERMATH = re.compile(r"(?:\w+: )?failed to (?:load model|read (?:tensor info|key-value pairs|header))")
# Where one line ends and the next begins, in a message that quotes several or a paste that lost its line breaks.
_LOST_BREAK = re.compile(r'\\n(?=error|llama_|"|$)| (?=llama_\w*from_file\w*: failed)')
_FAILED = re.compile(r"(?:llama|common)_\w+: (?:error: )?(failed to load model.*)")


def errors_in(lines: Iterable[str]) -> tuple[str, ...]:
    parts = [part for line in lines if " - kv " not in line for part in _LOST_BREAK.split(line)]
    matches = (_ERROR.search(part) or _FAILED.search(part) for part in parts)
    found = list(dict.fromkeys(_unwrapped(match[match.lastindex or 0]) for match in matches if match))
    causes = [text for text in found if not _AFTERMATH.match(text)]
    return tuple(causes[:_MOST_MESSAGES] or found[:1])


def warnings_in(lines: Iterable[str]) -> tuple[str, ...]:
    """The first line of each known kind."""
    text = "\n".join(line for line in lines if " - kv " not in line and not _ERROR.search(line))
    matches = (re.search(f"(?:{message.pattern}).*", text) for message in WARNINGS)
    return tuple(" ".join(match[0].split()) for match in matches if match)


def _unwrapped(text: str) -> str:
    """Drops the closing quotes and brackets of a JSON string or a Markdown span that held the message."""
    text = re.sub(r"^error loading model(?: \w+)?: ", "", " ".join(text.split()))
    if text.count('"') % 2:
        text = text.rpartition('"')[0]
    text = text.rstrip("` |")
    return text[:-1] if text.endswith("'") and text.count("'") % 2 else text
