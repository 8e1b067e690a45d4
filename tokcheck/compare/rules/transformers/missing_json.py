"""A folder that leaves it to each program to build the tokenizer."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.llamacpp.rewrites import JSON_FILE, adding
from tokcheck.readers import claims
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.classes import class_under


@rule(Stage.PIPELINE, reads=["files"], effect="encodes", fix="sometimes", needs=[needs.FOLDER])
def tokenizer_json_missing(model: Model) -> Iterator[Fault]:
    """A folder has no tokenizer.json, although its other files say all that one would hold.

    Harm: programs that load only that file through `tokenizers` cannot use the folder, and transformers has to convert
    the tokenizer at every start.
    Example: a fine-tune saved with `use_fast=False`, which has only tokenizer.model.
    Fix: write it from the other files (safe if it is proven to give the same ids).
    """
    rewrite, chosen = adding(model, JSON_FILE), class_under(model.artifact, 5)
    if rewrite is None or claims.own_tokenizer_class(model.artifact) or (chosen and chosen.kind == "python"):
        return
    if not model.encode_error:
        yield Fault(
            f"programs that read only {JSON_FILE} cannot load this folder, which has none",
            JSON_FILE,
            "note",
            help=f"`tokcheck fix FOLDER --in-place` writes it from {model.artifact.main_file}",
            rewrite=rewrite,
            is_guess=True,
        )
