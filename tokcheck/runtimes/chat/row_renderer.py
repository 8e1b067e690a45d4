"""Renders a training set's conversations in the sandbox, with a template that is compiled only once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tokcheck.model.display import shorten
from tokcheck.model.limits import MAX_RENDER_BYTES, MIB
from tokcheck.runtimes.chat.results import RenderedRow
from tokcheck.runtimes.chat.sandbox import Sandbox, tidied
from tokcheck.runtimes.results import Failed


class RowRenderer:
    def __init__(self, sources: Mapping[str, str], tokens: Mapping[str, str]) -> None:
        self._sandbox, self._sources, self._tokens = Sandbox(), sources, {"documents": None, **tokens}
        self._templates: dict[str, Any] = {}

    def render(self, requests: Sequence[tuple[str, Mapping[str, Any]]]) -> list[RenderedRow | Failed]:
        """Each request is a template's name and its variables."""
        results: list[RenderedRow | Failed] = []
        for name, variables in requests:
            try:
                results.append(self._render(name, variables))
            except ImportError:
                raise
            except Exception as error:  # a template can raise anything
                results.append(Failed(shorten(str(error) or type(error).__name__, 200)))
        return results

    def _render(self, name: str, variables: Mapping[str, Any]) -> RenderedRow:
        if name not in self._templates:
            self._templates[name] = self._sandbox.from_string(self._sources[name])
        pieces: list[str] = []
        spans: list[tuple[int, int]] = []
        length = 0
        self._sandbox.on_generation = lambda text: spans.append((length, length + len(text)))
        for piece in self._templates[name].generate(
            {**self._tokens, **variables, "messages": tidied(variables["messages"])}
        ):
            pieces.append(piece)
            length += len(piece)
            if length > MAX_RENDER_BYTES:
                raise OverflowError(f"the template writes more than {MAX_RENDER_BYTES // MIB} MiB")
        return RenderedRow("".join(pieces), spans)
