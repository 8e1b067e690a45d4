"""Reads from the samples what a template writes around each message, and writes the same in Go.

Nothing here is sure to be right: `proof.py` tries the result on other conversations.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property

from tokcheck.exporting.modelfile.go_text import Pieces, action, block, either, shared_start, source_of, without_end
from tokcheck.exporting.modelfile.samples import ANSWERS, PLAIN, QUESTIONS, REASONING, SETUPS, SYSTEM, Samples, Setup
from tokcheck.exporting.modelfile.tools import ToolTurns, tool_turns

_CONTENT = action(".Content")
_THINKING_TAG = re.compile(r"(?i)[<\[][^/]*think.*")
# Ollama has no variable for these places among the messages, so a template that needs one first works it out.
_PLACES = {
    "$lastQuestion": 'eq .Role "user"',
    "$firstTurn": 'and (lt $firstTurn 0) (ne .Role "system")',
}


class PromptLayout:
    """Raises `NoLayoutError` if a sample that is needed did not render, or lacks one of its messages."""

    def __init__(self, samples: Samples, with_tools: bool) -> None:
        self._samples = samples
        self._setups = [setup for setup in SETUPS if with_tools or not setup.has_tools]
        self._with_tools = with_tools

    @property
    def takes_system(self) -> bool:
        return self._samples.has(Setup(has_system=True).named("short"))

    def source(self) -> str:
        tools = None
        if self._with_tools:
            tools = tool_turns(self._samples, self._after_question, self._after_answer, self._prompt(PLAIN))
        body = (*self._head(), *action('$previous := ""'), *self._loop(tools), *self._ending(tools))
        text = source_of(body)
        places = [piece for name, condition in _PLACES.items() if name in text for piece in _place(name, condition)]
        return source_of((*places, *body))

    def _loop(self, tools: ToolTurns | None) -> Pieces:
        is_continued = "eq (len (slice $.Messages $i)) 1"  # Ollama has the model go on with a final answer
        answer = (*self._before_answer(), *_CONTENT, *either(is_continued, (), self._after_answer))
        cases = {"user": (*self._before_question(), *_CONTENT, *self._after_question), "assistant": answer}
        closing: Pieces = ()
        if tools:
            cases |= {"assistant": self._answer_or_call(answer, tools.call), "tool": tools.result}
            closing = either('and (eq $previous "tool") (ne .Role "tool")', tools.after_results)
        written = (piece for role, body in cases.items() for piece in block(f'if eq .Role "{role}"', body))
        return block("range $i, $_ := .Messages", (*closing, *written, *action("$previous = .Role")))

    def _answer_or_call(self, answer: Pieces, call: Pieces) -> Pieces:
        """Ollama takes the first text under `if .ToolCalls` for the tag that opens a call, so the header stays out."""
        header = shared_start(answer, call)
        return (*header, *block("if .ToolCalls", call[len(header) :], answer[len(header) :]))

    def _ending(self, tools: ToolTurns | None) -> Pieces:
        prompt = self._by_setup(self._prompt)
        if self._samples.has("thinking off") and self._is_default_thinking:
            unthinking = self._samples.between("thinking off", QUESTIONS[0], None)[len(self._after_question) :]
            if unthinking != self._prompt(PLAIN):
                prompt = either("and $.IsThinkSet (not $.Think)", unthinking, prompt)
        closing = either('eq $previous "tool"', tools.after_results) if tools else ()
        return (*closing, *either('ne $previous "assistant"', prompt))

    def _by_setup(self, part: Callable[[Setup], Pieces]) -> Pieces:
        def by_system(has_tools: bool) -> Pieces:
            without = part(Setup(False, has_tools))
            return either("$.System", part(Setup(True, has_tools)), without) if self.takes_system else without

        return either("$.Tools", by_system(True), by_system(False)) if self._with_tools else by_system(False)

    @cached_property
    def _after_question(self) -> Pieces:
        ending = self._samples.between("short", QUESTIONS[0], None)
        header = shared_start(ending, self._samples.between("long", QUESTIONS[0], ANSWERS[0]))
        # The assistant's header belongs to its turn, since it also follows a tool's result.
        if self._samples.has("unprompted"):
            return shared_start(header, self._samples.between("unprompted", QUESTIONS[0], None))
        return header

    @cached_property
    def _after_answer(self) -> Pieces:
        gaps = [self._samples.between("long", ANSWERS[n], QUESTIONS[n + 1]) for n in (0, 1)]
        is_finished = self._samples.has("finished", ANSWERS[0])
        return shared_start(self._samples.between("finished", ANSWERS[0], None), *gaps) if is_finished else ()

    def _prompt(self, setup: Setup) -> Pieces:
        return self._samples.between(setup.named("short"), QUESTIONS[0], None)[len(self._after_question) :]

    def _opener(self, setup: Setup, is_last: bool) -> Pieces:
        """Some templates put the system message or the tools before the last question."""
        number = 1 if is_last else 0
        gap = self._samples.between(setup.named("long"), ANSWERS[number], QUESTIONS[number + 1])
        return gap[len(self._after_answer) :]

    def _start(self, setup: Setup, is_last: bool) -> Pieces:
        return self._samples.between(setup.named("short" if is_last else "long"), None, QUESTIONS[0])

    def _preamble(self, setup: Setup) -> Pieces | None:
        """What comes before the first question's opener. None if that question opens unlike the later ones."""
        alone, first = (without_end(self._start(setup, it), self._opener(setup, it)) for it in (True, False))
        return alone if alone == first else None

    @cached_property
    def _opens_alike(self) -> bool:
        setups = [setup for setup in self._setups if self.takes_system or not setup.has_system]
        return all(self._preamble(setup) is not None for setup in setups)

    def _head(self) -> Pieces:
        return self._by_setup(lambda setup: self._preamble(setup) or ()) if self._opens_alike else ()

    def _before_question(self) -> Pieces:
        def by_place(part: Callable[[Setup, bool], Pieces]) -> Pieces:
            return self._by_setup(lambda setup: either("eq $i $lastQuestion", part(setup, True), part(setup, False)))

        opener = by_place(self._opener)
        if not self._opens_alike:
            opener = either("eq $i $firstTurn", by_place(self._start), opener)
        if not self.takes_system:  # Go cannot refuse a request, and a system message must not vanish
            opener += either("and $.System (eq $i $firstTurn)", (*self._samples.slots[SYSTEM], "\n\n"))
        return opener

    def _before_answer(self) -> Pieces:
        """From the tags around `.Thinking` Ollama learns to return a model's reasoning apart from its answer."""
        header = self._samples.between("long", QUESTIONS[0], ANSWERS[0])[len(self._after_question) :]
        opening, closing = self._around_reasoning()
        tags = [place for place, it in enumerate(opening) if isinstance(it, str) and _THINKING_TAG.fullmatch(it)]
        if not tags or opening[: tags[-1]] != header[: tags[-1]] or not self._is_default_thinking:
            return header
        thought = (*opening[tags[-1] :], *action(".Thinking"), *closing)
        return (*header[: tags[-1]], *block("if and .Thinking (gt $i $lastQuestion)", thought, header[tags[-1] :]))

    def _around_reasoning(self) -> tuple[Pieces, Pieces]:
        if self._samples.has("reasoned", REASONING):
            opening = self._samples.between("reasoned", QUESTIONS[0], REASONING)[len(self._after_question) :]
            return opening, self._samples.between("reasoned", REASONING, ANSWERS[0])
        prompt = self._prompt(PLAIN)
        return (prompt, ("</think>",)) if "<think>" in prompt and "</think>" not in prompt else ((), ())

    @property
    def _is_default_thinking(self) -> bool:
        """Ollama turns thinking on wherever it can, which is right only if the template does so too."""
        return self._samples.prompts.get("thinking on") == self._samples.prompts.get("short")


def _place(name: str, condition: str) -> Pieces:
    search = block("range $i, $_ := .Messages", block(f"if {condition}", action(f"{name} = $i")))
    return (*action(f"{name} := -1"), *search)
