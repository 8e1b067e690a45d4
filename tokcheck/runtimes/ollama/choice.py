"""Which of a renderer, a Go template and the GGUF's Jinja template Ollama uses, in which versions."""

from __future__ import annotations

import re
from typing import NamedTuple

from tokcheck.knowledge import ollama as facts
from tokcheck.model.artifact import Artifact
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import TEMPLATE_KEY
from tokcheck.model.memo import memoized
from tokcheck.model.ollama import Modelfile
from tokcheck.runtimes.ollama.go.syntax import GoSyntaxError
from tokcheck.runtimes.ollama.template import parsed

_BARE_PROMPT = re.compile(r"\s*(\{\{-?\s*\.Prompt\s*-?\}\}\s*)?")


class Choice(NamedTuple):
    """All versions take the renderer first. The old engine then takes the Go template, and never runs Jinja."""

    renderer: str | None
    template: str | None
    jinja: str
    # The new engine uses the Jinja template, unless OLLAMA_GO_TEMPLATE is set.
    prefers_jinja: bool

    @property
    def is_bare(self) -> bool:
        """Whether there is no Go template, or one that writes only what the user typed."""
        return _BARE_PROMPT.fullmatch(self.template or "") is not None


class _Abilities(NamedTuple):
    tools: bool = False
    thinking: bool = False
    infill: bool = False
    tool_results: bool = False

    @property
    def listed(self) -> tuple[bool, ...]:
        return self.tools, self.thinking, self.infill


def modelfile_of(artifact: Artifact) -> Modelfile:
    return artifact.modelfile or Modelfile(())


def architecture_of(artifact: Artifact) -> str:
    return artifact.content.value("general.architecture", str) or ""


@memoized
def choice_of(artifact: Artifact) -> Choice:
    modelfile, architecture = modelfile_of(artifact), architecture_of(artifact)
    by_default = None if modelfile.is_stored else facts.RENDERER_BY_ARCHITECTURE.get(architecture)
    renderer, template = modelfile.last("RENDERER") or by_default, modelfile.last("TEMPLATE") or None
    jinja = artifact.content.value(TEMPLATE_KEY, str) or ""
    is_harmony = architecture in facts.HARMONY_ARCHITECTURES and all(
        marker in (template or "") for marker in facts.HARMONY_MARKERS
    )
    is_free = not (renderer or modelfile.last("PARSER") or is_harmony)
    return Choice(renderer, template, jinja, is_free and (template is None or _can_do_more(jinja, template)))


def _can_do_more(jinja: str, template: str) -> bool:
    theirs, ours = _of_jinja(jinja), _of_go(template)
    if sum(theirs.listed) > sum(ours.listed):
        return theirs.tool_results or not ours.tool_results
    return theirs.listed == ours.listed and theirs.tool_results and not ours.tool_results


def _of_jinja(source: str) -> _Abilities:
    def has(*words: str) -> bool:
        return any(word in source for word in words)

    tools = has(*facts.JINJA_TOOLS)
    splits = has(*facts.JINJA_REASONING_SPLITS) and not has("reasoning_content", "<SPECIAL_12>")
    results = tools and has(*facts.JINJA_TOOL_CALLS) and has(*facts.JINJA_TOOL_RESULTS)
    return _Abilities(tools, (has("<think>") and has("</think>")) or splits, False, results)


def _of_go(source: str) -> _Abilities:
    try:
        template = parsed(source)
        names, thinks = template.names, template.has_thinking_tags
    except (GoSyntaxError, UnsupportedError):
        names = frozenset(re.findall(r"\.(\w+)", source.lower()))
        thinks = "thinking" in names
    results = {"tools", "toolcalls"} <= names and any(word in source for word in facts.GO_TOOL_RESULTS)
    return _Abilities("tools" in names, thinks, "suffix" in names, results)
