"""The results that the sandbox sends back, and the limits under which it runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from tokcheck.model.limits import MAX_RENDER_SECONDS, MIB
from tokcheck.runtimes.child.server import Allowance

RENDER_MEMORY = 512 * MIB
RENDER_ALLOWANCE = Allowance(MAX_RENDER_SECONDS, RENDER_MEMORY)
# Fixed, so that two renderings can be compared.
TODAY = datetime(2025, 3, 14, 9, 26, 53)

# "declined" is the template's own `raise_exception`; "forbidden" is the sandbox's refusal.
FailureKind = Literal["syntax", "runaway", "declined", "forbidden", "crashed"]


class Construct(NamedTuple):
    """Something in a template that a runtime's own Jinja cannot run."""

    line: int
    description: str
    # A short name for what the engine lacks. It is empty if the cause is a value, such as one that is undefined.
    feature: str


@dataclass(frozen=True)
class RenderFailure:
    kind: FailureKind
    message: str
    construct: Construct | None = None


@dataclass(frozen=True)
class Rendered:
    """One template over some conversations, which are keyed by name."""

    texts: Mapping[str, str] = field(default_factory=dict)
    failures: Mapping[str, RenderFailure] = field(default_factory=dict)
    # Why nothing at all was rendered.
    fatal: RenderFailure | None = None
    # The Python attributes and the files that the template tries to access.
    internals: tuple[str, ...] = ()
    # The template renders only when it is given tools, so every conversation was rendered with them.
    needs_tools: bool = False
    # The template takes content only as a list of parts, so it was given that. This is what it made of plain text.
    given_text: Rendered | None = None
    # Some servers take that as a wish for lists of parts.
    loops_over_content: bool = False
    seconds: float = 0.0
    # Why the prompt of a conversation cannot be known. Such a conversation has neither a text nor a failure.
    unknown: Mapping[str, str] = field(default_factory=dict)
    # What a reader of a prompt must know in order to get the same one from the runtime.
    caveats: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Finished conversations as the template wrote them, where the runtime then changed how the last turn ends.
    unpatched: Mapping[str, str] = field(default_factory=dict)

    # The runtime ran a Jinja template with an engine of its own. The fields below are only for that case.
    is_own_jinja: bool = False
    # What that engine lacks anywhere in the template, whether or not a conversation reached it.
    gaps: tuple[Construct, ...] = ()
    # The filters, methods, tests and functions that each conversation called, as "type.name". Older builds have fewer.
    features: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # The same template as transformers renders it, which tells the file's faults from the runtime's ways.
    in_python: Rendered | None = None


class RenderedRow(NamedTuple):
    text: str
    # Where the template's `{% generation %}` blocks wrote, in characters.
    assistant_spans: list[tuple[int, int]]
