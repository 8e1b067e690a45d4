"""`load`: one tokenizer, as its runtime sees it."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tokcheck.api.boundary import public
from tokcheck.api.inputs import open_model
from tokcheck.model.display import count, escape
from tokcheck.model.errors import EncodeError, TokcheckError, UnsupportedError, UsageError
from tokcheck.model.limits import MAX_TOKENS
from tokcheck.model.run import Run
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.runtime import renew_budget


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
        """Each token's text as stored, by id. It is empty for a server that does not list its tokens."""
        return self._model.vocab.texts if self._model.shows("tokens") or not self._model.shows("ids") else ()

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
        if templates is None or (self._model.shows("prompts") and not self._model.shows("template text")):
            return None
        return {name: found.value for name, found in templates.items()}

    @public
    def encode(self, text: str, *, add_special: bool = True) -> list[int]:
        """Special tokens in the text are parsed. `add_special` adds the BOS and EOS that the runtime would."""
        if not isinstance(text, str):
            raise UsageError(f"encode takes one str, not {type(text).__name__}")
        return encode_or_raise(self._model, text, add_special)

    @public
    def decode(self, ids: Iterable[int], *, skip_special: bool = False) -> str:
        """The text that the runtime makes of these ids. Bytes that are not UTF-8 become U+FFFD."""
        try:
            numbers = list(map(operator.index, ids))
        except TypeError:
            raise UsageError("decode takes one sequence of integers") from None
        return decode_or_raise(self._model, numbers, skip_special)


def decode_or_raise(model: Model, ids: Sequence[int], skip_special: bool, streamed: bool = False) -> str:
    if not model.shows("ids"):
        raise UnsupportedError(f"{model.path}: cannot decode: {model.hidden['ids'].reason}")
    renew_budget(model.artifact)
    for token_id in ids:
        if not model.shows("tokens"):
            if not 0 <= token_id < MAX_TOKENS:
                raise UsageError(f"{model.path}: there is no token {token_id}")
        elif not model.vocab.has(token_id) and token_id not in model.side_tokens:
            known = f"its {count(model.vocab, 'token')} have the ids 0 to {len(model.vocab) - 1}"
            hint = "; -100 marks a label that training ignores, so leave it out" if token_id == -100 else ""
            raise UsageError(f"{model.path}: there is no token {token_id}: {known}{hint}")
    try:
        text = model.decode_many([ids], skip_special, streamed)[0]
    except (EncodeError, UnsupportedError) as error:
        kind = EncodeError if isinstance(error, EncodeError) else UnsupportedError
        raise kind(f"{model.path}: cannot decode with {model.runtime.name}: {error}") from None
    if isinstance(text, Failed):
        raise EncodeError(f"{model.path}: {model.runtime.name} fails on these ids: {escape(text.message)}")
    return text


def encode_or_raise(model: Model, text: str, add_special: bool) -> list[int]:
    renew_budget(model.artifact)
    if model.encode_error:
        raise type(model.encode_error)(f"{model.path}: cannot encode with {model.runtime.name}: {model.encode_error}")
    ids = model.encoder.encode_many([text], add_special)[0]
    if ids is None:
        why = f": {escape(message)}" if (message := model.why_fails(text)) else ""
        raise EncodeError(f"{model.path}: {model.runtime.name} fails on this text{why}")
    return ids


@public
def load(source: object, *, model: str | None = None) -> Tokenizer:
    """Reads a tokenizer file, a GGUF's header or a model folder. Later changes to the files do not affect it.

    Given an address, it asks the server. `model` names one of a server's models.

    >>> tokenizer = tokcheck.load("fixtures/bpe.gguf")
    >>> ids = tokenizer.encode("<|im_end|>")
    >>> ids, tokenizer.decode(ids)
    ([633, 636], '<|begin_of_text|><|im_end|>')
    """
    opened = open_model(source, Run(model=model))
    if opened.artifact.source and opened.artifact.source.local_path:
        # Read the config and the tensor headers before the files can change. `compare` and `check` report any error.
        with suppress(TokcheckError):
            _ = opened.tensors, opened.config
    return Tokenizer(opened)
