"""Wrappers around the real tokenizer libraries, llama.cpp and transformers. They run in a child process."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

from tokcheck.model.errors import EncodeError, UnsupportedError

# The messages with which `tokenizers` 1.x refuses a valid file that 0.2x runs.
_DROPPED_IN_VERSION_1 = re.compile(r"v1 cannot load|not supported")
_SURROGATE = re.compile("[\ud800-\udfff]")
# These come from the machine or the installation, whichever model is loaded.
MACHINE_FAULTS = (ImportError, MemoryError)
# A compiled library raises these when its interface is not the one that we call. It refuses a file in other ways.
_OUR_FAULTS = (*MACHINE_FAULTS, AttributeError, NameError, TypeError)


@contextmanager
def refusing(but_not: tuple[type[Exception], ...] = _OUR_FAULTS) -> Iterator[None]:
    """Treats an exception in the block as the library refusing the model. Anywhere else, it is tokcheck's failure."""
    try:
        yield
    except but_not:
        raise
    except BaseException as error:  # a Rust panic is not an `Exception`
        raise EncodeError(str(error) or type(error).__name__) from None


def each_or_none(
    encode: Callable[[str], list[int]], texts: Sequence[str], but_not: tuple[type[Exception], ...] = _OUR_FAULTS
) -> list[list[int] | None]:
    """Encodes each text, and gives None for those on which the library fails."""
    results: list[list[int] | None] = []
    for text in texts:
        try:
            results.append(encode(text))
        except BaseException as error:  # a Rust panic is not an `Exception`
            is_not_unicode = isinstance(error, TypeError) and _SURROGATE.search(text)
            if isinstance(error, but_not) and not is_not_unicode:
                raise
            results.append(None)
    return results


def _parsed(kind: Any, content: bytes) -> Any:
    """As a Python string a large file takes five times its size. Version 1.x has no way around that."""
    return kind.from_buffer(content) if hasattr(kind, "from_buffer") else kind.from_str(content.decode())


def _ready(tokenizer: Any) -> Any:
    """Turns off saved truncation and padding. They have their own rules, and would hide every other difference."""
    if hasattr(tokenizer, "compile"):  # 1.x
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class Tokenizers:
    def __init__(self, content: bytes) -> None:
        from tokenizers import Tokenizer

        try:
            with refusing():
                self._encode = _ready(_parsed(Tokenizer, content)).encode
        except EncodeError as error:
            if hasattr(Tokenizer, "compile") and _DROPPED_IN_VERSION_1.search(str(error)):
                raise UnsupportedError(str(error)) from None
            raise EncodeError(str(error).removeprefix("Cannot instantiate Tokenizer from buffer: ")) from None

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[list[int] | None]:
        return each_or_none(lambda text: list(self._encode(text, add_special_tokens=add_special).ids), texts)


class SentencePiece:
    """`sentencepiece` never matches a control token in text, so they are cut out first, as transformers does."""

    def __init__(self, proto: bytes, changes: bytes, whole: Mapping[str, tuple[int, bool, bool]]) -> None:
        """`changes` holds the fields that differ for text after a special token. Protobuf merges what is appended."""
        from sentencepiece import SentencePieceProcessor

        with refusing():
            self._first = SentencePieceProcessor(model_proto=proto)
            self._later = SentencePieceProcessor(model_proto=proto + changes) if changes else self._first
        self._whole = whole
        self._splitter = re.compile(f"({'|'.join(map(re.escape, sorted(whole, key=len, reverse=True))) or '(?!)'})")

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[list[int] | None]:
        return each_or_none(self._encode, texts)

    def _encode(self, text: str) -> list[int]:
        pieces = self._splitter.split(text)
        for place in range(1, len(pieces), 2):
            _, lstrip, rstrip = self._whole[pieces[place]]
            pieces[place - 1] = pieces[place - 1].rstrip() if lstrip else pieces[place - 1]
            pieces[place + 1] = pieces[place + 1].lstrip() if rstrip else pieces[place + 1]
        ids: list[int] = self._first.encode(pieces[0])
        for special, fragment in zip(pieces[1::2], pieces[2::2], strict=True):
            ids += [self._whole[special][0], *self._later.encode(fragment)]
        return ids


class Tiktoken:
    def __init__(self, pattern: str, ranks: dict[bytes, int], specials: dict[str, int]) -> None:
        from tiktoken import Encoding

        with refusing():
            self._encoding = Encoding("file", pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials)
        self._allowed: Literal["all"] | set[str] = "all" if specials else set()

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[list[int] | None]:
        encode = partial(self._encoding.encode, allowed_special=self._allowed, disallowed_special=())
        return each_or_none(encode, texts)


class LlamaCpp:
    def __init__(self, path: bytes) -> None:
        import llama_cpp

        self._api = api = llama_cpp
        log: list[bytes] = []
        self._logger = api.llama_log_callback(lambda _level, text, _data: log.append(text))
        api.llama_log_set(self._logger, ctypes.c_void_p())
        parameters = api.llama_model_default_params()
        parameters.vocab_only = True
        self._model = api.llama_model_load_from_file(path, parameters)
        if not self._model:
            errors = [line.decode(errors="replace").strip() for line in log if b"error" in line or b"gguf_" in line]
            raise EncodeError(errors[0].partition(": ")[2] if errors else "the file does not load")
        self._vocab = api.llama_model_get_vocab(self._model)

    def stops(self) -> list[int]:
        api, vocab = self._api, self._vocab
        return [i for i in range(api.llama_vocab_n_tokens(vocab)) if api.llama_vocab_is_eog(vocab, i)]

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[list[int] | None]:
        return [self._encode(text.encode("utf-8", "surrogateescape"), add_special) for text in texts]

    def _encode(self, text: bytes, add_special: bool) -> list[int]:
        room = len(text) + 16
        while True:
            ids = (self._api.llama_token * room)()
            size = self._api.llama_tokenize(self._vocab, text, len(text), ids, room, add_special, True)
            if size >= 0:
                return list(ids[:size])
            room = -size


class Transformers:
    def __init__(self, folder: str) -> None:
        from transformers import AutoTokenizer

        # transformers is written in Python, so a bad file can make it raise almost any exception.
        with refusing(but_not=MACHINE_FAULTS):
            self._tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[list[int] | None]:
        encode = self._tokenizer.encode
        return each_or_none(lambda text: list(encode(text, add_special_tokens=add_special)), texts, MACHINE_FAULTS)
