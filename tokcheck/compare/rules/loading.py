"""Whether the runtime accepts the file at all."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare.rule import Fault, Stage, solo_rule
from tokcheck.model.display import shorten
from tokcheck.model.errors import EncodeError
from tokcheck.runtimes.loaded import Loaded


@solo_rule(Stage.CONTAINER, on_reference=True)
def unreadable_file(model: Loaded) -> Iterator[Fault]:
    """A file of the folder cannot be read, and the others were used without it.

    Harm: a tool that prefers this file fails. llama.cpp's converter prefers tokenizer.model.
    Example: a repository cloned without Git LFS.
    Fix: download the file again.
    """
    for file, cause in model.artifact.unreadable.items():
        yield Fault(f"{file} cannot be read: {cause}", file, "warning", subjects=[f"file {file}"])


@solo_rule(Stage.TYPES, on_reference=True)
def load_refused(model: Loaded) -> Iterator[Fault]:
    """The runtime refuses the tokenizer, or aborts on it.

    Harm: the model does not load.
    Example: a merge that names a token which the vocabulary lacks, in a tokenizer.json.
    Fix: see the runtime's message.
    """
    for refusal in model.refusals:
        if refusal.cause != "unknown-pre":
            yield Fault(refusal.message, refusal.location, subjects=refusal.ids)
    if not model.refusals and isinstance(model.obstacle, EncodeError):
        yield Fault(f"{model.runtime} refuses it: {shorten(str(model.obstacle), 200)}", model.locate("tokens"))
