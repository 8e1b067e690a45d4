"""The other files of a split GGUF, found as llama.cpp finds them: by name."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError
from tokcheck.model.gguf import Header
from tokcheck.model.memo import memoized
from tokcheck.readers.gguf_header import read_header

NUMBER_KEY = "split.no"
COUNT_KEY = "split.count"
TENSOR_COUNT_KEY = "split.tensors.count"
_MOST_SHARDS = 0xFFFF


class Shard(NamedTuple):
    header: Header
    blob: Blob | None  # None for what was built in memory

    @property
    def file_name(self) -> str:
        return re.split(r"[/\\]", self.blob.name)[-1] if self.blob else ""


@dataclass
class Shards:
    found: list[Shard]  # the named file first
    unusable: dict[str, str] = field(default_factory=dict)  # the cause, by file name

    @property
    def is_complete(self) -> bool:
        return len(self.found) == shard_count(self.found[0].header)


def shard_count(header: Header) -> int:
    return min(max(int(header.value(COUNT_KEY, int) or 1), 1), _MOST_SHARDS)


def shard_number(header: Header) -> int:
    """Counted from 0."""
    return int(header.value(NUMBER_KEY, int) or 0) if shard_count(header) > 1 else 0


def name_ending(number: int, count: int) -> str:
    return f"-{number + 1:05}-of-{count:05}.gguf"


@memoized
def shards_of(artifact: Artifact) -> Shards:
    blob = artifact.source if isinstance(artifact.source, Blob) else None
    return _gather(Shard(artifact.content, blob))


def _gather(first: Shard) -> Shards:
    shards, count = Shards([first]), shard_count(first.header)
    if first.blob is None or count == 1 or shard_number(first.header):
        return shards
    stem = first.file_name.removesuffix(name_ending(0, count))
    if stem == first.file_name:
        shards.unusable[stem] = f"its name must end in {name_ending(0, count)} for the others to be found"
        return shards
    for number in range(1, count):
        name = stem + name_ending(number, count)
        try:
            shards.found.append(_read_shard(first.blob, name, number))
        except ReadError as error:
            shards.unusable[name] = error.cause
    return shards


def _read_shard(first: Blob, name: str, number: int) -> Shard:
    blob = first.sibling(name)
    if blob is None:
        raise ReadError(name, "no such file")
    header = read_header(blob)
    if header.value(NUMBER_KEY, int) != number:
        raise ReadError(name, f"its {NUMBER_KEY} is not {number}")
    return Shard(header, blob)
