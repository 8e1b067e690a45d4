"""Wrappers around the real tokenizer libraries, llama.cpp and transformers. They run in a child process."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, TypeVar

from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.runtimes.results import Failed, Joined, TextPair

Input = TypeVar("Input")
Result = TypeVar("Result")

# sentencepiece prints a piece that it does not know as it is. This noncharacter makes any token such a piece.
_VERBATIM = "\U0010fffe"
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


def each_or_failed(
    work: Callable[[Input], Result], inputs: Sequence[Input], but_not: tuple[type[Exception], ...] = _OUR_FAULTS
) -> list[Result | Failed]:
    """Works on each input, and gives the exception's text for those on which the library fails."""
    results: list[Result | Failed] = []
    for item in inputs:
        try:
            results.append(work(item))
        except BaseException as error:  # a Rust panic is not an `Exception`
            is_not_unicode = isinstance(error, TypeError) and isinstance(item, str) and _SURROGATE.search(item)
            if isinstance(error, but_not) and not is_not_unicode:
                raise
            results.append(Failed(str(error) or type(error).__name__))
    return results


def _decode_each(
    decode: Callable[[list[int]], str],
    sequences: Sequence[Sequence[int]],
    streamed: bool,
    but_not: tuple[type[Exception], ...] = _OUR_FAULTS,
) -> list[str | Failed]:
    return each_or_failed(partial(_stream, decode) if streamed else decode, list(map(list, sequences)), but_not)


def _stream(decode: Callable[[list[int]], str], ids: list[int]) -> str:
    """A server decodes each new token after those that it sent last, and sends what the text has grown by.

    It holds back a character that is not yet complete.
    """
    pieces, start, sent, known = [], 0, 0, ""
    for end in range(1, len(ids) + 1):
        text = decode(ids[start:end])
        if len(text) > len(known) and (not text.endswith("\ufffd") or end == len(ids)):
            pieces.append(text[len(known) :])
            start, sent = sent, end
            known = decode(ids[start:sent])
    return "".join(pieces)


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


class RealTokenizers:
    def __init__(self, content: bytes) -> None:
        from tokenizers import Tokenizer

        try:
            with refusing():
                self._tokenizer = _ready(_parsed(Tokenizer, content))
        except EncodeError as error:
            if hasattr(Tokenizer, "compile") and _DROPPED_IN_VERSION_1.search(str(error)):
                raise UnsupportedError(str(error)) from None
            raise EncodeError(str(error).removeprefix("Cannot instantiate Tokenizer from buffer: ")) from None

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[list[int] | Failed]:
        encode = self._tokenizer.encode
        return each_or_failed(lambda text: list(encode(text, add_special_tokens=add_special).ids), texts)

    def encode_pairs(self, pairs: Sequence[TextPair]) -> list[Joined | Failed]:
        return each_or_failed(self._join, pairs)

    def _join(self, pair: TextPair) -> Joined:
        # Version 1.x takes a pair as one argument, and 0.2x as two.
        arguments = pair[:1] if pair[1] is None else pair if hasattr(self._tokenizer, "no_padding") else [pair]
        encoding = self._tokenizer.encode(*arguments)
        return Joined(list(encoding.ids), list(encoding.type_ids))

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        return _decode_each(partial(self._tokenizer.decode, skip_special_tokens=skip_special), sequences, streamed)


class RealSentencePiece:
    """`sentencepiece` never matches a control token in text, so they are cut out first, as transformers does."""

    def __init__(self, proto: bytes, changes: bytes, whole: Mapping[str, tuple[int, bool, bool]]) -> None:
        """`changes` holds the fields that differ for text after a special token. Protobuf merges what is appended."""
        from sentencepiece import SentencePieceProcessor

        with refusing():
            self._first = SentencePieceProcessor(model_proto=proto)
            self._later = SentencePieceProcessor(model_proto=proto + changes) if changes else self._first
        self._whole = whole
        self._splitter = re.compile(f"({'|'.join(map(re.escape, sorted(whole, key=len, reverse=True))) or '(?!)'})")

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[list[int] | Failed]:
        return each_or_failed(self._encode, texts)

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

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        """The library prints no control token, so whole tokens are given to it as text. The caller skips any."""
        texts = {token_id: _VERBATIM + text.replace("▁", " ") for text, (token_id, _, _) in self._whole.items()}
        size = self._first.get_piece_size()

        def decode(ids: list[int]) -> str:
            pieces = [texts.get(i) or self._first.id_to_piece(i) for i in ids if i in texts or i < size]
            return str(self._first.decode(pieces)).replace(_VERBATIM, "") if pieces else ""

        return _decode_each(decode, sequences, streamed)


class RealTiktoken:
    def __init__(self, pattern: str, ranks: dict[bytes, int], specials: dict[str, int]) -> None:
        from tiktoken import Encoding

        with refusing():
            self._encoding = Encoding("file", pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials)
        self._allowed: Literal["all"] | set[str] = "all" if specials else set()

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[list[int] | Failed]:
        encode = partial(self._encoding.encode, allowed_special=self._allowed, disallowed_special=())
        return each_or_failed(encode, texts)

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        """The library knows no skipping, so that is left to the caller."""
        return _decode_each(self._encoding.decode, sequences, streamed)


class RealLlamaCpp:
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

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[list[int] | Failed]:
        return [self._encode(text.encode("utf-8", "surrogateescape"), add_special) for text in texts]

    def _encode(self, text: bytes, add_special: bool) -> list[int]:
        room = len(text) + 16
        while True:
            ids = (self._api.llama_token * room)()
            size = self._api.llama_tokenize(self._vocab, text, len(text), ids, room, add_special, True)
            if size >= 0:
                return list(ids[:size])
            room = -size

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        decode = self._pieces if streamed else self._detokenize
        return [decode(ids, not skip_special).decode(errors="replace") for ids in sequences]

    def _detokenize(self, ids: Sequence[int], special: bool) -> bytes:
        array = (self._api.llama_token * len(ids))(*ids)
        return _written(lambda *out: self._api.llama_detokenize(self._vocab, array, len(ids), *out, False, special))

    def _pieces(self, ids: Sequence[int], special: bool) -> bytes:
        def piece(token_id: int) -> bytes:
            return _written(lambda *out: self._api.llama_token_to_piece(self._vocab, token_id, *out, 0, special))

        return b"".join(map(piece, ids))


def _written(write: Callable[..., int]) -> bytes:
    """Calls a function of llama.cpp that fills a buffer, or returns the size that it needs as a negative number."""
    room = 256
    while True:
        buffer = ctypes.create_string_buffer(room)
        if (size := write(buffer, room)) >= 0:
            return buffer.raw[:size]
        room = -size


class RealTransformers:
    def __init__(self, folder: str) -> None:
        from transformers import AutoTokenizer

        # transformers is written in Python, so a bad file can make it raise almost any exception.
        with refusing(but_not=MACHINE_FAULTS):
            self._tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[list[int] | Failed]:
        encode = self._tokenizer.encode
        return each_or_failed(lambda text: list(encode(text, add_special_tokens=add_special)), texts, MACHINE_FAULTS)

    def encode_pairs(self, pairs: Sequence[TextPair]) -> list[Joined | Failed]:
        def join(pair: TextPair) -> Joined:
            encoding = self._tokenizer(*pair, return_token_type_ids=True)
            return Joined(list(encoding["input_ids"]), list(encoding["token_type_ids"]))

        return each_or_failed(join, pairs, MACHINE_FAULTS)

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        options = {"clean_up_tokenization_spaces": False} if streamed else {}
        decode = partial(self._tokenizer.decode, skip_special_tokens=skip_special, **options)
        return _decode_each(decode, sequences, streamed, MACHINE_FAULTS)
