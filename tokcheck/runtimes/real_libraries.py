"""The real llama.cpp and transformers, for `--engine`. These classes live in a child process."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from tokcheck.model.errors import EncodeError
from tokcheck.runtimes.child.libraries import MACHINE_FAULTS, each_or_none, refusing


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
