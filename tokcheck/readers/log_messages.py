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
_AFTERMATH = re.compile(r"(?i)(?:\w+: )*failed to (?:load (?:CLIP )?model|read (?:tensor info|key-value pairs|header))")
# Where one line ends and the next begins, in a message that quotes several or a paste that lost its line breaks.
_LOST_BREAK = re.compile(r'\\n(?=error|llama_|"|$)| (?=llama_\w*from_file\w*: failed)')
# A projector has a loader of its own. Its name is kept in the message, so that the two files are told apart.
_PROJECTOR_ERROR = re.compile(r"(clip_init: )failed to load model '.*?': (.+)|(mtmd_init_from_file: )error: (.+)")
# A program gives up. These lines prove that the load failed, and seldom say why.
_GAVE_UP = re.compile(
    r"\w: (?:error: )?((?:[Ff]ailed|unable) to (?:load (?:\w+ )?(?:model|adapter)|create.(?:\w+ )?context).*)"
    r"|(exiting due to .*error|(?:runner|llama-server) process has terminated.*|the supplied chat template is not .+)"
    r"|^(?:\S+: )?(?:line \d+: )?(?: *\d+ )?((?i:segmentation fault|illegal (?:hardware )?instruction|bus error).*)"
    r"|(Aborted +\(core dumped\))"
)
# Any error, by llama.cpp's own prefix or, in builds that print none, by its first words.
_ANY_ERROR = re.compile(r"\d\.\d{3}\.\d{3} E (?:\w{3} +(?=\w+: ))?(.+)|(\b\w+: (?:error: |failed to |unable to ).+)")
_MARKED_ERROR = re.compile(r"\d\.\d{3}\.\d{3} E ")
_STILL_LOADING = re.compile(
    r"\b(?:llama_model_loader|print_info|llm_load_\w+|load_tensors|llama_context|llama_kv_cache|sched_reserve): "
)
_LOADED = re.compile(r"model loaded|listening on|runner started|generate: n_ctx|_perf_|\bslots?\b.*\btask\b|send_error")


def errors_in(lines: Iterable[str]) -> tuple[str, ...]:
    parts = [part for line in lines if " - kv " not in line for part in _LOST_BREAK.split(line)]
    found = list(dict.fromkeys(filter(None, map(_known_error, parts))))
    if causes := [text for text in found if not _AFTERMATH.match(text)]:
        return tuple(causes[:_MOST_MESSAGES])
    # No line has a known form, so the first error at the place where the load ended is taken for the cause.
    gave_up = next((place for place, part in enumerate(parts) if _GAVE_UP.search(part)), None)
    if gave_up is None:
        ending = [part for part in _after_last_progress(parts) if _MARKED_ERROR.search(part)]
    else:
        ending = _after_last_progress(parts[:gave_up])
    unknown = [_message(_ANY_ERROR, part) for part in ending if not _known_error(part)]
    last_words = [] if gave_up is None else [_message(_GAVE_UP, parts[gave_up])]
    candidates = [text for text in (*unknown, *found, *last_words) if text]
    return tuple(candidates[:1])


def _known_error(line: str) -> str:
    if projector := _PROJECTOR_ERROR.search(line):
        return _unwrapped("".join(filter(None, projector.groups())))
    return _message(_ERROR, line)


def _message(pattern: re.Pattern[str], line: str) -> str:
    match = pattern.search(line)
    return _unwrapped(match[match.lastindex or 0]) if match else ""


def _after_last_progress(lines: list[str]) -> list[str]:
    """The lines after a load's last step. There are none if it finished, since later errors are about requests."""
    for place in reversed(range(len(lines))):
        if _LOADED.search(lines[place]):
            return []
        if _STILL_LOADING.search(lines[place]) and not _ANY_ERROR.search(lines[place]):
            return lines[place + 1 :]
    return lines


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
