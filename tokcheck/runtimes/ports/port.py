"""What every kind of port offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeGuard

from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Ids


class Port(ABC):
    """It raises `PortError` where it gives no answer at all, or one that is no list of ids."""

    kind: str  # as reports name it
    # Whether it can be asked to put BOS and EOS around a text. If not, its ids are taken to be without them.
    takes_add_special = True
    can_decode = False

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]: ...

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        raise NotImplementedError


def is_list_of_ids(answer: object) -> TypeGuard[list[int]]:
    return type(answer) is list and set(map(type, answer)) <= {int} and min(answer, default=0) >= 0
