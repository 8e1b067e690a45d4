"""What `map_ids` returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

from tokcheck.model.report import SCHEMA

Relation = Literal["same", "extends", "overlaps"]


@dataclass(frozen=True)
class Use:
    """The answer to one question. `ok` is None if the files cannot say."""

    ok: bool | None
    reason: str

    def __bool__(self) -> bool:
        return self.ok is True


@dataclass(frozen=True)
class Side:
    path: str
    tokens: int  # without padding
    rows: int | None  # of the embedding, if the files say
    spelling: str


@dataclass(frozen=True)
class Counts:
    """Tokens, without padding. The first three add up to A's."""

    same_id: int
    moved: int
    only_a: int
    only_b: int


@dataclass(frozen=True)
class Token:
    """A token as stored, with its id on each side."""

    text: str
    a: int | None
    b: int | None


@dataclass(frozen=True)
class Clash:
    """An id that is an added token on one side, and a different token on the other."""

    id: int
    a: str
    b: str


@dataclass(frozen=True, repr=False, eq=False)
class IdMap(Mapping[str, Any]):
    """How two vocabularies relate. Indexing it gives the fields of the JSON document."""

    a: Side
    b: Side
    relation: Relation
    summary: str
    counts: Counts
    examples: Mapping[str, list[Token]]  # a few for each count but `same_id`
    clashes: list[Clash]
    moved_added: list[Token]
    uses: Mapping[str, Use]
    ids: list[int | None]  # B's id for each id of A

    def __repr__(self) -> str:
        return f"<tokcheck.IdMap {self.a.path!r} to {self.b.path!r}: {self.relation}>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "a": asdict(self.a),
            "b": asdict(self.b),
            "relation": self.relation,
            "summary": self.summary,
            "counts": asdict(self.counts),
            "examples": {name: list(map(asdict, tokens)) for name, tokens in self.examples.items()},
            "clashes": list(map(asdict, self.clashes)),
            "moved_added": list(map(asdict, self.moved_added)),
            "uses": {name: asdict(use) for name, use in self.uses.items()},
            "ids": list(self.ids),
        }

    @cached_property
    def _document(self) -> dict[str, Any]:
        return self.to_dict()

    def __getitem__(self, field: str) -> Any:
        return self._document[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._document)

    def __len__(self) -> int:
        return len(self._document)
