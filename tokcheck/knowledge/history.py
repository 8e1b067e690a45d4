"""How each runtime changed from one version to the next. The scripts generate_*_history.py write the tables.

In history_RUNTIME.tsv the row `*` lists, for each kind of fact, the versions in which it was measured. Any other row
is named `kind:name`, and lists the versions in which that fact changed, each with its new value. Before the first of
them, and where the value is null, the runtime does not have the name.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from tokcheck.knowledge.networks import named_row, row_names, shared_row
from tokcheck.model.targets import Order, Target, agreed


@cache
def order_of(version: str) -> Order:
    return tuple(map(int, re.findall(r"\d+", version)))


def witnesses(measured: Sequence[str], target: Target) -> tuple[Sequence[str], bool]:
    """The measured versions that speak for the target, and whether it lies outside them all."""
    orders = list(map(order_of, measured))
    before = [place for place, order in enumerate(orders) if order <= target.earliest]
    after = [place for place, order in enumerate(orders) if order >= target.latest]
    if not before or not after:
        return measured[-1:] if before else measured[:1], True
    return measured[before[-1] : after[0] + 1], False


class History:
    def __init__(self, runtime: str) -> None:
        self._file = f"history_{runtime}.tsv"

    def measured(self, kind: str) -> Sequence[str]:
        versions: list[str] = shared_row(self._file)[kind]
        return versions

    def value(self, kind: str, name: str, version: str) -> Any:
        changes = named_row(self._file, f"{kind}:{name}") or ()
        return next((value for since, value in reversed(changes) if order_of(since) <= order_of(version)), None)

    def names(self, kind: str) -> list[str]:
        """Those that any version has."""
        return [name for found, _, name in (row.partition(":") for row in row_names(self._file)) if found == kind]

    def at(self, kind: str, version: str) -> Mapping[str, Any]:
        return _Snapshot(self, kind, version)

    def harms(
        self, kind: str, target: Target, test: Callable[[str], bool | None], is_lack: bool = False
    ) -> bool | None:
        """What `test` says of the measured versions on both sides of the target, if they agree.

        Outside them a harm is only a doubt, but what the oldest lacks (`is_lack`) is lacking in older ones too.
        """
        versions, is_outside = witnesses(self.measured(kind), target)
        answer = agreed(map(test, versions))
        is_older = target.latest < order_of(versions[0])
        return None if answer and is_outside and not (is_lack and is_older) else answer

    def lacks(self, kind: str, name: str, target: Target) -> bool | None:
        return self.harms(kind, target, lambda version: self.value(kind, name, version) is None, is_lack=True)

    def last_without(self, kind: str, name: str) -> str | None:
        return next((it for it in reversed(self.measured(kind)) if self.value(kind, name, it) is None), None)


class _Snapshot(Mapping[str, Any]):
    """One kind of fact in one version. A row is parsed only when it is asked for."""

    def __init__(self, history: History, kind: str, version: str) -> None:
        self._history, self._kind, self._version = history, kind, version

    def __getitem__(self, name: str) -> Any:
        if (value := self._history.value(self._kind, name, self._version)) is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._history.names(self._kind) if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


LLAMA_CPP, TRANSFORMERS = History("llama.cpp"), History("transformers")
# The programs that load a folder through transformers.
HOSTS = {name: History(name) for name in ("vllm", "sglang", "mlx-lm")}
