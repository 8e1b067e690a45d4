"""Follows an architecture's `set_vocab` through a folder.

The table holds each `set_vocab` as a list of steps. A step is a name and its arguments. `if`, `try`, `call` and
`return` mean what they do in Python, `unknown` is code that the table's script could not reduce, and `unchecked` is a
test of the converter's that tokcheck cannot make. Every other step is the `_step_` method of its name.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import count, listing, quote
from tokcheck.model.setting import Location
from tokcheck.readers import claims
from tokcheck.readers.folder import ADDED_TOKENS, CONFIG, TOKENIZER_CONFIG
from tokcheck.runtimes.llamacpp.converter.loading import file_names, load_stop
from tokcheck.runtimes.llamacpp.converter.settings import Settings, as_mapping, first_architecture, missing_settings
from tokcheck.runtimes.llamacpp.converter.stop import Stop
from tokcheck.runtimes.llamacpp.converter.written import pre_written
from tokcheck.runtimes.runtime import Model

SENTENCEPIECE_FILE = "tokenizer.model"
_JSON_FILE = "tokenizer.json"
_SIZE = Location("vocab_size", CONFIG)
_FETCH = "fetch it from the model's source, or write it with `tokcheck export SOURCE --to FORMAT -o OUT`"
_RESIZE = "resize the embedding and set vocab_size to match, or remove the tokens"


class Route(Enum):
    """The source from which the converter builds the vocabulary."""

    SENTENCEPIECE = "tokenizer.model"
    WITHOUT_SCORES = "a byte-fallback tokenizer.json"
    BYTE_LEVEL = "a byte-level tokenizer"
    TEKKEN = "tekken.json"
    OTHER = "a form of the architecture's own"


class StopTokenStep(NamedTuple):
    """An architecture's own choice of a stop token."""

    role: str
    replaces: bool  # whether it wins over the token that the folder's files gave this role
    source: str
    argument: str


class _StoppedError(Exception):
    """`raised` is the converter's exception, which decides whether it falls back on another route."""

    def __init__(self, stop: Stop, raised: str = "Exception") -> None:
        self.stop, self.raised = stop, raised


class _UnknownError(Exception):
    pass


class VocabularyRun:
    def __init__(self, model: Model, settings: Settings, steps: Sequence[Any], knows_every_pre: bool = False) -> None:
        self.route: Route | None = None
        self.stop_token_steps: list[StopTokenStep] = []
        self._knows_every_pre = knows_every_pre
        self.stop: Stop | None = None
        self.doubt: str | None = None  # why the converter may stop although `stop` is None
        self._model, self._folder, self._settings = model, model.artifact, settings
        self._files, self._size = file_names(model.artifact), settings.size()
        self._instead: dict[str, str] = {}
        self._absent: list[str] = []
        self._piece_count = 0
        self._opened = SENTENCEPIECE_FILE
        self._runs_own_code = False
        self._caught: Stop | None = None
        self._unmodelled = f"some of the converter's steps for {quote(str(settings.architecture))} are not modelled"
        try:
            self._run(steps)
        except _StoppedError as error:
            # After a catch-all, the fallback's failure is only an effect of the first one.
            self.stop = self._caught or error.stop
        except _UnknownError:
            self.route, self.doubt = None, self.doubt or self._unmodelled

    def _run(self, steps: Sequence[Any]) -> bool:
        """Returns whether the steps ended in a `return`."""
        return any(name == "return" or getattr(self, f"_step_{name}")(*arguments) for name, *arguments in steps)

    def _holds(self, kind: str, *arguments: Any) -> bool:
        if kind in ("all", "any", "not"):
            results = [self._holds(*test) for test in arguments]
            return all(results) if kind == "all" else any(results) if kind == "any" else not results[0]
        (value,), stated = arguments, self._settings.stated
        if kind == "file":
            file = self._instead.get(value, value)
            if file not in self._files:
                self._absent.append(file)
            return file in self._files
        if kind == "spm_type":
            return bool(self._pieces(self._opened).content.trainer_spec.model_type == int(value))
        answers: dict[str, bool] = {
            "class": self._folder.document(TOKENIZER_CONFIG).get("tokenizer_class") == value,
            "outer": first_architecture(self._settings.outer) == value,
            "origin": value in str(stated.get("_name_or_path")),
            "setting": value in stated,
            "type": stated.get("model_type") == value,
            "size": self._size is None or str(self._size) == value,
            "stated_size": str(self._size) == value,
            "algorithm": self._model.pipeline.algorithm == value,
        }
        return answers[kind]

    def _step_if(self, test: Sequence[Any], then: Sequence[Any], otherwise: Sequence[Any]) -> bool:
        if "file" not in str(test):
            self._absent.clear()
        return self._run(then if self._holds(*test) else otherwise)

    def _step_try(self, body: Sequence[Any], caught: Sequence[str], handler: Sequence[Any]) -> bool:
        try:
            return self._run(body)
        except _StoppedError as error:
            if "Exception" in caught:
                self._caught = error.stop
            elif error.raised not in caught:
                raise
            self.route = None
            return self._run(handler)

    def _step_call(self, steps: Sequence[Any]) -> None:
        self._run(steps)

    def _step_unknown(self) -> None:
        raise _UnknownError

    def _step_unchecked(self) -> None:
        self.doubt = self.doubt or self._unmodelled

    def _step_raise(self, raised: str) -> None:
        if not self._absent:
            raise _UnknownError
        file = self._absent[-1]
        raise _StoppedError(Stop("file", f"it needs {file}, and there is no such file", file, _FETCH), raised)

    def _step_instead(self, file: str, other: str) -> None:
        self._instead[file] = other

    def _step_open(self, file: str) -> None:
        self._opened = file
        if not self._holds("file", file):
            self._step_raise("FileNotFoundError")
        if (file := self._instead.get(file, file)) in self._folder.unread:
            raise _StoppedError(Stop("file", f"it cannot read {file}: {self._folder.unread[file]}", file, _FETCH))

    def _step_demand(self, key: str) -> None:
        if not self._settings.has(key):
            raise _StoppedError(missing_settings([[key]]))

    def _step_pad(self, default: int) -> None:
        multiple = self._settings.size("pad_vocab_size_multiple") or default
        self._size = self._size and -(self._size // -multiple) * multiple

    def _step_class_named(self) -> None:
        if "tokenizer_class" not in self._folder.document(TOKENIZER_CONFIG):
            place = Location("tokenizer_class", TOKENIZER_CONFIG)
            reason = f"it needs `tokenizer_class`, which {TOKENIZER_CONFIG} lacks"
            raise _StoppedError(Stop("setting", reason, place, "copy it from the base model"))

    def _step_tekken(self) -> None:
        self.route, self.doubt = Route.TEKKEN, "the converter reads tekken.json through mistral-common"

    def _step_writes(self, kind: str) -> None:
        fitting = {"llama": (Route.SENTENCEPIECE, Route.WITHOUT_SCORES), "gpt2": (Route.BYTE_LEVEL,)}
        self.route = self.route if self.route in fitting.get(kind, ()) else Route.OTHER

    def _pieces(self, file: str) -> Artifact:
        file = self._instead.get(file, file)
        part = self._folder.parts.get(file)
        if part is None and file not in self._folder.unreadable:
            raise _UnknownError
        if part is None or part.format is not Format.SENTENCEPIECE:
            cause = "not a SentencePiece model" if part else self._folder.unreadable[file].cause
            advice = "move it out of the folder" if part else _FETCH
            raise _StoppedError(Stop("file", f"it cannot read {file}: {cause}", file, advice))
        return part

    def _step_pieces(self, file: str) -> None:
        self.route = Route.SENTENCEPIECE
        self._piece_count = len(self._pieces(file).vocab or ())
        self._size = self._size or self._piece_count

    def _step_pieces_fit(self) -> None:
        if self._size and self._piece_count > self._size:
            reason = f"the SentencePiece model has {self._piece_count:,} pieces, and vocab_size is only {self._size:,}"
            raise _StoppedError(Stop("size", reason, _SIZE, _RESIZE))

    def _step_pieces_fill(self) -> None:
        if self._size and self._piece_count < self._size:
            reason = f"it reads {self._size:,} pieces, as vocab_size says, and there are only {self._piece_count:,}"
            advice = f"pad {SENTENCEPIECE_FILE} with unused pieces, up to vocab_size"
            raise _StoppedError(Stop("size", reason, _SIZE, advice))

    def _step_append_added(self) -> None:
        self._size = (self._size or 0) + len(self._folder.document(ADDED_TOKENS))

    def _step_listed_fit(self, file: str) -> None:
        if file == _JSON_FILE:
            ids = list(self._model.vocab.matching)
        else:
            ids = [claim.value["id"] for claim in claims.added_token_claims(self._folder) if claim.file == file]
        self._refuse_beyond(ids, self._size)

    def _refuse_beyond(self, ids: Sequence[int], size: int | None) -> None:
        if size is not None and (beyond := [i for i in ids if i >= size]):
            tokens = listing(map(self._model.describe, beyond), 3)
            reason = f"vocab_size is {size:,}, which leaves no place for {count(beyond, 'token')}: {tokens}"
            raise _StoppedError(Stop("size", reason, _SIZE, _RESIZE))

    def _step_load(self, trusts_code: bool) -> None:
        for file in (TOKENIZER_CONFIG, _JSON_FILE):
            if file in self._files:
                self._step_open(file)
        if stop := load_stop(self._folder, trusts_code):
            raise _StoppedError(stop)
        if trusts_code and claims.own_tokenizer_class(self._folder):
            self._runs_own_code = True
            self.doubt = "the converter runs the folder's own tokenizer code, and tokcheck does not"

    def _step_byte_fallback(self) -> None:
        self._step_open(_JSON_FILE)
        document = self._folder.main.content if self._folder.main_file == _JSON_FILE else {}
        model, decoder = as_mapping(document.get("model")), as_mapping(document.get("decoder"))
        if not (model.get("type") == "BPE" and model.get("byte_fallback") and decoder.get("type") == "Sequence"):
            reason = f"it needs a BPE {_JSON_FILE} with byte fallback and a `Sequence` decoder"
            raise _StoppedError(Stop("file", reason, _JSON_FILE, _FETCH), "FileNotFoundError")
        self.route = Route.WITHOUT_SCORES
        self._step_load(False)

    def _step_ids_fit(self, key: str | None = None) -> None:
        self.route = Route.BYTE_LEVEL
        if not self._runs_own_code:
            size = (key and self._settings.size(key)) or self._size
            self._refuse_beyond(range(max(size or 0, 0), len(self._model.vocab)), size)

    def _step_pre(self) -> None:
        self.route = Route.BYTE_LEVEL
        if self._runs_own_code or self._knows_every_pre:
            return
        if self._model.encode_error or not self._model.traits.stores_pipeline:
            self.doubt = "the converter hashes the ids of a tokenizer that tokcheck cannot build from these files"
        elif not pre_written(self._model):
            raise _StoppedError(Stop("pre", "it does not recognise this pre-tokenizer", self._model.locate("splitter")))

    def _step_ranks(self) -> None:
        if not self._runs_own_code:
            reason = "for this architecture it needs the model's own tiktoken class, and the folder names none"
            advice = "restore the base model's tokenizer files"
            raise _StoppedError(Stop("class", reason, Location("auto_map", TOKENIZER_CONFIG), advice))

    def _step_token(self, text: str) -> None:
        if not self._runs_own_code and all(self._model.text_of(i) != text for i in self._model.whole_ids):
            reason = f"for this architecture it needs the added token {quote(text)}, which the tokenizer lacks"
            raise _StoppedError(Stop("token", reason, self._model.locate("kinds"), "restore the base model's token"))

    def _step_stop_token(self, role: str, replaces: bool, source: str, argument: str) -> None:
        self.stop_token_steps.append(StopTokenStep(role, replaces, source, argument))
