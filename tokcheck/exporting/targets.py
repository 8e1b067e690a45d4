"""The formats that can be written, and what each never holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, get_args

from tokcheck.model.artifact import Format

if TYPE_CHECKING:
    from tokcheck.exporting.description import Description

Target = Literal["folder", "tokenizer.json", "tokenizer.model", "gguf", "tiktoken", "llama2.c", "modelfile", "vectors"]
TARGETS: tuple[Target, ...] = get_args(Target)


def never_held(tokenizer: Description, target: Target, pattern: str | None) -> Iterator[str]:
    """Notices of what the source has, and no file of this format does."""
    yield from _settings_left_behind(tokenizer, target)
    if target == "gguf" and not tokenizer.stops and "eos" not in tokenizer.roles and tokenizer.algorithm != "wordpiece":
        yield "the source names no EOS, so llama.cpp will guess one; export its folder, or `tokcheck set OUT eos=TOKEN`"
    if target in ("folder", "gguf"):
        return
    parts = {"chat template": tokenizer.templates, "stop tokens": tokenizer.stops}
    if target != "tokenizer.json":
        parts["rule for adding BOS or EOS"] = tokenizer.before or tokenizer.after
    if lost := [name for name, value in parts.items() if value]:
        yield f"the {target} format holds no {', and no '.join(lost)}"
    if target == "llama2.c":
        yield "run.c takes a C string, so it ends a text at the first NUL"
    if target == "tiktoken":
        yield f"the tiktoken format holds no special tokens, and no split pattern; use it with the pattern {pattern}"
    elif target != "tokenizer.json":
        yield f"the {target} format does not find special tokens in a text; the program that uses it must"


def _settings_left_behind(tokenizer: Description, target: Target) -> Iterator[str]:
    """The proof runs without these, since they would hide every other difference."""
    original = tokenizer.original
    if original.format is Format.TOKENIZER_JSON and target not in ("folder", "tokenizer.json"):
        for key in filter(original.content.get, ("truncation", "padding")):
            yield f"the {target} format holds no `{key}`, so texts keep their own length"
    if tokenizer.settings.get("split_special_tokens") and target in ("tokenizer.json", "gguf"):
        yield f"the {target} format holds no `split_special_tokens`, so special tokens in a text are found"
