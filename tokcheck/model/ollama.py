"""An Ollama Modelfile: the template, parameters and messages that Ollama adds to a GGUF."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Command:
    name: str  # upper case: FROM, TEMPLATE, PARAMETER, ...
    value: str
    key: str = ""  # a parameter's name, or a message's role


@dataclass(frozen=True)
class Modelfile:
    """Every command but the FROM that names the model itself. A model in the store is held in the same form."""

    commands: tuple[Command, ...]

    def last(self, name: str) -> str | None:
        return next((command.value for command in reversed(self.commands) if command.name == name), None)

    @property
    def stops(self) -> list[str]:
        return [command.value for command in self.commands if (command.name, command.key) == ("PARAMETER", "stop")]

    def without(self, name: str, key: str = "") -> Modelfile:
        return replace(self, commands=tuple(c for c in self.commands if (c.name, c.key) != (name, key)))

    def with_stops(self, stops: list[str]) -> Modelfile:
        kept = self.without("PARAMETER", "stop").commands
        return replace(self, commands=(*kept, *(Command("PARAMETER", stop, "stop") for stop in stops)))

    def over(self, base: Modelfile) -> Modelfile:
        """Inherits the commands of `base`, except those of a kind that this Modelfile has too."""
        own = {(command.name, command.key) for command in self.commands if command.name not in ("FROM", "LICENSE")}
        return Modelfile((*(c for c in base.commands if (c.name, c.key) not in own), *self.commands))
