"""One wording of a chat template as both engines render it, so that another wording can be held to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tokcheck.editing.jinja.source import Splice, spliced
from tokcheck.runtimes.chat.rendering import in_parts_if_needed, render_template
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.llamacpp.chat.rendering import render_as_server
from tokcheck.runtimes.runtime import Model, conversations_for

# Takes a conversation's name, its prompt before an edit and its prompt after, and says whether that is as it should be.
Expectation = Callable[[str, str, str], bool]


def unchanged(_: str, before: str, after: str) -> bool:
    return before == after


@dataclass(frozen=True)
class Wording:
    templates: Mapping[str, str]
    name: str
    tokens: Mapping[str, str]

    @classmethod
    def of(cls, model: Model, name: str) -> Wording:
        return cls(model.template_texts, name, model.chat.template_variables())

    @property
    def source(self) -> str:
        return self.templates[self.name]

    @cached_property
    def python(self) -> Rendered:
        arguments = self.source, self.tokens, conversations_for(self.name)
        return in_parts_if_needed(render_template(*arguments), *arguments)

    @cached_property
    def served(self) -> Rendered:
        return render_as_server(self.templates, self.name, self.tokens, conversations_for(self.name))

    def reworded(self, source: str) -> Wording:
        return replace(self, templates={**self.templates, self.name: source})

    def with_splices(self, splices: Iterable[Splice]) -> Wording:
        return self.reworded(spliced(self.source, splices))

    def prompts(self) -> Iterator[str]:
        yield from (*self.python.texts.values(), *self.served.texts.values())

    def keeps(self, earlier: Wording, expectation: Expectation = unchanged) -> bool:
        """Whether each engine still renders every conversation that it did, and as expected."""
        return _keeps(earlier.python, self.python, expectation) and _keeps(earlier.served, self.served, expectation)


def _keeps(before: Rendered, after: Rendered, expectation: Expectation) -> bool:
    return all(
        name in after.texts and expectation(name, text, after.texts[name]) for name, text in before.texts.items()
    )
