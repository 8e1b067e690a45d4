"""What llama.cpp's template engine supports. scripts/generate_llamacpp_jinja.py writes the table from its source."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

_TABLE = json.loads(Path(__file__).with_suffix(".json").read_bytes())


class Handler(NamedTuple):
    """Code that llama.cpp has for one family of templates."""

    name: str
    # Alternatives, each of which maps texts to whether the template holds them.
    when: list[dict[str, bool]]
    # The default of `enable_thinking`, or a text whose presence in the template decides it.
    thinks: bool | str
    # It changes the messages or the prompt.
    rewrites: bool
    # It renders both with and without the generation prompt, so a failure of either fails the request.
    renders_twice: bool


TAGS: frozenset[str] = frozenset(_TABLE["tags"])
ESCAPES: dict[str, str] = _TABLE["escapes"]
FUNCTIONS: frozenset[str] = frozenset(_TABLE["functions"])
TESTS: frozenset[str] = frozenset(_TABLE["tests"])
# By the type of the value. The engine does not tell a method from a filter.
METHODS: dict[str, frozenset[str]] = {kind: frozenset(names) for kind, names in _TABLE["methods"].items()}
FILTER_ALIASES: dict[str, str] = _TABLE["filter_aliases"]
# These turn any value into text first.
TEXT_FILTERS: frozenset[str] = frozenset(_TABLE["text_filters"])
HANDLERS = tuple(Handler(**row) for row in _TABLE["handlers"])
