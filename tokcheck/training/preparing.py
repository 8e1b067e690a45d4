"""Turns examples into ids and loss masks, as TRL's trainers do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from tokcheck.model.artifact import Format
from tokcheck.model.sequences import shared_length
from tokcheck.readers.examples import IGNORED_LABEL, ChatExample, Encoded, Example, Text
from tokcheck.runtimes.chat.rendering import RowTemplates, has_generation_marks
from tokcheck.runtimes.chat.results import RenderedRow
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import TOOL_TEMPLATE, Model
from tokcheck.runtimes.transformers.class_rebuild import rebuilt
from tokcheck.training.offsets import Offsets


@dataclass
class Prepared:
    """One sequence as the trainer sees it, before it is cut to length."""

    example: Example
    text: str = ""
    ids: list[int] = field(default_factory=list)
    # The positions that count towards the loss.
    trained: list[range] = field(default_factory=list)
    # The positions that count with `assistant_only_loss`. None if the template does not mark them.
    assistant: list[range] | None = None
    prompt_text: str | None = None
    prompt_ids: list[int] | None = None
    # Why the trainer would fail on this example.
    failure: str | None = None


class Preparer:
    def __init__(self, model: Model) -> None:
        self._model = model
        # A trainer loads the tokenizer through transformers, which may rebuild it from its class.
        is_rebuilt = model.artifact.format is Format.FOLDER and not model.traits.is_opaque
        self.tokenizer = (rebuilt(model.artifact) if is_rebuilt else None) or model
        self._offsets = Offsets(self.tokenizer.vocab)
        tokens = model.chat.template_variables()
        self._eos = tokens.get("eos_token", "")
        self._marking = {name for name, text in model.template_texts.items() if has_generation_marks(text)}
        self._templates = RowTemplates(model.template_texts, tokens)

    @property
    def can_chat(self) -> bool:
        return self._model.main_jinja_template is not None

    def prepare(self, examples: Sequence[Example]) -> list[Prepared]:
        prepared = [Prepared(example) for example in examples]
        texts = [(it, it.example) for it in prepared if isinstance(it.example, Text)]
        for it, (text, prompt_length, is_open) in texts:
            it.text = text if is_open or text.endswith(self._eos) else text + self._eos
            it.prompt_text = None if prompt_length is None else text[:prompt_length]
        self._encode([it for it, _ in texts], add_special=True)
        self._prepare_chats([(it, it.example) for it in prepared if isinstance(it.example, ChatExample)])
        for it in prepared:
            if isinstance(it.example, Encoded):
                it.ids, it.trained = it.example.ids, _labelled(it.example)
        return prepared

    def _prepare_chats(self, chats: list[tuple[Prepared, ChatExample]]) -> None:
        if not self.can_chat:
            for it, _ in chats:
                it.failure = "the model has no chat template"
            return
        prompted = [(it, chat) for it, chat in chats if chat.prompt_length is not None]
        requests = [self._request(chat, None) for _, chat in chats]
        results = self._templates.render(requests + [self._request(chat, chat.prompt_length) for _, chat in prompted])
        for place, ((it, _), result) in enumerate(zip(chats + prompted, results, strict=True)):
            if isinstance(result, Failed):
                it.failure = f"the chat template raises an error: {result.message}"
            elif place < len(chats):
                it.text = result.text
            else:
                it.prompt_text = result.text
        self._encode([it for it, _ in chats if not it.failure], add_special=False)
        for (it, _), (name, _), result in zip(chats, requests, results, strict=False):
            if name in self._marking and isinstance(result, RenderedRow) and not it.failure:
                it.assistant = self._offsets.covering(it.text, it.ids, result.assistant_spans)

    def _request(self, chat: ChatExample, prompt_length: int | None) -> tuple[str, dict[str, Any]]:
        name = TOOL_TEMPLATE if chat.tools and TOOL_TEMPLATE in self._model.template_texts else None
        is_prompt = chat.is_open or prompt_length is not None
        variables = {"messages": chat.messages[:prompt_length], "add_generation_prompt": is_prompt}
        variables = {"tools": chat.tools, **(chat.template_arguments or {}), **variables}
        return name or self._model.main_jinja_template or "", variables

    def _encode(self, batch: list[Prepared], add_special: bool) -> None:
        prompted = [it for it in batch if it.prompt_text is not None]
        texts = [it.text for it in batch] + [it.prompt_text or "" for it in prompted]
        results = self.tokenizer.encoder.encode_many(texts, add_special) if texts else []
        for it, ids in zip(prompted, results[len(batch) :], strict=True):
            it.prompt_ids = ids
        for it, ids in zip(batch, results, strict=False):
            if ids is None:
                it.failure = f"the tokenizer fails on it: {self.tokenizer.why_fails(it.text) or 'no reason is given'}"
            else:
                it.ids, it.trained = ids, [range(shared_length(it.prompt_ids or [], ids), len(ids))]


def _labelled(example: Encoded) -> list[range]:
    if example.labels is None:
        return [range(len(example.ids))]
    ranges, start = [], 0
    for is_ignored, run in groupby(example.labels, IGNORED_LABEL.__eq__):
        end = start + len(list(run))
        ranges += [] if is_ignored else [range(start, end)]
        start = end
    return ranges
