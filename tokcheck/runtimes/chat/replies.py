"""The replies that a model would write, read off the turns that its template writes for it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from tokcheck.model.sequences import shared_length
from tokcheck.runtimes.chat.conversations import (
    ANSWER,
    CONVERSATIONS,
    FOLLOW_UP,
    PIER,
    QUESTION,
    REASONING,
    TOOL_NAME,
    TOOL_RESULT,
    Conversation,
)
from tokcheck.runtimes.chat.results import Rendered

ReplyKind = Literal["answer", "reasoning", "call"]
TAG = re.compile(r"<[^<>\s][^<>\n]{0,80}>|\[/?[A-Z][A-Z_ ]{2,40}\]")
_CLOSING = re.compile(r"(?i)^[<\[]/|^<[^|].*\|>$|end|suffix|close")
_ABOUT_THOUGHT = re.compile(r"(?i)think|thought|reason")
_CUT_TAG = re.compile(r"<[^<>]*\Z")
_TITLES = {"answer": "an answer", "reasoning": "an answer with reasoning", "call": "a tool call"}


class ModelReply(NamedTuple):
    kind: ReplyKind
    asked: Conversation  # the request that it answers
    text: str  # what the model writes, without the token that ends its turn
    rest: str  # what the template writes after that, up to the next message

    @property
    def title(self) -> str:
        return _TITLES[self.kind]

    @property
    def tags(self) -> list[str]:
        return TAG.findall(self.text)

    @property
    def unfinished(self) -> str:
        """The text up to its last words. A stop in it cuts the reply short."""
        return self.text[: last.start()] if (last := _last_words(self.text)) else self.text

    @property
    def own_part(self) -> str:
        """Of a call, what follows its reasoning."""
        return _after_thought(self.text) if self.kind == "call" else self.text


def replies_in(rendered: Rendered) -> dict[ReplyKind, ModelReply]:
    """A kind is missing if the model does not write it, or if its template does not show how."""
    # A finished conversation stands for what the model writes, so a server's patch to its end is left out.
    texts = {**rendered.texts, **rendered.unpatched}
    tails = {name: text.partition(QUESTION)[2] for name, text in texts.items() if QUESTION in text}
    return {reply.kind: reply for reply in _Reader(tails).replies()} if "question" in tails else {}


class _Reader:
    def __init__(self, tails: Mapping[str, str]) -> None:
        """`tails` holds what follows the question in each conversation."""
        self._tails = tails
        self._after_question = tails.get("unprompted", "").strip()
        # An answer may have closing tags of its own. The last one before the next message ends the turn.
        after_answers = (
            tails.get(name, "").partition(ANSWER)[2].partition(FOLLOW_UP)[0] for name in ("answer", "turns")
        )
        endings = [list(filter(_CLOSING.search, TAG.findall(text))) for text in after_answers]
        self._enders = {tags[-1] for tags in (*endings, TAG.findall(self._after_question)) if tags}

    def replies(self) -> Iterator[ModelReply]:
        thinking, direct = self._asking("thinking-on"), self._asking("thinking-off")
        answer = self._reply("answer", direct, "answer", "turns")
        thought = self._reply("reasoning", thinking, "thinking-answer", "reasoning", "past-reasoning-field", "turns")
        thought = thought or (answer and self._implied_thought(thinking, answer))
        # Without a switch or a tag of its own, a bare answer is only how an earlier turn is stored.
        always_thinks = answer and thought and answer.asked == thought.asked and not TAG.search(answer.text)
        if answer and REASONING not in answer.text and not always_thinks:
            yield answer
        if thought:
            yield thought
        if call := self._reply("call", "tools", "reasoned-call", "tool-call", "tool-call-text"):
            yield call

    def _asking(self, switched: str) -> str:
        """A request sets the switch only where that changes the prompt."""
        return "question" if self._tails.get(switched) in (None, self._tails["question"]) else switched

    def _reply(self, kind: ReplyKind, asked: str, *shown_in: str) -> ModelReply | None:
        wanted = {"answer": ANSWER, "reasoning": REASONING, "call": TOOL_NAME}[kind]
        for name in shown_in if asked in self._tails else ():
            turn = self._tails.get(name, "").partition(TOOL_RESULT if kind == "call" else FOLLOW_UP)[0]
            written = _continuation(self._tails[asked], turn) if _last_words(turn) else None
            if written and wanted in written and (last := _last_words(written)):
                end = self._end_of(written, last.end())
                return ModelReply(kind, CONVERSATIONS[asked], written[:end], written[end:])
        return None

    def _implied_thought(self, asked: str, answer: ModelReply) -> ModelReply | None:
        """Some templates write no reasoning. They leave its tags empty, or take it out of earlier answers."""
        prompt, direct, earlier = (self._tails.get(name, "") for name in (asked, answer.asked.name, "past-reasoning"))
        empty = direct.removeprefix(prompt) if direct.startswith(prompt) and direct != prompt else answer.unfinished
        if len(tags := TAG.findall(empty)) == 2 and _ABOUT_THOUGHT.search(empty):
            thought = empty.replace(tags[1], REASONING + tags[1])
        elif ANSWER in earlier and REASONING not in earlier:
            thought = f"<think>\n{REASONING}\n</think>\n\n"
        else:
            return None
        return ModelReply("reasoning", CONVERSATIONS[asked], thought + answer.text.removeprefix(empty), answer.rest)

    def _end_of(self, written: str, start: int) -> int:
        """After its last words, a reply goes on through the tags that close what it has opened."""
        if self._after_question and not TAG.search(self._after_question):  # turns end with plain text
            written = written[:start] + written[start:].partition(self._after_question)[0]
        for tag in TAG.finditer(written, start):
            is_closing = _CLOSING.search(tag[0]) and tag[0] not in self._after_question
            if tag[0] in self._enders or not (is_closing or tag[0] in written[:start]):
                return len(written[: tag.start()].rstrip())
        closed = re.search(r"(?s).*[>\]}`)]", written[start:])
        return start + (closed.end() if closed else 0)


def _last_words(turn: str) -> re.Match[str] | None:
    return next(filter(None, (re.search(re.escape(words), turn) for words in (ANSWER, PIER, TOOL_NAME))), None)


def _continuation(prompt: str, turn: str) -> str | None:
    """What the model must write after `prompt` to make `turn`. The two may differ in how they treat reasoning."""
    parting = len(_CUT_TAG.sub("", prompt[: shared_length(prompt, turn)]))
    extra, rest = prompt[parting:], turn[parting:]
    if opened := _open_thought(prompt):
        if REASONING in rest:
            return rest[rest.index(REASONING) :]
        closer = _closer_of(opened)
        return f"{REASONING}\n{closer}\n\n{rest.rpartition(closer)[2].lstrip()}"
    if not extra.strip():
        return rest
    return _after_thought(rest).lstrip() if _ABOUT_THOUGHT.search(extra) and TAG.search(extra) else None


def _open_thought(prompt: str) -> str | None:
    tags = TAG.findall(prompt)
    is_open = tags and prompt.rstrip().endswith(tags[-1]) and not _CLOSING.search(tags[-1])
    return tags[-1] if is_open and _ABOUT_THOUGHT.search(tags[-1]) else None


def _closer_of(opener: str) -> str:
    return opener.replace("START", "END") if "START" in opener else f"{opener[0]}/{opener[1:]}"


def _after_thought(text: str) -> str:
    """Without the reasoning and the tag that closes it, which is there even where the reasoning is empty."""
    _, thought, rest = text.rpartition(REASONING)
    closers = (it for it in TAG.finditer(rest) if thought or (_CLOSING.search(it[0]) and _ABOUT_THOUGHT.search(it[0])))
    return rest[closer.end() :] if (closer := next(closers, None)) else rest


def form_of(kind: ReplyKind, replies: Mapping[ReplyKind, ModelReply]) -> str:
    """What a parser must cope with, as a key. One for reasoning also meets the answers that have none."""
    if kind == "call":
        return "".join(replies[kind].own_part.split())
    met = [replies[it] for it in ("reasoning", "answer") if it in replies]
    texts = [reply.text.replace(REASONING, "...").replace(ANSWER, "...") for reply in met]
    return " ".join(f"{reply.asked.name}:{''.join(text.split())}" for reply, text in zip(met, texts, strict=True))
