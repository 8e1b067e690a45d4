"""Writes the Modelfile that goes with a repaired GGUF."""

from __future__ import annotations

from pathlib import Path

from tokcheck.fix import disk, places
from tokcheck.fix.holding import Holder
from tokcheck.fix.written import as_write_error
from tokcheck.model.errors import WriteError
from tokcheck.model.ollama import Command, Modelfile


def modelfile_beside(gguf: Path) -> Path:
    return gguf.with_name((gguf.stem if gguf.suffix.lower() == ".gguf" else gguf.name) + ".Modelfile")


def modelfile_text(modelfile: Modelfile, gguf: Path) -> str:
    commands = (Command("FROM", f"./{gguf.name}"), *modelfile.commands)
    return "".join(" ".join(filter(None, (c.name, c.key, _quoted(c.value, gguf)))) + "\n" for c in commands)


def write_modelfile(text: str, target: Path) -> None:
    with as_write_error(target), Holder() as holder:
        places.refuse_read_only(target, "choose another output")
        with holder.partial(target) as partial:
            disk.write_at(holder.fd(partial), 0, _encoded(text))
            holder.move(partial, target)


def _encoded(text: str) -> bytes:
    """Under an ASCII locale, a path holds its UTF-8 as escaped bytes."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "replace")


def _quoted(value: str, gguf: Path) -> str:
    """The format has no escapes."""
    if value and value == value.strip() and "\n" not in value and not value.startswith('"'):
        return value
    if any(line.rstrip().endswith('"""') for line in value.split("\n")[:-1]):
        raise WriteError(str(gguf), 'a Modelfile cannot hold a text with """ at the end of a line')
    return f'"""{value}"""'
