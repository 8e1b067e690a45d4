"""The ways in which a template does not give a prompt."""

from __future__ import annotations


class EngineError(Exception):
    """llama.cpp fails here too. The text names what the template uses, as in "a loop over a string"."""

    def __init__(self, what: str, feature: str = "", line: int = 0) -> None:
        """`feature` is a short name for something that the engine lacks, whatever the conversation is."""
        super().__init__(what)
        self.feature, self.line = feature, line


class RaisedError(EngineError):
    """The template called `raise_exception`, or the server refuses the request. The text is the reason."""


class InexactError(Exception):
    """What llama.cpp does here is not modelled, so the prompt is unknown."""
