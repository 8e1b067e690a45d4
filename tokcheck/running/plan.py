"""Decides what both models are given. The ids are the reference's, so that only the computation is compared."""

from __future__ import annotations

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.running import texts
from tokcheck.runtimes.chat.conversations import Conversation
from tokcheck.runtimes.chat.prompts import prompt_ids
from tokcheck.runtimes.runtime import Model

_MOST_TOKENS, _MOST_CORPUS_TOKENS = 256, 512
_PAST_THE_CONTEXT = 256
# The length of a long run for a model that has no rope scaling, or does not say.
_PLAIN_LONG_RUN = 4096
_LONG_RUN_POSITIONS = 256
_MOST_SENTENCES, _LONGEST_SENTENCE = 16, 400


class Loading(NamedTuple):
    """What a library needs to know in order to load a model."""

    path: str
    model_type: str
    stored_bytes: int
    weights: int
    is_quantized: bool
    embeds: bool
    longest: int  # the tokens in the longest text


class Passage(NamedTuple):
    ids: list[int]
    positions: list[int]  # those whose outputs are compared


class RunPrompt(NamedTuple):
    text: str
    ids: list[int]
    is_chat: bool


class RunPlan(NamedTuple):
    passages: Sequence[Passage] = ()
    long_passage: Passage | None = None
    prompts: Sequence[RunPrompt] = ()
    sentences: Sequence[list[int]] = ()  # for an embedding model, in place of all the rest

    @property
    def scored(self) -> list[Passage]:
        return [*self.passages, *filter(None, [self.long_passage])]

    @property
    def longest(self) -> int:
        return max(map(len, [*(it.ids for it in self.scored), *self.sentences]))


def plan_for(reference: Model, corpus: Iterable[str] | None, is_long: bool) -> RunPlan:
    documents = iter([texts.PROSE + texts.CODE] if corpus is None else corpus)
    if not reference.purpose.may_generate:
        sentences = islice(chain.from_iterable(map(_sentences, documents)), _MOST_SENTENCES)
        return RunPlan(
            sentences=[_encoded(reference, text[:_LONGEST_SENTENCE])[: _short_limit(reference)] for text in sentences]
        )
    most = min(_MOST_TOKENS if corpus is None else _MOST_CORPUS_TOKENS, _short_limit(reference))
    length = _long_length(reference) if is_long else most
    if not (text := "\n\n".join(_enough(documents, 8 * max(length, most)))).strip():
        raise UnsupportedError("the corpus holds no text")
    chat = _chat_ids(reference, texts.CHAT) if corpus is None else None
    shorts = [ids[:most] for ids in (_encoded(reference, text), chat) if ids]
    prompts = [RunPrompt(texts.OPENING, _encoded(reference, texts.OPENING), False)]
    if asked := _chat_ids(reference, [("user", texts.QUESTION)]):
        prompts.append(RunPrompt(texts.QUESTION, asked, True))
    long_passage = _long_passage(reference, text, length) if is_long else None
    return RunPlan([Passage(ids, list(range(len(ids)))) for ids in shorts], long_passage, prompts)


def _encoded(model: Model, text: str) -> list[int]:
    if not (ids := model.encode(text, add_special=True)):
        raise EncodeError("its tokenizer fails on the text")
    return ids


def _sentences(text: str) -> list[str]:
    return [sentence for sentence in re.split(r"(?<=[.!?])\s+|\n\n", text) if sentence.strip()]


def _enough(documents: Iterator[str], characters: int) -> Iterator[str]:
    while characters > 0 and (text := next(documents, None)) is not None:
        yield text[:characters]
        characters -= len(text)


def _chat_ids(model: Model, turns: Sequence[tuple[str, str]]) -> list[int] | None:
    if not model.main_template or not model.purpose.may_chat:
        return None
    messages = tuple({"role": role, "content": text} for role, text in turns)
    conversation = Conversation("run", "run", messages, template_arguments={"enable_thinking": False})
    with suppress(UnsupportedError):
        variables = model.chat.template_variables()
        rendered = model.chat.render_conversations(model.main_template, variables, [conversation])
        return prompt_ids(model, rendered.texts["run"]) if rendered.texts else None
    return None


def _contexts(model: Model) -> tuple[int | None, int | None]:
    """The context length before rope scaling, and with it."""
    config = model.config
    original, scaled = (config.rope.original_context, config.context) if config else (None, None)
    return original.value if original else None, scaled.value if scaled else None


def _short_limit(model: Model) -> int:
    return min(filter(None, (*_contexts(model), _MOST_CORPUS_TOKENS)))


def _long_length(model: Model) -> int:
    original, scaled = _contexts(model)
    if original:
        return original + max(_PAST_THE_CONTEXT, original // 8)
    return min(scaled or _PLAIN_LONG_RUN, _PLAIN_LONG_RUN)


def _long_passage(model: Model, text: str, length: int) -> Passage:
    """A text that is too short goes on with its sentences in other orders. Recalling those takes distant attention."""
    ids, sentences, draw = _encoded(model, text), _sentences(text), random.Random(0)
    while len(ids) < length:
        ids = ids + (model.encode(" " + " ".join(draw.sample(sentences, len(sentences)))) or ids)
    return Passage(ids[:length], sorted(range(length - 1, 0, -max(length // _LONG_RUN_POSITIONS, 1))))
