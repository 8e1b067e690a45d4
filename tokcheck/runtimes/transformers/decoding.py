"""What transformers adds to a library's decoding: the side files' special tokens, and the clean-up of spaces."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from tokcheck.model.setting import Location
from tokcheck.model.vocab import SPECIAL_KINDS
from tokcheck.readers import claims
from tokcheck.readers.folder import TOKENIZER_CONFIG
from tokcheck.readers.tokenizer_json import from_document
from tokcheck.readers.vocab_files import END_OF_WORD, added_entry, is_clip
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Decoder, Model
from tokcheck.runtimes.transformers.classes import is_written_out

CLEAN_UP = Location("clean_up_tokenization_spaces", TOKENIZER_CONFIG)
CLEAN_UP_BPE = Location("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", TOKENIZER_CONFIG)
# Each of these loses its spaces, in this order.
_CLEANED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


def cleaned_up(text: str) -> str:
    for spaced in _CLEANED:
        text = text.replace(spaced, spaced.strip())
    return text


def is_on(model: Model, switch: Location) -> bool:
    return bool(model.artifact.document(TOKENIZER_CONFIG).get(switch.key))


def cleans_up(model: Model) -> bool:
    """Whether transformers 5 does. Version 4 makes no exception for BPE."""
    is_bpe = model.pipeline.algorithm in ("bpe", "spm")
    return is_on(model, CLEAN_UP) and (not is_bpe or is_on(model, CLEAN_UP_BPE))


class FolderDecoder:
    def __init__(self, model: Model, library: Decoder) -> None:
        self._model, self._library = model, library

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        if skip_special:
            sequences = [[i for i in ids if i not in self._special_ids] for ids in sequences]
        size, listed = len(self._model.vocab), self._model.side_tokens
        needs_more = is_written_out(self._model.artifact) and any(
            i >= size and i in listed for ids in sequences for i in ids
        )
        texts = (self._extended if needs_more else self._library).decode_many(sequences, skip_special, streamed)
        if is_clip(self._model.artifact.document(TOKENIZER_CONFIG)):
            texts = [text.replace(END_OF_WORD, " ").strip() if isinstance(text, str) else text for text in texts]
        if cleans_up(self._model) and not streamed:
            texts = [cleaned_up(text) if isinstance(text, str) else text for text in texts]
        return texts

    @cached_property
    def _special_ids(self) -> set[int]:
        """Naming a token for a role makes it special, unless it is an added token already."""
        model, folder = self._model, self._model.artifact
        listed = [claim.value for claim in claims.added_token_claims(folder)]
        marked = (entry for entry in listed if entry.get("special"))
        ids = {it["id"] for it in marked if model.text_of(it["id"]) in ("", it["content"])}
        added = {*map(model.text_of, model.whole_ids), *(entry["content"] for entry in listed)}
        named = (model.vocab.find(text) for text in claims.special_texts(folder) if text not in added)
        ids.update(i for i in named if i is not None)
        # tokenizer.json's own flags are left to the library.
        return ids if is_written_out(folder) else ids.union(model.vocab.ids_of(*SPECIAL_KINDS))

    @cached_property
    def _extended(self) -> Decoder:
        """tokenizer.json with the tokens that only the side files list."""
        main, size = self._model.artifact.main, len(self._model.vocab)
        more = [added_entry(i, text, False) for i, text in sorted(self._model.side_tokens.items()) if i >= size]
        document = {**main.content, "added_tokens": [*(main.content.get("added_tokens") or ()), *more]}
        return resolve(from_document(main.path, document)).decoder
