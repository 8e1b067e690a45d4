"""The results that the sandbox sends back, and the limits under which it runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tokcheck.model.limits import MAX_RENDER_SECONDS, MIB
from tokcheck.runtimes.child.server import Allowance

RENDER_MEMORY = 512 * MIB
RENDER_ALLOWANCE = Allowance(MAX_RENDER_SECONDS, RENDER_MEMORY)

# "declined" is the template's own `raise_exception`; "forbidden" is the sandbox's refusal.
FailureKind = Literal["syntax", "runaway", "declined", "forbidden", "crashed"]


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    message: str


@dataclass(frozen=True)
class Rendered:
    """One template over some conversations, which are keyed by name."""

    texts: Mapping[str, str] = field(default_factory=dict)
    failures: Mapping[str, Failure] = field(default_factory=dict)
    # Why nothing at all was rendered.
    fatal: Failure | None = None
    # The Python attributes and the files that the template tries to access.
    internals: tuple[str, ...] = ()
    # The template renders only when it is given tools, so every conversation was rendered with them.
    needs_tools: bool = False
    seconds: float = 0.0
    # Why the prompt of a conversation cannot be known. Such a conversation has neither a text nor a failure.
    unknown: Mapping[str, str] = field(default_factory=dict)
