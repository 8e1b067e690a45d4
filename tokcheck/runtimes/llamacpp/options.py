"""The switches of a vocabulary, as llama.cpp holds them. Not every algorithm obeys every one."""

from __future__ import annotations

from dataclasses import dataclass

from tokcheck.model.errors import EncodeError
from tokcheck.runtimes.llamacpp.charsmap import Charsmap
from tokcheck.runtimes.llamacpp.keys import (
    CHARSMAP_KEY,
    PREPEND_SCHEME_KEY,
    SUPPRESS_KEY,
    SWITCH_KEYS,
    TYPE_COUNT_KEY,
    KeyReader,
)
from tokcheck.runtimes.llamacpp.models import TokenizerModel
from tokcheck.runtimes.llamacpp.pre_tokenizers import PRE_TOKENIZERS


@dataclass(frozen=True)
class Options:
    add_bos: bool = False
    add_eos: bool = False
    add_sep: bool = False
    add_space_prefix: bool = False
    clean_spaces: bool = False
    remove_extra_whitespaces: bool = False
    dna_auto_tags: bool = False
    nfc: bool = False
    lowercase: bool = False
    strip_accents: bool = False
    prepend_first: bool = False  # a BPE's text starts with a metaspace
    charsmap: bytes = b""


def read_options(keys: KeyReader, model: TokenizerModel, pre: str | None) -> Options:
    """`pre` is the known name in effect, and None outside BPE."""
    defaults = dict.fromkeys(model.default_flags, True) | {"lowercase": pre != "whitespace"}
    family = PRE_TOKENIZERS.get(pre or "")
    if family is not None:
        defaults |= {"add_bos": family.add_bos, "add_sep": family.add_sep, "clean_spaces": family.clean_spaces}
    switches: dict[str, bool] = {}
    for name, key in SWITCH_KEYS.items():
        switches[name] = keys.flag(key, switches["lowercase"] if name == "strip_accents" else defaults.get(name, False))
    switches["add_bos"] |= family is not None and family.forces_bos
    # Their values do not bear on encoding, but their types are enforced.
    keys.field(TYPE_COUNT_KEY)
    keys.field(SUPPRESS_KEY)
    return Options(
        **switches,
        prepend_first=_prepends_first(keys, model.algorithm),
        charsmap=_charsmap(keys) if model.algorithm == "ugm" else b"",
    )


def _prepends_first(keys: KeyReader, algorithm: str) -> bool:
    scheme = keys.string(PREPEND_SCHEME_KEY)
    if scheme not in (None, "never", "first", "always"):
        keys.refuse("bad-value", PREPEND_SCHEME_KEY, f"the prepend scheme {scheme!r} is not never, first or always")
    elif algorithm == "bpe" and scheme == "always":
        keys.refuse("bad-value", PREPEND_SCHEME_KEY, "the prepend scheme 'always' is not supported with BPE")
    return algorithm == "bpe" and scheme == "first"


def _charsmap(keys: KeyReader) -> bytes:
    values = keys.numbers(CHARSMAP_KEY)
    if values is None or not all(isinstance(value, int) for value in values[:1]):
        return b""
    try:
        blob = bytes(values)
    except ValueError:
        blob = bytes(value & 0xFF for value in values)
    try:
        # llama.cpp encodes a newline while it loads.
        Charsmap(blob).replacement(b"\n", 0)
    except EncodeError as error:
        keys.refuse("bad-value", CHARSMAP_KEY, str(error))
    return blob
