"""An Ollama Modelfile: the template, parameters and messages that Ollama adds to a GGUF."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

# These commands are also the names, in `Model.templates`, of the chat formats that they lay over the GGUF's.
TEMPLATE, RENDERER = "TEMPLATE", "RENDERER"


@dataclass(frozen=True)
class Command:
    name: str  # upper case: FROM, TEMPLATE, PARAMETER, ...
    value: str
    key: str = ""  # a parameter's name, or a message's role
    line: int = field(default=0, compare=False)  # 0 if it comes from the store

    @property
    def kind(self) -> tuple[str, str]:
        return self.name, self.key if self.name == "PARAMETER" else ""


@dataclass(frozen=True)
class Modelfile:
    """Every command but the FROM that names the model itself. A model in the store is held in the same form."""

    commands: tuple[Command, ...]
    # `ollama create` has already added its defaults.
    is_stored: bool = False

    def last(self, name: str) -> str | None:
        return next((command.value for command in reversed(self.commands) if command.name == name), None)

    @property
    def stops(self) -> list[str]:
        return [command.value for command in self.commands if (command.name, command.key) == ("PARAMETER", "stop")]

    def without(self, name: str, key: str = "") -> Modelfile:
        return replace(self, commands=tuple(c for c in self.commands if (c.name, c.key) != (name, key)))

    def with_value(self, name: str, value: str | None) -> Modelfile:
        return replace(self, commands=(*self.without(name).commands, *([Command(name, value or "")] if value else [])))

    def with_stops(self, stops: list[str]) -> Modelfile:
        kept = self.without("PARAMETER", "stop").commands
        return replace(self, commands=(*kept, *(Command("PARAMETER", stop, "stop") for stop in stops)))

    def over(self, base: Modelfile) -> Modelfile:
        """Inherits the commands of `base`, except those of a kind that this Modelfile has too."""
        own = {command.kind for command in self.commands if command.name not in ("FROM", "LICENSE")}
        return Modelfile((*(command for command in base.commands if command.kind not in own), *self.commands))


# The subject of the findings about a TEMPLATE.
TEMPLATE_SUBJECT = "ollama template"
