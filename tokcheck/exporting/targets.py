"""The formats that can be written, and what each never holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, get_args

if TYPE_CHECKING:
    from tokcheck.exporting.description import Description

Target = Literal["folder", "tokenizer.json", "tokenizer.model", "gguf", "tiktoken", "llama2.c", "modelfile"]
TARGETS: tuple[Target, ...] = get_args(Target)


def never_held(tokenizer: Description, target: Target, pattern: str | None) -> Iterator[str]:
    """Notices of what the source has, and no file of this format does."""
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
