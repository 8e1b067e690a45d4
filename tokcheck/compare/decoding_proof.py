"""Whether an export decodes the ids of the probes as its source does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tokcheck.compare.probes.from_pipeline import steps_of
from tokcheck.compare.probes.from_tokens import spread
from tokcheck.compare.rules.decoding.samples import shown
from tokcheck.model.display import quote_exactly
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Model

_MOST_DECODED = 1500


class Decoded(NamedTuple):
    text: str
    expected: str
    found: str | Failed


class DecodingProof:
    """Decodes as a server streams. Two differences are the libraries' own habits, and so only notices."""

    def __init__(self, source: Model, copy: Model, agreeing: Sequence[str]) -> None:
        """`agreeing` are the probes that get the same ids."""
        self.wrong: list[Decoded] = []
        self._other_spaces: list[Decoded] = []
        self._more_faithful: list[Decoded] = []
        rewriting = (step for step in steps_of(source) if step.stage == "decoder" and step.is_optional)
        rewritten = {text for step in rewriting for text in step.probes(source)}
        texts = [*(text for text in agreeing if text in rewritten), *spread(agreeing, _MOST_DECODED)]
        unknown, whole = source.id_of("unk"), set(source.whole_ids)
        encoded = {
            text: ids for text, ids in zip(texts, source.encode_many(texts), strict=True) if ids and unknown not in ids
        }
        streamed = not any(model.traits.streams_only_whole_characters for model in (source, copy))
        sides = (model.decode_many(list(encoded.values()), streamed=streamed) for model in (source, copy))
        for text, expected, found in zip(encoded, *sides, strict=True):
            if not isinstance(expected, str) or expected == found:
                continue
            keeps_spaces = (
                source.pipeline.algorithm != "wordpiece" and whole.isdisjoint(encoded[text]) and "▁" not in text
            )
            if _is_alike(found, expected, keeps_spaces):
                self._other_spaces.append(Decoded(text, expected, found))
            elif _is_alike(found, text, keeps_spaces) and text not in rewritten:
                self._more_faithful.append(Decoded(text, expected, found))
            else:
                self.wrong.append(Decoded(text, expected, found))

    def notices(self) -> list[str]:
        kinds = {
            "each library has its own way with spaces at the start of a decoded text, and between some tokens": (
                self._other_spaces
            ),
            "some texts come back as they were written, where the source changes them": self._more_faithful,
        }
        return [f"{kind}: {_example(cases)}" for kind, cases in kinds.items() if cases]


def _is_alike(found: str | Failed, expected: str, keeps_spaces: bool) -> bool:
    if isinstance(found, Failed):
        return False
    if keeps_spaces:
        return found.lstrip(" ") == expected.lstrip(" ")
    return found.replace(" ", "") == expected.replace(" ", "")


def _example(cases: Sequence[Decoded]) -> str:
    text, expected, found = min(cases, key=lambda case: (not case.text.strip(), len(case.text)))
    return f"the ids of {quote_exactly(text, 60)} give {shown(found)}, and in the source {shown(expected)}"
