"""The flaws that show in an example's ids and loss mask."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from tokcheck.model.vocab import WHOLE_KINDS, Vocab
from tokcheck.readers.examples import IGNORED_LABEL, ChatExample, Encoded, Example, Text
from tokcheck.training.expectations import Expectations
from tokcheck.training.flaws import Flaw, FlawKind
from tokcheck.training.preparing import Prepared

# How many markers and spaces a template may write after an answer.
_LONGEST_ENDING = 8


def _has_empty_answer(example: Example) -> bool:
    if isinstance(example, Text):
        return example.prompt_length is not None and not example.text[example.prompt_length :].strip()
    if isinstance(example, ChatExample) and example.messages[-1]["role"] == "assistant":
        # An answer that calls a tool, or only reasons, has no content and is not empty.
        said = [value for key, value in example.messages[-1].items() if key not in ("role", "name", "weight")]
        return not any(value.strip() if isinstance(value, str) else value for value in said)
    return False


class IdInspector:
    def __init__(self, vocab: Vocab, expected: Expectations, max_length: int) -> None:
        self._vocab, self._expected, self._max_length = vocab, expected, max_length

    def flaws(self, it: Prepared) -> Iterator[Flaw]:
        content = self._without_padding(it)
        yield from self._unusable_ids(it, content)
        if not any(it.trained) or not content:
            yield Flaw(FlawKind.NOTHING_TRAINED, position=-1)
            return
        yield from self._opening(it, content)
        if not isinstance(it.example, Encoded) and it.example.is_open:
            yield from [Flaw(FlawKind.CUT, position=self._max_length - 1)] if content.stop > self._max_length else ()
            return
        if it.prompt_ids is not None and it.trained[0].start < len(it.prompt_ids):
            yield Flaw(FlawKind.PROMPT_NOT_PREFIX, position=it.trained[0].start)
        if isinstance(it.example, ChatExample) and all(
            message["role"] != "assistant" for message in it.example.messages
        ):
            yield Flaw(FlawKind.NO_ANSWER, position=-1)
        elif _has_empty_answer(it.example):
            yield Flaw(FlawKind.EMPTY_ANSWER, position=-1)
        elif it.assistant is not None and not any(it.assistant):
            yield Flaw(FlawKind.ASSISTANT_MASK_EMPTY, position=-1)
        stop = self._final_stop(it, content)
        yield from self._ending(it, content, stop)
        if content.stop > self._max_length:
            yield Flaw(FlawKind.CUT, position=self._max_length - 1)
            if stop is not None and stop >= self._max_length:
                yield Flaw(FlawKind.CUT_LOSES_STOP)
            if it.trained[0].start >= self._max_length:
                yield Flaw(FlawKind.CUT_LOSES_ANSWER)

    def _without_padding(self, it: Prepared) -> range:
        """Where a stop token also pads, the first of a final run of them is the answer's own."""
        start, end = 0, len(it.ids)
        if not isinstance(it.example, Encoded) or not it.ids:
            return range(start, end)
        attention, pads = it.example.attention, self._expected.stops | {self._expected.pad}
        while start < end - 1 and (not attention[start] if attention else self._pads_left(it.ids, start, pads)):
            start += 1
        while end > start + 1 and it.ids[end - 1] in pads:
            if it.ids[end - 1] in self._expected.stops and it.ids[end - 2] != it.ids[end - 1]:
                break
            end -= 1
        return range(start, end)

    def _pads_left(self, ids: Sequence[int], place: int, pads: frozenset[int | None]) -> bool:
        return ids[place] in pads and (ids[place] != self._expected.bos or ids[place + 1] == ids[place])

    def _unusable_ids(self, it: Prepared, content: range) -> Iterator[Flaw]:
        limit, unknown = self._expected.id_limit, self._expected.unknown
        labels = it.example.labels if isinstance(it.example, Encoded) else None
        trained_labels = [label for label in labels or () if label != IGNORED_LABEL]
        for values, places in ((it.ids, it.ids), (trained_labels, labels or [])):
            if values and not 0 <= min(values) <= max(values) < limit:
                wrong = next(value for value in values if not 0 <= value < limit)
                yield Flaw(FlawKind.ID_OUT_OF_RANGE, str(wrong), places.index(wrong))
                return
        if labels and any(labels[span.start : span.stop] != it.ids[span.start : span.stop] for span in it.trained):
            yield Flaw(
                FlawKind.LABELS_DIFFER, position=next(i for span in it.trained for i in span if labels[i] != it.ids[i])
            )
        if unknown is not None and unknown in it.ids:
            found = it.ids[content.start : content.stop].count(unknown)
            if found > it.text.count(self._vocab.texts[unknown]):
                yield Flaw(FlawKind.UNKNOWN_TOKEN, position=it.ids.index(unknown, content.start))

    def _opening(self, it: Prepared, content: range) -> Iterator[Flaw]:
        expected = self._expected
        first = [i for i in it.ids[content.start : content.start + 4] if not self._is_space(i)]
        if expected.bos is None:
            return
        if first[:1] == [expected.bos]:
            # Where BOS is also EOS, an empty text is two of them.
            if first[1:2] == [expected.bos] and len(content) > 2:
                yield Flaw(FlawKind.BOS_DOUBLED, position=content.start)
        elif isinstance(it.example, ChatExample):
            if expected.tokenizer_adds_bos:
                yield Flaw(FlawKind.BOS_NOT_IN_TEMPLATE, position=0)
        else:
            is_chat = any(i in expected.markers.values() and i not in expected.stops for i in first[:1])
            if expected.template_writes_bos if is_chat else expected.tokenizer_adds_bos:
                yield Flaw(FlawKind.BOS_MISSING, position=content.start)

    def _final_stop(self, it: Prepared, content: range) -> int | None:
        """The position of the stop token that ends the last answer."""
        end = content.stop
        if isinstance(it.example, Encoded) and it.trained[-1].stop < end:
            end = min(end, it.trained[-1].stop + 2)  # a masked stop follows the last trained token
        elif (trailer := self._expected.after_stop) and it.ids[end - len(trailer) : end] == trailer:
            end -= len(trailer)
        # Before an empty answer there may be only markers, and the stop among them ends the question.
        answers = [span for span in it.assistant or () if span] or it.trained
        start = max(content.start, answers[-1].start)
        last = takewhile(lambda place: self._is_markup(it.ids[place]), reversed(range(start, end)))
        return min(
            (place for place in islice(last, _LONGEST_ENDING) if it.ids[place] in self._expected.stops), default=None
        )

    def _ending(self, it: Prepared, content: range, stop: int | None) -> Iterator[Flaw]:
        if isinstance(it.example, ChatExample) and it.example.messages[-1]["role"] != "assistant":
            return
        if isinstance(it.example, Encoded):
            if it.example.labels is None:
                yield Flaw(FlawKind.UNLABELLED)
            if it.trained == [range(len(it.ids))] and not self._expected.stops.isdisjoint(it.ids[:-1]):
                yield Flaw(FlawKind.SEVERAL_DOCUMENTS)
        if stop is None:
            yield Flaw(FlawKind.STOP_MISSING, position=min(it.trained[-1].stop, content.stop) - 1)
        elif not isinstance(it.example, Text) and not any(stop in span for span in it.trained):
            yield Flaw(FlawKind.STOP_MASKED, position=stop)
        elif it.assistant and not any(stop in span for span in it.assistant):
            yield Flaw(FlawKind.STOP_OUTSIDE_ASSISTANT_MASK, position=stop)

    def _is_space(self, token_id: int) -> bool:
        return self._vocab.has(token_id) and not self._vocab.surface(token_id).strip()

    def _is_markup(self, token_id: int) -> bool:
        is_whole = self._vocab.has(token_id) and self._vocab.kinds[token_id] in WHOLE_KINDS
        return is_whole or token_id in self._expected.stops or self._is_space(token_id)
