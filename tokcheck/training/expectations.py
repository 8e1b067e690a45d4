"""What a model expects of the sequences that it is trained on."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tokcheck.knowledge.families import MARKER_SHAPE
from tokcheck.model.vocab import SPECIAL_KINDS
from tokcheck.readers.examples import ChatExample
from tokcheck.runtimes.chat.conversations import ANSWER, FOLLOW_UP, QUESTION
from tokcheck.runtimes.runtime import Model
from tokcheck.training.habits import Habits, habits_of
from tokcheck.training.preparing import Preparer

ROLES = ("system", "developer", "user", "assistant", "tool", "ipython", "function")
# A model writes these inside its answer, so they belong in a message's content.
_REPLY_TAG = re.compile(r"(?i)think|thought|reason|tool")


@dataclass(frozen=True)
class Expectations:
    bos: int | None
    tokenizer_adds_bos: bool
    template_writes_bos: bool
    pad: int | None
    unknown: int | None
    # The ids that end generation. TRL adds the tokenizer's EOS and the template's end of turn to the model's own.
    stops: frozenset[int]
    # What the template writes after the last answer's stop, such as a newline or the opening of another turn.
    after_stop: list[int]
    # The tokens that give a conversation its structure, the stops among them, by text.
    markers: dict[str, int]
    # What the template writes around the messages, whether as tokens or as plain text.
    template_text: str
    id_limit: int
    habits: Habits

    def knows_role(self, role: str) -> bool:
        return role in ROLES or bool(re.search(rf"""['"]{re.escape(role)}['"]""", self.template_text))


def _is_turn_marker(text: str) -> bool:
    """Some vocabularies keep white space and punctuation as whole tokens too."""
    return bool(MARKER_SHAPE.fullmatch(text)) and not _REPLY_TAG.search(text)


def expectations_of(model: Model, preparer: Preparer) -> Expectations:
    vocab, bos, eos = model.vocab, model.id_of("bos"), model.id_of("eos")
    turns = [("user", QUESTION), ("assistant", ANSWER), ("user", FOLLOW_UP), ("assistant", ANSWER)]
    [chat] = preparer.prepare([ChatExample([{"role": role, "content": text} for role, text in turns])])
    whole = set(model.whole_ids)
    written = [i for i in chat.ids if i in whole and _is_turn_marker(vocab.texts[i])]
    ending = chat.text.rpartition(ANSWER)[2].lstrip()
    enders = [i for i in written if ending.startswith(vocab.texts[i]) and vocab.kinds[i] in SPECIAL_KINDS]
    stops = frozenset(i for i in (*(model.stops or ()), eos, *enders) if i is not None and vocab.has(i))
    is_stopped = any(vocab.texts[i] in ending for i in stops)
    last_stop = max((place for place, i in enumerate(chat.ids) if is_stopped and i in stops), default=len(chat.ids))
    unknown = model.id_of("unk")
    return Expectations(
        bos=bos,
        tokenizer_adds_bos=bos is not None and (preparer.tokenizer.encode("a", add_special=True) or [])[:1] == [bos],
        template_writes_bos=chat.ids[:1] == [bos],
        pad=model.id_of("pad"),
        unknown=None if unknown in (bos, *stops) else unknown,
        stops=stops,
        after_stop=chat.ids[last_stop + 1 :],
        markers={vocab.texts[i]: i for i in (*written, *stops) if i in whole and vocab.texts[i].strip()},
        template_text="\n".join([chat.text, *model.template_texts.values()]),
        id_limit=model.embedding_rows.value if model.embedding_rows else len(vocab),
        habits=habits_of(preparer),
    )
