"""A port as a model. It lists no tokens, so its ids are read in the vocabulary of the tokenizer that it copies."""

from __future__ import annotations

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import UsageError
from tokcheck.model.parts import PARTS, Gap, NotShown, Part
from tokcheck.runtimes.ports.port import Port
from tokcheck.runtimes.runtime import Encoder, Model, Pipeline, Runtime, TokenizerFacet
from tokcheck.runtimes.traits import Traits

_BY_ANSWERS = NotShown("it is about a model, and a tokenizer of your own is judged by its answers", Gap.OTHER_KIND)


def as_artifact(port: Port) -> Artifact:
    return Artifact(port.name, Format.OTHER, port)


def port_of(artifact: Artifact) -> Port | None:
    return artifact.content if isinstance(artifact.content, Port) else None


class _Tokenizer(TokenizerFacet):
    def encoder(self) -> Encoder:
        port: Port = self.model.artifact.content
        return port


class Ported(Runtime):
    library = "port"
    traits = Traits(is_opaque=True)
    tokenizer = _Tokenizer

    def __init__(self, port: Port) -> None:
        self._port = port

    @property
    def name(self) -> str:
        return self._port.kind

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return port_of(artifact) is not None

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        """The artifact must have been given its reference's vocabulary."""
        if (vocab := artifact.vocab) is None:
            raise UsageError(
                f"{artifact.path} shows only its ids, so it can only be the candidate in `compare`, "
                "with a reference that lists its tokens"
            )
        hidden: dict[Part, NotShown] = {part: _BY_ANSWERS for part in PARTS if part not in ("ids", "all tokens")}
        return Model(
            artifact,
            cls(artifact.content),
            vocab,
            vocab.kinds,
            Pipeline("unknown"),
            {"tokens": "encode"},
            hidden=hidden,
        )
