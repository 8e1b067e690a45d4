"""What transformers 4 and 5 know by name, and what each tokenizer class does with a tokenizer.json.

The tables are transformers_4.json and transformers_5.json, which scripts/generate_transformers_classes.py writes.
The earlier releases of version 5 come from the history.
In a recorded pipeline, markers such as `<<bos>>` and `<<charsmap>>` stand for the folder's own values.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Literal

from tokcheck.knowledge.history import TRANSFORMERS, order_of

Major = Literal[4, 5]
MAJORS: tuple[Major, ...] = (4, 5)
# A major version stands for its newest release. A text names a minor one, such as "5.19".
Version = Major | str
# The parts of a recorded pipeline. "wrapping" is the post-processor, as (token, type id) for one text and for a pair.
PARTS = ("normalizer", "pre_tokenizer", "decoder", "model", "wrapping")
# What the history holds for a class that has not changed since.
_AS_IN_NEWEST = 1


@dataclass(frozen=True)
class TokenizerClass:
    name: str
    # It runs tokenizer.json, builds its own pipeline around that file's vocabulary, or tokenizes in Python code.
    kind: Literal["file", "rebuilds", "python", "unknown"]
    files: Sequence[str] = ()  # what it reads instead of tokenizer.json
    tokens: Mapping[str, str] = field(default_factory=dict)  # by role, for the roles that the configs leave out
    other_tokens: Sequence[str] = ()
    strips_before: Sequence[str] = ()  # the tokens that swallow the white space before them
    sentinels: int = 0  # how many `<extra_id_N>` tokens it adds when the config has no `extra_ids`
    options: Mapping[str, bool | None] = field(default_factory=dict)  # the keys that shape it, with their defaults

    # Version 5. A key of `pipelines` has T, F or N for each option's value, and its value lists indexes of `PARTS`.
    pipelines: Mapping[str, Sequence[int] | None] = field(default_factory=dict)  # None where the class raises
    bare_wrapping: int | None = None  # the post-processor that it makes for a file that has none
    loads: Sequence[str] = ()  # the types of model whose vocabulary it accepts
    parts: Sequence[Any] = field(default=(), compare=False, repr=False)  # what those indexes point into
    takes_boxes: bool = False  # it encodes words with their places on a page, and refuses a plain text

    # Version 4.
    normalizer_fields: Mapping[str, str] = field(default_factory=dict)  # the field that each option overwrites
    flags: Mapping[str, bool] = field(default_factory=dict)  # the defaults, if it obeys `add_bos_token` and its twin
    converts_for_prefix: bool = False  # a stated `add_prefix_space` makes it convert the SentencePiece model anew


@dataclass(frozen=True)
class Release:
    version: str
    classes: Mapping[str, Any]
    choices: Mapping[str, str]  # by `situation`: "declared", "registered" or "generic"
    aliases: Mapping[str, str]
    parts: Sequence[Any]
    by_model_type: Mapping[str, str]
    overriding_types: Collection[str]  # these get their registered class, whatever the folder names
    model_types: Collection[str]
    architectures: Sequence[str]
    processors: Sequence[str]

    def tokenizer(self, name: str) -> TokenizerClass | None:
        name = self.aliases.get(name, name)
        if (record := self.classes.get(name)) == _AS_IN_NEWEST:
            return release(5).tokenizer(name)
        return None if record is None else TokenizerClass(name, parts=self.parts, **record)


def major_of(version: Version) -> int:
    return order_of(str(version))[0]


def minor_of(major: Major) -> str:
    """The newest release of that version, as the history names it."""
    return release(major).version.rpartition(".")[0]


@cache
def release(version: Version) -> Release:
    if isinstance(version, str):
        is_newest = major_of(version) == 4 or version == TRANSFORMERS.measured("class")[-1]
        return release(major_of(version)) if is_newest else _earlier(version)
    with open(os.path.join(os.path.dirname(__file__), f"transformers_{version}.json"), encoding="utf-8") as file:
        return Release(**json.load(file))


def _earlier(version: str) -> Release:
    """The names of networks and processors are not kept for each release."""
    then = partial(TRANSFORMERS.at, version=version)
    return replace(
        release(5),
        version=version,
        classes=then("class"),
        choices=then("choice"),
        aliases=then("alias"),
        parts=TRANSFORMERS.value("parts", "all", TRANSFORMERS.measured("parts")[-1]),
        by_model_type=then("registered"),
        overriding_types=then("overriding"),
        model_types=then("type"),
    )
