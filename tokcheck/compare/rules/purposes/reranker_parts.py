"""What a reranker can lack in any format."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tokcheck.compare.rules.weights.lost import HEAD, part_of
from tokcheck.model.edit import Edit
from tokcheck.model.report import Severity
from tokcheck.model.setting import Location
from tokcheck.runtimes.purpose import RERANKED
from tokcheck.runtimes.results import Joined
from tokcheck.runtimes.runtime import Model

CONVERT_AGAIN = "convert it again from a folder whose name holds `qwen3-reranker`, since the converter goes by that"


class Lack(NamedTuple):
    what: str
    location: Location | str
    help: str
    severity: Severity = "error"
    edits: tuple[Edit, ...] = ()


def has_head(model: Model) -> bool:
    return any(part_of(tensor, model) == HEAD for tensor in model.tensors.values())


def lacks_of_pair(model: Model, advice: str) -> Iterator[Lack]:
    encoder = None if model.encode_error else model.tokenizer.pair_encoder()
    joined = encoder.encode_pairs([RERANKED])[0] if encoder else None
    if isinstance(joined, Joined) and (query := model.encode(RERANKED[0])) and (document := model.encode(RERANKED[1])):
        has_opener = joined.ids[: len(query)] != query
        is_parted = not any(joined.ids[start:][: len(query + document)] == query + document for start in (0, 1))
        if not (has_opener and is_parted):
            yield Lack("the special tokens that open a pair and part its texts", model.locate("add_bos"), advice)
