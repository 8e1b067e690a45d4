"""A value together with the place that states it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, Literal, TypeGuard, TypeVar, get_args

T = TypeVar("T")

# The two ends of a text, at which a tokenizer may add a token.
End = Literal["bos", "eos"]
# A job that a special token can have.
Role = Literal[
    End, "eot", "eom", "unk", "sep", "pad", "mask", "cls",
    "fim_pre", "fim_suf", "fim_mid", "fim_pad", "fim_rep", "fim_sep"
]  # fmt: skip
ROLES: tuple[Role, ...] = get_args(Role)
INFILL_ROLES = tuple(role for role in ROLES if role.startswith("fim_"))
ENDS: tuple[End, ...] = get_args(End)
# Whether a file states the value, the runtime assumes it, or it is guessed from the name of a token or a key.
Origin = Literal["declared", "default", "name"]


def is_role(name: str) -> TypeGuard[Role]:
    return name in ROLES


@dataclass(frozen=True)
class Location:
    key: str
    file: str = ""  # within a folder

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.file, self.key)))

    @property
    def edit_key(self) -> str:
        """The `key` of an `Edit` that writes to this place in a JSON file."""
        return f"{self.file}:{self.key}"


@dataclass(frozen=True)
class Setting(Generic[T]):
    value: T
    location: Location
    origin: Origin = "declared"
    # What another file of the folder, or another version of the runtime, would use.
    alternatives: tuple[T, ...] = ()

    def allows(self, value: T) -> bool:
        return value == self.value or value in self.alternatives
