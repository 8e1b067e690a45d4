"""`load`: one tokenizer, as its runtime sees it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from tokcheck.api.boundary import public
from tokcheck.api.inputs import open_model
from tokcheck.model.errors import EncodeError, TokcheckError, UsageError
from tokcheck.runtimes.runtime import Model


class Tokenizer:
    """Effective values, after the runtime's defaults and overrides. None means that the artifact cannot say.

    `compare` and `check` accept it in place of a path, which saves reading the file again.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._artifact = model, model.artifact

    def __repr__(self) -> str:
        return f"<tokcheck.Tokenizer {self.path!r}: {len(self.tokens):,} tokens, {self.runtime}>"

    @property
    def path(self) -> str:
        return self._model.path

    @property
    def format(self) -> str:
        return self._artifact.format.value

    @property
    def runtime(self) -> str:
        return self._model.runtime.name

    @property
    def tokens(self) -> Sequence[str]:
        """Each token's text as stored, by id."""
        return self._model.vocab.texts

    @property
    def special_ids(self) -> dict[str, int]:
        """The id of each role that has one: `bos`, `eos`, `pad` and so on."""
        return {role: found.value for role, found in self._model.ids.items() if found.value is not None}

    @property
    def adds_bos(self) -> bool | None:
        return self._model.add_bos.value if self._model.add_bos else None

    @property
    def adds_eos(self) -> bool | None:
        return self._model.add_eos.value if self._model.add_eos else None

    @property
    def stop_ids(self) -> frozenset[int] | None:
        return None if self._model.stops is None else frozenset(self._model.stops)

    @property
    def chat_templates(self) -> dict[str, str] | None:
        """The chat templates by name. The usual one is called `default`."""
        templates = self._model.templates
        return None if templates is None else {name: found.value for name, found in templates.items()}

    @public
    def encode(self, text: str, *, add_special: bool = True) -> list[int]:
        """Special tokens in the text are parsed. `add_special` adds the BOS and EOS that the runtime would."""
        if not isinstance(text, str):
            raise UsageError(f"encode takes one str, not {type(text).__name__}")
        return encode_or_raise(self._model, text, add_special)


def encode_or_raise(model: Model, text: str, add_special: bool) -> list[int]:
    if model.encode_error:
        raise type(model.encode_error)(f"{model.path}: cannot encode with {model.runtime.name}: {model.encode_error}")
    ids = model.encoder.encode_many([text], add_special)[0]
    if ids is None:
        raise EncodeError(f"{model.path}: {model.runtime.name} fails on this text")
    return ids


@public
def load(source: object) -> Tokenizer:
    """Reads a tokenizer file, a GGUF's header or a model folder. Later changes to the files do not affect it."""
    model = open_model(source)
    if model.artifact.source and model.artifact.source.local_path:
        # Read the config and the tensor headers before the files can change. `compare` and `check` report any error.
        with suppress(TokcheckError):
            _ = model.tensors, model.config
    return Tokenizer(model)
